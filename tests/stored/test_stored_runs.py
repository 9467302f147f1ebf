"""What a release stored must open in every later one.

make.py makes the zips. run-3.zip is from release ff19b7f, and run-5.zip from 9e94809.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import fieldtune
from data_prep.imaging.images import open_image
from data_prep.io.disk_cache import open_cache
from data_prep.shards.reading import Shards
from tests.builders import put
from tests.conftest import new_process
from trainer.runs.run_folder import RunFolder

pytestmark = pytest.mark.slow
ZIPS = sorted(Path(__file__).parent.glob("run-*.zip"))


@pytest.fixture(params=ZIPS, ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.fixture(params=ZIPS[2:], ids=lambda path: path.stem)
def with_sources(request, tmp_path):
    """The first two zips lack their sources, and the runs that were left unfinished."""
    shutil.unpack_archive(request.param, tmp_path)
    for recipe in tmp_path.rglob("recipe.yaml"):
        recipe.write_text(recipe.read_text().replace("/nowhere", str(tmp_path)))
    return tmp_path


def contents(folder):
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in folder.rglob("*") if file.is_file()}


def weights(run):
    return torch.load(run / "last.ckpt", weights_only=True)["weights"]


def run(command, stored):
    return command("run", stored / "run", f"--set=model.backbone=timm:local-dir:{stored / 'backbone'}")


def test_it_is_still_finished_and_scores_and_predicts_as_it_did(stored, command):
    assert "Nothing to do" in run(command, stored)[1]
    results, tables = json.loads((stored / "run/results.json").read_text()), stored / "run/predictions"
    scored = fieldtune.score(tables / "tuned.csv", baseline=tables / "baseline.csv", min_images=1, min_sites=1)
    score = scored["tuned"]["field"]
    assert score["value"] == pytest.approx(results["tuned"]["field"]["value"])
    assert score["low"] < score["value"] < score["high"]  # the stored interval has no width, which was wrong
    answers, then = fieldtune.predict(stored / "run", stored / "photos"), pd.read_csv(stored / "answers.csv")
    assert list(answers["prediction"]) == list(then["prediction"])
    assert list(answers["confidence"]) == pytest.approx(list(then["confidence"]), abs=0.01)
    shards = Shards(stored / "run/data")
    assert len([open_image(crop.jpeg) for crop in shards.crops(shards.index)]) == len(shards.index) > 36


def test_it_can_be_given_thresholds_and_its_bundle_still_answers(stored, command):
    keys = {"model.backbone": f"timm:local-dir:{stored / 'backbone'}", "decide.precision": 0.9}
    if not (stored / "run/model/validation.npz").exists():  # the remedy in CHANGELOG.md
        (stored / "run/training.json").unlink()
        fieldtune.train(stored / "run", overrides=keys)
    assert fieldtune.evaluate(stored / "run", overrides=keys)["decisions"]["precision_asked"] == 0.9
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


def test_its_own_recipe_finds_it_finished_and_it_exports_without_training(with_sources, command):
    finished, model = with_sources / "run", contents(with_sources / "run/model")
    assert "Nothing to do" in command("run", with_sources / "corpus/recipe.yaml", "--out", finished)[1]
    fieldtune.export(finished, out=with_sources / "again")
    answers = fieldtune.predict(with_sources / "again", with_sources / "photos")
    assert list(answers["confidence"]) == pytest.approx(
        list(pd.read_csv(with_sources / "answers.csv")["confidence"]), abs=0.01
    )
    assert contents(finished / "model") == model and not (finished / "previous").exists()


def test_a_run_that_was_stopped_takes_only_its_remaining_steps(with_sources, command):
    stopped, finished = with_sources / "stopped", with_sources / "run"
    status, _, errors = command("run", with_sources / "corpus/recipe.yaml", "--out", stopped)
    assert status == 0 and "Resuming from step 2 of 4" in errors
    torch.testing.assert_close(weights(stopped), weights(finished), atol=3e-4, rtol=0)
    assert (stopped / "refit.ckpt").exists() == (
        finished / "refit.ckpt"
    ).exists()  # it keeps the defaults that it began with


def test_shards_that_were_only_prepared_are_trained_on_as_they_are(with_sources, command):
    prepared, shards = with_sources / "prepared", contents(with_sources / "prepared/data")
    assert command("run", with_sources / "corpus/recipe.yaml", "--out", prepared)[0] == 0
    assert contents(prepared / "data") == shards and (prepared / "report.html").exists()


def test_its_bundle_still_runs_on_the_code_that_it_carries(with_sources):
    out = with_sources / "again.csv"
    new_process(with_sources / "bundle/run.py", with_sources / "photos", "--out", out)
    assert list(pd.read_csv(out)["prediction"]) == list(pd.read_csv(with_sources / "answers.csv")["prediction"])


@pytest.mark.parametrize("with_sources", ZIPS[2:3], indirect=True, ids=lambda path: path.stem)
def test_naming_what_it_did_before_a_key_existed_changes_nothing(with_sources, command):
    keys = ["model.prompts=taxonomic", "model.pool_boxes=false", "model.pool_bursts=false", "model.second_look=false"]
    keys += ["train.align_to=crops", "train.other_cameras=0", "train.use_names=false", "train.refit=false"]
    keys = [f"--set={key}" for key in keys]
    assert "Nothing to do" in command("run", with_sources / "run", *keys)[1]


@pytest.mark.parametrize("with_sources", ZIPS[3:], indirect=True, ids=lambda path: path.stem)
def test_its_folds_are_still_finished_and_read_the_first_ones_tars(with_sources, command):
    assert "Nothing to do" in command("run", with_sources / "folded")[1]
    assert len(list(with_sources.glob("folded/**/recipe.earlier-*"))) == 4
    shards = Shards(with_sources / "folded/folds/3/data")
    assert len([open_image(crop.jpeg) for crop in shards.crops(shards.index)]) == len(shards.index) > 36


@pytest.mark.parametrize("with_sources", ZIPS[4:], indirect=True, ids=lambda path: path.stem)
def test_a_reviewed_season_opens_whole(with_sources, command):
    home = with_sources / "project"
    for file, time in json.loads((with_sources / "times.json").read_text()).items():
        os.utime(with_sources / file, ns=(time, time))
    log, then = pd.read_csv(home / "run/corrections.csv"), pd.read_csv(home / "answers.csv")
    model, season = contents(home / "run/model"), [home / "season", "--answers", home / "answers.csv"]

    assert command("review", home / "run", "--list", 99, "--queue", "answered", "--out", home / "own.csv")[0] == 0
    assert len(pd.read_csv(home / "own.csv")) == log.query("queue != 'audit'")["burst"].nunique()
    assert (
        command("review", home / "run", *season, "--list", 99, "--queue", "answered", "--out", home / "e.csv")[0] == 0
    )
    assert len(pd.read_csv(home / "e.csv")) == 2 and pd.read_csv(home / "answers.csv")[then.columns].equals(then)
    assert pd.read_csv(home / "run/corrections.csv")[log.columns].equals(log)
    assert command("run", home / "run")[0] == 0
    assert contents(home / "run/model").keys() == model.keys() and not (home / "run/previous").exists()

    boxes = ["--detections", home / "season.json"]
    assert "12 of 12 classifications" in command("predict", home / "run", season[0], *boxes, "--out", season[2])[1]
    now = pd.read_csv(home / "answers.csv")
    assert now[["file", "reviewed"]].equals(then[["file", "reviewed"]]) and set(now.query("reviewed")["decision"]) == {
        "otter"
    }
    copies = len(list(home.glob("sorted/**/*.JPG")))
    fieldtune.sort(home / "answers.csv", home / "season", out=home / "sorted")
    assert len(list(home.glob("sorted/**/*.JPG"))) == copies
    assert fieldtune.summarise(home / "answers.csv", out=home / "tables")["events"]["otter"] == 2


def test_it_is_migrated_once_and_with_a_backup(with_sources, command):
    folder = with_sources / "run"
    before = {file: content for file, (_, content) in contents(folder).items()}
    for _ in range(2):
        assert "Nothing to do" in command("run", folder)[1]
    assert {file.name for file, content in before.items() if file.read_bytes() != content} == {"recipe.yaml"}
    assert [file.read_bytes() for file in folder.glob("recipe.earlier-*")] == [before[folder / "recipe.yaml"]]
    assert yaml.safe_load((folder / "recipe.yaml").read_text())["format_version"] == 2


def test_reading_it_migrates_it_in_memory_alone(stored):
    before, run = contents(stored), RunFolder(stored / "run")
    assert (
        run.record().settings.model.stretch
        == json.loads((run.model / "model.json").read_text())["preprocessing"]["stretch"]
    )
    assert run.read_results()["refit_samples"] == run.read_training()["refit_samples"]
    assert next(iter(fieldtune.shards(run.root, "test")))["jpg"]
    assert contents(stored) == before


def test_its_first_command_tells_a_corrected_date_from_another_backbone(with_sources, command):
    labels, folder = with_sources / "corpus/labels.json", with_sources / "run"
    content = json.loads(labels.read_text())
    content["images"][0]["datetime"] = "2023-01-01 10:00:00"
    put(labels, content)
    other = shutil.copytree(with_sources / "backbone", with_sources / "other")
    put(other / "model.safetensors", b"other weights")
    errors = command("evaluate", folder, f"--set=model.backbone=timm:local-dir:{other}")[2]
    assert "changed: the weights that training starts from since" in errors
    assert command("run", folder)[0] == 0 and not (folder / "previous").exists()
    assert "2023-01-01 10:00:00" in Shards(folder / "data").index["time"].tolist()


@pytest.mark.parametrize("with_sources", ZIPS[2:3], indirect=True, ids=lambda path: path.stem)
def test_its_caches_are_moved_in(with_sources, command):
    folder, kept = with_sources / "run", {"fox": {"genus": "Vulpes"}, "é": [1]}
    put(folder / "cache/gbif.json", json.dumps(kept))
    put(folder / "answers/a.jsonl", "".join(f"\n{json.dumps(entry)}" for entry in kept.items()) + '\n["cut sho')
    with closing(sqlite3.connect(folder / "cache/detections.sqlite")) as database, database:
        database.execute("CREATE TABLE entries_1 (key TEXT PRIMARY KEY, value TEXT)")
        database.executemany("INSERT INTO entries_1 VALUES (?, ?)", [(key, json.dumps(kept[key])) for key in kept])
    assert "Nothing to do" in command("run", folder)[1]
    for name in ("cache/gbif.sqlite", "answers/a.sqlite", "cache/detections.sqlite"):
        with open_cache(folder / name) as cache:
            assert cache.items() == kept


@pytest.mark.parametrize("with_sources", ZIPS[2:3], indirect=True, ids=lambda path: path.stem)
def test_a_checkpoint_of_open_clips_timm_tower_keeps_its_adapters_in_every_block(with_sources):
    stopped = RunFolder(with_sources / "stopped")
    put(stopped.recipe, stopped.recipe.read_text().replace("\n  blocks: null", "\n  blocks: 1"))
    assert stopped.record().settings.model.blocks == 1
    tower = RunFolder(shutil.copytree(stopped.root, with_sources / "tower"))
    put(tower.baseline / "model.json", {"backbone": {"config": {"vision_cfg": {"timm_model_name": "vit"}}}})
    assert tower.record().settings.model.blocks is None
