"""Export, and the student, which is the convolutional model that these tests export."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fieldtune
from data_prep.imaging.images import model_view
from data_prep.shards.reading import Shards
from tests import builders
from tests.builders import put
from tests.conftest import ROOT, new_process
from tests.trainer.schema.test_stored_json import check
from trainer.config.recipe import TrainSection
from trainer.data.samples import training_samples, with_unlabelled_frames
from trainer.export import forms, onnx_files
from trainer.inference.bundle import load_bundle
from trainer.models.saved import load_model
from trainer.runtime.machine import Machine
from trainer.schema.model import BundleDescription


@pytest.fixture(scope="module")
def exported(finished_run, tmp_path_factory):
    run = shutil.copytree(finished_run, tmp_path_factory.mktemp("exported") / "run")
    fieldtune.export(run, out=run.with_name("bundle"))
    return run


@pytest.fixture(scope="module")
def bundle(exported):
    return exported.with_name("bundle")


@pytest.fixture(scope="module")
def tiny_resnet(tmp_path_factory):
    return builders.write_timm(tmp_path_factory.mktemp("resnet"), "test_resnet", side=24)


@pytest.fixture(scope="module")
def with_student(finished_run, tiny_resnet, tmp_path_factory):
    run = shutil.copytree(finished_run, tmp_path_factory.mktemp("distilled") / "run")
    keys = {"distill": {"student": tiny_resnet, "max_steps": 100, "lr": 2e-3}, "wandb.mode": "disabled"}
    fieldtune.run(run, overrides=keys)
    return run


def only(packages, folder):
    """The start of a command whose Python can import these packages and no others."""
    folder.mkdir()
    for package in map(importlib.metadata.distribution, packages):
        for top in {file.parts[0] for file in package.files} - {".."}:
            (folder / top).symlink_to(package.locate_file(top))
    return [sys.executable, "-S", "-P"], os.environ | {"PYTHONPATH": str(folder)}


def test_the_bundle_matches_torch_on_batches_of_one_and_three(exported, bundle):
    import onnxruntime

    about, shards = json.loads((bundle / "bundle.json").read_text()), Shards(exported / "data")
    classifier, session = load_model(exported).classifier, onnxruntime.InferenceSession(bundle / "model.onnx")
    crops = shards.crops(shards.samples("test").head(3))
    views = np.stack([model_view(crop, load_bundle(bundle).preprocessing) for crop in crops])
    for batch in (views[:1], views):
        assert session.run(None, {"pixels": batch})[0] == pytest.approx(
            classifier(torch.tensor(batch)).numpy(), abs=1e-4
        )
    results = json.loads((exported / "results.json").read_text())
    assert about["models"]["fp32"]["agreement"] == 1 and about["models"]["fp32"]["results"]["tuned"] == results["tuned"]
    assert about["models"]["int8"]["bytes"] < about["models"]["fp32"]["bytes"]


def test_a_bundle_names_no_place_on_this_machine_and_has_a_card(exported, bundle):
    for file in filter(os.path.isfile, bundle.rglob("*")):
        assert not any(os.fsencode(place) in file.read_bytes() for place in (ROOT, sys.prefix, exported.parents[1]))
    card = (bundle / "MODEL_CARD.md").read_text()
    assert "answers.csv    # --weights" in card and "field frames at 3 sites" in card
    assert all(
        part in card for part in ("| Gap closed |", "| fox | Vulpes vulpes |", "| field-1 |", "trained on crops")
    )


@pytest.mark.parametrize("weights", ["fp32", "int8"])
def test_the_runner_needs_no_torch_and_answers_as_fieldtune_does(exported, bundle, corpus, tmp_path, weights):
    images = shutil.copytree(corpus / "images/cám 3.1", tmp_path / "images")
    stripes = np.tile(np.arange(4000) % 2 * 255, (3000, 1)).astype(np.uint8)
    put(images / "striped.jpg", Image.fromarray(stripes))
    found = {file.name: [("1", 0.9, [0.2, 0.1, 0.6, 0.8])] for file in images.iterdir()}
    boxes = put(tmp_path / "md.json", builders.megadetector(found))
    python, variables = only(["numpy", "pillow", "onnxruntime", "chardet", "python-dateutil", "six"], tmp_path / "site")
    assert subprocess.run([*python, "-c", "import torch"], env=variables, capture_output=True).returncode
    flags = ["--detections", boxes, "--weights", weights, "--out", "a.csv", "--out", "a.json", "--camtrap-dp", "dp"]
    new_process(
        *python[1:], shutil.copytree(bundle, tmp_path / "b") / "run.py", images, *flags, env=variables, cwd=tmp_path
    )
    offline = pd.read_csv(tmp_path / "a.csv")
    model = {"model": exported} if weights == "fp32" else {"model": bundle, "weights": weights}
    expected = fieldtune.predict(images=images, detections=boxes, **model)
    assert list(offline["decision"]) == list(expected["decision"])
    assert list(offline["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-3)


def test_addaxais_folder_needs_only_torch_and_turns_a_frame_upright(exported, bundle, tmp_path):
    (folder,) = (bundle / "addaxai").iterdir()
    frame, box = builders.field_frame("frog", np.random.default_rng(0))
    box, exif = [box[0] / 64, box[1] / 48, box[2] / 64, box[3] / 48], Image.Exif()
    exif[0x0112] = 6
    image = put(tmp_path / "images/a.jpg", builders.jpeg(frame.transpose(Image.Transpose.ROTATE_90), exif=exif))
    script = f"""
import json, runpy, sys
sys.modules.update(dict.fromkeys(["open_clip", "onnxruntime", "transformers", "trainer", "pandas"]))
from pathlib import Path
from PIL import Image
folder = Path({str(folder)!r})
weights = folder / json.loads((folder / "manifest.json").read_text())["model_fname"]
model = runpy.run_path(str(folder / "inference.py"))["ModelInference"](folder, weights)
model.load_model()
said = model.get_classification(model.get_crop(Image.open({str(image)!r}).convert("RGB"), {box}))
assert sys.modules["data_prep.imaging.images"].__file__.startswith(str(folder))
print(json.dumps([dict(said), model.get_class_names()]))
"""
    said, names = json.loads(new_process("-B", "-c", script, cwd=tmp_path).stdout)
    boxes = put(tmp_path / "md.json", builders.megadetector({"a.jpg": [("1", 0.9, box)]}))
    expected = fieldtune.predict(exported, image.parent, detections=boxes).iloc[0]
    assert said["frog"] == pytest.approx(expected["decision_confidence"], abs=1e-3) and names["2"] == "frog"
    assert "fox,mammalia,carnivora,canidae,vulpes,vulpes" in (folder / "taxonomy.csv").read_text()


def test_a_damaged_bundle_is_refused(bundle, corpus, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    content = bytearray((copy / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    put(copy / "model.onnx", bytes(content))
    with pytest.raises(fieldtune.UserError, match="damaged"):
        fieldtune.predict(copy, corpus / "photos")


def test_export_takes_over_no_folder_and_needs_a_finished_run(exported, tmp_path, command):
    mine = put(tmp_path / "notes.txt", "mine")
    assert "not a bundle" in command("export", exported, "--out", tmp_path)[2]
    assert "not a finished run" in command("export", tmp_path, "--out", tmp_path / "b")[2]
    assert list(tmp_path.iterdir()) == [mine]


def test_an_int8_that_costs_over_a_point_is_refused(exported, bundle, corpus, tmp_path, monkeypatch, command):
    import onnx

    def ruined(target):
        model = onnx.load(bundle / "model.onnx")
        (head,) = [tensor for tensor in model.graph.initializer if sorted(tensor.dims) == [3, 16]]
        head.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(head), head.name))
        onnx.save(model, target)

    monkeypatch.setattr(onnx_files, "write_fp32", lambda _, target: shutil.copy(bundle / "model.onnx", target))
    monkeypatch.setattr(onnx_files, "int8_methods", lambda *_: {"ruined": ruined})
    again = shutil.copytree(bundle, tmp_path / "bundle")
    answers, *mine = (put(again / name, "mine") for name in ("answers.csv", "model.onnx.bak", "addaxai/other/model.pt"))
    status, output, _ = command("export", exported / "model", "--out", again, "--precision", 0.8)
    assert status == 0 and "int8 is refused" in output and not (again / "model.int8.onnx").exists()
    assert all(file.exists() for file in (answers, *mine)) and load_bundle(again).rules.precision == 0.8
    assert "no int8 model" in command("predict", again, corpus / "photos", "--weights=int8", "--out", answers)[2]


def test_a_student_is_a_run_of_its_own_on_the_teachers_shards(with_student, tmp_path, command):
    student = with_student / "student"
    own, teachers = (json.loads((run / "results.json").read_text()) for run in (student, with_student))
    assert own["test_set_id"] == teachers["test_set_id"] and own["training_samples"] > teachers["training_samples"]
    assert not (student / "data").exists() and not (with_student / "previous").exists()
    assert "Nothing to do" in command("run", with_student)[1]
    fieldtune.evaluate(moved := shutil.copytree(with_student, tmp_path / "moved"), overrides={"decide.precision": 0.8})
    about = fieldtune.export(moved / "student", out=tmp_path / "bundle")
    assert about["models"]["fp32"]["decisions"]["precision"] == 0.8
    assert about["models"]["fp32"]["agreement"] == 1
    assert about["int8_trials"]["static"] is not None and own["tuned"]["field"]["value"] > 0.8
    assert ("int8" in about["models"]) == (min(about["int8_trials"].values()) <= forms.MOST_INT8_COST)


def test_a_student_learns_the_field_from_its_teacher_without_one_field_label(
    recipe, finished_run, tiny_resnet, tmp_path
):
    keys = {"model": {"backbone": tiny_resnet, "tune": "full", "stretch": False}, "train.labels": "clean"}
    keys |= {"train.max_steps": 120, "train.lr": 2e-3, "train.align": False, "train.refit": False}
    alone = fieldtune.run(recipe, overrides=keys, out=tmp_path / "alone")
    taught = fieldtune.run(recipe, overrides=keys | {"train.teacher": finished_run}, out=tmp_path / "taught")
    assert taught["tuned"]["field"]["value"] > alone["tuned"]["field"]["value"] + 0.25


def test_a_student_stays_finished_on_another_device_and_is_run_only_with_its_teacher(
    with_student, tmp_path, command, monkeypatch
):
    moved = shutil.copytree(with_student, tmp_path / "moved")
    monkeypatch.setattr(Machine, "detect", lambda *_: Machine(torch.device("cuda"), True, 0, 32))
    assert "Nothing to do" in command("run", moved)[1]
    assert "along with its teacher" in command("evaluate", moved / "student")[2]
    shutil.rmtree(moved / "data")
    assert "has lost its shards" in command("export", moved / "student", "--out", tmp_path / "bundle")[2]


def test_a_student_sees_only_training_sites(finished_run):
    shards = Shards(finished_run / "data")
    rows = with_unlabelled_frames(training_samples(shards, TrainSection(labels="clean")), shards)
    assert set(rows["split"]) == {"train"} and set(rows.query("domain == 'field'")["label"]) == {""}


def test_bundle_json_follows_its_schema(bundle):
    check(json.loads((bundle / "bundle.json").read_text()), BundleDescription)
