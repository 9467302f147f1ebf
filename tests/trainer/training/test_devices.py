"""Whole runs on each device, in bf16. `make test-gpu` runs the CUDA cases, and `make test` runs them if it can."""

import json

import pandas as pd
import pytest

import fieldtune


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def run_in_bf16(request, recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp(request.param) / "run"
    keys = {
        "model.tune": "full",
        "train.max_steps": 200,
        "train.lr": 1e-3,
        "train.batch_size": 16,
        "train.refit": False,
    }
    fieldtune.run(recipe, overrides=keys | {"machine": {"accelerator": request.param, "precision": "bf16"}}, out=out)
    return out


def test_tuning_closes_the_constructed_gap(run_in_bf16):
    assert json.loads((run_in_bf16 / "results.json").read_text())["field_gain"]["value"] > 0.3


def test_the_model_gives_its_test_answers_again_on_a_cpu(run_in_bf16):
    table = run_in_bf16 / "predictions/tuned.csv"
    before = pd.read_csv(table)
    table.unlink()
    fieldtune.evaluate(run_in_bf16, overrides={"machine.accelerator": "cpu"})
    assert list(pd.read_csv(table)["confidence"]) == pytest.approx(list(before["confidence"]), abs=0.02)
