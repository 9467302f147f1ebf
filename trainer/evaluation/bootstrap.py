"""A paired Bayesian bootstrap (Rubin 1981) over sites and observations.

Every unit gets a positive weight in every draw, so no class drops out. A statistic is an array of `Draws`: item 0 has
all weights equal, and is the estimate itself. Statistics from one `Bootstrap` share their weights, so plain arithmetic
on them is paired.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from trainer.evaluation.tables import independent_units

Draws = NDArray[np.float64]
Interval = dict[str, float]

DRAWS = 2000
_UNITS_AT_ONCE = 2048


class Bootstrap:
    def __init__(self, table: pd.DataFrame) -> None:
        self._labels = table["label"]
        self._unit, units = pd.factorize(independent_units(table), sort=True)
        self._units = len(units)

    def totals(self, rows: pd.Series, classes: Sequence[str], column: pd.Series | None = None) -> Draws:
        """The weight of these rows by their label, or by another column: draws by classes."""
        number = pd.Index(classes).get_indexer(self._labels if column is None else column)
        chosen = rows.to_numpy() & (number >= 0)
        counts = sparse.csr_array(
            (np.ones(chosen.sum()), (self._unit[chosen], number[chosen])), shape=(self._units, len(classes))
        )
        totals = np.zeros((1 + DRAWS, len(classes)))
        # Drawn afresh from the same seeds each time, because all the weights together may not fit in memory.
        for start in range(0, self._units, _UNITS_AT_ONCE):
            block = counts[start : start + _UNITS_AT_ONCE]
            if block.nnz:
                weights = np.random.default_rng(start).standard_exponential((block.shape[0], 1 + DRAWS))
                weights[:, 0] = 1
                totals += (block.T @ weights).T
        return totals

    def recalls(self, rows: pd.Series, right: pd.Series, classes: Sequence[str]) -> Draws:
        return self.totals(rows & right, classes) / self.totals(rows, classes)

    def balanced_accuracy(self, rows: pd.Series, right: pd.Series, classes: Sequence[str]) -> Draws:
        return self.recalls(rows, right, classes).mean(axis=1)

    def share(self, rows: pd.Series, of_interest: pd.Series) -> Draws:
        classes = sorted(self._labels[rows].unique())
        return self.totals(rows & of_interest, classes).sum(axis=1) / self.totals(rows, classes).sum(axis=1)


def interval(draws: Draws) -> Interval:
    low, high = np.percentile(draws[1:], [2.5, 97.5])
    return {"value": float(draws[0]), "low": float(low), "high": float(high)}


def standard_error(draws: Draws) -> float:
    return float(draws[1:].std())
