"""What the model is given for a sample: its pixels, or the frozen blocks' cached output for them."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing import resource_tracker
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.common.throughput import Throughput
from data_prep.imaging.images import Preprocessing, model_view
from data_prep.io.storage import atomic, fingerprint
from data_prep.shards.reading import Shards
from trainer.augment.camera import Shot
from trainer.augment.views import Augmenter
from trainer.config.recipe import TrainSection
from trainer.models.classifier import Encoder
from trainer.models.feature_cache import encoder_digest, remembered_features
from trainer.runtime.machine import Machine
from trainer.runtime.stopping import STOP_SIGNALS

_GRACE_SECONDS = 30
PLAIN = -1
"""The view that prediction takes. Views from 0 up are augmented."""
Item = tuple[int, int]
"""A sample's position, and a view of it."""


class ViewDataset(Dataset[Tensor]):
    from_block: int | None = None
    """The block at which its tensors enter the backbone. None for pixels."""
    is_remote = False

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def view_in_epoch(self, position: int, epoch: int) -> int:
        return epoch

    def prefetching(self, items: Iterable[Item]) -> Iterator[Item]:
        return iter(items)

    def plain_items(self) -> list[Item]:
        return [(position, PLAIN) for position in range(len(self))]


class PixelDataset(ViewDataset):
    def __init__(
        self,
        shards: Shards,
        rows: pd.DataFrame,
        preprocessing: Preprocessing,
        settings: TrainSection,
        shots: Sequence[Shot] = (),
    ) -> None:
        super().__init__(len(rows))
        self._crops = shards.crops(rows)
        self.is_remote = self._crops.is_remote
        self._preprocessing = preprocessing
        self._augmenter = Augmenter(preprocessing, settings.augment, shots)
        self._style, self._seed, self._camera = settings.augment, settings.seed, fingerprint(repr(shots))
        self._digests = rows["digest"].to_numpy()
        self._is_clean = (rows["domain"] == "clean").to_numpy()
        self._identity = np.array([int(fingerprint(key)[:15], 16) for key in rows["key"]])

    def prefetching(self, items: Iterable[Item]) -> Iterator[Item]:
        return self._crops.prefetching(items, lambda item: item[0])

    def name(self, item: Item) -> str:
        """A hash of all that the view's pixels depend on."""
        position, view = item
        if view == PLAIN:
            return str(self._digests[position])
        camera = self._camera if self._is_clean[position] else None
        return fingerprint(
            self._digests[position], int(self._identity[position]), self._style, self._seed, camera, view
        )

    def __getitem__(self, item: Item) -> Tensor:
        position, view = item
        crop = self._crops[position]
        if view == PLAIN:
            return torch.from_numpy(model_view(crop, self._preprocessing))
        seed = (self._seed, int(self._identity[position]), view)
        return torch.from_numpy(self._augmenter.view(crop, self._is_clean[position], seed))


class ActivationDataset(ViewDataset):
    """One file per view, named by its content, so that runs can share a cache and a killed one loses none."""

    def __init__(self, folder: Path, pixels: PixelDataset, from_block: int, settings: TrainSection) -> None:
        super().__init__(len(pixels))
        self.from_block = from_block
        self.views = [PLAIN, *range(0 if settings.augment == "none" else settings.views or 0)]
        self._folder, self._pixels = folder, pixels

    def view_in_epoch(self, position: int, epoch: int) -> int:
        # Offset by position, so that every batch mixes plain and augmented views.
        return self.views[(position + epoch) % len(self.views)]

    def path(self, item: Item) -> Path:
        name = self._pixels.name(item)
        return self._folder / name[:2] / f"{name}.npy"

    def __getitem__(self, item: Item) -> Tensor:
        return torch.from_numpy(np.load(self.path(item))).float()


class DataModule:
    """Makes feeds for one encoder's frozen weights, filling the cache as they need it."""

    def __init__(
        self,
        encoder: Encoder,
        frozen_blocks: int,
        shards: Shards,
        settings: TrainSection,
        machine: Machine,
        cache: Path,
        throughput: Throughput | None = None,
    ) -> None:
        self._encoder, self._shards, self._settings, self._machine = encoder, shards, settings, machine
        self._from_block = frozen_blocks if settings.views else None
        self._folder = cache / fingerprint(encoder_digest(encoder), self._from_block)
        self._throughput = throughput or Throughput()

    def dataset(self, rows: pd.DataFrame, augmented: bool = False, shots: Sequence[Shot] = ()) -> ViewDataset:
        pixels = PixelDataset(self._shards, rows, self._encoder.preprocessing, self._settings, shots)
        if self._from_block is None:
            return pixels
        cached = ActivationDataset(self._folder, pixels, self._from_block, self._settings)
        items = [(position, view) for view in (cached.views if augmented else [PLAIN]) for position in range(len(rows))]
        # Rounding depends on a view's batch, so a resumed run makes the same batches, and only skips whole ones.
        batches = (
            items[start : start + self._machine.micro_batch]
            for start in range(0, len(items), self._machine.micro_batch)
        )
        due = [batch for batch in batches if not all(cached.path(item).exists() for item in batch)]
        self._fill(cached, pixels, [item for batch in due for item in batch], self._from_block)
        return cached

    def frozen_features(self, rows: pd.DataFrame) -> Tensor:
        """The features before tuning."""
        return remembered_features(
            self._folder / "features",
            rows,
            lambda new: embed(
                self._encoder, self.dataset(new), self._machine, "Reading features", throughput=self._throughput
            ),
        )

    @torch.no_grad()
    def _fill(self, cached: ActivationDataset, pixels: PixelDataset, items: Sequence[Item], block: int) -> None:
        waiting = iter(items)
        for number, batch in enumerate(
            _batches(pixels, items, self._machine, "Caching frozen layers", self._throughput)
        ):
            with self._machine.autocast():
                hidden = self._encoder.hidden_before(batch, block)
            if number == 0:
                self._check_room(len(items) * hidden[0].numel() * 2)
            for state, item in zip(hidden, waiting, strict=False):
                if not cached.path(item).exists():
                    half = state.half()
                    _save(cached.path(item), half if half.isfinite().all() else state.float())

    def _check_room(self, needed: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if needed > (free := shutil.disk_usage(self._folder).free):
            raise UserError(
                f"Cached views need {needed / 1e9:.1f} GB in {self._folder.parent}, and {free / 1e9:.1f} GB is free. "
                "Point machine.cache at a larger disk, or lower train.views (0 caches nothing)."
            )


@torch.no_grad()
def embed(
    encoder: Encoder,
    dataset: ViewDataset,
    machine: Machine,
    description: str | None,
    items: Sequence[Item] = (),
    throughput: Throughput | None = None,
) -> Tensor:
    """The features of these items, or of every sample's plain view."""
    with machine.autocast():
        batches = _batches(dataset, items or dataset.plain_items(), machine, description, throughput or Throughput())
        return torch.cat([encoder(batch, dataset.from_block).cpu() for batch in batches])


class _Loader(DataLoader):
    def __iter__(self) -> Any:
        """Workers are born with the stop signals held back, since one could arrive before they have a handler."""
        if not self.num_workers or sys.platform == "win32":
            return super().__iter__()
        if self.multiprocessing_context:
            resource_tracker.ensure_running()  # starting it would let them through again
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return super().__iter__()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def loader(
    dataset: Dataset, items: Iterable[Item], batch_size: int, machine: Machine, is_remote: bool = False
) -> DataLoader:
    return _Loader(
        dataset,
        sampler=items,
        batch_size=batch_size,
        num_workers=machine.loader_workers,
        multiprocessing_context=_clean_start() if is_remote and machine.loader_workers else None,
        worker_init_fn=_start_worker,
        pin_memory=machine.device.type == "cuda",
        generator=torch.Generator(),  # or starting it would draw from the generator that dropout uses
    )


def _clean_start() -> BaseContext:
    """A worker forked from here would inherit the locks of the threads that are talking to the bucket."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload([__name__, "trainer.training.module"])  # imported once, not by each worker
    return multiprocessing.get_context("forkserver")


def _batches(
    dataset: ViewDataset, items: Sequence[Item], machine: Machine, description: str | None, throughput: Throughput
) -> Iterator[Tensor]:
    if not items:
        return
    with progress(description, total=len(items)) as bar:
        batches = iter(loader(dataset, dataset.prefetching(items), machine.micro_batch, machine, dataset.is_remote))
        while True:
            with throughput.timing():
                batch = next(batches, None)
            if batch is None:
                return
            with throughput.timing(len(batch)):
                yield batch.to(machine.device, non_blocking=True)
            bar.update(len(batch))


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


def _save(path: Path, tensor: Tensor) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        np.save(file, tensor.cpu().numpy())
