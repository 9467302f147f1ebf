"""Teaches a probe a species that has clean photos, and few field frames or none.

Left alone, the probe learns that a trap frame is never that species. So the species gets stand-ins for frames, and a
lift of its logit. The *teachers*, which have both photos and frames, show how to make the one and how large to make
the other.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from trainer.models.classifier import FEATURE_NORM
from trainer.models.examples import Examples, Fit, Names, balanced_accuracy
from trainer.models.logistic import Features, Linear

MOST_COST = 0.01
"""What all the lifts together may take from the other classes' balanced accuracy."""
_PENALTY_PER_VIEW = 2.5
_SPREAD = 0.5
"""The share of their differences that a species' stand-ins keep, since much in which photos differ is not in frames."""
_FOLDS = 5
_LIFTS = np.arange(0, 6.1, 0.25)


@dataclass(frozen=True)
class Boost:
    """What a probe is given for its rare species."""

    stand_ins: Examples
    lifts: Mapping[str, float]

    def lifted(self, probe: Linear) -> Linear:
        return probe._replace(bias=probe.bias + np.array([self.lifts.get(name, 0.0) for name in probe.classes]))


def stand_ins(views: Examples, species: Collection[str], frames: Examples, teachers: Collection[str]) -> Examples:
    """Return the views of some species' photos, moved as the teachers' views must be to reach their own frames."""
    centres = {name: frames.features[frames.labels == name].mean(axis=0) for name in {*teachers} & {*frames.labels}}
    known, wanted = (views[np.isin(views.labels, list(names))] for names in (centres, species))
    features = wanted.features
    if len(known) and len(wanted):
        shifts = np.stack([centres[name] for name in known.labels]) - known.features
        shift = Ridge(_PENALTY_PER_VIEW * len(known)).fit(known.features, shifts)
        features = FEATURE_NORM * normalize(features + shift.predict(features))
    means = pd.DataFrame(features).groupby(wanted.labels).transform("mean").to_numpy()
    features = means + _SPREAD * (features - means)
    return replace(wanted, features=features.astype(views.features.dtype), is_photo=np.zeros(len(wanted), dtype=bool))


def fit_lift(fit: Fit, examples: Examples, views: Examples, teachers: Collection[str], most_cost: float) -> float:
    """Return the lift that best finds a teacher whose frames are withheld, at no more than this cost to the others."""
    folds = min(_FOLDS, len(set(examples.frames.sites)))
    if len(teachers) < 2 or folds < 2:
        return 0.0
    trials = [_trial(fit, examples, views, teachers, withheld, folds) for withheld in teachers]
    f1, cost = np.mean(trials, axis=0)
    return float(_LIFTS[np.argmax(np.where(cost <= most_cost, f1, -1))])


def _trial(
    fit: Fit, examples: Examples, views: Examples, teachers: Collection[str], withheld: str, folds: int
) -> tuple[Features, Features]:
    """Return, for each lift, a withheld teacher's F1 at unseen sites, and what the others lose in accuracy."""
    parts = []
    for learned, asked in examples.in_folds(folds):
        learned = learned[learned.labels != withheld]
        probe = fit(learned + examples.photos + stand_ins(views, [withheld], learned, teachers))
        parts.append((asked.labels, *_best_other_class(probe, asked.features, withheld)))
    labels, others, leads = (np.concatenate(column) for column in zip(*parts, strict=True))
    is_withheld = labels == withheld
    f1, accuracy = [], []
    for lift in _LIFTS:
        is_named = leads < lift
        f1.append(2 * (is_named & is_withheld).sum() / (is_named.sum() + is_withheld.sum()))
        predictions = np.where(is_named, withheld, others)
        accuracy.append(balanced_accuracy(labels[~is_withheld], predictions[~is_withheld]))
    return np.array(f1), accuracy[0] - np.array(accuracy)


def _best_other_class(probe: Linear, features: Features, species: str) -> tuple[Names, Features]:
    """Return each frame's likeliest class but for this species, and that class's lead over it."""
    logits, place = probe.logits(features), probe.classes.index(species)
    others = np.delete(logits, place, axis=1)
    return np.delete(probe.classes, place)[others.argmax(axis=1)], others.max(axis=1) - logits[:, place]
