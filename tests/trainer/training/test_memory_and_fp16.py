"""What a GPU needs of training, tried on a CPU: fp16 with loss scaling, and a micro-batch that fits."""

import json
import signal

import pytest
import torch

from benchmarks.processes import Trigger, exit_status, start
from benchmarks.soak import differences
from trainer.models.classifier import Classifier
from trainer.runtime.machine import Machine

STEP = "trainer.training.module:TuningModule.training_step"


def checkpoint(run):
    return torch.load(run / "last.ckpt", weights_only=True)


def losses(run):
    return [point["train/loss"] for point in json.loads((run / "training.json").read_text())["history"]]


def test_fp16_follows_fp32_and_resumes_exactly_with_its_loss_scale(quick, quick_run, tmp_path, command):
    run = ["run", *quick, "--set=machine.precision=fp16", "--out"]
    assert command(*run, tmp_path / "whole")[0] == 0
    assert losses(tmp_path / "whole") == pytest.approx(losses(quick_run), rel=0.05)
    assert exit_status(start([*run, tmp_path / "cut"], tmp_path / "log", {}, Trigger(STEP, 21))) == -signal.SIGKILL
    assert command(*run, tmp_path / "cut")[0] == 0
    assert differences(tmp_path / "whole", tmp_path / "cut") == []
    scaler = checkpoint(tmp_path / "cut")["loss_scaler"]
    assert scaler == checkpoint(tmp_path / "whole")["loss_scaler"] and scaler["_growth_tracker"] > 20


def test_features_that_overflow_fp16_are_computed_again_in_fp32():
    batch = torch.full((1, 4), 300.0)
    assert Machine(torch.device("cpu"), "fp16", 0, 8).output_of(lambda x: x @ x.T, batch).item() == 360_000


@pytest.fixture
def memory(monkeypatch):
    """Makes a training pass run out of memory above `memory.samples`, and gives the sizes of those that did not."""
    forward = Classifier.forward

    def limited(model, inputs, *arguments, **keywords):
        if torch.is_grad_enabled() and len(inputs) > limited.samples:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(model, inputs, *arguments, **keywords)

    monkeypatch.setattr(Classifier, "forward", limited)
    monkeypatch.setattr("trainer.training.micro_batch._TRIED_ON", "cpu")
    return limited


def test_the_largest_micro_batch_that_fits_is_found_stored_and_kept(recipe, tmp_path, command, memory):
    train = ["train", recipe, "--set=machine.micro_batch=", "--set=train.checkpoint_every_steps=2", "--out", tmp_path]

    def resumed_with(samples):
        (tmp_path / "before-last.ckpt").replace(tmp_path / "last.ckpt")
        (tmp_path / "training.json").unlink()
        memory.samples = samples
        assert "Resuming from step 4" in command(*train)[2]
        return checkpoint(tmp_path)["micro_batch"]

    memory.samples = 7
    assert command(*train)[0] == 0 and checkpoint(tmp_path)["micro_batch"] == 4
    assert resumed_with(100) == 4
    assert resumed_with(3) == 2


def test_running_out_of_memory_gives_advice_that_works(recipe, tmp_path, command, memory):
    memory.samples = 8
    status, _, errors = command("train", recipe, "--out", tmp_path)
    assert status == 2 and "machine.micro_batch=8" in errors and "gradient_checkpointing" in errors
    assert command("train", recipe, "--out", tmp_path, "--set=machine.micro_batch=8")[0] == 0


def test_a_dry_run_chooses_its_micro_batch_as_the_run_does(memory, quick, tmp_path, command):
    memory.samples = 5
    status, summary, _ = command("run", *quick, "--set=machine.micro_batch=", "--dry-run", "--out", tmp_path / "run")
    assert status == 0 and "in passes of 4" in summary
