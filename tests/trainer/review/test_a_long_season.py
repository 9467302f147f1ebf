"""A season costs no work twice, begins with a sample, and runs where it is told to."""

import json
import re
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from distributed import LocalCluster

import fieldtune
from data_prep.imaging.media_files import MissingImageError
from tests.builders import put
from tests.data_prep.detection.test_skipping import Painted
from tests.trainer.review.conftest import answer, write_cards
from trainer.models.classifier import Encoder
from trainer.models.saved import load_model
from trainer.runs.run_folder import RunFolder
from trainer.runtime import gpu_check
from trainer.stages import estimates
from trainer.stages.pipeline import Pipeline


@pytest.fixture
def encoded(monkeypatch):
    """Each crop that goes through a backbone, with the length of its features."""
    crops, forward = [], Encoder.forward

    def noting(encoder, pixels, *more):
        features = forward(encoder, pixels, *more)
        crops.extend((view.numpy().tobytes(), features.shape[1]) for view in pixels)
        return features

    monkeypatch.setattr(Encoder, "forward", noting)
    return crops


def test_no_crop_goes_through_a_backbone_twice_in_a_projects_life(first_model, tmp_path, encoded):
    run, table = tmp_path / "run", tmp_path / "later.csv"
    fieldtune.run(first_model / "mine.yaml", out=run)
    answer(run, 30)
    fieldtune.predict(run, first_model / "cards", out=tmp_path / "own.csv")
    boxes = write_cards(tmp_path / "later", ["ridge"], seed=1)
    fieldtune.predict(run, tmp_path / "later", detections=boxes, out=table)
    answer(run, 10, images=tmp_path / "later", answers=table)
    fieldtune.run(run)
    fieldtune.predict(run, tmp_path / "later", detections=boxes, out=tmp_path / "again.csv")
    assert len(encoded) == len(set(encoded)) > 300


def test_earlier_models_share_their_backbones_and_still_stand_alone(run, first_model, tmp_path):
    first = load_model(run).classifier.state_dict()
    for _ in range(2):
        answer(run, 12)
        fieldtune.run(run)
    stored = {file.stat().st_ino for name in ("model", "backbone") for file in run.rglob(f"{name}.safetensors")}
    assert len(stored) == 2 and (run / "model/model.safetensors").exists()  # the backbone's and the namer's

    alone = shutil.copytree(run / "previous/1/model", tmp_path / "alone")
    shutil.rmtree(run / "model")
    for folder in (alone, run / "previous/1"):
        torch.testing.assert_close(load_model(folder).classifier.state_dict(), first, rtol=0, atol=0)
    put(alone / "head.safetensors", (alone / "head.safetensors").read_bytes()[:-1] + b"\x01")
    with pytest.raises(fieldtune.UserError, match="is damaged"):
        load_model(alone)


def test_review_can_begin_on_a_sample_of_every_camera_while_the_rest_waits(first_model, tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "_seconds_for_a_gflop", lambda _: 1.0)
    monkeypatch.setattr("trainer.stages.intake._WORTH_A_SAMPLE", 2)
    run, make, meanwhile = tmp_path / "run", Pipeline.__init__, []

    def reviewing_first(pipeline, *arguments, **options):
        if (run / "model").exists():
            meanwhile.append((answer(run, 100), fieldtune.review(run, list=1, out=tmp_path / "none.csv")))
        make(pipeline, *arguments, **options)

    monkeypatch.setattr(Pipeline, "__init__", reviewing_first)
    fieldtune.run(first_model / "mine.yaml", out=run)
    ((asked, summary),) = meanwhile
    assert asked["site"].nunique() == 8 and len(asked) <= 24
    assert "The other 240 frames come once" in summary and "cards are finished" not in summary
    assert "fieldtune predict" not in summary
    index = pd.read_parquet(run / "data/index.parquet").query("not background")
    assert len(index) == 288 and (index["image_label"] != "").sum() == 2 * len(asked)
    assert "The other" not in fieldtune.review(run, list=1, out=tmp_path / "more.csv")


def test_review_waits_for_the_model_of_a_run_that_is_at_work(run, tmp_path, monkeypatch):
    model, aside = run / "model", tmp_path / "aside"
    model.rename(aside)
    with pytest.raises(fieldtune.UserError, match="holds no finished model"):
        fieldtune.review(run, list=1, out=tmp_path / "list.csv")
    monkeypatch.setattr("trainer.commands.review.time", SimpleNamespace(sleep=lambda _: aside.rename(model)))
    with RunFolder(run).claimed():
        assert "Wrote 1 bursts" in fieldtune.review(run, list=1, out=tmp_path / "list.csv")


def test_predict_and_review_check_the_gpu_and_their_advice_can_be_followed(run, first_model, monkeypatch, command):
    monkeypatch.setattr(gpu_check, "_has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    table = run.parent / "a.csv"
    season = [run, first_model / "cards"]
    for words in (["predict", *season, "--out", table], ["review", *season, "--answers", table, "--list", 1]):
        words += ["--out", run.parent / "list.csv"] * (words[0] == "review")
        status, _, errors = command(*words, "--set", "machine.accelerator=auto")
        assert status == 2 and "--set machine.accelerator=cpu" in errors
        assert command(*words)[0] == 0  # as the run's own `machine` says
        assert "Only the keys of `machine`" in command(*words, "--set", "train.epochs=1")[2]


class Everywhere(Painted):
    def _box(self, pixels, kind):
        yield from [{"category": "1", "conf": 0.9, "bbox": [0.0, 0.0, 1.0, 1.0]}] * (kind == "1")


def test_a_cluster_detects_and_computes_the_features(run, tmp_path, monkeypatch, encoded):
    detector = Everywhere()
    for module in ("commands.predict", "stages.preparation"):
        monkeypatch.setattr(f"trainer.{module}.open_detector", lambda *_, **__: detector)
    write_cards(tmp_path / "later", ["ridge"], seed=1)
    write_cards(tmp_path / "more", ["dune", "pond"], seed=2)
    season = {"model": shutil.copytree(run / "model", tmp_path / "copy/alone"), "images": tmp_path / "later"}
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        on_it = {"machine.scheduler": cluster.scheduler_address}
        there = fieldtune.predict(**season, detector="megadetector", overrides=on_it)
        source = {"path": str(tmp_path / "more"), "format": "cards", "detector": "megadetector"}
        fieldtune.run(run, overrides=on_it | {"data.field": [source]}, out=tmp_path / "other")
    assert not (detector.batches or encoded)
    here = fieldtune.predict(**season, detector="megadetector")
    assert detector.batches and there["boxed"].all()
    pd.testing.assert_frame_equal(here, there, atol=1e-4)


def test_a_worker_in_another_folder_finds_the_images_or_the_command_stops(run, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.commands.predict.open_detector", lambda *_, **__: Everywhere())
    for name in ("later", "unshared"):
        write_cards(tmp_path / name, ["ridge"], bursts=2, seed=len(name))
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        monkeypatch.chdir(tmp_path)
        on_it = {"detector": "megadetector", "overrides": {"machine.scheduler": cluster.scheduler_address}}
        assert fieldtune.predict(run, "later", **on_it)["boxed"].all()
        monkeypatch.setattr("data_prep.detection.detecting.found_in", without_the_images)
        with pytest.raises(fieldtune.UserError, match="every worker the images at the same paths"):
            fieldtune.predict(run, "unshared", **on_it)


def without_the_images(detector, windows):
    return {path: MissingImageError() for window in windows for path in window}


def test_a_dry_run_counts_the_detector_and_the_namer(first_model, tmp_path, monkeypatch, command):
    monkeypatch.setattr(estimates, "_seconds_for_a_gflop", lambda _: 0.01)
    source = [{"path": str(first_model / "cards"), "format": "cards", "detector": "megadetector"}]
    words = ["run", first_model / "mine.yaml", "--dry-run", "--out", tmp_path / "new"]
    output = command(*words, "--set", f"data.field={json.dumps(source)}")[1]
    assert "the detector takes 26 minutes" in output  # 288 frames, at 0.85 of 630 GFLOP
    assert int(re.search(r"about (\d+) min for a whole run", output)[1]) >= 27
