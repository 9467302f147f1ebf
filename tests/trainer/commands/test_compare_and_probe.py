"""`compare`, `probe`, and what reaches W&B, read back from the real client's offline files."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import fieldtune
from benchmarks.processes import exit_status, start
from tests.builders import blotches, put
from tests.conftest import ROOT, new_process
from tests.trainer.schema.test_stored_json import check
from trainer.runs.names import run_names
from trainer.schema.studies import Comparison, Ranking


def recorded(folder, *options):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    output = new_process("-m", "wandb", "leet", "inspect", "--json", *options, file).stdout
    return json.loads(output) if options else [json.loads(line) for line in output.splitlines()]


def of_kind(records, kind):
    return [record[kind] for record in records if kind in record]


@pytest.fixture(scope="module")
def probe_run(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("probe") / "frozen"
    fieldtune.run(
        recipe, overrides={"model.tune": "probe", "wandb": {"mode": "offline", "upload_weights": True}}, out=out
    )
    return out


def test_compare_pairs_runs_and_names_the_keys_that_differ(finished_run, probe_run, tmp_path, command):
    status, output, _ = command("compare", probe_run, finished_run, "--out", tmp_path)
    assert status == 0 and "model.tune" in output and "train.seed" not in output
    comparison = json.loads((tmp_path / "comparison.json").read_text())
    check(comparison, Comparison)
    scored = fieldtune.score(finished_run / "predictions/tuned.csv", baseline=probe_run / "predictions/tuned.csv")
    row = comparison["runs"]["run"]
    assert row["difference"]["field"].items() >= scored["field_gain"].items()
    assert row["closure"] == json.loads((finished_run / "results.json").read_text())["closure"]
    assert "minus frozen" in (tmp_path / "comparison.html").read_text()

    records = recorded(tmp_path)
    assert of_kind(records, "run")[0]["run_group"] == f"test set {comparison['test_set_id']}"
    tables = {
        path.name.split("_")[0]: json.loads(path.read_text())
        for path in tmp_path.glob("wandb/offline-*/files/media/table/*")
    }
    (view,) = (path.read_text() for path in tmp_path.glob("wandb/offline-*/files/media/html/*"))
    results = json.loads((finished_run / "results.json").read_text())
    assert row["gap_reduction"] == pytest.approx(results["gap_reduction"])
    places = []
    for key in ("closure", "field_gain", "clean_change"):
        assert row[key] == pytest.approx(results[key])
        places.append(view.rindex(f"{100 * row[key]['low']:z.1f} to {100 * row[key]['high']:z.1f}"))
    assert places == sorted(places) and "reduction" not in view
    names = [of_kind(recorded(run), "run")[0]["display_name"] for run in (probe_run, finished_run)]
    assert names == list(comparison["runs"]) == ["frozen", "run"]
    assert view.count("data:image/") == view.count("data:image/svg") == 1
    assert {"difference/field/low", "model.tune"} <= set(tables["comparison"]["columns"])


def test_runs_with_other_test_sets_are_compared_on_the_frames_that_they_share(recipe, tmp_path):
    sites = {"first": ["001", "002", "003", "004"], "wider": ["002", "003", "004", "005", "006"], "apart": ["009"]}
    for name, tested in sites.items():
        fieldtune.run(recipe, overrides={"model.tune": "probe", "data.split.test_sites": tested}, out=tmp_path / name)
    comparison = fieldtune.compare([tmp_path / "first", tmp_path / "wider"], out=tmp_path / "both")
    assert comparison["sites"] == 3 and "on the 72 frames" in comparison["caveats"][0]
    table = pd.read_csv(tmp_path / "wider/predictions/tuned.csv").query("site in [2, 3, 4]")
    accuracy = (table["prediction"] == table["label"]).groupby(table["label"]).mean().mean()
    assert comparison["runs"]["wider"]["field"]["value"] == pytest.approx(accuracy)
    with pytest.raises(fieldtune.UserError, match="share no test frame"):
        fieldtune.compare([tmp_path / "first", tmp_path / "apart"], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("locations", "names"),
    [
        (["/runs/probe", "s3://bucket/lora/"], ["probe", "lora"]),
        (["/a/run", "/b/run", "/b/other"], ["a/run", "b/run", "other"]),
        (["/runs/mine/folds/1", "C:\\runs\\mine\\student"], ["mine/folds/1", "mine/student"]),
        (["/runs/mine/trials/x1", "/runs/mine/ablation"], ["mine/trials/x1", "mine/ablation"]),
    ],
)
def test_runs_have_distinct_names(locations, names):
    assert run_names(locations) == names


def test_compare_needs_two_finished_runs(finished_run, tmp_path, command):
    assert "holds no evaluated run" in command("compare", finished_run, tmp_path)[2]
    assert "two different runs" in command("compare", finished_run, finished_run)[2]


def test_every_run_has_the_same_summary_keys_and_is_grouped_by_its_test_set(finished_run, recipe, tmp_path):
    keys = {"model.tune": "probe", "data.clean": None, "wandb.mode": "offline", "data.split.test_sites": ["003", "004"]}
    results = fieldtune.run(recipe, overrides=keys, out=tmp_path)
    ours, theirs = (
        {key: value for record in of_kind(recorded(run), "summary") for key, value in record.get("update", {}).items()}
        for run in (tmp_path, finished_run)
    )
    assert ours.keys() ^ theirs.keys() == {"step", "train/loss", "train/lr", "validation/field_gain"}
    shipped = json.loads((finished_run / "results.json").read_text())
    assert theirs["validation/accuracy"] == shipped["candidates"][shipped["selected"]]
    assert ours["closure/value"] is None and theirs["closure/value"] > 0
    records = recorded(tmp_path)
    assert of_kind(records, "run")[0]["run_group"] == f"test set {results['test_set_id']}"
    assert '"003' not in json.dumps(records).replace("\\", "")


def test_artifacts_link_the_model_to_its_data_and_hold_weights_only_on_request(finished_run, probe_run):
    for run, files in ((finished_run, {"model.json"}), (probe_run, {"model.json", "model.safetensors"})):
        data, model = (own for own in of_kind(recorded(run), "artifact") if own["type"] != "run_table")
        assert (data["type"], model["type"]) == ("dataset", "model")
        assert json.loads(model["metadata"])["data"] == data["name"]
        contents = {entry["path"]: entry["local_path"] for entry in model["manifest"]["contents"]}
        assert contents.keys() == files
        assert json.loads(Path(contents["model.json"]).read_text())["seen_sites"] == []


def test_a_sweeps_trial_reports_validation_and_never_touches_the_test_sites(recipe, tmp_path):
    sweep = yaml.safe_load((ROOT / "recipes/launch/sweep.yaml").read_text())
    keys = [f"{key}={choices.get('min') or choices['values'][0]}" for key, choices in sweep["parameters"].items()]
    agent = {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": "trial1"}
    arguments = [sweep["command"][1], recipe, *keys, "--set=wandb.mode=offline", "--out", tmp_path]
    assert exit_status(start(arguments, tmp_path / "log", agent)) == 0, (tmp_path / "log").read_text()
    run = tmp_path / "trials/trial1"
    training, logged = json.loads((run / "training.json").read_text()), recorded(run, "--summary")
    assert logged["summary"][sweep["metric"]["name"]] == training["candidates"][training["selected"]]
    assert logged["config"]["model"]["lora_rank"] == 4 and not (run / "predictions").exists()


def test_probe_ranks_backbones_caches_their_features_and_ignores_test_sites(
    own_recipe, tiny_clip, tiny_vit, tmp_path, command, monkeypatch
):
    arguments = [
        "probe",
        own_recipe,
        "--seeds=2",
        "--set=data.split.test_sites=[000, 001]",
        "--backbone",
        tiny_clip,
        tiny_vit,
    ]
    status, output, _ = command(*arguments, "--out", tmp_path / "run")
    ranking = json.loads((tmp_path / "run/probe.json").read_text())
    check(ranking, Ranking)
    clip, vit = (ranking["backbones"][name]["accuracy"] for name in (tiny_clip, tiny_vit))
    assert status == 0 and "10-shot" in output and (ranking["frames"], ranking["sites"]) == (240, 10)
    assert list(clip) == ["zero-shot", *vit] and list(vit) == [
        "clean photos",
        "1-shot",
        "5-shot",
        "10-shot",
        "all labels",
    ]
    assert clip["1-shot"]["seed_deviation"] > 0 and clip["all labels"]["value"] > clip["zero-shot"]["value"]
    assert {"Carnivora", "Anura", "Passeriformes"} < ranking["categories"].keys()
    for category in ranking["categories"].values():
        assert (category["rank"][ranking["winner"]] > 1) == bool(category["winner_loses_to"])

    monkeypatch.setattr("trainer.runtime.machine.Machine.output_of", lambda *_: pytest.fail("the features were cached"))
    for seed, path in enumerate(own_recipe.parent.glob("images/cám 0.1/*")):
        put(path, blotches(seed))
    shutil.rmtree(tmp_path / "run/data")
    assert command(*arguments, "--out", tmp_path / "run")[0] == 0
    assert json.loads((tmp_path / "run/probe.json").read_text())["backbones"][tiny_vit]["accuracy"] == vit
