"""The one Lightning data module."""

from collections.abc import Iterable, Iterator, Sequence

import lightning
import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from trainer.data.datasets import Item, ViewDataset
from trainer.data.loader import loader
from trainer.data.sampler import SampleOrder
from trainer.runtime.machine import Machine
from trainer.training.module import UNLABELLED, Schedule


class TuningData(lightning.LightningDataModule):
    """Batches of views and targets, in an order that depends only on the seed and the step."""

    def __init__(
        self,
        views: ViewDataset,
        rows: pd.DataFrame,
        classes: Sequence[str],
        seed: int,
        schedule: Schedule,
        machine: Machine,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self._views, self._targets = views, targets_of(rows, classes)
        self._order, self._schedule, self._machine = SampleOrder(list(rows["group"]), seed), schedule, machine

    def train_dataloader(self) -> DataLoader:
        """Return all the remaining steps, as one Lightning epoch."""
        samples = _RemainingSamples(self._views, self._order, self._schedule)
        return self._loader(self._views, self._targets, samples, self._schedule.micro_batch)

    def _loader(self, views: ViewDataset, targets: Sequence[int], items: Iterable[Item], size: int) -> DataLoader:
        return loader(_LabelledViews(views, targets), items, size, self._machine, views.is_remote)


def targets_of(rows: pd.DataFrame, classes: Sequence[str]) -> list[int]:
    """Return the number of each sample's class."""
    number_of = {label: number for number, label in enumerate(classes)} | {"": UNLABELLED}
    return [number_of[label] for label in rows["label"]]


class _LabelledViews(Dataset[tuple[Tensor, int]]):
    def __init__(self, dataset: ViewDataset, targets: Sequence[int]) -> None:
        self._dataset, self._targets = dataset, np.asarray(targets)

    def __getitems__(self, items: Sequence[Item]) -> list[tuple[Tensor, int]]:
        return list(zip(self._dataset.__getitems__(items), (int(self._targets[at]) for at, _ in items), strict=True))


class _RemainingSamples:
    """A sampler that yields this rank's share of the steps that remain."""

    def __init__(self, dataset: ViewDataset, order: SampleOrder, schedule: Schedule) -> None:
        self._dataset, self._order, self._schedule = dataset, order, schedule

    def __len__(self) -> int:
        return (self._schedule.steps - self._schedule.first_step) * self._schedule.share

    def __iter__(self) -> Iterator[Item]:
        schedule = self._schedule
        stream = self._order.stream(schedule.first_step * schedule.batch_size, schedule.steps * schedule.batch_size)
        return self._dataset.prefetching(
            (position, self._dataset.view_in_epoch(position, epoch))
            for place, (position, epoch) in enumerate(stream)
            if place % schedule.batch_size // schedule.share == schedule.rank
        )
