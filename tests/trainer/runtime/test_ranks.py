"""Two CPU ranks, started as each launcher would."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from benchmarks.processes import Trigger, exit_status, start
from benchmarks.s3_server import free_ports
from benchmarks.soak import differences
from tests.builders import put
from trainer.runtime.launch import Launch, launch

STEP = "trainer.training.module:TuningModule.training_step"
COUNTING = """
import collections, gc, json, sys
gc.disable()  # it would slow the imports
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from lightning.pytorch.strategies import DDPStrategy
from trainer.cli.main import main
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.training.module import TuningModule

counts = collections.Counter()

def count(owner, name, kind, size=lambda *_: 1):
    original = getattr(owner, name)
    setattr(owner, name, lambda *given: counts.update({kind: size(*given)}) or original(*given))

def summing(state, bucket):
    counts["gradient sums"] += 1
    return allreduce_hook(state, bucket)

count(Machine, "output_of", "images", lambda _, __, batch: len(batch))
count(ProcessGroup, "totals", "other sums")
count(TuningModule, "on_train_batch_start", "passes")
DDPStrategy._register_ddp_hooks = lambda strategy: strategy.model.register_comm_hook(None, summing)
assert main(sys.argv[1:]) == 0
print(json.dumps(counts))
"""
ALWAYS_BEATING = """
from trainer.runtime import heartbeats
from trainer.runtime.ranks import launched_group

heartbeats._BEAT_SECONDS = 0
launched_group().run(lambda: None)
"""


def two_ranks(arguments, folder, triggers=(None, None), by_slurm=False):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0])}
    ranks = [
        shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
        if by_slurm
        else shared | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"}
        for rank in "01"
    ]
    started = [start(arguments, folder / f"log-{n}", ranks[n], triggers[n]) for n in (0, 1)]
    return [exit_status(process, patience=120) for process in started]


def assert_same_training(first, second):
    """Each step had the same samples, views and dropout. Only the order of a sum differs."""
    curves = [json.loads((run / "training.json").read_text())["history"] for run in (first, second)]
    for one, other in zip(*curves, strict=True):
        assert one == pytest.approx(other, rel=1e-4)
    weights = [torch.load(run / "last.ckpt", weights_only=True)["weights"] for run in (first, second)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    tables = [
        [row.split(",")[:6] for row in (run / "predictions/tuned.csv").read_text().split("\n")]
        for run in (first, second)
    ]
    assert tables[0] == tables[1]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_to_either_rank_stops_both_and_one_rank_carries_on(quick, quick_run, tmp_path, command, rank):
    run = ["run", *quick, "--out", tmp_path / "run", "--set=machine.workers=2"]
    triggers = [Trigger(STEP, 13, number=signal.SIGTERM) if number == rank else None for number in (0, 1)]
    assert two_ranks(run, tmp_path, triggers, by_slurm=bool(rank)) == [143, 143]
    assert "Resuming from step 13 of 30" in command("run", tmp_path / "run", "--set=machine.workers=0")[2]
    assert_same_training(quick_run, tmp_path / "run")


def test_two_ranks_resume_exactly_after_losing_either(quick, tmp_path):
    run = ["run", *quick, "--set=model.tune=full", "--set=machine.micro_batch=4", "--out"]
    assert two_ranks([*run, tmp_path / "whole"], tmp_path) == [0, 0]
    for triggers in ((Trigger(STEP, 11), None), (None, Trigger(STEP, 20))):
        statuses = two_ranks([*run, tmp_path / "killed"], tmp_path, triggers)
        assert sorted(statuses) == [-signal.SIGKILL, 143], (tmp_path / "log-0").read_text()
    assert two_ranks([*run, tmp_path / "killed"], tmp_path) == [0, 0]
    assert differences(tmp_path / "whole", tmp_path / "killed") == []


def test_a_student_learns_the_same_on_two_ranks(quick, quick_run, tmp_path, command):
    run = ["run", *quick, f"--set=train.teacher={quick_run}", "--set=train.max_steps=4", "--out"]
    assert two_ranks([*run, tmp_path / "two"], tmp_path) == [0, 0]
    assert command(*run, tmp_path / "one")[0] == 0
    assert_same_training(tmp_path / "one", tmp_path / "two")


def test_the_ranks_share_every_forward_pass_and_meet_once_a_step(quick, tmp_path):
    script = put(tmp_path / "counting.py", COUNTING)
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0]), "WORLD_SIZE": "2"}
    arguments = [sys.executable, script, "run", *quick, "--set=machine.micro_batch=2", "--out", tmp_path / "run"]
    ranks = [subprocess.Popen(arguments, env=shared | {"RANK": rank}, stdout=subprocess.PIPE) for rank in "01"]
    first, second = (json.loads(rank.communicate(timeout=400)[0].splitlines()[-1]) for rank in ranks)
    assert first["images"] > 180 and first["images"] == pytest.approx(second["images"], rel=0.05)
    assert first["passes"] == 30 * 4 and first["gradient sums"] == first["other sums"] == 30


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_rank_that_cannot_reach_the_shards_ends_every_rank_with_the_cause(quick, tmp_path):
    run = ["run", *quick, "--out", tmp_path / "run"]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0]), "WORLD_SIZE": "2"}
    stop = Trigger("trainer.data.forward:shards_on_this_rank", number=signal.SIGSTOP)
    ranks = [start(run, tmp_path / f"log-{n}", shared | {"RANK": str(n)}, stop if n else None) for n in (0, 1)]
    while Path(f"/proc/{ranks[1].pid}/stat").read_text().rpartition(")")[2].split()[0] != "T":
        time.sleep(0.05)
    (tmp_path / "run/data/manifest.json").unlink()
    os.kill(ranks[1].pid, signal.SIGCONT)
    assert [exit_status(rank, patience=120) for rank in ranks] == [2, 2]
    assert "Rank 1: " in (log := (tmp_path / "log-0").read_text()) and "Every machine must reach the shards" in log


def test_a_mistake_ends_every_rank(quick, tmp_path):
    assert two_ranks(["run", *quick, "--set=train.batch_size=7", "--out", tmp_path / "run"], tmp_path) == [2, 2]
    assert "2 processes cannot share evenly" in (tmp_path / "log-0").read_text()


def test_machine_devices_starts_its_own_ranks(quick, quick_run, tmp_path, command):
    assert command("run", *quick, "--out", tmp_path, "--set=machine.devices=2")[0] == 0
    assert_same_training(quick_run, tmp_path)
    assert "needs a launcher" in command("run", *quick, "--out", tmp_path / "b", "--set=machine.nodes=2")[2]


def test_two_torchrun_nodes_on_loopback(quick, quick_run, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={node}", "-m", "fieldtune", "run", *quick, "--out", tmp_path])
        for node in (0, 1)
    ]
    try:
        assert [node.wait(400) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert_same_training(quick_run, tmp_path)


def test_a_rank_that_ends_during_a_heartbeat_exits_cleanly():
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0]), "WORLD_SIZE": "2"}
    ranks = [subprocess.Popen([sys.executable, "-c", ALWAYS_BEATING], env=shared | {"RANK": rank}) for rank in "01"]
    assert [rank.wait(120) for rank in ranks] == [0, 0]


def test_a_slurm_script_without_srun_is_one_process(monkeypatch):
    for name, value in {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}.items():
        monkeypatch.setenv(name, value)
    assert launch() == Launch()
    for name, value in {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_TASKS_PER_NODE": "4(x2)"}.items():
        monkeypatch.setenv(name, value)
    assert launch() == Launch(0, 8, 0, 4, by_slurm=True)
