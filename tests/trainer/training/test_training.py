import json
import math
import os
import signal
import subprocess
import sys
import time

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

import fieldtune
from data_prep.imaging.images import Preprocessing
from data_prep.shards.reading import Shards
from tests.builders import clean_photo, put
from trainer.config.recipe import MachineSection
from trainer.config.settings import with_defaults
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.inference.decisions import Rules
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.open_clip_backbone import OpenClipBackbone
from trainer.models.tuning import Tuning
from trainer.reporting.tracking import Tracker
from trainer.runs.locating import load_recipe
from trainer.runtime.machine import Machine
from trainer.training.checkpoints import save_checkpoint
from trainer.training.loop import Recording, TrainingLoop, TrainingPlan
from trainer.training.module import balanced_softmax_loss, lr_factor

CPU = Machine.detect(MachineSection(accelerator="cpu", precision="fp32"))


def trained_weights(run):
    return torch.load(run / "last.ckpt", weights_only=True)["weights"]


def history(run):
    return json.loads((run / "training.json").read_text())["history"]


def assert_identical(first, second):
    torch.testing.assert_close(trained_weights(first), trained_weights(second), atol=0, rtol=0)


@pytest.fixture(scope="module")
def probe(recipe, tmp_path_factory):
    return fieldtune.run(
        recipe, overrides={"model.tune": "probe", "data.clean": None}, out=tmp_path_factory.mktemp("probe")
    )


@pytest.mark.parametrize(("tune", "lr"), [("lora", 5e-3), ("last-blocks", 2e-3), ("full", 1e-3)])
def test_tuning_beats_the_probe_on_a_constructed_shift(recipe, probe, tmp_path, tune, lr):
    overrides = {"model.tune": tune, "train.lr": lr, "train.max_steps": 200, "train.refit": False, "data.clean": None}
    overrides |= {"model.blocks": 2} if tune == "last-blocks" else {}
    tuned = fieldtune.run(recipe, overrides=overrides, out=tmp_path / tune)
    assert tuned["selected"] not in ("untuned", "probe")
    assert tuned["tuned"]["field"]["value"] > probe["tuned"]["field"]["value"] + 0.2
    assert tuned["baseline"] == probe["baseline"]


def test_harmful_tuning_does_not_ship(recipe, tiny_vit, tmp_path, monkeypatch):
    monkeypatch.setattr(Tuning, "finish", wrecking(Tuning.finish))
    results = fieldtune.run(recipe, overrides={"model.backbone": tiny_vit}, out=tmp_path / "wrecked")
    probe = fieldtune.run(recipe, overrides={"model.backbone": tiny_vit, "model.tune": "probe"}, out=tmp_path / "probe")
    assert results["baseline_kind"] == "clean-probe"
    assert (results["selected"], results["tuned"]) == (probe["selected"], probe["tuned"])


def wrecking(finish):
    def wreck(tuning):
        finish(tuning)
        tuning._tuned = [weight + 100 for weight in tuning._tuned]

    return wreck


@pytest.fixture
def signal_at(monkeypatch):
    """Send this process a signal, once, as a step is logged."""

    def arrange(step, number=signal.SIGTERM):
        pending = [number]

        def log(_, point):
            if point["step"] == step and pending:
                os.kill(os.getpid(), pending.pop())

        monkeypatch.setattr(Tracker, "log", log)

    return arrange


@pytest.mark.parametrize(("tune", "number"), [("lora", signal.SIGTERM), ("last-blocks", signal.SIGINT)])
def test_a_stopped_run_resumes_to_the_same_weights(recipe, tiny_vit, tmp_path, command, signal_at, tune, number):
    keys = [f"model.backbone={tiny_vit}", f"model.tune={tune}", "train.max_steps=16", "machine.micro_batch=8"]
    keys += ["train.patch_dropout=0.5", "model.blocks=2", "model.stretch=true"]
    train = ["train", recipe, *[f"--set={key}" for key in keys], "--out"]
    assert command(*train, tmp_path / "whole")[0] == 0
    signal_at(5, number)
    assert command(*train, tmp_path / "stopped")[0] == 143
    assert not (tmp_path / "stopped/model").exists()

    status, _, errors = command(*train, tmp_path / "stopped", "--set=train.lr=0.1")
    assert status == 2 and "train.lr" in errors and "unfinished" in errors
    assert "unfinished" in command(*train, tmp_path / "stopped", "--set=data.split.folds=3")[2]
    status, _, errors = command("train", tmp_path / "stopped", "--set=machine.workers=2")
    assert status == 0 and "Resuming from step 5 of 16" in errors
    assert_identical(tmp_path / "whole", tmp_path / "stopped")
    assert history(tmp_path / "whole") == history(tmp_path / "stopped")


@pytest.mark.parametrize("damage", ["cut in half", "one bit of a weight"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(recipe, tmp_path, command, signal_at, damage):
    train = ["train", recipe, "--set=train.checkpoint_every_steps=2", "--out"]
    command(*train, tmp_path / "whole")
    signal_at(3)
    command(*train, tmp_path / "cut")
    content = bytearray((tmp_path / "cut/last.ckpt").read_bytes())
    content[content.index(trained_weights(tmp_path / "cut")["head.weight"].numpy().tobytes("A"))] ^= 1
    put(tmp_path / "cut/last.ckpt", content[: len(content) // 2] if damage == "cut in half" else content)
    errors = command(*train, tmp_path / "cut")[2]
    assert "damaged" in errors and "Resuming from step 2" in errors
    assert_identical(tmp_path / "whole", tmp_path / "cut")


def test_the_micro_batch_does_not_change_the_result(recipe, tmp_path):
    for size in (16, 5):
        fieldtune.train(recipe, overrides={"machine.micro_batch": size, "train.views": 0}, out=tmp_path / str(size))
    losses = [[point["train/loss"] for point in history(tmp_path / name)] for name in ("16", "5")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_cached_views_run_the_frozen_layers_once_per_view(recipe, tmp_path, monkeypatch):
    seen, stem = [], OpenClipBackbone.stem
    monkeypatch.setattr(OpenClipBackbone, "stem", lambda self, images: seen.append(len(images)) or stem(self, images))
    keys = {"model.tune": "last-blocks", "model.blocks": 1, "train.max_steps": 80, "train.refit": False}
    fieldtune.train(recipe, overrides=keys, out=tmp_path)
    taught = json.loads((tmp_path / "training.json").read_text())["training_samples"]
    views = 3 * taught + len(Shards(tmp_path / "data").samples("val").query("domain == 'field'"))
    assert views <= sum(seen) < views + 16  # one batch holds both plain and augmented views


@pytest.mark.parametrize(
    ("overrides", "is_spoiled"),
    [
        ({"train.labels": "clean", "train.refit": True}, lambda site: True),
        ({"train.refit": True}, lambda site: site in ("000", "001", "002")),
    ],
    ids=["clean labels only", "test sites"],
)
def test_labels_that_may_not_be_used_change_no_weight(own_recipe, tmp_path, overrides, is_spoiled):
    overrides = overrides | {"model.tune": "lora", "train.augment": "field"}
    overrides |= {"data.split": {"test_sites": ["000", "001", "002"], "val_sites": ["003", "004"]}}
    fieldtune.train(own_recipe, overrides=overrides, out=tmp_path / "true")
    path = own_recipe.parent / "labels.json"
    content = json.loads(path.read_text())
    rng = np.random.default_rng(0)
    for annotation in content["annotations"]:
        if is_spoiled(content["images"][annotation["image_id"]]["location"]):
            annotation["category_id"] = int(rng.integers(3))
    path.write_text(json.dumps(content))
    fieldtune.train(own_recipe, overrides=overrides, out=tmp_path / "spoiled")
    assert_identical(tmp_path / "true", tmp_path / "spoiled")
    first, second = ((tmp_path / name / "model/model.safetensors").read_bytes() for name in ("true", "spoiled"))
    assert first == second


def test_aligning_the_means_undoes_a_colour_cast_without_field_labels(own_recipe, tiny_vit, tmp_path):
    rng = np.random.default_rng(0)
    content = json.loads((own_recipe.parent / "labels.json").read_text())
    for image, annotation in zip(content["images"], content["annotations"], strict=True):
        photo = clean_photo(content["categories"][annotation["category_id"]]["name"], rng).resize((64, 48))
        put(
            own_recipe.parent / "images" / image["file_name"],
            Image.blend(photo, Image.new("RGB", (64, 48), "red"), 0.5),
        )
    overrides = {"train.labels": "clean", "model.backbone": tiny_vit}
    results = fieldtune.run(own_recipe, overrides=overrides, out=tmp_path / "run")
    assert results["selected"] == "probe"
    assert results["field_gain"]["value"] > 0.2 and results["clean_change"]["value"] > -0.02


def test_training_can_start_from_an_earlier_model(recipe, finished_run, tmp_path):
    earlier = json.loads((finished_run / "results.json").read_text())
    results = fieldtune.run(recipe, overrides={"train.init_from": finished_run, "model.tune": "probe"}, out=tmp_path)
    methods = (tmp_path / "report.html").read_text().partition("<blockquote>")[2]
    assert "began from the weights of an earlier fieldtune model" in methods and "The pretrained model" not in methods
    assert results["baseline"] == earlier["baseline"]
    assert results["field_gain"]["value"] > 0.3
    assert results["test_sites_seen_before"] == []
    assert "of the validation sites" in " ".join(results["caveats"])

    overrides = {"train.init_from": finished_run, "model.tune": "probe", "data.split.seed": 1}
    assert "had seen test sites" in " ".join(fieldtune.run(recipe, overrides=overrides, out=tmp_path)["caveats"])


def test_a_baseline_that_lacks_a_trained_class_never_ships(own_recipe, tiny_vit, tmp_path):
    labels = own_recipe.parent / "labels.json"
    content = json.loads(labels.read_text())
    content["categories"].append({"id": 9, "name": "rarity"})
    content["annotations"][0]["category_id"] = 9
    overrides = {"model.backbone": tiny_vit, "model.tune": "probe"}
    put(labels, content)
    assert "rarity" in fieldtune.run(own_recipe, overrides=overrides, out=tmp_path / "run")["classes"]["tuned"]


def test_sigterm_to_every_process_still_saves_and_exits_with_143(recipe, tmp_path):
    keys = ["train.max_steps=100000", "train.checkpoint_every_steps=2", "machine.workers=1"]
    arguments = [
        sys.executable,
        "-m",
        "fieldtune",
        "train",
        recipe,
        "--out",
        tmp_path,
        *[f"--set={key}" for key in keys],
    ]
    with subprocess.Popen(arguments, start_new_session=True, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "last.ckpt").exists() and process.poll() is None:
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGTERM)
        errors = process.communicate()[1]
    assert process.returncode == 143, errors


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_balanced_softmax_leaves_the_long_tail_out_of_the_logits(smoothing):
    logits = torch.zeros(2, requires_grad=True)
    targets = torch.tensor([0] * 9 + [1])
    balanced_softmax_loss(logits.expand(10, 2), targets, torch.tensor([9.0, 1.0]), smoothing).backward()
    torch.testing.assert_close(logits.grad, torch.zeros(2))


def test_the_rate_warms_up_then_follows_a_cosine(finished_run):
    assert [lr_factor(step, 100, 0.1) for step in (0, 9, 55, 99)] == pytest.approx([0.1, 1, 0.5, 0], abs=1e-3)
    rates = [point["train/lr"] for point in history(finished_run)[:300]]
    assert rates == pytest.approx([1e-3 * lr_factor(step, 300, 0.1) for step in range(300)])


def test_one_real_step_of_the_bioclip_recipe_on_a_random_vit_l14(finished_run, tmp_path):
    recipe = with_defaults(load_recipe("bioclip2-lora", {"train.max_steps": 1, "train.batch_size": 1})[0], on_gpu=True)
    published = open_clip.get_model_config("ViT-L-14")
    backbone = OpenClipBackbone.build({key: published[key] for key in ("embed_dim", "vision_cfg")})
    assert sum(parameter.numel() for parameter in backbone.parameters()) > 300e6
    preprocessing = Preprocessing(224, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    model = Classifier(
        Encoder(backbone, preprocessing), Head(["fox", "frog", "jay"], torch.eye(3, 768), torch.zeros(3))
    )
    Tuning(model, recipe.model, seed=0)
    shards = Shards(finished_run / "data")
    rows = shards.samples("train")
    data = DataModule(model.encoder, recipe, ForwardPass(shards, CPU, tmp_path))
    checkpoints = (tmp_path / "last.ckpt", tmp_path / "older.ckpt")
    loop = TrainingLoop(TrainingPlan(recipe, rows, rows[:1], Rules()), data, model)
    (point,) = loop.fit(Recording(lambda checkpoint: save_checkpoint(checkpoint, *checkpoints)))
    assert math.isfinite(point["train/loss"])
    fused = [up for name, up in trained_weights(tmp_path).items() if name.endswith("in_proj_weight.0.up")]
    assert [tuple(up.shape) for up in fused] == [(3 * 1024, 8)] * 24
    assert all(part.any() for up in fused for part in up.chunk(3))
    assert checkpoints[0].stat().st_size < 50e6
