import json
import re
import shutil

import pandas as pd
import pytest
import wandb
import yaml

import fieldtune
from tests.conftest import new_process


def test_the_report_states_the_results(finished_run):
    page = (finished_run / "report.html").read_text()
    results = json.loads((finished_run / "results.json").read_text())
    for figure in (results["field_gain"], results["closure"], results["baseline"]["gap"]):
        assert f"{100 * figure['low']:.1f} to {100 * figure['high']:.1f}" in page
    assert "pretraining data" in page and "Training curves" in page
    assert f"learned from the {results['refit_samples']} labelled samples" in page


def test_the_report_is_self_contained_and_shows_the_mistakes(quick_run, tmp_path, in_full):
    run = shutil.copytree(quick_run, tmp_path / "run", ignore=shutil.ignore_patterns("report.html"))
    results, page = fieldtune.evaluate(run), (run / "report.html").read_text()
    assert set(re.findall(r'(?:src|href)="([^;"]*)', page)) == {"data:image/svg+xml", "data:image/jpeg"}
    mistakes = round(results["counts"]["field_images"] * (1 - results["tuned"]["top1"]["value"]))
    assert page.count('<figure class="mistake">') == min(mistakes, 18)


def test_labels_stay_text_in_the_report(own_recipe, tmp_path):
    labels = own_recipe.parent / "labels.json"
    labels.write_text(labels.read_text().replace('"fox"', '"<script>$x^$</script>"'))
    fieldtune.run(own_recipe, overrides={"model.tune": "probe"}, out=tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;$x^$" in page


def test_without_a_login_the_real_client_records_config_curves_and_gap_offline(finished_run):
    (file,) = finished_run.glob("wandb/offline-run-*/*.wandb")
    assert yaml.safe_load((finished_run / "recipe.yaml").read_text())["provenance"]["wandb_id"] in file.name
    recorded = json.loads(new_process("-m", "wandb", "leet", "inspect", "--json", "--summary", file).stdout)
    results = json.loads((finished_run / "results.json").read_text())
    assert recorded["config"]["train"]["max_steps"] == 300
    assert recorded["summary"]["closure/value"] == pytest.approx(results["closure"]["value"])
    assert recorded["summary"]["baseline/gap/low"] == pytest.approx(results["baseline"]["gap"]["low"])
    records = new_process("-m", "wandb", "leet", "inspect", "--json", file).stdout.splitlines()
    assert sum('"history"' in record and "train/loss" in record for record in records) == 300 + 100  # and the refit's


def test_wandb_gets_each_classs_recall_the_confusion_matrix_and_the_curve_of_field_gain(finished_run):
    results, training = (json.loads((finished_run / f"{name}.json").read_text()) for name in ("results", "training"))
    tables = {
        path.name.split("_")[0]: pd.DataFrame(content["data"], columns=content["columns"])
        for path in finished_run.glob("wandb/offline-*/files/media/table/*")
        if (content := json.loads(path.read_text()))
    }
    fox, recall = results["per_class"]["fox"], tables["recall"].set_index("class").loc["fox"]
    assert recall["baseline/clean/value"] == fox["baseline"]["clean"]["value"]
    assert recall["tuned/field/low"] == fox["tuned"]["field"]["low"]
    foxes = tables["confusion"].query("Actual == 'fox'").set_index("Predicted")["nPredictions"]
    assert foxes.sum() == fox["field_images"]
    assert foxes["fox"] / foxes.sum() == pytest.approx(fox["tuned"]["field"]["value"])
    validated = [point for point in training["history"] if "val/accuracy" in point]
    baseline = [point["val/accuracy"] - point["val/field_gain"] for point in validated]
    assert baseline == pytest.approx([training["candidates"]["untuned"]] * 3)


def test_it_says_how_to_sync_and_a_wandb_failure_stops_nothing(recipe, tmp_path, command, monkeypatch):
    run = ["run", recipe, "--set=model.tune=probe", "--set=wandb.mode=online", "--out"]
    assert f"wandb sync {tmp_path}/a/wandb/offline-run-" in command(*run, tmp_path / "a")[2]

    def fail(**_):
        raise wandb.errors.CommError("no route")

    monkeypatch.setattr(wandb, "init", fail)
    status, _, errors = command(*run, tmp_path / "b")
    assert status == 0 and "no route" in errors and (tmp_path / "b/report.html").exists()
