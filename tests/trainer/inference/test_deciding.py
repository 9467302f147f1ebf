"""The one function that decides a burst, on made-up probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.detection.detections import Detected
from data_prep.schema.records import Box
from trainer.inference.deciding import Decider, Reason, decide
from trainer.inference.decisions import Option, Rules, SecondLook
from trainer.inference.observation import Observation, Reviewed

CLASSES = ["fox", "dog", "deer", "blank"]
OPTIONS = (
    *(Option(name, "label", (n,), 0.9) for n, name in enumerate(CLASSES)),
    Option("Canidae", "family", (0, 1), 0.9),
)
MODEL = Decider(CLASSES, Rules(0.95, 1.0, OPTIONS, second_look=SecondLook(), pools_boxes=True), True)
"""It sees every crop. test_choosing.py has the choice among them."""
FOX, DOG, DEER, ROCK = 0.98 * np.eye(4) + 0.005
BLUR, CANID = np.array([0.4, 0.1, 0.45, 0.05]), np.array([0.5, 0.48, 0.01, 0.01])


def boxed(*probabilities, **more):
    boxes = tuple(Box((0.1, n / 10, 0.2, 0.2), None, 0.9 - n / 10) for n in range(len(probabilities)))
    return Observation("a.jpg", Detected(boxes), logits=np.log(probabilities), **more)


def empty(probabilities=ROCK):
    return Observation("a.jpg", Detected((), "blank", 1.0), gets_second_look=True, logits=np.log([probabilities]))


def decided(*burst):
    decide(burst, MODEL)
    return ["|".join(decision.name for decision in file.decisions) for file in burst]


def test_a_doubtful_box_takes_its_bursts_species_and_a_false_one_stays_blank():
    assert decided(boxed(FOX, BLUR), boxed(FOX, ROCK), boxed(FOX), boxed(ROCK)) == [
        "fox|fox",
        "fox|blank",
        "fox",
        "blank",
    ]


@pytest.mark.parametrize("second", [[boxed(FOX, DEER)] * 1, [boxed(DEER)], [boxed(FOX, DEER) for _ in range(5)]])
def test_a_second_species_without_evidence_of_its_own_goes_to_review(second):
    names = decided(*(boxed(FOX) for _ in range(4)), *second)
    assert names[:4] == ["fox"] * 4 and all(own.endswith("review") for own in names[4:])
    assert {file.review_reason for file in second} == {Reason.SECOND_SPECIES}


def test_a_second_species_that_leads_three_frames_is_decided():
    assert decided(*map(boxed, [FOX] * 4 + [DEER] * 3)) == ["fox"] * 4 + ["deer"] * 3


def test_the_empty_frames_of_an_animals_burst_need_no_review_but_an_empty_burst_does():
    assert decided(boxed(FOX), empty(), empty(DEER)) == ["fox", "blank", "blank"]
    assert decided(boxed(BLUR), empty()) == ["review", "blank"]
    assert decided(empty(), empty()) == decided(boxed(ROCK), empty())[1:] * 2 == ["review"] * 2


def test_a_family_joins_its_bursts_species_or_stays_open():
    assert decided(boxed(FOX), boxed(FOX), boxed(CANID))[2] == "fox"
    alone = boxed(CANID)
    assert decided(alone) == ["Canidae"] and alone.review_reason == Reason.ROLLED_UP


def test_doubt_between_two_animals_is_no_blank():
    assert "blank" not in decided(boxed([0.5, 0.01, 0.04, 0.45]), boxed([0.04, 0.01, 0.5, 0.45]))


def test_a_person_marks_the_burst_and_the_animal_beside_them_is_kept():
    burst = [boxed(FOX, answer=Reviewed(("fox", "person"))), boxed(FOX)]
    assert decided(*burst) == ["fox|person", "fox"]
    assert [(file.shows_person, file.person_in_burst) for file in burst] == [(True, True), (False, True)]


@given(st.lists(st.lists(st.sampled_from(range(6)), min_size=1, max_size=3), min_size=1, max_size=6))
def test_every_box_gets_a_decision_and_no_sure_box_gets_another_species(frames):
    views = [FOX, DOG, DEER, ROCK, BLUR, CANID]
    for own, names in zip(frames, decided(*(boxed(*(views[n] for n in own)) for own in frames)), strict=True):
        for view, name in zip(own, names.split("|"), strict=True):
            assert view > 3 or name not in CLASSES or name == CLASSES[view]
