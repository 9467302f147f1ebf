"""Resolves the recipe's `machine` section on this computer."""

from dataclasses import dataclass
from typing import Self

import torch

from data_prep.common.cores import usable_cores
from data_prep.common.errors import UserError
from trainer.config.recipe import MachineSection
from trainer.runtime.launch import Launch, launch

_SAMPLES_WORTH_COMPILING = 200_000
"""Compiling takes minutes, and again at each resume."""


@dataclass(frozen=True)
class Machine:
    """The device, precision, workers and micro-batch to use."""

    device: torch.device
    bf16: bool
    """For training only. Scores and predictions are always computed in fp32, so that they repeat elsewhere."""
    loader_workers: int
    micro_batch: int
    gradient_checkpointing: bool = False
    compile: bool | None = None

    @classmethod
    def detect(cls, wanted: MachineSection | None = None) -> Self:
        wanted = wanted or MachineSection()
        available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        kind = wanted.accelerator
        if kind == "auto":
            # Apple's GPU is taken only on request: it is too slow for the defaults that suit CUDA.
            kind = "cuda" if available["cuda"] else "cpu"
        if not available[kind]:
            raise UserError(f"torch finds no {kind} device here. Check the driver, or --set machine.accelerator=cpu.")
        # On a CPU, loader processes would only take cores from the model.
        launched, device = launch(), torch.device(kind)
        workers = 0 if kind == "cpu" else max(usable_cores() // max(launched.local_size, wanted.devices or 1), 1)
        if kind == "cuda":
            device = _own_gpu(launched, wanted)
        return cls(
            device=device,
            bf16=_has_fast_bf16(kind) if wanted.precision == "auto" else wanted.precision == "bf16",
            loader_workers=workers if wanted.workers is None else wanted.workers,
            micro_batch=wanted.micro_batch or (32 if kind == "cuda" else 8),
            gradient_checkpointing=wanted.gradient_checkpointing,
            compile=wanted.compile,
        )

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def compiles_for(self, samples: int) -> bool:
        is_worth_it = self.device.type == "cuda" and samples >= _SAMPLES_WORTH_COMPILING
        return is_worth_it if self.compile is None else self.compile

    def micro_batch_for(self, batch_size: int) -> int:
        """Return the largest micro-batch that fits and divides the batch evenly."""
        return max(size for size in range(1, self.micro_batch + 1) if batch_size % size == 0)


def _own_gpu(launched: Launch, wanted: MachineSection) -> torch.device:
    count, needed = torch.cuda.device_count(), max(launched.local_size, wanted.devices or 1)
    if needed > count and not launched.by_slurm:  # SLURM may show each task only its own
        raise UserError(f"{needed} processes need a GPU each, and torch finds {count}. Start fewer of them.")
    device = torch.device("cuda", launched.local_rank % count)
    torch.cuda.set_device(device)
    return device


def _has_fast_bf16(kind: str) -> bool:
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return kind == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
