"""Run `fieldtune` in processes of its own, forked from one that has already paid for importing torch."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from trainer.runtime.garbage import collect_seldom

collect_seldom()  # the server imports this module first
PRELOADED = [
    "trainer.cli.main",
    "trainer.commands.run",
    "trainer.stages.training",
    "trainer.reporting.publishing",
    "trainer.models.timm_backbone",
    "trainer.models.open_clip_backbone",
]


@dataclass(frozen=True)
class Trigger:
    """The process signals itself `delay` seconds after the `call`-th call of a function begins."""

    function: str
    """As `module:name` or `module:Class.name`."""
    call: int = 1
    delay: float = 0.0
    number: int = signal.SIGKILL


def start(
    arguments: Sequence[object], log: Path, variables: Mapping[str, str], trigger: Trigger | None = None
) -> BaseProcess:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *PRELOADED])
    process = context.Process(target=_run, args=[list(map(str, arguments)), log, {**os.environ, **variables}, trigger])
    process.start()
    return process


def exit_status(process: BaseProcess, patience: float = 300) -> int | None:
    """None if it hung."""
    process.join(patience)
    status = process.exitcode
    process.kill()
    return status


def _run(arguments: list[str], log: Path, variables: dict[str, str], trigger: Trigger | None) -> None:
    from trainer.cli.main import main

    gc.freeze()  # collecting would touch, and so copy, all that was preloaded
    os.environ.clear()
    os.environ.update(variables)
    os.environ.pop("WANDB_SERVICE", None)  # the parent's would outlive a kill, as none does on a lost machine
    multiprocessing.set_start_method(None, force=True)  # the platform's own, as a user would have
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if trigger:
        _arm(trigger)
    sys.exit(main(arguments))


def _arm(trigger: Trigger) -> None:
    module, _, dotted = trigger.function.partition(":")
    owner: Any = importlib.import_module(module)
    *parents, name = dotted.split(".")
    for parent in parents:
        owner = getattr(owner, parent)
    original, calls = getattr(owner, name), 0

    def counted(*arguments: Any, **keywords: Any) -> Any:
        nonlocal calls
        if (calls := calls + 1) == trigger.call:
            if trigger.delay:
                threading.Timer(trigger.delay, os.kill, [os.getpid(), trigger.number]).start()
            else:
                os.kill(os.getpid(), trigger.number)
        return original(*arguments, **keywords)

    setattr(owner, name, counted)
