"""Time and memory, taken in a process of its own on a given number of cores. Linux only."""

import os
import platform
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float


def hardware() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def on_cores(cores: int, work: Callable[..., _Result], *arguments: Any) -> _Result:
    with _confined(cores), ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(work, *arguments).result()


def cost_of(command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start, environment = time.perf_counter(), {**os.environ, "WANDB_MODE": "disabled", **(variables or {})}
        process = subprocess.Popen([*map(str, command)], cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()[-3000:]}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1e3)


def peak_mb() -> float:
    """Of this process. Unlike getrusage, it does not start from its parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def best_seconds(works: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """They take turns, so that a busy moment of the machine's falls on none of them alone."""
    best = dict.fromkeys(works, float("inf"))
    for _ in range(rounds):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


@contextmanager
def _confined(cores: int) -> Iterator[None]:
    granted = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(granted)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, granted)
