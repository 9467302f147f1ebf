"""A linear probe from few labels or none, which learns the rest from a zero-shot model's logits on unlabelled frames.

The surest frames of each name stand in for labels, and the probe is fitted again as they grow. So a backbone without a
text tower learns from one that has it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from trainer.models.logistic import Features, Linear, fit_logistic
from trainer.models.rare_species import Boost

_COMPONENTS, _LOOK_COMPONENTS = 256, 48
_SUREST_SHARES = (0.4, 0.65)
_WEIGHT_OF_NAMES = 0.5
_STAND_IN_WEIGHT = 400
"""The number of labels that all the stand-ins together count for, so that a large corpus cannot drown a few answers."""
_MOST_STAND_INS, _UNSEEN_LOGIT = 300, -3.0
_NEIGHBOURS, _RIDGE_PENALTY, _GROUPS = 5, 30.0, 12


class NameLogits(NamedTuple):
    """A zero-shot model's logits, samples by classes."""

    classes: Sequence[str]
    logits: Features


@dataclass(frozen=True)
class Pool:
    """The features of some samples, to which probes are fitted as their labels arrive."""

    features: Features
    names: NameLogits | None = None
    boost: Boost | None = None

    @cached_property
    def _axes(self) -> tuple[Features, Features, Features]:
        """The mean, the main axes, and each sample's place on them. Fitting there is several times as fast."""
        centred = self.features - (mean := self.features.mean(axis=0))
        axes = randomized_svd(centred, min(_COMPONENTS, *centred.shape), n_iter=3, random_state=0)[2]
        return mean, axes, centred @ axes.T

    @cached_property
    def looks(self) -> Features:
        """A short vector of unit length for each sample. Those that look alike are close."""
        short = self._axes[2][:, :_LOOK_COMPONENTS]
        return short / np.linalg.norm(short, axis=1, keepdims=True).clip(1e-9)

    def fit(self, labels: Sequence[str]) -> Linear:
        """Fit a probe. An unlabelled sample has an empty label. With nothing to name them, the classes are groups."""
        given = np.array(labels, dtype=object)
        if self.names:
            return self._with_names(given, self.names)
        if len(set(given) - {""}) < 2:
            groups = KMeans(min(_GROUPS, len(given)), n_init=3, random_state=0).fit_predict(self.looks)
            return self.fit_labelled(np.array([f"group {group + 1}" for group in groups], dtype=object))
        return self._from_labels(given)

    def fit_labelled(self, labels: NDArray[np.object_], weights: Features | None = None) -> Linear:
        """Fit a logistic regression to the samples that have a label, in which every class weighs the same."""
        mean, axes, reduced = self._axes
        rows = labels != ""
        places, labels, weights = reduced[rows], labels[rows], None if weights is None else weights[rows]
        if self.boost:
            views = self.boost.stand_ins
            places = np.concatenate([places, (views.features - mean) @ axes.T])
            labels = np.concatenate([labels, views.labels])
            weights = None if weights is None else np.concatenate([weights, np.ones(len(views))])
        fitted = fit_logistic(places, labels.tolist(), weights, 1e-3)
        weight = fitted.weight @ axes
        return Linear(fitted.classes, weight, fitted.bias - weight @ mean)

    def _from_labels(self, given: NDArray[np.object_]) -> Linear:
        probe = self.fit_labelled(given)
        return self.boost.lifted(probe) if self.boost else probe

    @cached_property
    def _name_logits(self) -> Features:
        """The names' logits, centred, and averaged with those of the samples that look most like each."""
        assert self.names
        logits = self.names.logits
        centred = logits - logits.mean(axis=0)
        for _ in range(3):  # each name weighs the same in the centre, so that a common species does not move it
            best = centred.argmax(axis=1)
            centred = logits - np.mean([logits[best == number].mean(axis=0) for number in np.unique(best)], axis=0)
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(logits))).fit(self.looks)
        return (centred + centred[search.kneighbors(self.looks, return_distance=False)].mean(axis=1)) / 2

    def _with_names(self, given: NDArray[np.object_], names: NameLogits) -> Linear:
        classes, is_open = sorted({*names.classes, *given} - {""}), given == ""
        # A class without a name's logit is outbid only by a name that is surer than usual.
        named = np.full((len(given), len(classes)), self._name_logits.max(axis=1).mean())
        named[:, [classes.index(name) for name in names.classes]] = self._name_logits
        trust = _WEIGHT_OF_NAMES * _STAND_IN_WEIGHT / (_STAND_IN_WEIGHT + (~is_open).sum())
        belief = trust * named + _widened(self._from_labels(given), classes, 0).logits(self.features)
        for share in _SUREST_SHARES:
            best, sureness, labels = belief.argmax(axis=1), log_softmax(belief, axis=1).max(axis=1), given.copy()
            for number, name in enumerate(classes):
                surest = np.flatnonzero((best == number) & is_open)
                count = min(math.ceil(share * len(surest)), _MOST_STAND_INS)
                labels[surest[np.argsort(-sureness[surest])[:count]]] = name
            stand_ins = max((is_open & (labels != "")).sum(), 1)
            weights = np.where(is_open, min(_STAND_IN_WEIGHT / stand_ins, 1), 1.0)
            probe = _widened(self.fit_labelled(labels, weights), classes, _UNSEEN_LOGIT)
            belief = probe.logits(self.features) + trust * named
        # The model must answer without the namer, so its logits are regressed on the features.
        mean, axes, reduced = self._axes
        ridge = Ridge(_RIDGE_PENALTY).fit(reduced, trust * named)
        weight = ridge.coef_.reshape(len(classes), -1) @ axes
        return Linear(classes, probe.weight + weight, probe.bias + ridge.intercept_ - weight @ mean)


def _widened(probe: Linear, classes: list[str], logit: float) -> Linear:
    """Return a probe for more classes, each of which always gets that logit."""
    weight, bias = np.zeros((len(classes), probe.weight.shape[1]), np.float32), np.full(len(classes), logit, np.float32)
    places = [classes.index(name) for name in probe.classes]
    weight[places], bias[places] = probe.weight, probe.bias
    return Linear(classes, weight, bias)
