"""A recipe's own loss, transform and callbacks, and the public module under a user's Trainer."""

import json
import shutil
import signal
import sys

import lightning
import pytest
import torch
from PIL import Image

import fieldtune
from benchmarks.processes import Trigger, exit_status, start
from benchmarks.soak import differences
from fieldtune.training import FieldDataModule, FieldModule
from tests.builders import CLASSES, put

PARTS = """
import random

import albumentations
import lightning
import numpy as np
import torch


class Loss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, logits, targets):
        return torch.nn.functional.cross_entropy(self.scale * logits + 0.1 * torch.randn_like(logits), targets)


def nothing(logits, targets):
    return 0 * logits.sum() + 7


def noise(pixels):
    level = random.random() + np.random.rand() + torch.rand(()).item()
    return (pixels[2:] * (0.7 + 0.1 * level)).astype(np.uint8)


normalised = albumentations.Normalize()


class Nudge(lightning.Callback):
    passes = 0

    def on_train_batch_end(self, trainer, module, *_):
        self.passes += 1
        module.model.head.bias.data[0] += 1e-4 * (self.passes + trainer.global_step) * (self.passes % 2 == 0)
        trainer.should_stop = trainer.global_step == 9

    def state_dict(self):
        return {"passes": self.passes}

    def load_state_dict(self, state):
        self.passes = state["passes"]


class Hoard(lightning.Callback):
    def state_dict(self):
        return {"seen": np.zeros(2)}
"""
STEP = "trainer.training.module:TuningModule.training_step"
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture
def parts(own_recipe, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(own_recipe.parent)
    return put(own_recipe.parent / "my_parts.py", PARTS)


def test_a_run_with_all_three_resumes_exactly_and_is_used_without_them(parts, quick, tmp_path, command, monkeypatch):
    own = ["loss=my_parts:Loss", "transform=my_parts:noise", "callbacks=[my_parts:Nudge]"]
    run = ["run", "recipe.yaml", *quick[1:], *(f"--set=train.{key}" for key in own), "--out"]
    assert command(*run, tmp_path / "whole")[0] == 0
    assert len(json.loads((tmp_path / "whole/training.json").read_text())["history"]) == 9

    stops = [Trigger(STEP, 3, number=signal.SIGTERM), Trigger(STEP, 7), Trigger("trainer.models.tuning:Tuning.finish")]
    statuses = [exit_status(start([*run, tmp_path / "cut"], tmp_path / "log", {}, stop)) for stop in stops]
    assert statuses == [143, -signal.SIGKILL, -signal.SIGKILL]
    monkeypatch.chdir(tmp_path)
    assert command("run", tmp_path / "cut")[0] == 0
    assert differences(tmp_path / "whole", tmp_path / "cut") == []

    parts.unlink()
    del sys.modules["my_parts"]
    assert "Nothing to do" in command("run", tmp_path / "cut")[1]
    assert len(fieldtune.predict(tmp_path / "cut", parts.parent / "photos/fox")) == 16


def test_the_loss_and_the_transform_are_used_and_an_edit_is_a_change(parts, tmp_path, command):
    def losses(out, **keys):
        keys = {"train.refit": False, "train.max_steps": 2} | {f"train.{key}": own for key, own in keys.items()}
        fieldtune.train("recipe.yaml", overrides=keys, out=tmp_path / out)
        return [point["train/loss"] for point in json.loads((tmp_path / out / "training.json").read_text())["history"]]

    assert losses("plain") != losses("noisy", transform="my_parts.py:noise")
    assert losses("own", loss="my_parts:nothing") == [7, 7]
    parts.write_text(PARTS.replace("+ 7", "+ 8.0"))
    del sys.modules["my_parts"]
    assert "the code of my_parts:nothing" in command("train", tmp_path / "own")[2]
    assert losses("own", loss="my_parts:nothing") == [8, 8]


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("loss=focal", "as in my_parts:focal_loss"),
        ("loss=elsewhere:focal", "No module named 'elsewhere'"),
        ("loss=my_parts:focal", "has no attribute 'focal'"),
        ("transform=my_parts:normalised", "Leave out Normalize"),
        ("callbacks=my_parts:noise", "must be a lightning.Callback"),
        ("callbacks=my_parts:Hoard", "cannot be saved"),
    ],
)
def test_a_faulty_part_is_refused_before_any_work(parts, tmp_path, command, key, cause):
    status, _, errors = command("run", "recipe.yaml", f"--set=train.{key}", "--out", tmp_path / "run")
    assert status == 2 and cause in errors and not (tmp_path / "run/data").exists()


def test_the_public_module_learns_and_resumes_under_a_users_trainer(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    keys = {"train.lr": 2e-3, "model.tune": "lora", "wandb.mode": "disabled"}
    data = FieldDataModule(run, overrides=keys)
    assert isinstance(data, lightning.LightningDataModule) and data.classes == CLASSES
    pixels, targets = next(iter(data.train_dataloader()))
    assert (pixels.shape, pixels.dtype, targets.shape) == ((16, 32, 32, 3), torch.uint8, (16,))

    def fitted(folder, resumed=None):
        every_epoch = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / folder, "{epoch}", save_top_k=-1)
        trainer = lightning.Trainer(max_epochs=3, callbacks=[every_epoch], **QUIET)
        trainer.fit(module := FieldModule(run, overrides=keys), data, ckpt_path=resumed)
        return trainer, module.eval()

    (trainer, whole), (_, resumed) = fitted("whole"), fitted("resumed", tmp_path / "whole/epoch=0.ckpt")
    assert torch.equal(whole(pixels), resumed(pixels))
    assert not torch.allclose(whole(pixels), FieldModule(run, overrides=keys).eval()(pixels), atol=0.01)
    assert torch.equal(whole(pixels), FieldModule.load_from_checkpoint(tmp_path / "whole/epoch=2.ckpt").eval()(pixels))
    assert trainer.optimizers[0].param_groups[0]["lr"] < 1e-5, "the schedule ends with the Trainer's steps"

    (tested,) = trainer.test(whole, data, verbose=False)
    answers = [(whole(views).argmax(dim=1), labels) for views, labels in data.test_dataloader()]
    named, labels = map(torch.cat, zip(*answers, strict=True))
    recalls = [(named[labels == number] == number).float().mean() for number in range(3)]
    assert tested["test/accuracy"] == pytest.approx(sum(recalls) / 3)

    whole.save(tmp_path / "saved")
    model = fieldtune.load_model(tmp_path / "saved")
    images = torch.stack([model.transform(Image.fromarray(view.numpy())) for view in pixels])
    torch.testing.assert_close(model(images), whole(pixels), atol=1e-3, rtol=0)
    assert differences(finished_run, run) == []


def test_with_a_probes_recipe_only_the_head_is_trained(recipe, tmp_path):
    module = FieldModule(recipe, overrides={"model.tune": "probe"}, out=tmp_path)
    trained = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    assert trained == ["model.head.weight", "model.head.bias"]
