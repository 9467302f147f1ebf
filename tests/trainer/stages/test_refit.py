"""The shipped model learns from the validation sites, and `final/` from the test sites too."""

import json
import os
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import fieldtune
from benchmarks.soak import differences
from data_prep.shards.reading import Shards
from tests.builders import put
from trainer.data.forward import ForwardPass
from trainer.evaluation.evidence import Evidence, calibration_samples
from trainer.evaluation.selection import Selection
from trainer.models.saved import load_model
from trainer.models.shared_backbones import read_weights
from trainer.reporting.tracking import Tracker
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine

SPLIT = {"data.split": {"test_sites": ["000", "001", "002"], "val_sites": ["003", "004"]}}
TUNED = {"model.tune": "full", "train.max_steps": 150, "train.lr": 1e-3}


def rename_at(recipe, sites, old, new):
    """At these sites, give one class's frames another label."""
    path = recipe.parent / "labels.json"
    content = json.loads(path.read_text())
    numbers = {category["name"]: category["id"] for category in content["categories"]}
    if new not in numbers:
        numbers[new] = len(numbers)
        content["categories"].append({"id": numbers[new], "name": new})
    for annotation in content["annotations"]:
        if annotation["category_id"] == numbers[old] and content["images"][annotation["image_id"]]["location"] in sites:
            annotation["category_id"] = numbers[new]
    put(path, content)


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("method", [{"model.tune": "probe"}, TUNED], ids=["probe", "tuned"])
def test_a_species_that_only_validation_sites_have_is_learned_but_never_decided(own_recipe, tmp_path, method):
    rename_at(own_recipe, ("000", "001", "002", "003"), "frog", "toad")
    rename_at(own_recipe, [f"{site:03d}" for site in range(4, 12)], "frog", "fox")
    keys = SPLIT | method | {"data.clean": None, "train.refit": True}
    results = fieldtune.run(own_recipe, overrides=keys, out=tmp_path / "run")
    assert results["classes"]["tuned"] == results["classes"]["baseline"] == ["fox", "jay", "toad"]
    assert "toad" in set(pd.read_csv(tmp_path / "run/predictions/tuned.csv")["prediction"])
    assert "toad" not in set(pd.read_csv(tmp_path / "run/decisions.csv")["decision"])


def test_thresholds_come_from_the_model_before_it_learned_the_validation_sites(recipe, tmp_path):
    for name, refit in (("before", False), ("after", True)):
        fieldtune.run(recipe, overrides=TUNED | {"train.max_steps": 45, "train.refit": refit}, out=tmp_path / name)
    before, after = (Evidence.load(tmp_path / name / "model/validation.npz") for name in ("before", "after"))
    np.testing.assert_allclose(after.logits, before.logits, atol=1e-4)
    run = RunFolder(tmp_path / "after")
    shards = Shards(run.data)
    model, rows = load_model(run.model).classifier, calibration_samples(run.record().settings, shards)
    own = model.head(ForwardPass(shards, Machine.detect(), tmp_path).features(model.encoder, rows, "")).numpy()
    assert np.abs(own - after.logits).max() > 0.05

    (run.model / "validation.npz").unlink()
    with pytest.raises(fieldtune.UserError, match="missing or damaged"):
        fieldtune.evaluate(run.root, overrides={"decide.precision": 0.9})


def test_a_probes_thresholds_come_from_every_site_outside_the_test_and_from_no_probe_that_saw_it(own_recipe, tmp_path):
    rename_at(own_recipe, ["007"], "jay", "magpie")
    keys = SPLIT | {"model.tune": "probe", "train.refit": True, "data.clean": None}
    classes = fieldtune.run(own_recipe, overrides=keys, out=tmp_path / "run")["classes"]["tuned"]
    evidence = Evidence.load(tmp_path / "run/model/validation.npz")
    assert len(evidence.labels) == 9 * 24
    assert (evidence.labels == -1).sum() == 8 and classes.index("magpie") not in evidence.labels


@pytest.mark.parametrize("tune", ["lora", "last-blocks"])
def test_a_refit_that_is_stopped_resumes_to_the_same_model(quick, tmp_path, command, monkeypatch, tune, in_full):
    monkeypatch.setattr("trainer.evaluation.selection._CLEAR_LEAD", 1e9)  # so that the tuned weights are refitted
    run = ["run", *quick, "--set=train.refit=true", f"--set=model.tune={tune}", "--set=model.blocks=2", "--out"]
    assert command(*run, tmp_path / "whole")[0] == 0
    assert [point["step"] for point in read(tmp_path / "whole/training.json")["history"]] == list(range(1, 41))
    assert read(tmp_path / "whole/training.json")["learning_curves"]
    pending = [signal.SIGTERM]
    monkeypatch.setattr(
        Tracker, "log", lambda _, point: point["step"] == 35 and pending and os.kill(os.getpid(), pending.pop())
    )
    assert command(*run, tmp_path / "stopped")[0] == 143
    assert "refit.ckpt" in command(*run, tmp_path / "stopped", "--set=train.lr=0.1")[2]
    status, _, errors = command(*run, tmp_path / "stopped")
    assert status == 0 and "Resuming from step 5 of 10" in errors
    assert differences(tmp_path / "whole", tmp_path / "stopped") == []


def test_two_ranks_refit_as_one_does(recipe, tmp_path):
    for devices in (1, 2):
        keys = TUNED | {"train.max_steps": 30, "train.refit": True, "machine.devices": devices}
        fieldtune.train(recipe, overrides=keys, out=tmp_path / str(devices))
    one, two = ([point["train/loss"] for point in read(tmp_path / name / "training.json")["history"]] for name in "12")
    assert len(one) == 40 and two == pytest.approx(one, abs=0.02)


def test_a_final_model_learns_the_test_sites_and_changes_nothing_else(finished_run, corpus, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    status, output, _ = command("run", run, "--set=train.final=true")
    assert status == 0 and "no test score" in output and not (run / "previous").exists()
    for name in ("model/model.safetensors", "results.json"):
        assert (run / name).read_bytes() == (finished_run / name).read_bytes()
    assert (run / "final/model.safetensors").read_bytes() != (run / "model/model.safetensors").read_bytes()
    final, shipped = read(run / "final/model.json"), read(run / "model/model.json")
    assert len(final["seen_sites"]) == 12 > len(shipped["seen_sites"]) and final["decisions"] == shipped["decisions"]
    assert f"Next:   fieldtune predict {run}/final " in output
    _, output, messages = command("predict", run / "final", corpus / "photos", "--out", tmp_path / "a.csv")
    assert "no test score" in messages and f"Next: fieldtune review {run} " in output
    assert "lacks the test scores" in command("export", run / "final", "--out", tmp_path / "bundle")[2]
    assert "Nothing to do" in command("run", run)[1]
    fieldtune.evaluate(run, overrides={"decide.precision": 0.8})
    assert read(run / "final/model.json")["decisions"]["precision"] == 0.8


def test_a_run_with_folds_ships_the_model_that_learned_from_every_site(own_recipe, tmp_path, command):
    rename_at(own_recipe, ["007"], "jay", "magpie")
    run, keys = tmp_path / "run", {"data.split.folds": 3, "model.tune": "probe"}
    fieldtune.run(own_recipe, overrides=keys | {"train.final": False}, out=run)
    assert "Nothing to do" in command("run", own_recipe, *(f"--set={k}={v}" for k, v in keys.items()), "--out", run)[1]
    assert len(read(run / "model/model.json")["seen_sites"]) < 12 and not (run / "final").exists()

    results = fieldtune.run(run, overrides={"train.final": True})
    assert results == fieldtune.run(own_recipe, overrides=keys, out=tmp_path / "by default")
    assert any("cross-validated" in note and "every site" in note for note in results["caveats"])
    for shipped in (run / "model", run / "final", tmp_path / "by default/model"):
        about = read(shipped / "model.json")
        assert len(about["seen_sites"]) == 12 and "magpie" in about["classes"] and about["decisions"]["options"]
        assert fieldtune.load_model(shipped).classes == about["classes"]

    status, output, _ = command("export", run, "--out", tmp_path / "bundle")
    exported = read(tmp_path / "bundle/bundle.json")["models"]["fp32"]
    assert status == 0 and "Cross-validated" in output and exported["agreement"] == 1
    assert exported["results"]["tuned"] == results["tuned"] and exported["results"]["counts"]["field_sites"] == 12
    assert "in 3 folds. This model then learned from every site" in (tmp_path / "bundle/MODEL_CARD.md").read_text()


def test_a_probe_has_the_zero_shot_weights_added_unless_names_are_not_to_be_used(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.evaluation.selection._CLEAR_LEAD", 1e9)  # so that the probe ships
    for uses in (True, False):
        fieldtune.train(recipe, overrides={"model.tune": "probe", "train.use_names": uses}, out=tmp_path / str(uses))
    named, plain, zero_shot = (
        read_weights(tmp_path / folder)["head.weight"] for folder in ("True/model", "False/model", "True/baseline")
    )
    np.testing.assert_allclose(named - plain, zero_shot, atol=1e-5)


def test_the_final_model_is_the_candidate_that_validation_chose(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.stages.training.keep_unless_beaten", lambda *_: Selection("untuned", {}, "a test"))
    fieldtune.run(recipe, overrides={"model.tune": "probe", "train.final": True}, out=tmp_path)
    final, baseline = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("final", "baseline"))
    assert final == baseline


def test_a_run_with_a_list_of_species_starts_from_an_earlier_model(recipe, finished_run, tmp_path):
    keys = {"data.species": ["fox", "frog", "jay"], "train.init_from": finished_run}
    assert fieldtune.run(recipe, overrides=keys, out=tmp_path)["learns_from_names"]
    own, earlier, namer = (
        load_file(folder / "model.safetensors")["backbone.proj"]
        for folder in (tmp_path / "model", finished_run / "model", tmp_path / "baseline")
    )
    assert (own == earlier).all() and (own != namer).any()
