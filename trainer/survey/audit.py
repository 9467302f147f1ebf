"""Corrects each species' total of events by a random audit, with prediction-powered inference.

The method is that of Angelopoulos et al. 2023 (Science 382: 669), with the weight on the model tuned as in PPI++
(arXiv 2311.01453). What is sampled is a visit: a site's frames with no pause of over half an hour. No event spans two
visits, so the total is a sum over them.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from data_prep.schema.labels import is_animal
from trainer.survey.events import Independence, find_events
from trainer.survey.frames import UNDECIDED, by_label

VISIT_MINUTES = 30
FEWEST_VISITS = 30
_UNSEEN_MISTAKES = 0.5
"""Added to the squared mistakes, since a sample without any does not prove that there are none."""


class Estimate(NamedTuple):
    """A total, with its 95% interval."""

    value: float
    low: float
    high: float


def audit_order(frames: pd.DataFrame) -> pd.Series:
    """Return the place of each frame's visit in a random order, which depends on nothing that a model says."""
    ordered = frames[["site", "time", "file"]].sort_values(["site", "time", "file"])
    begins = ~(ordered.groupby("site")["time"].diff() <= pd.Timedelta(minutes=VISIT_MINUTES))
    places = pd.util.hash_pandas_object(ordered.loc[begins, "file"], index=False).to_numpy().argsort().argsort()
    return pd.Series(places[begins.cumsum().to_numpy() - 1], ordered.index).reindex(frames.index)


def estimate_total(predicted: NDArray[np.number], audited: NDArray[np.number]) -> Estimate:
    """Estimate the true total from the model's count for every visit, and the true count for the first few."""
    visits, size, seen = len(predicted), len(audited), predicted[: len(audited)]
    weight = float(np.clip(np.cov(audited, seen)[0, 1] / seen.var(ddof=1), 0, 1)) if seen.any() and seen.var() else 1.0
    mistakes = audited - weight * seen
    value = weight * predicted.sum() + visits * mistakes.mean()
    variance = (np.square(mistakes - mistakes.mean()).sum() + _UNSEEN_MISTAKES) / (size - 1)
    margin = stats.t.ppf(0.975, size - 1) * visits * np.sqrt(variance / size * (1 - size / visits))
    return Estimate(*(float(max(own, audited.sum())) for own in (value, value - margin, value + margin)))


def corrected_totals(frames: pd.DataFrame, gap_minutes: float, rule: Independence) -> tuple[int, pd.DataFrame | None]:
    """Return the number of visits that were audited and, if they are enough, each species' estimate.

    `frames` have their visit's `audit_place`. The sample is the visits before the first that is not wholly reviewed.
    """
    places = np.unique(frames["audit_place"], return_inverse=True)[1]
    is_open = (~frames["reviewed"] & ~frames["person_in_burst"]).to_numpy()
    visits = int(places.max(initial=-1)) + 1
    size = int(places[is_open].min(initial=visits))
    if size < FEWEST_VISITS:
        return size, None
    visited = frames.assign(site=places)

    def counts(rows: pd.DataFrame, column: str) -> pd.Series:
        return find_events(by_label(rows, column), gap_minutes, rule).groupby(["label", "site"]).size()

    predicted, true = counts(visited, "prediction"), counts(visited[places < size], "labels")
    labels = {*predicted.index.unique("label"), *true.index.unique("label")} - set(UNDECIDED)
    rows = []
    for label in sorted(filter(is_animal, labels)):
        every, audited = (
            own.get(label, pd.Series(dtype=int)).reindex(range(length), fill_value=0).to_numpy()
            for own, length in ((predicted, visits), (true, size))
        )
        rows.append((label, every.sum(), audited.sum(), *np.round(estimate_total(every, audited), 1)))
    return size, pd.DataFrame(rows, columns=["label", "predicted_events", "audited_events", "estimate", "low", "high"])
