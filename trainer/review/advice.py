"""Learns from the answers so far, and says what to suggest for each burst and which to ask about."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from data_prep.schema.labels import PERSON, SEPARATOR, UNKNOWN
from trainer.inference.decisions import softmax
from trainer.models.few_labels import Features, Pool
from trainer.review.asking import doubted_labels, worth_asking
from trainer.review.bursts import Burst

_ASKED_AT_ONCE = 120


@dataclass(frozen=True)
class Advice:
    """What a model makes of some bursts, by their numbers."""

    suggestions: dict[int, str] = field(default_factory=dict)
    questions: dict[int, str] = field(default_factory=dict)
    """The bursts to ask about first, in order, with the reason for each."""
    doubted: list[int] = field(default_factory=list)
    """Labelled bursts that it takes for something else, surest first."""
    looks: dict[int, Features] = field(default_factory=dict)
    """Short feature vectors, by which bursts are ordered on a page."""


class PoolAdviser:
    """Fits the probe that the next run would, to a run's own frames."""

    def __init__(self, pool: Pool, numbers: Sequence[int | None], sites: Sequence[str], labels: Sequence[str]) -> None:
        """Each sample of the pool has its burst's number or None, a site, and the label that it had in the shards."""
        self._pool, self._numbers, self._sites, self._labels = pool, numbers, sites, labels

    def advise(self, labels: Mapping[int, str]) -> Advice:
        said = [
            own if number is None else labels.get(number, "")
            for number, own in zip(self._numbers, self._labels, strict=True)
        ]
        taught, looks = list(map(_teachable, said)), self._pool.looks
        probe = self._pool.fit(taught)
        probabilities = softmax(probe.logits(self._pool.features))
        is_open = np.array([number is not None and not own for number, own in zip(self._numbers, said, strict=True)])
        asked = worth_asking(looks, probabilities, is_open, self._sites, _ASKED_AT_ONCE)
        doubted = doubted_labels(self._pool, taught, self._sites)
        best = {place: probe.classes[row.argmax()] for place, row in enumerate(probabilities)} | doubted
        number_at = {place: number for place, number in enumerate(self._numbers) if number is not None}
        return Advice(
            {number: best[place] for place, number in number_at.items()},
            {number_at[place]: reason for place, reason in asked.items()},
            [number_at[place] for place in doubted if place in number_at],
            {number: looks[place] for place, number in number_at.items()},
        )


class SeasonAdviser:
    """Adjusts a finished model's answers for a season's bursts, as their features arrive from another thread."""

    def __init__(self, bursts: Sequence[Burst], classes: Sequence[str]) -> None:
        self._bursts, self._classes, self._turn = bursts, list(classes), threading.Lock()
        self._known: dict[int, tuple[Features, Features]] = {}

    def add(self, numbers: Sequence[int], features: Features, probabilities: Features) -> None:
        with self._turn:
            self._known |= dict(zip(numbers, zip(features, probabilities, strict=True), strict=True))

    def advise(self, labels: Mapping[int, str]) -> Advice:
        with self._turn:
            numbers, known = list(self._known), list(self._known.values())
        if len(numbers) < 2:
            return Advice()
        features, given = (np.stack(rows) for rows in zip(*known, strict=True))
        looks = Pool(features).looks
        taught = [_teachable(labels.get(number, "")) for number in numbers]
        classes = [*self._classes, *sorted(set(taught) - {"", *self._classes})]
        truth = np.array([classes.index(label) if label else -1 for label in taught])
        probabilities = _adjusted(looks, np.pad(given, ((0, 0), (0, len(classes) - len(self._classes)))), truth)
        is_open = np.array([number not in labels for number in numbers])
        sites = [self._bursts[number].frame.site for number in numbers]
        asked = worth_asking(looks, probabilities, is_open, sites, _ASKED_AT_ONCE)
        return Advice(
            {number: classes[row.argmax()] for number, row in zip(numbers, probabilities, strict=True)},
            {numbers[place]: reason for place, reason in asked.items()},
            looks=dict(zip(numbers, looks, strict=True)),
        )


Adviser = PoolAdviser | SeasonAdviser
"""Its `advise` learns from some bursts' labels."""


def _teachable(label: str) -> str:
    return "" if label in (UNKNOWN, PERSON) or SEPARATOR in label else label


def _adjusted(looks: Features, probabilities: Features, truth: NDArray[np.integer]) -> Features:
    """Add to each row the model's mistakes on the answered rows that look like it, by ridge regression."""
    if not len(seen := looks[truth >= 0]):
        return probabilities
    mistakes = np.eye(probabilities.shape[1])[truth[truth >= 0]] - probabilities[truth >= 0]
    weights = np.linalg.solve(seen.T @ seen + np.eye(looks.shape[1]), seen.T @ mistakes)
    adjusted = (probabilities + looks @ weights).clip(1e-6)
    return adjusted / adjusted.sum(axis=1, keepdims=True)
