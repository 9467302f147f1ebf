"""What a release stored must open in every later one."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import fieldtune
from data_prep.imaging.images import open_image
from data_prep.shards.reading import Shards


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").glob("run-*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def run(command, stored):
    return command("run", stored / "run", f"--set=model.backbone=timm:local-dir:{stored / 'backbone'}")


def test_it_is_still_finished_and_scores_and_predicts_as_it_did(stored, command):
    assert "Nothing to do" in run(command, stored)[1]
    results, tables = json.loads((stored / "run/results.json").read_text()), stored / "run/predictions"
    scored = fieldtune.score(tables / "tuned.csv", baseline=tables / "baseline.csv", min_images=1, min_sites=1)
    assert scored["tuned"]["field"] == pytest.approx(results["tuned"]["field"])
    answers, then = fieldtune.predict(stored / "run", stored / "photos"), pd.read_csv(stored / "answers.csv")
    assert list(answers["prediction"]) == list(then["prediction"])
    assert list(answers["confidence"]) == pytest.approx(list(then["confidence"]), abs=0.01)
    shards = Shards(stored / "run/data")
    assert len([open_image(crop.jpeg) for crop in shards.crops(shards.index)]) == len(shards.index) > 36


def test_it_can_be_given_thresholds_and_its_bundle_still_answers(stored, command):
    keys = {"model.backbone": f"timm:local-dir:{stored / 'backbone'}", "decide.precision": 0.95}
    assert fieldtune.evaluate(stored / "run", overrides=keys)["decisions"]["precision_asked"] == 0.95
    assert not (stored / "run/previous").exists()
    if (stored / "bundle").exists():
        answers, then = fieldtune.predict(stored / "bundle", stored / "photos"), pd.read_csv(stored / "answers.csv")
        assert list(answers["confidence"]) == pytest.approx(list(then["confidence"]), abs=0.01)


def test_its_checkpoint_resumes(stored, command):
    folder = stored / "run"
    finished = torch.load(folder / "last.ckpt", weights_only=True)["weights"]
    (folder / "before-last.ckpt").replace(folder / "last.ckpt")
    (folder / "training.json").unlink()
    shutil.rmtree(folder / "model")
    status, _, errors = run(command, stored)
    assert status == 0 and "Resuming from step 2 of 4" in errors
    torch.testing.assert_close(
        torch.load(folder / "last.ckpt", weights_only=True)["weights"], finished, atol=3e-4, rtol=0
    )
