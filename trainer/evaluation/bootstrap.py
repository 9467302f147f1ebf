"""A paired Bayesian bootstrap (Rubin 1981) over sites and observations, widened for small samples.

Every unit gets a positive weight in every draw, so no class drops out. The estimates of one `Bootstrap` share their
weights, so their differences are paired.

Left alone, the draws vary too little when a few sites hold most of a class. Two corrections make up for that, after
Bell and McCaffrey (2002): one for the spread that is lost, and Student's t for how little is known of the spread.
The draws do not vary at all when the sites agree, so no interval is narrower than its number of bursts allows.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from trainer.evaluation.events import bursts_in
from trainer.evaluation.tables import independent_units
from trainer.schema.results import Interval

Draws = NDArray[np.float64]
Counts = NDArray[np.float64]
"""Units by classes."""

DRAWS = 2000
_Z_SQUARED = 1.96**2
_MOST_UNITS = 2048
"""In each domain. More are pooled, which leaves them independent and bounds the memory."""


@dataclass(frozen=True)
class Estimate:
    """A statistic in every draw, and the number of bursts that it rests on."""

    draws: Draws
    """The first has all weights equal. The others are NaN if the spread between sites cannot be estimated."""
    trials: float

    @property
    def value(self) -> float:
        return float(self.draws[0])

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.draws - other.draws, min(self.trials, other.trials))

    def __truediv__(self, whole: "Estimate") -> "Estimate":
        return Estimate(self.draws / np.where(whole.draws == 0, 1e-12, whole.draws), self.trials * abs(whole.value))


@dataclass(frozen=True)
class Tally:
    """The hits, images and bursts of each class, at each independent unit."""

    hits: Counts
    images: Counts
    bursts: Counts

    def at(self, units: NDArray[np.bool_]) -> "Tally":
        return Tally(*(part * units[:, None] for part in (self.hits, self.images, self.bursts)))

    def only(self, classes: NDArray[np.bool_]) -> "Tally":
        """Return it with the other classes emptied, where `of` drops them."""
        return Tally(*(part * classes for part in (self.hits, self.images, self.bursts)))

    def of(self, classes: NDArray[np.bool_]) -> "Tally":
        return Tally(self.hits[:, classes], self.images[:, classes], self.bursts[:, classes])

    def together(self) -> "Tally":
        """Return it with all the classes as one."""
        return Tally(*(part.sum(axis=1, keepdims=True) for part in (self.hits, self.images, self.bursts)))

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.asarray(self.images.any(axis=0))


class Bootstrap:
    """Random weights for a table's independent units. Every figure shares them, so differences are paired."""

    def __init__(self, table: pd.DataFrame, widened: bool = True) -> None:
        self._widened = widened
        self._labels = pd.factorize(table["label"])
        self.burst = bursts_in(table)
        self.unit_name = independent_units(table)
        is_field = (table["domain"] == "field").to_numpy()
        self.unit = np.zeros(len(table), dtype=np.int64)
        weights: list[Draws] = []
        for seed, rows in enumerate((is_field, ~is_field)):
            numbers, units = pd.factorize(self.unit_name[rows], sort=True)
            self.unit[rows] = numbers % _MOST_UNITS + sum(map(len, weights))
            weights.append(np.random.default_rng(seed).standard_exponential((min(len(units), _MOST_UNITS), 1 + DRAWS)))
        self._field_units, self._weights = len(weights[0]), np.concatenate(weights, dtype=np.float32)
        self._means: dict[bytes, Draws] = {}

    def tally(self, rows: Any, right: Any, classes: Sequence[str], column: pd.Series | None = None) -> Tally:
        """Count these rows by their label, or by another column. `right` may be a fraction, as for several models."""
        codes, names = self._labels if column is None else pd.factorize(column)
        place = {name: number for number, name in enumerate(classes)}
        places = np.array([place.get(name, -1) for name in names.tolist()], dtype=np.int64)
        return self._tally(rows, right, places[codes], len(classes))

    def _tally(self, rows: Any, right: Any, number: NDArray[np.integer], classes: int) -> Tally:
        chosen = np.flatnonzero(np.asarray(rows) & (number >= 0))
        cell = self.unit[chosen] * classes + number[chosen]
        starts_a_burst = ~pd.Index(self.burst[chosen] * classes + number[chosen]).duplicated()
        shape = (len(self._weights), classes)
        amounts = (np.asarray(right, dtype=float)[chosen], None, starts_a_burst)
        return Tally(*(np.bincount(cell, amount, prod(shape)).reshape(shape).astype(float) for amount in amounts))

    def mean(self, tally: Tally) -> Estimate:
        """Return the mean share of hits of the classes that have an image."""
        tally = tally.of(tally.present)
        # Remembered, because every group of frames is set against the same clean photos.
        key = hashlib.sha256(np.stack([tally.hits, tally.images]).astype(np.float32).tobytes()).digest()
        if key not in self._means:
            self._means[key] = self._shares(tally, together=True).mean(axis=1)
        bursts = tally.bursts.sum(axis=0)
        return Estimate(self._means[key], len(bursts) ** 2 / (1 / bursts).sum())

    def difference(self, first: Tally, second: Tally) -> Estimate | None:
        """Return one mean minus another, over the classes that both have. None if they share none."""
        shared = first.present & second.present
        return self.mean(first.of(shared)) - self.mean(second.of(shared)) if shared.any() else None

    def each(
        self, rows: Any, right: Any, classes: Sequence[str], column: pd.Series | None = None
    ) -> dict[str, Interval]:
        """Return the share of hits of each of the classes that these rows have."""
        tally = self.tally(rows, right, classes, column)
        if not (names := list(compress(classes, tally.present))):
            return {}
        tally = tally.of(tally.present)
        shares = map(Estimate, self._shares(tally, together=False).T, tally.bursts.sum(axis=0))
        return dict(zip(names, map(share_interval, shares), strict=True))

    def balanced_accuracy(self, rows: Any, right: Any, classes: Sequence[str]) -> Estimate:
        return self.mean(self.tally(rows, right, classes))

    def macro_f1(self, rows: Any, right: Any, classes: Sequence[str], predictions: pd.Series) -> Estimate:
        true, named = self.tally(rows, right, classes), self.tally(rows, right, classes, predictions)
        return self.mean(Tally(2 * true.hits, true.images + named.images, true.bursts))

    def share(self, rows: Any, of_interest: Any) -> Estimate:
        return self.mean(self._tally(rows, of_interest, np.zeros_like(self.unit), 1))

    @cached_property
    def halves(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Two disjoint samples of the units, alike in size. No label or answer plays a part."""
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
        strays = strays * student / np.sqrt(np.maximum(kept, 0.1))
        if (is_alone := np.count_nonzero(images, axis=0) == 1).any():
            if together and is_alone.mean() <= 0.5:
                # A class at one site shows no spread. It is taken to vary between sites as the others do.
                strays *= np.sqrt(1 + is_alone.sum() / (~is_alone).sum() * np.mean(1 / spread[~is_alone]))
            else:
                strays[1:, is_alone] = np.nan
        return np.asarray(estimate + strays)


@lru_cache(maxsize=1024)
def _student(freedom: float, is_field: bool) -> Draws:
    """Factors that turn normal draws into Student's. A draw has the same luck at every degree, to stay paired."""
    luck = (np.random.default_rng([2, is_field]).permutation(1 + DRAWS) + 0.5) / (1 + DRAWS)
    return np.asarray(np.sqrt(freedom / stats.chi2.ppf(luck, freedom)))


def interval(estimate: Estimate, least: float = -np.inf, most: float = np.inf) -> Interval:
    """Return a 95% interval, which on each side reaches as far as Wilson's does for no event in that many trials."""
    return _interval(estimate, least, most, estimate.value + np.array([-1, 1]) / (1 + estimate.trials / _Z_SQUARED))


def share_interval(estimate: Estimate) -> Interval:
    """Return a share's 95% interval, no narrower than Wilson's. Five right out of five is not certainty."""
    value, extra = estimate.value, _Z_SQUARED / estimate.trials
    reach = (max(value * (1 - value), 0) * extra + extra**2 / 4) ** 0.5
    return _interval(estimate, 0, 1, (value + extra / 2 + np.array([-reach, reach])) / (1 + extra))


def _interval(estimate: Estimate, least: float, most: float, narrowest: NDArray[np.float64]) -> Interval:
    value = estimate.value
    if np.isnan(estimate.draws[1]):
        low, high = (max(least, value - 2), min(most, value + 2))  # no difference of two shares moves by more
        return {"value": value, "low": float(low), "high": float(high), "estimable": False}
    ends = np.clip([*np.percentile(estimate.draws[1:], [2.5, 97.5]), *narrowest, value], least, most)
    return {"value": value, "low": float(ends.min()), "high": float(ends.max())}


def p_value(difference: Estimate, units_that_differ: int) -> float | None:
    """Return the two-sided p-value against no difference, if the spread between sites can be estimated.

    A few units can all lean one way by chance, which no draw would show.
    """
    if np.isnan(draws := difference.draws[1:]).any():
        return None
    tail = min((draws <= 1e-12).sum(), (draws >= -1e-12).sum())
    return float(min(2 * max((tail + 1) / (DRAWS + 1), 0.5**units_that_differ), 1.0))


def standard_error(estimate: Estimate) -> float:
    """Return the standard deviation of the draws."""
    return float(estimate.draws[1:].std())
