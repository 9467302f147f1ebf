"""Intervals, events and precision where sites are few and bursts are long."""

import pandas as pd
import pytest

import fieldtune
from trainer.evaluation.automation import automation
from trainer.evaluation.events import bursts_in
from trainer.inference.decisions import Rules
from trainer.reporting.comparison_text import verdict
from trainer.reporting.headline import how_often_right
from trainer.reporting.text import with_bounds


def frames(*rows):
    """Each row is a site, a label, a time or a sequence, and the answers for that burst's frames."""
    table = pd.DataFrame(
        [
            (site, label, f"2024-05-01 {when}" if ":" in when else "", "" if ":" in when else when, answer)
            for site, label, when, answers in rows
            for answer in answers.split()
        ],
        columns=["site", "label", "time", "sequence", "prediction"],
    )
    return table.assign(file=table.index.map("{:04d}.jpg".format), domain="field")


@pytest.fixture
def score(tmp_path):
    def scored(table):
        table.to_csv(tmp_path / "t.csv", index=False)
        return fieldtune.score(tmp_path / "t.csv", baseline=tmp_path / "t.csv")

    return scored


def intervals(node):
    if isinstance(node, dict) and "low" in node:
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from intervals(child)


@pytest.mark.parametrize("sites", [1, 2, 8])
@pytest.mark.parametrize("answers", ["{0} {0} {0}", "{0} {0} hare", "hare"])
def test_no_interval_is_without_width(score, sites, answers):
    rows = [(f"s{n % sites}", name, f"{name}{n}", answers.format(name)) for n in range(16) for name in ("fox", "deer")]
    field = frames(*rows)
    photos = field.assign(domain="clean", site="", sequence="", prediction=field["label"])
    found = list(intervals(score(pd.concat([field, photos]).assign(confidence=1))))
    assert len(found) > 20 and all(own["low"] <= own["value"] <= own["high"] > own["low"] for own in found)


def test_a_class_at_one_site_has_no_interval_and_widens_the_mean(score):
    foxes = [(f"s{n % 8}", "fox", f"f{n}", "fox" if n % 8 > 1 else "deer") for n in range(80)]
    results, spread = (
        score(frames(*foxes, *[(f"s{n % sites}", "deer", f"d{n}", "deer") for n in range(80)])) for sites in (1, 8)
    )
    deer = results["per_class"]["deer"]["tuned"]["field"]
    assert deer == {"value": 1, "low": 0, "high": 1, "estimable": False} and "cannot be estimated" in with_bounds(deer)
    assert 0 < results["tuned"]["field_all"]["low"] < spread["tuned"]["field_all"]["low"]


def test_one_burst_is_one_trial(score):
    short, long = (score(frames(*[(f"s{n}", "fox", "10:00:05", "fox " * size) for n in range(5)])) for size in (2, 40))
    assert short["tuned"]["field"] == long["tuned"]["field"]
    assert long["tuned"]["field"]["low"] == pytest.approx(5 / (5 + 1.96**2))
    assert long["trust"]["fox"]["verdict"] == "unproven" and long["counts"]["field_bursts"] == 5


def test_bursts_follow_times_and_sequences_within_a_site():
    times = [("a", "fox", time, "fox") for time in ("10:00:01", "10:01:01", "10:02:02")]
    table = frames(*times, ("b", "fox", "10:00:01", "fox"), ("c", "fox", "1", "fox fox"), ("d", "fox", "1", "fox"))
    assert list(pd.factorize(bursts_in(table))[0]) == [0, 0, 1, 2, 3, 3, 4]


def test_an_event_is_right_if_it_gives_one_event_and_no_false_one(score):
    results = score(
        frames(
            ("a", "fox", "10:00:01", "fox blank blank"),
            ("a", "fox", "10:30:01", "fox fox"),
            ("a", "fox", "11:00:02", "deer deer fox"),
            ("b", "fox", "10:00:01", "blank blank"),
            ("b", "blank", "12:00:01", "blank"),
        )
    )
    assert results["counts"]["field_events"] == 3
    assert [results["tuned"][key]["value"] for key in ("events", "events_as_blanks")] == pytest.approx([1 / 3, 1 / 3])
    assert results["per_class"]["fox"]["tuned"]["field"]["value"] == pytest.approx(4 / 10)
    assert results["trust"]["fox"]["recall"]["value"] == pytest.approx(4 / 8)


def test_species_and_blanks_have_their_own_precision():
    table = frames(
        ("a", "fox", "1", "fox blank blank"),
        ("a", "fox", "2", "blank"),
        ("b", "blank", "3", "blank blank blank"),
        ("b", "deer", "4", "fox"),
    )
    table = table.assign(decision=table["prediction"], all_decisions=table["prediction"], review_reason="")
    found = automation(
        table.assign(decision_level="label", needs_review=False, calibrated_confidence=0.9), Rules(precision=0.95), {}
    )
    values = [found[key]["value"] for key in ("species_precision", "blank_precision", "precision")]
    assert values == pytest.approx([1 / 2, 3 / 4, 4 / 6]) and found["empty_in_bursts"] == 2


@pytest.mark.parametrize(
    ("lead", "said"),
    [
        ({"value": 0.04, "low": 0.01, "high": 0.07}, "b is clearly better than a on field frames, by 4.0 points."),
        ({"value": -0.04, "low": -0.07, "high": -0.01}, "clearly worse"),
        ({"value": -0.04, "low": -0.09, "high": 0.01}, "4.0 points behind a on field frames, which could be chance"),
        ({"value": 0.04, "low": -1, "high": 1, "estimable": False}, "too few sites"),
        ({"value": 0, "low": -0.01, "high": 0.01}, "are level"),
        (None, "cannot be compared"),
    ],
)
def test_a_comparison_has_a_verdict(lead, said):
    assert said in verdict("b", "a", {"difference": {"field": lead}})


def test_the_headline_and_a_regions_figure_cover_the_species_that_are_too_rare_for_the_gap(score):
    deer = [(f"{region}{site}", "deer", "1", "deer " * 4) for region in "ns" for site in range(3)]
    table = frames(*deer, ("n0", "lynx", "2", "deer " * 6), ("s0", "lynx", "2", "lynx " * 2))
    results = score(table.assign(source=table["site"].str[0]))
    assert results["gap_classes"] == ["deer"] and results["tuned"]["field"]["value"] == 1
    assert how_often_right(results | {"baseline_kind": "zero-shot", "decisions": None}).figure == "81%"
    north = results["where"]["tuned"]["groups"]["collection"]["n"]
    assert (north["field"]["value"], north["top1"]["value"]) == pytest.approx((1 / 2, 12 / 18))


def test_without_sites_a_burst_counts_as_one_under_either_heading(score):
    table = frames(*[("", name, f"{name}{n}", f"{name} {name} hare") for n in range(4) for name in ("fox", "deer")])
    by_sequence, by_burst = score(table), score(table.rename(columns={"sequence": "burst"}))
    assert by_burst["counts"]["field_sites"] == 8 and by_burst["tuned"] == by_sequence["tuned"]
