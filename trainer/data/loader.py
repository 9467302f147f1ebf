"""Makes DataLoaders whose workers outlive a stop signal, so that the main process can save first."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable
from multiprocessing import resource_tracker
from multiprocessing.context import BaseContext
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from trainer.runtime.machine import Machine
from trainer.runtime.stopping import STOP_SIGNALS

_GRACE_SECONDS = 30


class _Loader(DataLoader):
    def __iter__(self) -> Any:
        """Workers are born with the stop signals held back, since one could arrive before they have a handler."""
        if not self.num_workers or sys.platform == "win32":
            return super().__iter__()
        if self.multiprocessing_context.get_start_method() != "fork":
            resource_tracker.ensure_running()  # starting it would let them through again
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return super().__iter__()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def loader(
    dataset: Dataset, items: Iterable[Any], batch_size: int, machine: Machine, is_remote: bool = False
) -> DataLoader:
    """Return a DataLoader over these items, with this machine's workers."""
    return _Loader(
        dataset,
        sampler=items,
        batch_size=batch_size,
        num_workers=machine.loader_workers,
        multiprocessing_context=_start(is_remote) if machine.loader_workers else None,
        worker_init_fn=_start_worker,
        pin_memory=machine.device.type == "cuda",
        generator=torch.Generator(),  # or starting it would draw from the generator that dropout uses
    )


def _start(is_remote: bool) -> BaseContext:
    """Return the quickest safe way to start workers. A fork would hand them the locks of a bucket's threads."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    if not is_remote:
        return multiprocessing.get_context("fork")  # Python 3.14's default would import torch again in each worker
    multiprocessing.set_forkserver_preload(["trainer.data.datasets", "trainer.training.module"])
    return multiprocessing.get_context("forkserver")


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Terminals and schedulers signal every process, and a dead worker would crash the main one before it had saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _exit_after_grace)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _exit_after_grace(*_: object) -> None:
    timer = threading.Timer(_GRACE_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()
