"""Kills and signals, in real processes."""

import signal

import pytest
import torch

import fieldtune
from benchmarks.processes import Trigger, exit_status, start
from benchmarks.soak import PHASES, differences, moments, soak
from trainer.runs.locating import load_recipe


def test_a_kill_in_every_phase_changes_nothing(quick, quick_run, tmp_path):
    kills = [trigger for _, trigger in moments(len(PHASES), seed=0)]
    assert soak(quick, tmp_path / "run", kills, tmp_path, {}) >= len(kills) - 1
    assert differences(quick_run, tmp_path / "run") == []


def test_kills_while_frozen_layers_are_cached_change_nothing(quick, tmp_path):
    cached = [*quick, "--set=model.tune=last-blocks", "--set=model.blocks=1", "--set=train.max_steps=6"]
    soak(cached, tmp_path / "whole", [], tmp_path, {})
    kills = [Trigger("data_prep.io.array_cache:ArrayCache.put", call) for call in (2, 22, 14)]
    assert soak(cached, tmp_path / "killed", kills, tmp_path, {}) == 3
    assert differences(tmp_path / "whole", tmp_path / "killed") == []


@pytest.mark.parametrize(
    ("trigger", "step"),
    [
        (Trigger("trainer.training.callbacks:outputs_in_turn", number=signal.SIGUSR1), 10),
        (Trigger("trainer.training.module:TuningModule.training_step", 7, number=signal.SIGTERM), 3),
    ],
    ids=["in validation", "in the middle of a step"],
)
def test_a_signal_stops_at_once_and_loses_no_finished_step(quick, quick_run, tmp_path, command, trigger, step):
    run = ["run", *quick, "--out", tmp_path / "run"]
    assert exit_status(start(run, tmp_path / "log", {}, trigger)) == 143
    saved = torch.load(tmp_path / "run/last.ckpt", weights_only=True)
    assert saved["step"] == step and "val/accuracy" not in saved["history"][-1]
    assert command(*run, "--set=machine.gradient_checkpointing=true")[0] == 0
    assert differences(quick_run, tmp_path / "run") == []


def test_checkpoints_come_by_time_too(recipe, tmp_path):
    fieldtune.train(recipe, overrides={"machine.checkpoint_minutes": 1e-9}, out=tmp_path)
    assert torch.load(tmp_path / "before-last.ckpt", weights_only=True)["step"] == 5


def test_changed_data_is_named_and_absent_data_is_not_needed(own_recipe, quick, quick_run, tmp_path, command):
    run = ["run", own_recipe, *quick[1:], "--out", tmp_path / "run"]
    assert exit_status(start(run, tmp_path / "log", {}, Trigger("torch:save", 3))) == -signal.SIGKILL
    assert "the data (data.split.seed)" in command(*run, "--set=data.split.seed=1")[2]
    next((own_recipe.parent / "photos/fox").iterdir()).unlink()
    status, _, errors = command(*run)
    assert status == 2 and "its labels, answers, boxes or images" in errors and "unfinished" in errors

    (own_recipe.parent / "images").rename(tmp_path / "elsewhere")
    status, _, errors = command("run", tmp_path / "run")
    assert status == 0 and "used as they are" in errors
    assert differences(quick_run, tmp_path / "run") == []


@pytest.mark.parametrize("folds", ["", 3])
def test_prepare_refuses_or_records_a_changed_recipe(quick, tmp_path, command, folds):
    run = [*quick, f"--set=data.split.folds={folds}", "--set=train.max_steps=3", "--out", tmp_path / "run"]
    assert exit_status(start(["run", *run], tmp_path / "log", {}, Trigger("torch:save", 2))) == -signal.SIGKILL
    assert [command(name, *run, "--set=train.seed=1")[0] for name in ("prepare", "run")] == [2, 2]
    assert command("run", tmp_path / "run")[0] == 0
    assert "kept in" in command("prepare", *run, "--set=train.seed=1")[2]
    assert load_recipe(tmp_path / "run")[0].train.seed == 1


def test_a_signal_to_a_worker_that_has_no_handler_yet(quick, tmp_path):
    trigger = Trigger("trainer.data.loader:_start_worker", number=signal.SIGTERM)
    run = ["train", *quick, "--set=machine.workers=1", "--set=train.max_steps=2", "--out", tmp_path / "run"]
    assert exit_status(start(run, tmp_path / "log", {}, trigger)) == 0
