"""Frames in which the detector found nothing."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fieldtune
from tests.builders import evidence_of_frames, megadetector, put
from trainer.evaluation.thresholds import fit_rules
from trainer.inference.decisions import Rules, SecondLook

KEYS = {"model.tune": "full", "train.max_steps": 200, "train.lr": 1e-3, "train.refit": True, "data.clean": None}


def with_a_detector(recipe, blanks_per_site):
    """Replace the corpus's boxes with a detector's, which misses a sixth of the animals and boxes a third of blanks."""
    folder, rng = recipe.parent, np.random.default_rng(0)
    content, found = json.loads((folder / "labels.json").read_text()), {}
    for number, (image, annotation) in enumerate(zip(content["images"], content["annotations"], strict=True)):
        box = annotation.pop("bbox", None)
        is_found = box and number % 24 >= 3
        found[image["file_name"]] = [("1", 0.9, list(np.divide(box, [64, 48, 64, 48])))] if is_found else []
    content["categories"].append({"id": 9, "name": "blank"})
    for number in range(12 * blanks_per_site):
        site, file = number % 12, f"blanks/{number}.jpg"
        put(folder / "images" / file, Image.fromarray(rng.integers(0, 40, (48, 64, 3), dtype=np.uint8)))
        content["images"].append({"id": 1000 + number, "file_name": file, "location": f"{site:03d}"})
        content["annotations"].append({"image_id": 1000 + number, "category_id": 9})
        found[file] = [("1", 0.5, [0.2, 0.2, 0.5, 0.6])] if number // 12 % 3 == 0 else []
    put(folder / "labels.json", content)
    return {"data.field.0.detections": put(folder / "detections.json", megadetector(found))}


def predicted(model, keys, **options):
    detections = keys["data.field.0.detections"]
    return fieldtune.predict(model, detections.parent / "images", detections=detections, **options).set_index("file")


def test_without_labelled_blanks_no_such_frame_is_decided_unless_the_detector_is_trusted(own_recipe, tmp_path, caplog):
    keys, run = KEYS | with_a_detector(own_recipe, 0), tmp_path / "run"
    results = fieldtune.run(own_recipe, overrides=keys, out=run)
    assert results["decisions"]["precision"]["value"] > 0.95
    for model in ("tuned", "baseline"):  # the baseline gets the second look too, or it would pass for a gain
        assert "blank" not in set(pd.read_csv(run / f"predictions/{model}.csv")["prediction"])
    missed = predicted(run, keys).query("not boxed")
    assert len(missed) == 48 and missed["needs_review"].all() and "decide.blanks=detector" in caplog.text

    assert "word alone" not in caplog.text and "had no threshold" not in (run / "report.html").read_text()

    assert fieldtune.evaluate(run, overrides={"decide.blanks": "detector"})["decisions"]["precision"]["value"] < 0.9
    assert set(predicted(run, keys).query("not boxed")["decision"]) == {"blank"}
    assert "word alone" in caplog.text and "The run has `decide.blanks: detector`" in caplog.text
    assert "answers of blank, which had no threshold" in (run / "report.html").read_text()


def test_a_model_without_a_second_look_says_how_many_blanks_it_did_not_check(finished_run, own_recipe, caplog):
    answers = predicted(finished_run, with_a_detector(own_recipe, 0))
    assert (answers["decision"] == "blank").sum() == 48
    assert f"48 of {len(answers)} images are `blank` on the detector's word alone" in caplog.text


def test_with_labelled_blanks_those_are_decided_and_missed_animals_are_not(own_recipe, tmp_path, caplog):
    keys, run = KEYS | with_a_detector(own_recipe, 9), tmp_path / "run"
    fieldtune.run(own_recipe, overrides=keys, out=run)
    reported = pd.read_csv(run / "decisions.csv").set_index("file")
    is_blank = reported["label"] == "blank"
    assert (reported.loc[is_blank, "decision"] == "blank").mean() > 0.9  # the boxed third too
    assert (reported.loc[~is_blank, "decision"] != "blank").all()

    fieldtune.export(run, out=tmp_path / "bundle")
    for model in (run, tmp_path / "bundle"):
        answers = predicted(model, keys, out=tmp_path / "answers.json").loc[reported.index]
        assert list(answers["decision"]) == list(reported["decision"])
        assert list(answers["prediction"]) == list(reported["prediction"])
    assert "word alone" not in caplog.text
    assert "| blank (nothing detected) |" in (tmp_path / "bundle/MODEL_CARD.md").read_text()
    entries = {image["file"]: image for image in json.loads((tmp_path / "answers.json").read_text())["images"]}
    for file, row in answers.query("not boxed").iterrows():
        assert len(entries[file]["detections"]) == row["needs_review"]


@pytest.mark.parametrize(("animals", "is_decided"), [(2, True), (20, False)])
def test_the_detectors_blank_gets_a_threshold_only_if_it_reaches_the_precision(animals, is_decided):
    labels = np.array([0] * (100 - animals) + [1] * animals)
    evidence = evidence_of_frames(np.random.default_rng(0).normal(0, 0.01, (100, 2)).round(1), labels, is_empty=True)
    look = fit_rules(evidence, ["blank", "fox"], {}, 0.95, Rules(second_look=SecondLook(blank_log_odds=4))).second_look
    assert (look.threshold is not None) == is_decided
