"""Counts of the work that runs do: files read, crops cut, images through the backbone, and probes fitted."""

import errno
import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

import fieldtune
from benchmarks.processes import Trigger, exit_status, start
from benchmarks.soak import differences
from data_prep.imaging import digests, media_files
from data_prep.shards import samples
from data_prep.shards.reading import Shards
from tests.builders import blotches, put
from trainer.data.samples import selection_samples
from trainer.runtime.machine import Machine
from trainer.stages import learners

IMAGES = 288 + 48
PROBE = {"model.tune": "probe", "train.refit": True}


@pytest.fixture
def work(monkeypatch):
    counts = Counter()

    def count(module, name, kind, size=lambda *_: 1):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: counts.update({kind: size(*given)}) or original(*given))

    count(digests, "identify", "hashed")
    count(samples, "stills", "cut")
    count(Machine, "output_of", "forward", lambda _, __, batch: len(batch))
    count(learners, "probe_head", "probes")
    return counts


def tars(run):
    return {path.name: path.stat().st_mtime_ns for path in run.rglob("*.tar")}


def test_five_folds_read_cut_store_and_encode_each_image_once(own_recipe, tmp_path, work):
    fieldtune.run(own_recipe, overrides=PROBE | {"data.split.folds": 5}, out=tmp_path / "run")
    index = Shards(tmp_path / "run/folds/5/data").index.query("not background")
    assert (work["hashed"], work["cut"], work["forward"]) == (IMAGES, IMAGES, index["digest"].nunique())
    assert {path.parent for path in tmp_path.rglob("*.tar")} == {tmp_path / "run/folds/1/data"}
    kept = list(tmp_path.rglob("*.npy"))
    assert all(path.is_relative_to(tmp_path / "run/cache/features") for path in kept) and kept


def test_dry_runs_trials_and_other_runs_hash_no_image_again(own_recipe, tmp_path, command, work):
    assert command("run", own_recipe, "--dry-run", "--out", tmp_path / "a")[0] == 0
    fieldtune.prepare(own_recipe, out=tmp_path / "b")
    assert command("trial", own_recipe, "model.tune=probe", "--out", tmp_path / "c")[0] == 0
    before = work.copy()
    assert command("trial", own_recipe, "model.tune=probe", "train.seed=1", "--out", tmp_path / "c")[0] == 0
    assert (work["hashed"], work["cut"], work["forward"]) == (IMAGES, before["cut"], before["forward"])


def test_a_missing_image_or_a_new_label_cuts_no_crop_again(own_recipe, tmp_path, work):
    index = Shards(fieldtune.prepare(own_recipe, out=tmp_path / "run")).index
    shown = index.loc[index["background"], "file"]
    lost = index[(index["domain"] == "field") & (index["split"] == "test") & ~index["file"].isin(shown)].iloc[0]
    before = tars(tmp_path)
    (own_recipe.parent / "images" / lost["file"]).unlink()
    work.clear()
    fieldtune.prepare(own_recipe, out=tmp_path / "run")
    assert work["hashed"] == 1 and not work["cut"]  # the one read that finds it missing
    assert {name for name, written in before.items() if tars(tmp_path).get(name) != written} == {lost["shard"]}

    renamed = fieldtune.prepare(own_recipe, overrides={"data.labels.rename": {"fox": "vixen"}}, out=tmp_path / "run")
    assert not work["cut"] and "vixen" in set(Shards(renamed).index["label"])


def test_a_new_season_adds_shards_and_trains_as_if_all_had_been_prepared_at_once(own_recipe, tmp_path, work):
    fieldtune.prepare(own_recipe, out=tmp_path / "grown")
    before, labels = tars(tmp_path), own_recipe.parent / "labels.json"
    content = json.loads(labels.read_text())
    for number in range(1000, 1020):
        put(own_recipe.parent / f"images/new/{number}.jpg", blotches(number))
        content["images"].append({"id": number, "file_name": f"new/{number}.jpg", "location": f"{number % 12:03d}"})
        content["annotations"].append({"id": number, "image_id": number, "category_id": number % 3})
    put(labels, content)
    work.clear()
    fieldtune.run(own_recipe, out=tmp_path / "grown")
    assert (work["hashed"], work["cut"]) == (20, 20) and before.items() < tars(tmp_path).items()

    fieldtune.run(own_recipe, overrides={"data.split.earlier": tmp_path / "grown/split.csv"}, out=tmp_path / "whole")
    first, second = ((tmp_path / run / "model/model.safetensors").read_bytes() for run in ("grown", "whole"))
    assert first == second


@pytest.fixture
def failing(monkeypatch):
    """Makes a file give this many read errors, as a loose cable or a network share would."""
    errors, open_binary = Counter(), media_files.open_binary
    monkeypatch.setattr(digests, "_PAUSES_SECONDS", (0, 0))

    def read(path, *rest):
        if errors[Path(path)] > 0:
            errors[Path(path)] -= 1
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return open_binary(path, *rest)

    monkeypatch.setattr(media_files, "open_binary", read)
    return errors


def test_a_passing_read_error_changes_no_fingerprint(own_recipe, recipe, tmp_path, failing):
    frame = next(filter(Path.is_file, (own_recipe.parent / "images").rglob("*")))
    failing[frame] = 2
    first = Shards(fieldtune.prepare(own_recipe, out=tmp_path / "run")).fingerprint
    assert first == Shards(fieldtune.prepare(recipe, out=tmp_path / "sound")).fingerprint and not failing[frame]
    frame.touch()
    failing[frame] = 100
    assert Shards(fieldtune.prepare(own_recipe, out=tmp_path / "run")).fingerprint == first and failing[frame] < 100


def test_an_image_that_could_not_be_read_does_not_retrain_a_finished_run(own_recipe, tmp_path, command, failing):
    failing[next(filter(Path.is_file, (own_recipe.parent / "images").rglob("*")))] = 1000
    run = ["run", own_recipe, "--set=model.tune=probe", "--out", tmp_path / "run"]
    assert "1 of 336 images were skipped" in command(*run)[2]
    failing.clear()
    _, output, errors = command(*run)
    assert "Nothing to do" in output and "could not be read when this run began" in errors


def test_a_resumed_run_fits_no_probe_and_reads_no_feature_again(quick, quick_run, tmp_path, command, work):
    run = ["run", *quick, "--out", tmp_path / "run"]
    assert exit_status(start(run, tmp_path / "log", {}, Trigger("trainer.stages.tuner:Blend.features", 2))) < 0
    assert command("train", *run[1:])[0] == 0
    validation = len(Shards(tmp_path / "run/data").samples("val").query("domain == 'field'"))
    assert (work["probes"], work["forward"]) == (0, 2 * validation)  # the two blends that were left
    assert command(*run)[0] == 0
    assert differences(quick_run, tmp_path / "run") == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_forward_pass_carries_on_from_its_last_piece(recipe, tmp_path, command, work, number):
    minutes = 1e-9 if number == signal.SIGKILL else 5
    run = ["run", recipe, "--set=model.tune=probe", f"--set=machine.checkpoint_minutes={minutes}", "--out"]
    assert command(*run, tmp_path / "whole")[0] == 0
    whole, trigger = work.pop("forward"), Trigger("trainer.runtime.machine:Machine.output_of", 8, number=number)
    assert exit_status(start([*run, tmp_path / "cut"], tmp_path / "log", {}, trigger)) != 0
    assert command(*run, tmp_path / "cut")[0] == 0
    assert 6 * 16 <= whole - work["forward"] <= 8 * 16
    first, second = ((tmp_path / name / "predictions/tuned.csv").read_bytes() for name in ("whole", "cut"))
    assert first == second


def test_selection_takes_a_capped_number_of_samples_of_every_class(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.data.samples._SELECTION_SAMPLES", 9)
    shards = Shards(fieldtune.prepare(recipe, out=tmp_path))
    assert selection_samples(shards, "all")["image_label"].value_counts().to_list() == [3, 3, 3]
