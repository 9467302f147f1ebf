"""Resolves the recipe's `machine` section on this computer."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import joblib
import torch
from numpy.typing import NDArray

from data_prep.common.errors import UserError
from data_prep.common.workers import OnCluster
from trainer.config.recipe import MachineSection, Precision
from trainer.runtime.launch import Launch, launch

_SAMPLES_WORTH_COMPILING = 200_000
"""Compiling takes minutes, and again at each resume."""
_MOST_WORKERS = 16
"""Of one rank. They decode more crops than any GPU can take, and each costs memory."""
_MOST_SPAWNED_WORKERS = 2
"""Where processes cannot be forked, each takes 0.8 GB and several seconds to start."""
_BATCHES_FOR_A_CLUSTER = 128
Runner = Callable[[Iterable[torch.Tensor]], Iterator[torch.Tensor]]


@dataclass(frozen=True)
class Machine:
    """The device, precision, workers and micro-batch to use."""

    device: torch.device
    precision: Precision
    loader_workers: int
    micro_batch: int
    """On a GPU, training finds its own unless the recipe gives one."""
    wanted: MachineSection = field(default_factory=MachineSection)
    cluster: str | None = None
    """The address of the Dask cluster that computes features in its place."""

    @classmethod
    def detect(cls, wanted: MachineSection | None = None, only_infers: bool = False) -> Self:
        wanted = wanted or MachineSection()
        available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        kind = wanted.accelerator
        if kind == "auto":
            # Apple's GPU trains only on request: it is too slow for the defaults that suit CUDA.
            takes_mps = available["mps"] and only_infers and not wanted.devices
            kind = "cuda" if available["cuda"] else "mps" if takes_mps else "cpu"
        if not available[kind]:
            raise UserError(f"torch finds no {kind} device here. Check the driver, or --set machine.accelerator=cpu.")
        # On a CPU, loader processes would only take cores from the model.
        most_workers = _MOST_WORKERS if sys.platform == "linux" else _MOST_SPAWNED_WORKERS
        workers = 0 if kind == "cpu" or (kind == "mps" and only_infers) else min(cores_of_a_rank(wanted), most_workers)
        return cls(
            device=_own_gpu(launch(), wanted) if kind == "cuda" else torch.device(kind),
            precision=_fastest_precision(kind) if wanted.precision == "auto" else wanted.precision,
            loader_workers=workers if wanted.workers is None else wanted.workers,
            micro_batch=wanted.micro_batch or (32 if kind == "cuda" else 8),
            wanted=wanted,
            cluster=wanted.scheduler if only_infers else None,
        )

    def on_this_rank(self) -> Self:
        """Return another rank's machine for this process, with the same precision and micro-batch."""
        same = {"accelerator": self.device.type, "precision": self.precision}
        return self.detect(self.wanted.model_copy(update=same))

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type.upper()

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.precision != "fp32")

    @torch.no_grad()
    def output_of(self, model: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> torch.Tensor:
        """Run a model on a batch in this machine's precision, and return its output on the CPU."""
        with self.advising_on_memory(len(batch)):
            batch = batch.to(self.device, non_blocking=True)
            with self.autocast():
                output = model(batch).cpu()
            # Some backbones' activations overflow fp16.
            return model(batch).cpu() if self.precision == "fp16" and not output.isfinite().all() else output

    def runner_of(self, model: torch.nn.Module) -> Runner:
        """Return a function from batches to a model's outputs, which are computed here or on the cluster."""
        if self.cluster is None:
            return partial(map, partial(self.output_of, model.to(self.device)))
        same_precision = self.wanted.model_copy(update={"precision": self.precision})
        workers = OnCluster(self.cluster, partial(_output_on_a_worker, model.cpu(), same_precision))
        return lambda batches: map(torch.tensor, workers.map(batch.numpy() for batch in batches))

    @property
    def images_at_once(self) -> int:
        """As many as keep the device, or the cluster, busy."""
        return self.micro_batch * (_BATCHES_FOR_A_CLUSTER if self.cluster else 1)

    def compiles_for(self, samples: int) -> bool:
        is_worth_it = self.device.type == "cuda" and samples >= _SAMPLES_WORTH_COMPILING
        return is_worth_it if self.wanted.compile is None else self.wanted.compile

    @contextmanager
    def advising_on_memory(self, samples: int, is_training: bool = False) -> Iterator[None]:
        """Turn running out of memory, with this many samples in a pass, into a UserError with the remedies."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            remedies = [f"give --set machine.micro_batch={samples // 2}"] * (samples > 1)
            if is_training and not self.wanted.gradient_checkpointing:
                remedies.append("give --set machine.gradient_checkpointing=true")
            remedies.append("close other programs that use the GPU")
            raise UserError(
                f"The {self.device_name} ran out of memory with {samples} image(s) in a pass. Finished work is kept. "
                f"To go on, {', or '.join(remedies)}, or move the run to a larger GPU."
            ) from error


def _output_on_a_worker(model: torch.nn.Module, wanted: MachineSection, batch: NDArray[Any]) -> NDArray[Any]:
    machine = Machine.detect(wanted)
    return machine.output_of(model.to(machine.device), torch.tensor(batch)).numpy()


def cores_of_a_rank(wanted: MachineSection) -> int:
    """Return this process's share of the cores that a scheduler or a container grants on this computer."""
    launched, of_task = launch(), os.environ.get("SLURM_CPUS_PER_TASK", "")
    if launched.by_slurm and of_task.isdecimal():
        return int(of_task)
    return max(joblib.cpu_count() // max(launched.local_size, wanted.devices or 1), 1)


def _own_gpu(launched: Launch, wanted: MachineSection) -> torch.device:
    count, needed = torch.cuda.device_count(), max(launched.local_size, wanted.devices or 1)
    if needed > count and not launched.by_slurm:  # SLURM may show each task only its own
        raise UserError(f"{needed} processes need a GPU each, and torch finds {count}. Start fewer of them.")
    device = torch.device("cuda", launched.local_rank % count)
    torch.cuda.set_device(device)
    if sys.platform == "win32":  # its driver would spill into system memory, so that any batch seemed to fit
        free, total = torch.cuda.mem_get_info(device)
        torch.cuda.set_per_process_memory_fraction(
            min((free + torch.cuda.memory_reserved(device)) / total, 1.0), device
        )
    return device


def _fastest_precision(kind: str) -> Precision:
    if kind == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if kind == "cpu" and _cpu_has_fast_bf16() else "fp32"


def _cpu_has_fast_bf16() -> bool:
    """Without AMX, which some virtual machines hide, a Xeon takes longer in bf16 than in fp32."""
    has: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and "Intel" not in has.get("cpu_name", "")))
