"""Learns from the answers, quickly enough to do so after each few.

Kernel ridge regression corrects the model where answered bursts look alike. It also gives each answer's prediction
without that answer, exactly and for nothing (Rasmussen and Williams 2006, 5.4.2). Those out-of-fold predictions say
how much each kind of evidence is worth on these cards, and so calibrate the probabilities.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import inv
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from data_prep.schema.labels import BLANK
from trainer.finishing.cards import Answered, Cards, Flags, Rows, Values

_REACH, _NOISE = 1.0, 0.3
"""How far an answer's worth extends, as a cosine distance; and the ridge penalty."""
_MOST_LESSONS, _AT_ONCE = 3000, 4096
_VISIT_MINUTES = 10
_USUAL_MOTION = 6
_LEAST_LOG_PROBABILITY = -6
_WORTH = {
    "likeness": (6.0, 2.0),
    "model": (0.3, 0.3),
    "answers": (0.3, 0.3),
    "site": (0.5, 0.5),
    "visit": (1.0, 1.0),
    "nothing found": (1.0, 2.0),
    "stillness": (1.0, 1.0),
}
"""What each kind of evidence is worth before any answer, and how far off that may be, as a standard deviation."""
_TRUST = 0.5
"""The share of the model's probabilities that the regression starts from."""


@dataclass(frozen=True)
class Beliefs:
    """What each burst is taken for. An answered burst's row is out of fold: it owes nothing to its own answer."""

    classes: list[str]
    probabilities: Values
    familiarity: Values
    """The cosine to the nearest other answered burst."""
    truth: Rows
    """The number of the class that was answered, or -1."""

    @cached_property
    def best(self) -> Rows:
        return self.probabilities.argmax(axis=1)

    @cached_property
    def confidence(self) -> Values:
        return self.probabilities.max(axis=1)

    @cached_property
    def answer_or_best(self) -> Rows:
        return np.where(self.truth >= 0, self.truth, self.best)

    @cached_property
    def answers(self) -> Rows:
        """How many each class has."""
        return np.bincount(self.truth[self.truth >= 0], minlength=len(self.classes))

    @cached_property
    def is_blank(self) -> Flags:
        return np.asarray(self.best == self.classes.index(BLANK))


def learn(cards: Cards, answered: Answered) -> Beliefs:
    """Return what the model and the answers together make of each burst."""
    classes = sorted({*cards.classes, *answered.labels, BLANK} - {""})
    truth = pd.Index(classes).get_indexer(answered.labels)
    lessons = _lessons(truth, cards.draw, answered.is_checked)
    of_model = np.zeros((len(truth), len(classes)), np.float32)
    if len(cards.classes):
        of_model[:, pd.Index(classes).get_indexer(cards.classes)] = softmax(cards.logits, axis=1)
    likeness, familiarity = _regressed(cards.looks, of_model * _TRUST, lessons, truth[lessons])
    is_blank = np.array(classes) == BLANK
    is_named = np.isin(classes, cards.classes)
    stillness = np.nan_to_num(np.log(_USUAL_MOTION / cards.motion.clip(1)))
    evidence = {
        "likeness": likeness,
        "model": np.where(is_named, np.log(of_model + np.exp(_LEAST_LOG_PROBABILITY)), -np.log(len(classes))),
        "answers": np.log1p(_other_answers(np.zeros_like(truth), truth, len(classes))),
        "site": np.log1p(_other_answers(cards.sites, truth, len(classes))),
        "visit": _of_the_same_visit(cards, truth, len(classes)),
        "nothing found": np.outer(cards.is_empty, is_blank),
        "stillness": np.outer(cards.is_empty * stillness, is_blank),
    }
    worth = _fitted_worth(np.stack([evidence[kind][lessons] for kind in _WORTH], axis=2), truth[lessons])
    logits = sum(weight * evidence[kind] for kind, weight in zip(_WORTH, worth, strict=True))
    return Beliefs(classes, softmax(logits, axis=1), familiarity, truth)


def _lessons(truth: Rows, draw: Rows, is_checked: Flags) -> Rows:
    """Return the answered rows. Of very many, the random check stays, and the commonest classes lose most."""
    rows = np.flatnonzero(truth >= 0)
    rows = rows[np.argsort(draw[rows], kind="stable")]
    turns = pd.Series(truth[rows]).groupby(truth[rows]).cumcount().to_numpy() * ~is_checked[rows]
    return rows[np.argsort(turns, kind="stable")[:_MOST_LESSONS]]


def _regressed(looks: Values, of_model: Values, lessons: Rows, truth: Rows) -> tuple[Values, Values]:
    """Add to the model's probabilities its mistakes on the lessons that look alike. Return the familiarity too."""
    corrected, familiarity = of_model.copy(), np.zeros(len(looks))
    if len(lessons) < 2:
        return corrected, familiarity
    taught, answers = looks[lessons], np.eye(of_model.shape[1])[truth]
    cosines = (taught @ taught.T).astype(float)
    inverse = inv(_kernel(cosines) + _NOISE * np.eye(len(lessons)))
    weights = inverse @ (answers - of_model[lessons])
    for start in range(0, len(looks), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        near = looks[rows] @ taught.T
        corrected[rows] += _kernel(near) @ weights.astype(np.float32)
        familiarity[rows] = near.max(axis=1)
    corrected[lessons] = answers - weights / inverse.diagonal()[:, None]
    np.fill_diagonal(cosines, -1)
    familiarity[lessons] = cosines.max(axis=1)
    return corrected, familiarity


def _kernel(cosines: Values) -> Values:
    return np.exp((cosines - 1) / _REACH)


def _other_answers(groups: Rows, truth: Rows, classes: int) -> Values:
    """Count each class's answers in each burst's group, without its own."""
    rows = np.flatnonzero(truth >= 0)
    in_group = np.zeros((groups.max() + 1, classes), np.float32)
    np.add.at(in_group, (groups[rows], truth[rows]), 1)
    counts = in_group[groups]
    counts[rows, truth[rows]] -= 1
    return counts


def _of_the_same_visit(cards: Cards, truth: Rows, classes: int) -> Values:
    """Return how lately the camera's last other answer was of each class, plus how soon its next is."""
    nearness = np.zeros((len(truth), classes), np.float32)
    order = np.lexsort((cards.minutes, cards.sites))
    for rows in (order, order[::-1]):
        places = np.maximum.accumulate(np.where(truth[rows] >= 0, np.arange(len(rows)), -1))[:-1]
        own, other = rows[1:][places >= 0], rows[places[places >= 0]]
        apart = np.abs(cards.minutes[own] - cards.minutes[other])
        is_near = (cards.sites[own] == cards.sites[other]) & ~np.isnan(apart)
        nearness[own[is_near], truth[other[is_near]]] += np.exp(-apart[is_near] / _VISIT_MINUTES)
    return nearness


def _fitted_worth(evidence: Values, truth: Rows) -> Values:
    """Return the weights under which the answers are likeliest. `evidence` is lessons by classes by kinds."""
    usual, spread = np.array(list(_WORTH.values())).T
    of_answers = evidence[np.arange(len(truth)), truth].sum(axis=0)

    def loss(worth: Values) -> tuple[float, Values]:
        logs = log_softmax(evidence @ worth, axis=1)
        strayed = (worth - usual) / spread
        gradient = np.tensordot(np.exp(logs), evidence) - of_answers + strayed / spread
        return strayed @ strayed / 2 - logs[np.arange(len(truth)), truth].sum(), gradient

    return np.asarray(minimize(loss, usual, jac=True, method="L-BFGS-B").x)
