"""`predict` on folders of cards, with a stand-in model that names an animal by its colour."""

import json
import os
import shutil
import sys
import weakref
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fieldtune
from data_prep.imaging.images import Preprocessing
from data_prep.io.disk_cache import open_cache
from data_prep.schema.taxonomy import make_taxon
from data_prep.sources.boxes import read_detections
from data_prep.sources.readers import read_labels
from data_prep.sources.source import Source
from tests.builders import blotches, megadetector, put, table, taken_at
from trainer.inference.decisions import Option, Rules
from trainer.inference.job import Job, run_job
from trainer.inference.predictor import Predictor

LEFT, RIGHT = [0.1, 0.3, 0.2, 0.3], [0.7, 0.3, 0.2, 0.3]
FOX, DOG, JAY, CANID, GREY = (250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 0), (90, 100, 100)
CLASSES = ["fox", "dog", "=jay"]
SEEDS = count()


class ByColour:
    def __init__(self, stop_after=None):
        self.seen, self._stop_after = 0, stop_after

    def logits(self, views):
        if self.seen == self._stop_after:
            raise fieldtune.Stopped
        self.seen += len(views)
        return views.mean(axis=(1, 2), dtype=np.float32) / 20

    def __call__(self):
        options = [Option(name, "label", (number,), 0.9) for number, name in enumerate(CLASSES)]
        rules = Rules(0.95, 1.0, (*options, Option("Canidae", "family", (0, 1), 0.9)))
        taxa = {"fox": make_taxon({}, "Vulpes vulpes")}
        return Predictor("colours", "1", CLASSES, taxa, Preprocessing(8, (), ()), True, rules, self.logits, 2)


def frame(left, right=None):
    image = Image.new("RGB", (80, 60), left)
    image.paste(right or left, (40, 0, 80, 60))
    image.paste(blotches(next(SEEDS), (80, 4)))  # two frames that were alike in every pixel would be one picture
    return image


def predict(job, model=None):
    return run_job(job, model or ByColour(), read_detections, lambda _, files: files)


@pytest.fixture
def season(tmp_path):
    animal, card = [("1", 0.9, LEFT)], "site é/DCIM/100RECNX"
    frames = {
        f"{card}/1.JPG": (frame(FOX), "20:00:00", animal),
        f"{card}/2.JPG": (None, None, animal),
        f"{card}/3.JPG": (frame(GREY), "20:00:02", animal),
        f"{card}/4.JPG": (frame(GREY), "21:00:00", animal),
        f"{card}/5.JPG": (frame(FOX, JAY), "22:00:00", [("1", 0.5, LEFT), ("1", 0.8, RIGHT), ("2", 0.7, RIGHT)]),
        "west/1.JPG": (frame(CANID), "22:00:01", animal),
        "west/2.JPG": (frame(GREY), "23:00:00", [("1", 0.1, LEFT)]),
        "west/3..jpg": (frame(GREY), None, [("3", 1, LEFT)]),
    }
    for file, (image, time, _) in frames.items():
        put(tmp_path / "cards" / file, taken_at(image, f"2024:05:31 {time}") if time else image or b"cut")
    boxes = put(tmp_path / "md.json", megadetector({file: about[2] for file, about in frames.items()}))
    outs = [tmp_path / "out/a.csv", tmp_path / "out/a.json"]
    return Job(tmp_path / "cards", outs, boxes, camtrap_dp=tmp_path / "out/dp", utc_offset=-5.5)


def test_the_csv_has_each_frames_own_guess_and_its_bursts_decision(season):
    assert "To review: 4" in predict(season)
    rows = pd.read_csv(season.outs[0], keep_default_na=False).sort_values("file", ignore_index=True)
    assert list(rows["decision"]) == ["fox", "review", "fox", "review", "'=jay", "Canidae", "blank", "vehicle"]
    assert list(rows["needs_review"]) == [False, True, False, True, True, True, False, False]
    assert rows["prediction"][2] != "fox" and rows["error"][1] == "not an image"
    assert (rows["all_decisions"][4], rows["boxes"][4], rows["burst"].nunique()) == ("'=jay|review", 2, 7)
    predict(Job(season.images, season.outs, season.detections, burst_seconds=0))
    assert pd.read_csv(season.outs[0])["decision"][2] == "review"


def test_the_json_has_every_box_with_its_decision_first(season):
    predict(season)
    content = json.loads(season.outs[1].read_text())
    names, images = content["classification_categories"], content["images"]
    said = [[names[d["classifications"][0][0]] for d in i["detections"] or [] if d["category"] == "1"] for i in images]
    assert said == [["fox"], ["fox"], [], ["review"], ["=jay", "review"], ["Canidae"], [], []]
    assert images[2]["failure"] and [found["bbox"] for found in images[4]["detections"]] == [RIGHT, RIGHT, LEFT]
    for found in (found for image in images for found in image["detections"] or []):
        confidences = [confidence for _, confidence in found.get("classifications", [])]
        assert confidences == sorted(confidences, reverse=True)
    again, given = read_detections(season.outs[1]), read_detections(season.detections)
    assert [again[file].answer for file in given] == [found.answer for found in given.values()]


def test_camtrap_dp_has_an_observation_for_each_box(season, caplog):
    predict(season)
    observations, media = (pd.read_csv(season.camtrap_dp / f"{name}.csv") for name in ("observations", "media"))
    kinds = ["animal", "animal", "unclassified", "unknown", "animal", "unknown", "human", "animal", "blank", "vehicle"]
    assert list(observations["observationType"]) == kinds and observations["observationID"].is_unique
    assert list(observations["scientificName"].dropna()) == ["Vulpes vulpes"] * 2 + ["Canidae"]
    assert list(media["deploymentID"].unique()) == ["site é", "west"] and "2 images hold no time" in caplog.text
    assert media["timestamp"][0] == observations["eventStart"][0] == "2024-05-31T20:00:00-05:30"
    put(season.camtrap_dp / "deployments.csv", table("deploymentID,locationID", ["site é", "A"], ["west", "B"]))
    put(season.camtrap_dp / "datapackage.json", {"profile": "camtrap-dp/1.0.2/camtrap-dp-profile.json"})
    first = read_labels(Source(season.camtrap_dp, "camtrap-dp")).records[0]
    assert (first.labels, first.by_machine, first.boxes[0].rect) == (("Vulpes vulpes",), True, pytest.approx(LEFT))


def test_images_of_a_package_keep_its_ids_and_its_own_tables_are_safe(tmp_path):
    put(tmp_path / "media/a.jpg", frame(FOX))
    put(tmp_path / "datapackage.json", {"name": "mine"})
    row = ["m1", "d1", "2020-01-01T00:00:00Z", "media/a.jpg"]
    put(tmp_path / "media.csv", table("mediaID,deploymentID,timestamp,filePath", row))
    with pytest.raises(fieldtune.UserError, match="did not write"):
        Job(tmp_path / "media", camtrap_dp=tmp_path)
    for _ in range(2):
        predict(Job(tmp_path / "media", camtrap_dp=tmp_path / "new"))
    written = pd.read_csv(tmp_path / "new/observations.csv")
    assert written[["mediaID", "deploymentID", "eventStart"]].to_numpy().tolist() == [row[:3]]


def test_megadetectors_own_validator_accepts_the_json(season):
    validator = pytest.importorskip("megadetector.postprocessing.validate_batch_results")
    predict(season)
    found = validator.validate_batch_results(str(season.outs[1]))["validation_results"]
    assert found["errors"] == found["warnings"] == []


@pytest.mark.skipif("CAMTRAP_DP" not in os.environ, reason="CAMTRAP_DP names no checkout of tdwg/camtrap-dp")
@pytest.mark.parametrize("name", ["observations", "media"])
def test_camtrap_dps_own_schemas_accept_the_tables(season, name):
    frictionless = pytest.importorskip("frictionless")
    predict(season)
    schema = json.loads(Path(os.environ["CAMTRAP_DP"], f"{name}-table-schema.json").read_text())
    del schema["foreignKeys"]  # the deployments are the user's to add
    schema = frictionless.Schema.from_descriptor(schema)
    report = frictionless.Resource(f"{name}.csv", basepath=str(season.camtrap_dp), schema=schema).validate()
    assert report.valid and report.tasks[0].stats["rows"] >= 8, report.flatten(["message"])


def test_a_stopped_job_carries_on_and_reads_only_what_is_new(season):
    predict(season)
    whole = season.outs[0].read_text()
    season.progress_file.unlink()
    with pytest.raises(fieldtune.Stopped):
        predict(season, ByColour(stop_after=2))
    assert season.outs[0].read_text() == whole
    for file in season.images.rglob("*.JPG"):
        file.chmod(0o600)  # as copying the cards would, this changes only their ctime
    predict(season, resumed := ByColour())
    assert resumed.seen == 4 and season.outs[0].read_text() == whole

    put(season.images / "west/1.JPG", frame(DOG))
    put(season.images / "site é/DCIM/100RECNX/2.JPG", frame(FOX))
    predict(season, again := ByColour())
    rows = pd.read_csv(season.outs[0])
    assert again.seen == 2 and rows["decision"][5] == "dog" and rows["error"].isna().all()


def test_an_output_that_could_not_be_made_again_is_kept(season, tmp_path):
    def kept():
        return {file.name: file.read_text() for file in season.outs[0].parent.rglob("*.earlier-*")}

    put(season.outs[1], "another tool's")
    for _ in range(2):
        predict(season)
    assert kept() == {"a.earlier-1.json": "another tool's"}
    edited = (season.camtrap_dp / "observations.csv").read_text().replace("unknown", "animal")
    put(season.camtrap_dp / "observations.csv", edited)
    predict(season)
    assert kept() == {"a.earlier-1.json": "another tool's", "observations.earlier-1.csv": edited}
    first_card = season.outs[0].read_text()
    predict(Job(put(tmp_path / "second/west/1.JPG", frame(FOX)).parents[1], season.outs[:1]))
    assert kept()["a.earlier-1.csv"] == first_card


def test_a_blank_that_lost_a_likely_box_to_the_threshold_goes_to_review(season):
    predict(Job(season.images, season.outs, season.detections, detection_threshold=0.95))
    assert list(pd.read_csv(season.outs[0])["decision"]) == [*["review"] * 4, "person", "review", "blank", "vehicle"]
    assert json.loads(season.outs[1].read_text())["images"][0]["detections"][0]["classifications"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_text_loses_nothing(tmp_path, monkeypatch):
    put(tmp_path / "cards" / os.fsdecode(b"caf\xe9.jpg"), frame(FOX))
    put(tmp_path / "bundle.json", {"format_version": 1})
    monkeypatch.setattr("trainer.commands.predict.load_bundle", lambda *_: ByColour()())
    outs = {"out": [tmp_path / "a.csv", tmp_path / "a.json"], "camtrap_dp": tmp_path / "dp"}
    assert list(fieldtune.predict(tmp_path, tmp_path / "cards", species=["fox"], **outs)["prediction"]) == ["fox"]


def test_a_second_job_on_one_output_is_refused(season):
    with open_cache(season.progress_file), pytest.raises(fieldtune.UserError, match="Another process"):
        predict(season)


@pytest.mark.parametrize("is_on_cpu", [True, False])
def test_only_a_bounded_number_of_views_and_logits_is_held(tmp_path, is_on_cpu, monkeypatch):
    monkeypatch.setattr("trainer.inference.season._FILES_IN_A_PART", 200)
    for number in range(1000):
        put(tmp_path / f"{number}.jpg", taken_at(frame(FOX), "2024:05:31 20:00:00"))
    colours, written, ahead = ByColour(), [], []

    def write(observation):
        written.append(weakref.ref(observation))
        ahead.append(colours.seen - len(written))
        held.append(sum(ref() is not None for ref in written[::50]))

    held, model = [], replace(colours(), is_on_cpu=is_on_cpu)
    run_job(Job(tmp_path), lambda: model, read_detections, lambda _, files: files, also=write)
    assert len(written) == 1000 and max(ahead) < 500 and max(held) < 10


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"out": "a.xlsx"}, ".csv or .json"),
        ({"out": "md.json", "detections": "md.json"}, "written over"),
        ({"precision": 95}, "such as 0.95"),
        ({"weights": "int8"}, "Only a bundle"),
        ({"detector": "yolo"}, "not a detector"),
        ({"utc_offset": 480}, "from UTC"),
    ],
)
def test_a_mistake_is_caught_before_any_work(tmp_path, keys, message):
    with pytest.raises(fieldtune.UserError, match=message):
        fieldtune.predict(tmp_path, tmp_path, **keys)


@pytest.mark.slow
def test_a_model_runs_in_the_fast_precision_unless_fp32_is_asked_for(finished_run, corpus, tmp_path, monkeypatch):
    model = shutil.copytree(finished_run / "model", tmp_path / "model")

    def confidences(precision, **keywords):
        monkeypatch.setattr("trainer.runtime.machine._fastest_precision", lambda _: precision)
        return list(fieldtune.predict(model, corpus / "photos", **keywords)["confidence"])

    exact, out = confidences("fp32"), tmp_path / "answers.csv"
    assert confidences("bf16") == exact  # its recipe asked for fp32
    put(model / "model.json", json.loads((model / "model.json").read_text()) | {"precision": "auto"})
    fast = confidences("bf16", out=out)
    assert fast != exact and fast == pytest.approx(exact, abs=0.05)
    assert confidences("bf16", out=out, weights="fp32") == exact  # and not what the progress file holds
