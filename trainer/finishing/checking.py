"""The random check: a sample of what the model would decide, which a person answers without seeing its guess."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from trainer.finishing.cards import Answered, Flags, Rows

_PER_ROOT = 1.2
"""The check has this many bursts for each unit of the root of those that are decided."""
_MOST_GROWTH = 2


class Check(NamedTuple):
    """The check of one kind of decision."""

    decided: int
    """The bursts that rest on the model's word."""
    due: Rows
    """Those that are still to be asked, in order."""
    sample: Rows
    mistakes: Rows
    """Those of the sample that the model would have got wrong."""
    has_failed: bool = False

    def precision(self) -> tuple[float, float, float]:
        """Return the share that was right, and its exact 95% interval (Clopper and Pearson 1934)."""
        test = stats.binomtest(len(self.sample) - len(self.mistakes), len(self.sample))
        return test.statistic, *test.proportion_ci()

    def falls_short_of(self, precision: float) -> bool:
        return len(self.mistakes) > (1 - precision) * len(self.sample) + 1e-9


def check_of(would_decide: Flags, is_right: Flags, draw: Rows, answered: Answered, precision: float) -> Check:
    """Return the check of these bursts. It takes them in their random order, and grows if it finds too many errors."""
    rows = np.flatnonzero(would_decide & (answered.is_open | answered.is_checked))
    rows = rows[np.argsort(draw[rows], kind="stable")]
    is_open = answered.is_open[rows]
    sample = rows[~np.logical_or.accumulate(is_open)]
    mistakes = sample[~is_right[sample]]
    usual = math.ceil(_PER_ROOT * math.sqrt(len(rows)))
    size = int(np.clip(math.ceil(len(mistakes) / (1 - precision) - 1e-9), usual, _MOST_GROWTH * usual))
    return Check(int(is_open.sum()), rows[:size][is_open[:size]], sample, mistakes)
