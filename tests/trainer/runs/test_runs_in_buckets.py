"""Runs and shards in a real S3 server on loopback."""

import os
import shutil
import signal
import threading
import time
import uuid

import pytest

import fieldtune
from benchmarks.processes import Trigger, exit_status, start
from benchmarks.s3_server import BUCKET
from benchmarks.soak import differences, moments, soak
from data_prep.common.errors import UserError
from data_prep.corpus.splits import SplitPlan, split_records
from data_prep.io import buckets, lease
from data_prep.io.buckets import Bucket
from data_prep.io.lease import Lease
from data_prep.shards import local_copies, writing
from data_prep.shards.local_copies import CacheLimits
from data_prep.shards.reading import Shards
from data_prep.sources.source import Source
from tests.builders import loaded
from trainer.reporting.tracking import Tracker
from trainer.runs import remote_sync
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / uuid.uuid4().hex))


@pytest.fixture
def url(server, new_machine, monkeypatch):
    new_machine()
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.3)
    monkeypatch.setattr(lease, "STALE_SECONDS", 3)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/my run"


def test_a_machine_with_only_the_bucket_resumes_and_evaluates(
    own_recipe, quick, quick_run, tiny_vit, url, new_machine, tmp_path, command
):
    backbone = shutil.copytree(tiny_vit.partition("local-dir:")[2], own_recipe.parent / "backbone")
    keys = [*quick[1:], f"--set=model.backbone=timm:local-dir:{backbone}"]
    said = command("prepare", own_recipe, *keys, "--out", url)[1]
    assert said.splitlines() == [f"Shards: {url}/data", f"Next:   fieldtune run '{url}'"]
    photos = shutil.copytree(own_recipe.parent / "photos", tmp_path / "photos")
    shutil.rmtree(own_recipe.parent)

    new_machine()
    stop = Trigger("trainer.training.module:TuningModule.training_step", 26, number=signal.SIGTERM)
    assert exit_status(start(["run", url], tmp_path / "log", {}, stop)) == 143, (tmp_path / "log").read_text()
    new_machine()
    assert "train.lr" in command("run", url, "--set=train.lr=0.1")[2]
    status, output, errors = command("run", url)
    assert status == 0 and "Resuming from step 13 of 30" in errors and f"{url}/report.html" in output
    assert differences(quick_run, url) == []
    assert not [name for name in Bucket(url).listing() if "cache/" in name]

    new_machine()
    assert "Nothing to do" in command("run", url)[1]
    assert fieldtune.predict(url, photos).equals(fieldtune.predict(quick_run, photos))
    new_machine()
    fieldtune.run(url, overrides={"model.tune": "probe"})
    assert (
        Bucket(url).read("previous/1/model/model.safetensors") == (quick_run / "model/model.safetensors").read_bytes()
    )
    assert "last.ckpt" not in Bucket(url).listing()


def test_kills_change_nothing(quick, quick_run, url, tmp_path):
    kills = [trigger for phase, trigger in moments(9, seed=1) if phase in ("preparation", "a step")]
    kills += [Trigger("data_prep.io.buckets:Bucket.put", 2, 0.002)]
    assert soak([*quick, "--set=machine.cache_gb=0.0005"], url, kills, tmp_path, {}, workers=[0, 0, 0, 1]) == 3
    assert differences(quick_run, url) == []


def test_a_vanished_machine_and_a_damaged_checkpoint(quick, quick_run, url, new_machine, tmp_path, command):
    kill = Trigger("trainer.training.module:TuningModule.training_step", 55)
    assert exit_status(start(["run", *quick, "--out", url], tmp_path / "log", {}, kill)) == -signal.SIGKILL
    Bucket(url).write("last.ckpt", Bucket(url).read("last.ckpt")[:999])
    new_machine()
    status, _, errors = command("run", url)
    assert status == 0 and "Waiting up to" in errors and "damaged" in errors
    assert differences(quick_run, url) == []


@pytest.mark.parametrize("fault", ["slow", "failing"])
def test_uploads_do_not_hold_training_up(quick, quick_run, url, command, monkeypatch, fault):
    has_trained, sent, put = threading.Event(), [], Bucket.put

    def faulty(bucket, source, name):
        if name == "last.ckpt":
            if fault == "failing" and not has_trained.is_set():
                raise buckets.BucketError("no answer")
            sent.append(has_trained.wait(60))
        return put(bucket, source, name)

    monkeypatch.setattr(Bucket, "put", faulty)
    monkeypatch.setattr(Tracker, "log", lambda _, point: point["step"] == 30 and has_trained.set())
    assert command("run", *quick, "--out", url)[0] == 0
    assert all(sent) and 1 <= len(sent) <= 3  # of 15 checkpoints
    assert differences(quick_run, url) == []


def test_a_stop_does_not_sit_out_an_outage_and_this_machine_loses_nothing(quick, quick_run, url, command, monkeypatch):
    put = Bucket.put

    def hanging(bucket, source, name):
        if name == "last.ckpt":
            threading.Event().wait()
        return put(bucket, source, name)

    with monkeypatch.context() as patch:
        patch.setattr(remote_sync, "LAST_UPLOAD_SECONDS", 0.5)
        patch.setattr(Bucket, "put", hanging)
        patch.setattr(Tracker, "log", lambda _, point: point["step"] == 5 and os.kill(os.getpid(), signal.SIGTERM))
        status, _, errors = command("run", *quick, "--out", url)
    assert status == 143 and "only on this machine" in errors
    assert "Resuming from step 5" in command("run", url)[2]
    assert differences(quick_run, url) == []


def test_a_student_is_trained_in_a_bucket_by_a_machine_that_lacks_its_files(
    quick, tiny_vit, corpus, url, new_machine, tmp_path, command
):
    student = shutil.copytree(tiny_vit.partition("local-dir:")[2], tmp_path / "student")
    keys = [f"--set=distill={{student: 'timm:local-dir:{student}', max_steps: 2}}", "--set=train.max_steps=2"]
    assert command("prepare", *quick, *keys, "--out", url)[0] == 0
    shutil.rmtree(student)
    new_machine()
    assert "Student: " in command("run", url)[1]
    new_machine()
    assert "Nothing to do" in command("run", url)[1]
    assert command("export", f"{url}/student", "--out", tmp_path / "bundle")[0] == 0
    assert len(fieldtune.predict(f"{url}/student", corpus / "photos", precision=0.8)) == 48


def test_one_writer_at_a_time(recipe, url, new_machine, command):
    with RunFolder(url).claimed():
        assert "Another process" in command("prepare", recipe, "--out", url)[2]
        new_machine()
        assert "Another process" in command("prepare", recipe, "--out", url)[2]
    status, _, errors = command("prepare", recipe, "--out", url)
    assert status == 0 and "Waiting" not in errors


def test_a_holder_that_was_replaced_finds_out(url):
    first = Lease(Bucket(url), "one machine")
    with first.held(), Lease(Bucket(url), "one machine").held(), pytest.raises(UserError, match="taken over"):
        first.check()


def test_places_that_cannot_be_used_are_explained(recipe, url, command):
    Bucket(url).write("thesis.pdf", b"mine")
    assert "is not a fieldtune run" in command("prepare", recipe, "--out", url)[2]
    assert Bucket(url).read("thesis.pdf") == b"mine"
    assert "holds no run" in command("run", f"{url}-mistyped")[2]
    assert "lacks a slash" in command("prepare", recipe, "--out", "s3:/bucket/run")[2]
    assert "Write it like s3://" in command("prepare", recipe, "--out", "s4://bucket/run")[2]


def test_folds_and_a_shared_store(recipe, tiny_vit, url, new_machine, tmp_path):
    keys = {"model.backbone": tiny_vit, "model.tune": "probe", "data.split.folds": 3, "data.store": f"{url}-store"}
    keys |= {"train.refit": False, "data.caps.per_site": 12}
    local = fieldtune.run(recipe, overrides=keys, out=tmp_path / "local")
    stored = Bucket(f"{url}-store").listing()
    assert fieldtune.run(recipe, overrides=keys, out=url) == local
    assert [name for name in Bucket(url).listing() if name.endswith(".tar")] == []
    assert Bucket(f"{url}-store").listing() == stored
    new_machine()
    assert fieldtune.evaluate(url) == local


@pytest.mark.slow
def test_shards_are_the_same_and_their_cache_is_bounded(corpus, url, tmp_path, monkeypatch):
    records = loaded(tmp_path, Source(corpus / "labels.json"))
    for location in (url, tmp_path / "local"):
        writing.write_shards(records, split_records(records.records, SplitPlan()), location, 2, images_per_shard=40)
    local = Shards(tmp_path / "local")
    assert {name: Bucket(url).read(name) for name in Bucket(url).listing()} == {
        path.name: path.read_bytes() for path in local.folder.iterdir()
    }

    files, _ = Bucket(url)._connect()
    limits = CacheLimits(tmp_path / "cache", int(3.5 * max(local.manifest["shards"].values())))
    remote, read, requests, failures = Shards(url, limits), files.cat_file, [], [OSError("reset")] * 2

    def flaky(*arguments, **keywords):
        requests.append(arguments)
        if failures:
            raise failures.pop()
        return read(*arguments, **keywords)

    monkeypatch.setattr(files, "cat_file", flaky)
    monkeypatch.setattr(local_copies, "LOOK_AHEAD", 50)
    for ours, theirs in zip(remote.crops(local.index), local.crops(local.index), strict=True):
        assert ours == theirs
        time.sleep(0.01)
        assert sum(map(size, limits.folder.glob("*.tar"))) <= limits.most_bytes
    assert not failures and len(requests) < len(local.index) / 2


def size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def test_crops_in_a_bucket_are_requested_in_parallel(recipe, url, monkeypatch):
    shards = Shards(fieldtune.prepare(recipe, out=url), CacheLimits(most_bytes=0))
    crops, read, together = shards.crops(shards.index.head(8)), Bucket.read, threading.Barrier(4, timeout=30)
    one_by_one = [crops[position] for position in range(8)]
    monkeypatch.setattr(Bucket, "read", lambda *given: (together.wait(), read(*given))[1])
    assert list(crops) == one_by_one


def test_another_machine_carries_on_from_the_features_that_reached_the_bucket(
    recipe, url, new_machine, tmp_path, command, monkeypatch
):
    sizes, output_of = [], Machine.output_of
    monkeypatch.setattr(Machine, "output_of", lambda *given: sizes.append(len(given[2])) or output_of(*given))
    run = ["run", recipe, "--set=model.tune=probe", "--out"]
    assert command(*run, tmp_path / "whole")[0] == 0
    whole, stop = sum(sizes), Trigger("trainer.runtime.machine:Machine.output_of", 8, number=signal.SIGTERM)
    assert exit_status(start([*run, url], tmp_path / "log", {}, stop)) == 143, (tmp_path / "log").read_text()
    sizes.clear()
    new_machine()
    assert command(*run, url)[0] == 0
    assert whole - sum(sizes) >= 6 * 16
    assert Bucket(url).read("predictions/tuned.csv") == (tmp_path / "whole/predictions/tuned.csv").read_bytes()
