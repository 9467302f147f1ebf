"""Labelled features, which every probe learns from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

from trainer.models.logistic import Features, Linear

Names = NDArray[np.str_]


@dataclass(frozen=True)
class Examples:
    """A row for each crop or photo."""

    features: Features
    labels: Names
    sites: Names
    is_photo: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __add__(self, other: Self) -> Self:
        columns = (column.name for column in fields(self))
        return type(self)(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in columns))

    @property
    def frames(self) -> Self:
        return self[~self.is_photo]

    @property
    def photos(self) -> Self:
        return self[self.is_photo]

    def in_folds(self, folds: int) -> Iterator[tuple[Self, Self]]:
        """Yield the frames of the other sites, and then those of each fold's own."""
        frames = self.frames
        for others, own in GroupKFold(folds).split(frames.features, groups=frames.sites):
            yield frames[others], frames[own]


Fit = Callable[[Examples], Linear]


def balanced_accuracy(labels: NDArray[Any], predictions: NDArray[Any]) -> float:
    """Return the mean of the classes' recalls."""
    _, numbers = np.unique(labels, return_inverse=True)
    return float(np.mean(np.bincount(numbers, labels == predictions) / np.bincount(numbers)))
