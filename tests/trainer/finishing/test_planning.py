"""Made-up cards are finished with true answers. Each class is a cloud of points."""

from dataclasses import replace

import numpy as np
import pytest

from trainer.evaluation.thresholds import raised_for_its_errors
from trainer.finishing.cards import Answered, Cards
from trainer.finishing.holding import Aim
from trainer.finishing.learning import learn
from trainer.finishing.planning import make_plan
from trainer.inference.deciding import Reason

LISTED = ["deer", "fox", "hare", "lynx"]
CENTRES = dict(zip([*LISTED, "blank", "person", "unlisted"], np.eye(24), strict=False))


def cards_of(truth, shown=None, noise=0.12, seed=0):
    rng, size = np.random.default_rng(seed), len(truth)
    looks = np.array([CENTRES[name] for name in (truth if shown is None else shown)]) + rng.normal(0, noise, (size, 24))
    return Cards(
        looks=(looks / np.linalg.norm(looks, axis=1, keepdims=True)).astype(np.float32),
        classes=LISTED,
        logits=3 * looks[:, : len(LISTED)],
        sites=rng.integers(5, size=size),
        minutes=np.full(size, np.nan),
        is_empty=np.array(truth) == "blank",
        motion=np.full(size, np.nan),
        draw=rng.permutation(size),
        main=np.arange(size),
        reasons=np.full(size, "", dtype=object),
        species=[()] * size,
    )


def season(**counts):
    return np.repeat(np.array(list(counts), dtype=object), list(counts.values()))


def finished(cards, truth, precision=0.95):
    """Return the last plan, the answers, and each burst's final label."""
    answered = Answered(np.full(len(truth), "", dtype=object), np.ones(len(truth), bool), np.zeros(len(truth), bool))
    while not (plan := make_plan(cards, answered, Aim(precision))).is_finished:
        asked = plan.questions[:12]
        assert answered.is_open[asked].all() and 0 < plan.left <= len(plan.questions)
        answered.labels[asked], answered.is_open[asked] = truth[asked], False
        answered.is_checked[asked] = np.isin(asked, plan.drawn)
    return plan, answered, np.where(answered.is_open, np.array(plan.beliefs.classes)[plan.chosen], truth)


def test_the_share_that_is_asked_falls_as_a_season_grows():
    shares = []
    for size in (60, 1000):
        truth = season(deer=size, fox=size, blank=size)
        plan, answered, labels = finished(cards_of(truth), truth)
        assert (labels == truth).all() and plan.named.decided + plan.blank.decided == answered.is_open.sum()
        assert len(plan.named.sample) >= np.sqrt(plan.named.decided) and answered.is_checked[plan.named.sample].all()
        shares.append(1 - answered.is_open.mean())
    assert shares[0] < 0.4 and shares[1] < shares[0] / 2


@pytest.mark.parametrize("seed", range(3))
def test_look_alike_species_cost_answers_and_not_precision(seed):
    truth = season(deer=300, fox=300, hare=300)
    _, answered, labels = finished(cards_of(truth, noise=0.45, seed=seed), truth)
    assert (labels == truth)[answered.is_open].mean() >= 0.95 and 0.3 < answered.is_open.mean() < 0.85


@pytest.mark.parametrize("scarce", ["lynx", "unlisted", "person"])
def test_a_person_sees_each_record_of_a_scarce_class(scarce):
    truth = season(deer=400, fox=400, **{scarce: 2})
    _, answered, _ = finished(cards_of(truth), truth)
    assert not answered.is_open[truth == scarce].any() and answered.is_open.mean() > 0.8


def test_the_model_never_decides_that_a_burst_shows_a_person():
    truth = season(deer=200, person=40)
    assert not finished(cards_of(truth), truth)[1].is_open[truth == "person"].any()


@pytest.mark.parametrize(("missed", "are_accepted"), [(6, True), (150, False)])
def test_empty_bursts_are_accepted_only_where_the_detector_misses_little(missed, are_accepted):
    truth = season(deer=200, fox=missed, blank=300 - missed)
    cards = cards_of(season(deer=200, blank=300))  # nothing tells the missed foxes from blanks
    _, answered, labels = finished(cards, truth)
    assert (answered.is_open[200:].mean() > 0.6) == are_accepted and (labels == truth).mean() > 0.97


def test_an_answered_bursts_row_owes_next_to_nothing_to_its_own_answer():
    truth = season(deer=40, fox=40)
    slipped = np.where(np.arange(80) == 0, "fox", truth).astype(object)
    beliefs = learn(cards_of(truth), Answered(slipped, np.zeros(80, bool), np.zeros(80, bool)))
    assert beliefs.classes[beliefs.best[0]] == "deer" and beliefs.confidence[0] > 0.9


def test_a_species_only_record_at_a_site_needs_more_confidence():
    truth = season(deer=300, fox=300)
    cards = cards_of(truth, noise=0.4)
    _, answered, _ = finished(cards, truth)
    alone = replace(cards, sites=np.where(answered.is_open, np.arange(600) + 5, cards.sites))
    plan = make_plan(alone, answered, Aim(0.95))
    is_held, is_decided = (answered.is_open & (plan.reasons == reason) for reason in (Reason.ONLY_RECORD, ""))
    assert is_held.any() and plan.beliefs.confidence[is_held].max() < plan.beliefs.confidence[is_decided].min()


def test_parted_frames_follow_their_burst_unless_their_species_is_credible():
    truth = season(deer=100, fox=100)
    species, main = [(name,) for name in truth], np.arange(200)
    species[1], main[1], main[100] = ("lynx",), 0, 0  # a deer's tail that was taken for a lynx, and a real fox
    plan, answered, labels = finished(replace(cards_of(truth), species=species, main=main), truth)
    assert plan.follows[1] and labels[1] == "deer" and list(answered.is_open[[1, 100]]) == [True, False]


def test_a_threshold_is_raised_only_for_more_errors_than_chance_explains():
    confidence, expected = np.linspace(0.99, 0.8, 40), np.full(40, 0.05)
    assert raised_for_its_errors(confidence, np.arange(40) < 37, expected) == 0
    assert confidence[31] < raised_for_its_errors(confidence, np.arange(40) < 30, expected) <= confidence[30]
    assert raised_for_its_errors(confidence, np.arange(40) % 2 == 1, expected) > 1


def test_finished_cards_stay_finished_for_as_long_as_the_model_agrees():
    truth = season(deer=300, fox=300)
    cards = cards_of(truth, noise=0.4)
    _, answered, labels = finished(cards, truth)
    changed = replace(cards, sites=np.where(answered.is_open, np.arange(600) + 5, cards.sites))
    assert len(make_plan(changed, answered, Aim(0.95)).questions) > 10
    other = np.flatnonzero(answered.is_open)[0]
    labels[other] = "hare"
    plan = make_plan(changed, answered._replace(settled=labels), Aim(0.95))
    assert set(plan.questions) <= {other}


def test_a_second_species_that_the_check_finds_counts_as_a_mistake():
    truth = season(deer=100, fox=100)
    cards = cards_of(truth)
    plan, answered, _ = finished(cards, truth)
    answered.labels[mixed := plan.named.sample[0]] = ""
    assert list(make_plan(cards, answered, Aim(0.95)).named.mistakes) == [mixed]


def test_the_check_of_finished_cards_is_held_to_what_the_model_said_then():
    truth = season(deer=300, fox=300)
    cards = cards_of(truth)
    plan, answered, labels = finished(cards, truth)
    labels[mistaken := plan.named.sample[0]] = "hare"
    assert list(make_plan(cards, answered._replace(settled=labels), Aim(0.95)).named.mistakes) == [mistaken]


def test_a_failed_check_takes_decisions_back():
    truth = season(deer=300, fox=300)
    cards = cards_of(truth)
    _, answered, labels = finished(cards, truth)
    labels[answered.is_checked] = "hare"
    plan = make_plan(cards, answered._replace(settled=labels), Aim(0.95))
    while len(due := plan.named.due):
        answered.labels[due], answered.is_open[due], answered.is_checked[due] = truth[due], False, True
        plan = make_plan(cards, answered._replace(settled=labels), Aim(0.95))
    assert plan.named.has_failed and plan.named.decided == 0 and len(plan.questions) == answered.is_open.sum()
