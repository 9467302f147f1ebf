import json
import shutil

import pytest
from PIL import Image

from tests.conftest import FEWER_FRAMES
from tests.trainer.schema.test_stored_json import check
from trainer.runs.run_folder import RunFolder
from trainer.schema.studies import Ablation
from trainer.schema.training import Preview


def test_an_ablation_adds_one_ingredient_at_a_time_and_reaches_the_report_and_wandb(recipe, tmp_path, command):
    keys = [f"--set={key}" for key in ("wandb.mode=offline", "train.refit=false", FEWER_FRAMES)]
    status, output, _ = command("ablate", recipe, *keys, "--skip=boxed", "--out", tmp_path)
    assert status == 0 and "stretch" in output
    folder = tmp_path / "ablation"
    check(ablation := json.loads((folder / "ablation.json").read_text()), Ablation)
    steps = ablation["steps"]
    assert [row["step"] for row in steps] == ["baseline", "probe", "stretch", "tuning", "camera", "other-cameras"]
    for before, row in zip([*steps[:2], steps[1], *steps[3:-1]], steps[1:], strict=True):
        assert RunFolder(folder / row["step"]).record().settings.model.stretch == (row["step"] == "stretch")
        results = json.loads((folder / row["step"] / "results.json").read_text())
        assert (row["field"], row["shipped"]) == (results["tuned"]["field"], results["selected"])
        assert row["step_gain"]["value"] == pytest.approx(row["field"]["value"] - before["field"]["value"])
        assert row["description"] in (folder / "report.html").read_text()
    taught = [
        json.loads((folder / step / "training.json").read_text())["training_samples"] for step in ("probe", "stretch")
    ]
    assert taught[0] > taught[1]

    (table,) = folder.glob("wandb/offline-run-*/files/media/table/ablation*.json")
    logged = json.loads(table.read_text())
    assert [row[logged["columns"].index("field/value")] for row in logged["data"]] == [
        row["field"]["value"] for row in steps
    ]
    assert "Did you mean 'camera'" in command("ablate", recipe, "--skip=camara", "--out", tmp_path)[2]


def test_preview_shows_the_fitted_camera_closer_to_the_field(recipe, tmp_path, command):
    status, output, _ = command("preview", recipe, "--out", tmp_path)
    assert status == 0 and "through the fitted camera" in output
    assert Image.open(tmp_path / "preview.png").height > 4 * 160
    camera = json.loads((tmp_path / "preview.json").read_text())
    check(camera, Preview)
    assert camera["distances"]["fitted"]["statistics"] < camera["distances"]["clean"]["statistics"]
    assert {shot["jpeg_quality"] for shot in camera["shots"]} - {None} == {95}


def test_preview_leaves_a_finished_run_as_it_was(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert "The fitted camera" in command("preview", run, "--set=data.clean=")[1]
    assert "Nothing to do" in command("run", run)[1]
