"""Where the gap is, and what the errors do, on tables whose truth is planted."""

import numpy as np
import pandas as pd
import pytest

import fieldtune
from benchmarks.coverage import REGIONS, coverage
from tests.builders import put

TAXA = "label,class,order,family,species\nfox,Mammalia,Carnivora,Canidae,Vulpes vulpes\n"
TAXA += "wolf,Mammalia,Carnivora,Canidae,Canis lupus\nhare,Mammalia,Lagomorpha,Leporidae,Lepus europaeus\n"


def survey(sites=12, each=10):
    """A perfect model's table."""
    frames = [
        ("field", f"{site:02d}", label, n)
        for site in range(sites)
        for label in ("fox", "wolf", "hare")
        for n in range(each)
    ]
    photos = [("clean", "", label, n) for label in ("fox", "wolf", "hare") for n in range(each)]
    table = pd.DataFrame(frames + photos, columns=["domain", "site", "label", "n"])
    return table.assign(file=table.index, prediction=table["label"])


def wrong(table, rows, answer="hare"):
    rows = rows & (table["domain"] == "field")
    other = np.where(table["label"] == answer, "fox", answer)
    return table.assign(prediction=table["prediction"].mask(rows, other))


@pytest.fixture
def score(tmp_path):
    def scored(table, baseline=None):
        before = None if baseline is None else put(tmp_path / "baseline.csv", baseline.to_csv())
        path = put(tmp_path / "tuned.csv", table.to_csv())
        return fieldtune.score(path, baseline=before, taxonomy=put(tmp_path / "taxa.csv", TAXA))

    return scored


def test_a_mistake_within_a_family_is_right_at_that_rank(score):
    table = survey()
    ranks = score(wrong(table, table["label"] == "fox", "wolf"))["where"]["tuned"]["ranks"]
    gaps = {rank: row["gap"]["value"] for rank, row in ranks.items()}
    assert gaps == pytest.approx({"species": 1 / 3, "genus": 1 / 3, "family": 0, "order": 0, "class": 0})


def test_a_gap_made_by_small_animals_goes_among_legible_frames(score):
    table = survey().assign(
        size_px=lambda rows: 10 + 20 * rows["n"] + rows.index / 1000, night=lambda rows: rows["n"] % 2 == 0
    )
    where = score(wrong(table, table["n"] < 2))["where"]["tuned"]
    small, medium, _ = where["groups"]["size_px"].values()
    assert small["against_the_rest"]["value"] == pytest.approx(-0.6) and small["against_the_rest"]["holds"]
    assert medium["field"]["value"] == 1 and where["gap"]["value"] == pytest.approx(0.2)
    assert (where["legible"]["frames"], where["legible"]["share_of_gap"]["value"]) == (288, 0)
    assert where["groups"]["light"]["night"]["against_the_rest"]["holds"] is None


def test_two_frames_make_no_finding(score):
    table = survey().assign(night=lambda rows: rows.index < 2)
    night = score(wrong(table, table["night"]))["where"]["tuned"]["groups"]["light"]["night"]
    assert night["against_the_rest"] is None and night["field"]["high"] > 0.5


def test_a_mix_of_species_does_not_pass_for_an_effect_of_night(score):
    table = survey().assign(night=lambda rows: rows["n"] < np.where(rows["label"] == "fox", 9, 1))
    where = score(wrong(table, table["label"] == "fox"))["where"]["tuned"]
    assert where["groups"]["light"]["night"]["against_the_rest"]["value"] == pytest.approx(0)
    assert where["classes"]["fox"]["value"] == 1


def test_a_finding_from_one_sample_of_sites_is_flagged(score):
    table = survey(sites=20).assign(source=lambda rows: np.where(rows["n"] < 5, "a", "b"))
    in_first_sample = pd.to_numeric(table["site"]).mod(4).isin([0, 3])
    where = score(wrong(table, in_first_sample & (table["source"] == "a")))["where"]["tuned"]
    finding = where["groups"]["collection"]["a"]["against_the_rest"]
    assert finding["high"] < 0 and finding["holds"] is False
    assert [sample["value"] for sample in finding["samples"]] == pytest.approx([-1, 0])
    assert where["sites"]["00"] == pytest.approx({"accuracy": 0.5, "expected": 0.75, "frames": 30})


def test_the_rarest_class_is_set_against_the_others(score):
    table = survey().query("label == 'fox' or (label == 'wolf' and n < 6) or n < 2")
    rare = score(wrong(table, table["label"] == "hare"))["where"]["tuned"]["groups"]["frequency"]["rare"]
    assert (rare["frames"], rare["against_the_rest"]["value"]) == (24, -1)


def test_the_paired_test_sees_a_small_steady_difference_between_unlike_sites(score):
    table = survey()
    tuned = wrong(table, table["n"] < pd.to_numeric(table["site"]) % 9)
    assert score(tuned, tuned)["against_tuned"]["baseline"]["gaps_differ_p"] == 1
    at_three_sites = wrong(tuned, (table["n"] == 9) & (table["site"] < "03"))
    assert score(tuned, at_three_sites)["against_tuned"]["baseline"]["gaps_differ_p"] == 0.25
    results = score(tuned, wrong(tuned, table["n"] == 9))
    assert results["baseline"]["gap"]["low"] < results["tuned"]["gap"]["value"]
    assert results["against_tuned"]["baseline"]["gaps_differ_p"] < 0.01


@pytest.mark.parametrize(("confidence", "error"), [(0.7, 0), (0.95, 0.25)])
def test_the_calibration_error_is_the_distance_of_confidence_from_accuracy(score, confidence, error):
    table = survey().assign(confidence=confidence)
    found = score(wrong(table, table["n"] < 3))["calibration"]["tuned"]["field"]
    assert (found["error"], found["overconfidence"]["value"]) == pytest.approx((error, error))


def test_a_census_names_the_species_added_and_missed(score):
    rows = [
        ("a", "04:00", "fox", "fox"),
        ("a", "04:20", "fox", "wolf"),  # this splits one visit into two, and adds a wolf
        ("a", "04:40", "fox", "fox"),
        ("b", "05:00", "fox|hare", "fox"),
        ("b", "09:00", "blank", "fox"),
        ("c", "09:00", "fox", "blank"),
        ("d", "09:00", "", "lynx"),
    ]
    table = pd.DataFrame(rows, columns=["site", "clock", "label", "prediction"])
    census = score(table.assign(file=table.index, domain="field", time="2024-05-01 " + table["clock"]))["census"][
        "tuned"
    ]
    assert (census["added"], census["missed"], census["missed_at_a_site"]) == (["wolf"], ["hare"], 2)
    assert census["species"]["fox"]["detections"] == pytest.approx({"true": 3, "predicted": 4, "error": 1 / 3})
    assert census["species"]["fox"]["occupancy"] == pytest.approx({"true": 1, "predicted": 2 / 3, "error": -1 / 3})


def test_a_table_is_scored_as_r_writes_it(score):
    table = survey().assign(observation="", sequence="", night=lambda rows: rows["n"] < 5)
    table = wrong(table, table["n"] == 0).assign(
        time=lambda rows: pd.Timestamp(2024, 5, 13) + pd.to_timedelta(rows["n"] * 20, "min")
    )
    table.loc[table.index[-1], "prediction"] = ""
    from_r = table.assign(
        time=table["time"].dt.strftime("%d/%m/%Y %H:%M"), night=np.where(table["night"], "night", "day")
    )
    assert score(from_r.replace("", "NA")) == score(table)
    assert "cannot use times such as '03/05/2024 04:00'" in score(table.assign(time="03/05/2024 04:00"))["caveats"][0]


def test_each_species_gets_a_verdict_of_trust(score):
    table = survey()
    table.loc[table.index[:2], ["label", "prediction"]] = "lynx"
    trust = score(wrong(table, (table["label"] == "fox") & (table["n"] < 5), "wolf"))["trust"]
    verdicts = {name: row["verdict"] for name, row in trust.items()}
    assert verdicts == {"fox": "poor", "wolf": "poor", "hare": "good", "lynx": "unproven"}
    assert (trust["fox"]["taken_for"], trust["wolf"]["really"]) == ("wolf", "fox")
    assert trust["lynx"]["recall"]["low"] < 0.5


def test_a_table_of_only_photos_or_only_blanks_is_scored(score):
    photos = score(survey().query("domain == 'clean'"))
    assert photos["per_class"]["fox"]["tuned"]["clean"]["value"] == 1
    assert photos["reasons"]["tuned/field_all"] == "The test set has no field frames."
    blanks = score(survey().assign(label="blank", prediction="blank"))
    assert blanks["tuned"]["top1"]["value"] == 1 and blanks["trust"] == {}


def test_few_sites_bring_a_warning(score):
    assert "only 4 test site" in score(survey(sites=4))["caveats"][0]
    assert score(survey())["caveats"] == []


@pytest.mark.slow
def test_the_intervals_hold_the_truth_about_95_times_in_100():
    assert all(0.9 <= share <= 0.98 for share in coverage(REGIONS["usual"], surveys=300).values())


@pytest.mark.slow
@pytest.mark.parametrize("region", ["usual", "long bursts"])
def test_the_intervals_hold_at_eight_sites(region):
    assert all(share >= 0.88 for share in coverage(REGIONS[region], surveys=150, sites=8).values())
