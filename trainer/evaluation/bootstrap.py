"""A paired Bayesian bootstrap (Rubin 1981) over sites and observations, widened for small samples.

Every unit gets a positive weight in every draw, so no class drops out. A statistic is an array of `Draws`: item 0 has
all weights equal, and is the estimate itself. Statistics from one `Bootstrap` share their weights, so plain arithmetic
on them is paired.

Left alone, the draws vary too little when a few sites hold most of a class. Two corrections make up for that, after
Bell and McCaffrey (2002): one for the spread that is lost, and Student's t for how little is known of the spread.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from trainer.evaluation.tables import independent_units
from trainer.schema.results import Interval

Draws = NDArray[np.float64]
Counts = NDArray[np.float64]
"""Units by classes."""

DRAWS = 2000
_MOST_UNITS = 2048
"""In each domain. More are pooled, which leaves them independent and bounds the memory."""


@dataclass(frozen=True)
class Tally:
    """The hits and the images of each class, at each independent unit."""

    hits: Counts
    images: Counts

    def __sub__(self, other: "Tally") -> "Tally":
        return Tally(self.hits - other.hits, self.images - other.images)

    def at(self, units: NDArray[np.bool_]) -> "Tally":
        return Tally(self.hits * units[:, None], self.images * units[:, None])

    def of(self, classes: NDArray[np.bool_]) -> "Tally":
        return Tally(self.hits[:, classes], self.images[:, classes])

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self.images.any(axis=0))


class Bootstrap:
    """Random weights for a table's independent units. Every figure shares them, so differences are paired."""

    def __init__(self, table: pd.DataFrame, widened: bool = True) -> None:
        self._widened = widened
        self._label, self._labels = pd.factorize(table["label"])
        names, is_field = independent_units(table), (table["domain"] == "field").to_numpy()
        self.unit = np.zeros(len(table), dtype=np.int64)
        weights: list[Draws] = []
        for seed, rows in enumerate((is_field, ~is_field)):
            numbers, units = pd.factorize(names[rows], sort=True)
            self.unit[rows] = numbers % _MOST_UNITS + sum(map(len, weights))
            weights.append(np.random.default_rng(seed).standard_exponential((min(len(units), _MOST_UNITS), 1 + DRAWS)))
        self._field_units, self._weights = len(weights[0]), np.concatenate(weights, dtype=np.float32)
        self._means: dict[bytes, Draws] = {}

    def counts(self, rows: Any, classes: Sequence[str], column: pd.Series | None = None, values: Any = None) -> Counts:
        """Count these rows, or sum their `values`, by their label or by another column."""
        codes, names = (self._label, self._labels) if column is None else pd.factorize(column)
        chosen = np.flatnonzero(np.asarray(rows))
        number = pd.Index(classes).get_indexer(names)[codes[chosen]]
        chosen, number = chosen[number >= 0], number[number >= 0]
        amounts = None if values is None else np.asarray(values, dtype=float)[chosen]
        cells = np.bincount(self.unit[chosen] * len(classes) + number, amounts, len(self._weights) * len(classes))
        return cells.reshape(len(self._weights), len(classes)).astype(float)

    def tally(self, rows: Any, right: Any, classes: Sequence[str], column: pd.Series | None = None) -> Tally:
        """Count the hits and the images. `right` may be a fraction, as for the mean over several models."""
        return Tally(self.counts(rows, classes, column, right), self.counts(rows, classes, column))

    def mean(self, tally: Tally) -> Draws:
        """Return the mean of the classes' shares of hits. Every class needs an image."""
        # Remembered, because every group of frames is set against the same clean photos.
        key = hashlib.sha256(np.stack([tally.hits, tally.images]).astype(np.float32).tobytes()).digest()
        if key not in self._means:
            self._means[key] = self._shares(tally, together=True).mean(axis=1)
        return self._means[key]

    def each(self, tally: Tally) -> Draws:
        """Return each class's share of hits, as draws by classes."""
        return self._shares(tally, together=False)

    def balanced_accuracy(self, rows: Any, right: Any, classes: Sequence[str]) -> Draws:
        return self.mean(self.tally(rows, right, classes))

    def share(self, rows: Any, of_interest: Any) -> Draws:
        tally = self.tally(rows, of_interest, list(self._labels))
        return self.mean(Tally(*(part.sum(axis=1, keepdims=True) for part in (tally.hits, tally.images))))

    def halves(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return two disjoint samples of the units, alike in size. No label or answer plays a part."""
        sizes, first = np.bincount(self.unit, minlength=len(self._weights)), np.zeros(len(self._weights), dtype=bool)
        for units in np.split(np.arange(len(sizes)), [self._field_units]):
            by_size = units[np.argsort(-sizes[units], kind="stable")]
            first[by_size] = np.isin(np.arange(len(units)) % 4, (0, 3))
        return first, ~first

    def _shares(self, tally: Tally, together: bool) -> Draws:
        used = np.flatnonzero(tally.images.any(axis=1))
        weights, hits, images = self._weights[used].T, tally.hits[used], tally.images[used]
        # Single precision halves the time, and is ample for how far a draw strays.
        estimate = hits.sum(axis=0) / images.sum(axis=0)
        strays = (weights @ (hits - estimate * images).astype(np.float32)) / (weights @ images.astype(np.float32))
        strays[0] = 0
        if not self._widened:
            return np.asarray(estimate + strays)
        leverage = images / images.sum(axis=0)
        squares = leverage**2
        spread = squares.sum(axis=0)
        kept = (squares * (1 - 2 * leverage + spread)).sum(axis=0) / spread
        effective_units = [len(used)] if together else 1 / spread
        is_field = bool(used[0] < self._field_units)
        student = np.stack([_student(round(max(units - 1, 1), 1), is_field) for units in effective_units], axis=1)
        return np.asarray(estimate + strays * student / np.sqrt(np.maximum(kept, 0.1)))


@lru_cache(maxsize=1024)
def _student(freedom: float, is_field: bool) -> Draws:
    """Factors that turn normal draws into Student's. A draw has the same luck at every degree, to stay paired."""
    luck = (np.random.default_rng([2, is_field]).permutation(1 + DRAWS) + 0.5) / (1 + DRAWS)
    return np.asarray(np.sqrt(freedom / stats.chi2.ppf(luck, freedom)))


def interval(draws: Draws, least: float = -np.inf, most: float = np.inf) -> Interval:
    """Return the estimate, which is the first draw, with the 95% interval of the others."""
    low, high = np.percentile(draws[1:], [2.5, 97.5]).clip(least, most)
    return {"value": float(draws[0]), "low": float(min(low, draws[0])), "high": float(max(high, draws[0]))}


def share_interval(draws: Draws, images: float | None = None) -> Interval:
    """Return a share's interval, no narrower than Wilson's. Five right out of five is not certainty."""
    found = interval(draws, 0, 1)
    if images:
        value, extra = found["value"], 1.96**2 / images
        reach = (value * (1 - value) * extra + extra**2 / 4) ** 0.5
        low, high = ((value + extra / 2 + sign * reach) / (1 + extra) for sign in (-1, 1))
        found["low"], found["high"] = max(min(found["low"], low), 0.0), min(max(found["high"], high), 1.0)
    return found


def p_value(difference: Draws, units_that_differ: int) -> float:
    """Return the two-sided p-value against no difference.

    A few units can all lean one way by chance, which no draw would show.
    """
    tail = min((difference[1:] <= 1e-12).sum(), (difference[1:] >= -1e-12).sum())
    return float(min(2 * max((tail + 1) / (DRAWS + 1), 0.5**units_that_differ), 1.0))


def standard_error(draws: Draws) -> float:
    """Return the standard deviation of the draws."""
    return float(draws[1:].std())
