"""Gives each species' total of events: as answered where a person has answered, and estimated for the rest.

The rest is the model's count, corrected by the mistakes that a random audit found in visits like them. That is
stratified prediction-powered inference (Angelopoulos et al. 2023, Science 382: 669; Fisch et al. 2024, arXiv
2406.04291). A visit is a site's frames with no pause of over half an hour. No event spans two, so a total is a sum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from data_prep.schema.labels import is_animal
from trainer.survey.events import Independence, find_events
from trainer.survey.frames import UNDECIDED, by_label, names_in

VISIT_MINUTES = 30
FEWEST_VISITS = 30
_FEWEST_COMPARABLE, _LEAST_SURE_SHARE = 10, 0.05
_COLUMNS = ("label", "predicted_events", "answered_events", "audited_events", "estimate", "low", "high")
_UNSEEN_MISTAKES = 0.5
"""Added to the squared mistakes, since a sample without any does not prove that there are none."""

Flags = NDArray[np.bool_]
Counts = NDArray[np.integer]
"""One species' events in each of some visits."""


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


def estimate_rest(guessed: Counts, audited_guesses: Counts, audited_truth: Counts) -> Estimate:
    """Estimate the events of unanswered visits, from the model's counts for them and its mistakes in audited ones."""
    value = below = above = 0.0
    for has_a_guess in (True, False):
        rest = guessed[(guessed > 0) == has_a_guess]
        mistakes = (audited_truth - audited_guesses)[(audited_guesses > 0) == has_a_guess]
        size = max(len(mistakes), 1)
        mean = mistakes.sum() / size
        variance = (np.square(mistakes - mean).sum() + _UNSEEN_MISTAKES) / size
        margin = stats.norm.ppf(0.975) * np.sqrt(variance * (len(rest) ** 2 / size + len(rest)))
        events = max(rest.sum() + len(rest) * mean, 0)
        value, below, above = value + events, np.hypot(below, min(margin, events)), np.hypot(above, margin)
    return Estimate(value, value - below, value + above)


def corrected_totals(frames: pd.DataFrame, gap_minutes: float, rule: Independence) -> tuple[int, pd.DataFrame | None]:
    """Return the number of visits that were audited and, if they are enough, each species' estimate.

    `frames` have their visit's `audit_place`. The sample is the visits before the first that is not wholly reviewed.
    """
    places = np.unique(frames["audit_place"], return_inverse=True)[1]
    is_settled = frames["reviewed"] | frames["person_in_burst"]
    visits = int(places.max(initial=-1)) + 1
    size = int(places[~is_settled].min(initial=visits))
    if size < FEWEST_VISITS:
        return size, None
    unnamed = [cell for cell in frames["labels"].unique() if set(names_in(cell)) & set(UNDECIDED)]
    is_known = is_settled & ~frames["labels"].isin(unnamed)
    is_rest = ~is_known.groupby(places).all().to_numpy()
    is_audited = np.arange(visits) < size
    is_comparable = _like_the_rest(frames, places, is_audited & ~is_rest, is_rest)
    visited = frames.assign(site=places, best=frames["labels"].where(is_known, frames["prediction"]))

    def counts(rows: pd.DataFrame, column: str) -> pd.Series:
        return find_events(by_label(rows, column), gap_minutes, rule).groupby(["label", "site"]).size()

    tallies = counts(visited, "prediction"), counts(visited, "best"), counts(visited[is_settled], "labels")
    labels = {label for tally in tallies for label in tally.index.unique("label")} - set(UNDECIDED)
    rows = []
    for label in sorted(filter(is_animal, labels)):
        predicted, best, answered = (
            tally.get(label, pd.Series(dtype=int)).reindex(range(visits), fill_value=0).to_numpy() for tally in tallies
        )
        answered = np.minimum(answered, best.clip(1))  # unanswered frames may join two answered events into one
        rest = estimate_rest((best - answered).clip(0)[is_rest], predicted[is_comparable], answered[is_comparable])
        total = np.round(answered.sum() + np.array(rest), 1)
        rows.append((label, predicted.sum(), answered.sum(), answered[is_audited].sum(), *total))
    return size, pd.DataFrame(rows, columns=_COLUMNS)


def summed(seasons: Sequence[pd.DataFrame | None]) -> pd.DataFrame | None:
    """Return the totals of several seasons, if each has some. Their samples are independent."""
    if any(totals is None for totals in seasons):
        return None
    rows = pd.concat(seasons)
    rows = rows.assign(low=(rows["estimate"] - rows["low"]) ** 2, high=(rows["high"] - rows["estimate"]) ** 2)
    sums = rows.groupby("label", as_index=False).sum()
    return sums.assign(low=sums["estimate"] - sums["low"] ** 0.5, high=sums["estimate"] + sums["high"] ** 0.5).round(1)


def _like_the_rest(frames: pd.DataFrame, places: Counts, is_sampled: Flags, is_rest: Flags) -> Flags:
    """Return the sampled visits that only the audit asked about, and of which the model was as sure as of the rest.

    Review takes the doubtful visits, whose mistakes say nothing of the others. A test is dropped if too few pass it.
    """
    confidence = pd.to_numeric(frames["confidence"].str.replace(",", "."), errors="coerce")
    least = confidence.groupby(places).min().fillna(1).to_numpy()
    is_as_sure = least >= (np.quantile(least[is_rest], _LEAST_SURE_SHARE) if is_rest.any() else 0)
    for is_alike in (frames["from_the_audit"].groupby(places).any().to_numpy(), is_as_sure):
        if (is_sampled & is_alike).sum() >= _FEWEST_COMPARABLE:
            is_sampled = is_sampled & is_alike
    return is_sampled
