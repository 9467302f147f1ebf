import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fieldtune
from data_prep.common.errors import UserError
from data_prep.io.tables import write_table
from trainer.evaluation.scores import score_tables

ANIMALS = ["deer", "fox", "hare"]


def simulated(field_accuracy, clean_accuracy=0.95, seed=0):
    truth = np.random.default_rng(0)
    classes = [*ANIMALS, "blank", "lynx"]
    labels = [*truth.choice(classes, 600, p=[0.5, 0.2, 0.1, 0.1, 0.1]), *truth.choice(ANIMALS, 150)]
    table = pd.DataFrame(
        {
            "file": [f"{number}.jpg" for number in range(750)],
            "domain": ["field"] * 600 + ["clean"] * 150,
            "site": [f"s{number % 12}" for number in range(600)] + [""] * 150,
            "label": list(map(str, labels)),
            "boxed": truth.random(750) < 0.8,
        }
    )
    table["box_origin"] = np.where(table["boxed"], truth.choice(["labels", "detector"], 750), "")
    rng = np.random.default_rng(seed + 1)
    knows = rng.random(750) < np.where(table["domain"] == "field", field_accuracy, clean_accuracy)
    return table.assign(prediction=table["label"].where(knows, rng.choice([*classes, "wolf"], 750)))


def recall(rows):
    return metrics.recall_score(rows["label"], rows["prediction"], labels=sorted(set(rows["label"])), average="macro")


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_scores_agree_with_scikit_learn():
    tables = {"baseline": simulated(0.5), "tuned": simulated(0.8, 0.9, seed=1)}
    results = score_tables(tables["tuned"], tables["baseline"])
    assert results["gap_classes"] == ANIMALS
    assert results["left_out"] == {"blank": "not an animal", "lynx": "no clean test photos"}
    expected = {}
    for name, table in tables.items():
        field, clean = table.query("domain == 'field'"), table.query("domain == 'clean'")
        shared, blanks = field[field["label"].isin(ANIMALS)], field["label"] == "blank"
        expected[name] = {
            "clean": recall(clean),
            "field": recall(shared),
            "gap": recall(clean) - recall(shared),
            "field_boxed": recall(shared[shared["boxed"]]),
            "field_own_boxes": recall(shared.query("box_origin == 'labels'")),
            "field_detector_boxes": recall(shared.query("box_origin == 'detector'")),
            "field_all": metrics.balanced_accuracy_score(field["label"], field["prediction"]),
            "top1": metrics.accuracy_score(field["label"], field["prediction"]),
            "macro_f1": metrics.f1_score(
                field["label"], field["prediction"], labels=field["label"].unique().tolist(), average="macro"
            ),
            "blanks_as_animals": (field["prediction"][blanks] != "blank").mean(),
            "animals_as_blanks": (field["prediction"][~blanks] == "blank").mean(),
            # Without times or sequences, each frame is an event.
            "events": metrics.recall_score(
                field["label"], field["prediction"], labels=[*ANIMALS, "lynx"], average="macro"
            ),
            "events_top1": (field["prediction"] == field["label"])[~blanks].mean(),
            "events_as_blanks": (field["prediction"][~blanks] == "blank").mean(),
        }
        assert {key: figure["value"] for key, figure in results[name].items()} == pytest.approx(expected[name])
    before, after = expected["baseline"], expected["tuned"]
    assert results["field_gain"]["value"] == pytest.approx(after["field"] - before["field"])
    assert results["clean_change"]["value"] == pytest.approx(after["clean"] - before["clean"])
    assert results["gap_reduction"]["value"] == pytest.approx(before["gap"] - after["gap"])
    assert results["closure"]["value"] == pytest.approx((after["field"] - before["field"]) / before["gap"])


def test_row_order_changes_nothing():
    tuned, baseline = simulated(0.8), simulated(0.5)
    assert score_tables(tuned.sample(frac=1, random_state=0), baseline[::-1]) == score_tables(tuned, baseline)


def test_intervals_are_paired():
    results = score_tables(simulated(0.6), simulated(0.6))
    gain, field = results["field_gain"], results["tuned"]["field"]
    assert gain["value"] == 0 and 0 < gain["high"] == -gain["low"] < (field["high"] - field["low"]) / 5


def test_intervals_count_sites_not_frames():
    table = simulated(0.6).query("domain == 'field'").assign(sequence=lambda rows: rows["file"])
    tenfold = pd.concat([table.assign(file=table["file"] + str(copy)) for copy in range(10)], ignore_index=True)
    once = score_tables(table)["tuned"]["field"]
    assert once["low"] < once["value"] < once["high"]
    assert score_tables(tenfold)["tuned"]["field"] == pytest.approx(once)


def test_losing_clean_accuracy_earns_no_closure():
    results = score_tables(simulated(0.5, clean_accuracy=0.5), simulated(0.5))
    assert results["gap_reduction"]["value"] > 0.2
    assert results["closure"]["value"] == 0


@pytest.mark.parametrize(
    ("baseline", "figure", "reason"),
    [
        (simulated(0.95), "closure", "not clearly above zero"),
        (simulated(0.5).query("domain == 'field'"), "gap_reduction", "no clean photos"),
        (simulated(0.5).query("site in ['s1', 's2', '']"), "field_gain", "10 field test images at 3 sites"),
    ],
)
def test_what_cannot_be_measured_is_null_with_a_reason(baseline, figure, reason):
    results = score_tables(baseline, baseline)
    assert results[figure] is None and reason in results["reasons"][figure]
    json.dumps(results, allow_nan=False)


def test_frames_without_sites_bring_a_warning():
    assert score_tables(simulated(0.5))["caveats"] == []
    assert "no site" in score_tables(simulated(0.5).assign(site=""))["caveats"][0]


def test_without_clean_photos_only_the_floor_applies():
    assert score_tables(simulated(0.5).query("domain == 'field'"))["gap_classes"] == [*ANIMALS, "lynx"]


def test_no_answer_counts_as_wrong_and_several_species_are_scored_apart(tmp_path, command):
    rows = [
        ("Red Fox", "red_fox"),
        ("Red Fox", ""),
        ("Red Fox|jay", "jay"),
        ("", "jay"),
        ("empty", "Blank"),
        ("Car", "vehicle"),
    ]
    table = pd.DataFrame(rows, columns=["label", "prediction"]).assign(file=list("abcdef"), domain="Field", site="1")
    write_table(tmp_path / "p.csv", table)
    results = json.loads(command("score", tmp_path / "p.csv", "--json", "--min-images", 1, "--min-sites", 1)[1])
    assert (results["gap_classes"], results["tuned"]["field"]["value"]) == (["Red Fox"], 0.5)
    assert results["tuned"]["field_all"]["value"] == pytest.approx(2.5 / 3)
    assert (results["counts"]["several_species"], results["counts"]["unlabelled"]) == (1, 1)
    assert results["several_species"] == {"tuned": 1.0}
    assert "No baseline" in command("score", tmp_path / "p.csv")[1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.drop(index=7), "differ.*7.jpg"),
        (lambda table: table.assign(domain="trap"), "line 2: the domain is 'trap'"),
        (lambda table: pd.concat([table, table[:1]]), "already has a row"),
        (lambda table: table.drop(columns="site"), "lacks the column.*site"),
    ],
)
def test_bad_tables_are_refused(tmp_path, spoil, message):
    write_table(tmp_path / "good.csv", simulated(0.5))
    write_table(tmp_path / "bad.csv", spoil(simulated(0.5)))
    with pytest.raises(UserError, match=message):
        fieldtune.score(tmp_path / "bad.csv", baseline=tmp_path / "good.csv")
