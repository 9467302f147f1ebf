import json
import os

import numpy as np
import pandas as pd
import pytest

import fieldtune
from data_prep.imaging.media_files import ReadFailedError
from tests.builders import blotches, coco, put
from tests.conftest import new_process
from trainer.models.detectors import open_detector
from trainer.models.detectors.megadetector import MegaDetector


@pytest.fixture
def megadetector(monkeypatch):
    """Stands in for the network. It sees a person in frames that start dark, and nothing in those that start light."""
    batches = []

    def detect(_, frames):
        batches.append(len(frames))
        levels = [frame.getpixel((0, 0))[0] for frame in frames]
        boxes = [{"category": "2" if level < 10 else "1", "conf": 0.05 if level > 245 else 0.9} for level in levels]
        return [[box | {"bbox": [0.25, 0.25, 0.5, 0.5]}] for box in boxes]

    monkeypatch.setattr(MegaDetector, "detect", detect)
    return batches


def starting_at(level, seed):
    image = blotches(seed)
    image.paste((level,) * 3, (0, 0, 16, 16))
    return image


def test_prepare_runs_the_detector_once_on_frames_without_boxes(megadetector, tmp_path, monkeypatch):
    frames = []
    for number, level in enumerate([0, 255, *[128] * 10]):
        put(tmp_path / f"{number}.jpg", starting_at(level, number))
        animal = ("fox", {"bbox": [1, 1, 9, 9]}) if number == 2 else ["fox", "jay"][number % 2]
        frames.append({"file_name": f"{number}.jpg", "location": number // 2, "animals": [animal]})
    source = {"path": str(put(tmp_path / "labels.json", coco(frames))), "detector": "megadetector"}
    recipe = put(tmp_path / "r.yaml", {"name": "r", "data": {"field": [source]}, "model": {"backbone": "timm:any"}})
    shards = fieldtune.prepare(recipe, out=tmp_path / "run")
    index = pd.read_parquet(shards / "index.parquet").query("not background").set_index("file")
    assert "0.jpg,shows a person" in (shards / "skipped.csv").read_text() and "0.jpg" not in index.index
    assert index.loc["1.jpg", "detector_answer"] == "blank"
    assert index["box_origin"].value_counts().to_dict() == {"detector": 9, "labels": 1, "": 1}
    lower = fieldtune.prepare(recipe, overrides={"data.field.0.detection_threshold": 0.02}, out=tmp_path / "run")
    assert pd.read_parquet(lower / "index.parquet")["boxed"].all() and sorted(megadetector) == [3, 8]
    fieldtune.prepare(recipe, overrides={"data.split.folds": 3}, out=tmp_path / "run")
    assert sorted(megadetector) == [3, 8]

    def failing(path):
        raise ReadFailedError("unreadable: Input/output error")

    monkeypatch.setattr("data_prep.detection.windows.open_image", failing)
    with pytest.raises(fieldtune.UserError, match="Input/output error now"):  # not a frame without an animal
        fieldtune.prepare(recipe, out=tmp_path / "other")


def test_predict_runs_it_once_too_and_does_not_warn_of_whole_frames(megadetector, finished_run, tmp_path, command):
    for level in (0, 128, 255):
        put(tmp_path / f"images/{level}.jpg", starting_at(level, 0))
    put(tmp_path / "images/cut.jpg", b"no")
    for _ in range(2):
        arguments = [finished_run, tmp_path / "images", "--detector", "megadetector", "--out", tmp_path / "a.csv"]
        status, _, errors = command("predict", *arguments)
    rows = pd.read_csv(tmp_path / "a.csv")
    assert (status, megadetector, list(rows["boxed"])) == (0, [3], [False, True, False, False])
    assert list(rows["decision"][[0, 2]]) == ["person", "blank"] and "whole frames" not in errors


@pytest.mark.slow
def test_a_transformers_detector_gives_boxes_of_animals_only(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = transformers.YolosConfig(**sizes, image_size=[32, 32], id2label={0: "zebra", 1: "toaster"})
    net = transformers.YolosForObjectDetection(config)
    counts = []
    for favoured in (0, 1):
        net.class_labels_classifier.layers[-1].bias.data = 9 * torch.eye(3)[favoured]
        net.save_pretrained(tmp_path)
        transformers.YolosImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
        frames = [blotches(0), blotches(1), blotches(2, (40, 90))]
        found, _, _ = open_detector(f"transformers:local-dir:{tmp_path}").detect(frames)
        counts.append(len(found))
        assert all(
            box["category"] == "1" and np.allclose(box["bbox"], [0.25, 0.25, 0.5, 0.5], atol=0.02) for box in found
        )
    assert counts == [100, 0]


@pytest.mark.slow
def test_detr_finds_the_elephants_whichever_way_up_they_are_stored(formats, finished_run, tmp_path):
    """It downloads facebook/detr-resnet-50."""
    for file in (formats / "camera_jpegs").glob("serengeti*"):
        put(tmp_path / "images" / file.name, file.read_bytes())
    flags = ["--detector", "transformers:facebook/detr-resnet-50", "--out", tmp_path / "a.json"]
    online = os.environ | {"HF_HUB_OFFLINE": "0"}
    new_process("-m", "fieldtune", "predict", finished_run, tmp_path / "images", *flags, env=online)
    for image in json.loads((tmp_path / "a.json").read_text())["images"]:
        animals = [found["bbox"] for found in image["detections"] if found.get("classifications")]
        assert any(np.allclose(box, [0.7041, 0.4765, 0.1108, 0.125], atol=0.02) for box in animals)
