"""What is chosen for a machine. The GPUs here are stand-ins for torch's answers about one."""

import os

import pytest
import torch

import fieldtune
from tests.builders import put
from trainer.config.recipe import MachineSection
from trainer.runtime import gpu_check
from trainer.runtime.machine import Machine


@pytest.fixture
def eight_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr("joblib.cpu_count", lambda: 96)


@pytest.mark.parametrize(
    ("variables", "devices", "workers"),
    [
        ({}, 8, 12),
        ({}, 1, 16),
        ({"RANK": "3", "WORLD_SIZE": "16", "LOCAL_RANK": "3", "LOCAL_WORLD_SIZE": "8"}, None, 12),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8", "SLURM_CPUS_PER_TASK": "10"}, None, 10),
    ],
)
def test_each_rank_gets_its_share_of_the_cores(eight_gpus, monkeypatch, variables, devices, workers):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Machine.detect(MachineSection(devices=devices)).loader_workers == workers


def test_a_card_without_bf16_uses_fp16(eight_gpus, monkeypatch):
    assert Machine.detect().precision == "bf16"
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    assert (Machine.detect().precision, Machine.detect(MachineSection(precision="fp32")).precision) == ("fp16", "fp32")


def test_a_card_for_which_torch_has_no_kernels_is_named(eight_gpus, monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(fieldtune.UserError, match=r"no kernel image.*machine\.accelerator=cpu"):
        gpu_check.check_gpu(MachineSection())


def test_a_gpu_that_torch_cannot_use_stops_a_run_before_any_default_is_stored(recipe, tmp_path, command, monkeypatch):
    put(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-0)'\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    train = ["train", recipe, "--out", tmp_path / "run", "--set=model.tune=probe"]
    status, _, errors = command(*train, "--set=machine.accelerator=auto")
    assert status == 2 and "has an NVIDIA GPU, but torch cannot use it" in errors
    assert not (tmp_path / "run/recipe.yaml").exists()
    assert command("init", recipe.parent / "labels.json", "--out", "-")[0] == 2

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    status, _, errors = command(*train, "--set=machine.accelerator=auto")
    assert status == 0 and "Computing on CPU, in fp32." in errors


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [
        ({"cpu_name": "AMD EPYC 9B14", "avx512_bf16": True}, "bf16"),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, "bf16"),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": False}, "fp32"),
        ({"cpu_name": "AMD EPYC 7B13", "avx512_bf16": False}, "fp32"),
    ],
)
def test_a_cpu_uses_bf16_only_where_that_is_faster(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Machine.detect(MachineSection(accelerator="cpu")).precision == precision


def test_windows_gets_few_workers_and_no_more_of_a_gpu_than_is_free(eight_gpus, monkeypatch):
    shares = []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (5, 8))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 1)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share, _: shares.append(share))
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        workers = Machine.detect().loader_workers
    assert (workers, shares) == (2, [0.75])


def test_apples_gpu_answers_but_trains_only_if_it_is_asked_to(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    machines = (
        Machine.detect(only_infers=True),
        Machine.detect(),
        Machine.detect(MachineSection(accelerator="cpu"), True),
    )
    assert [machine.device.type for machine in machines] == ["mps", "cpu", "cpu"]
