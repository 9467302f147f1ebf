"""Pools what the classifier said of a burst's boxes, with one group of boxes for each species."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.inference.decisions import Scores, log_softmax, softmax

SURE = 0.9
"""The calibrated probability at which one box speaks for a species of its own."""
FRAMES_OF_A_SECOND_SPECIES = 3
NO_GROUP = -1


class Views(NamedTuple):
    """What the classifier was shown of one burst: each box, and each frame without one. Frames are in order."""

    logits: Scores
    frames: NDArray[np.integer]
    confidences: Scores
    """The detector's."""
    is_boxed: NDArray[np.bool_]
    is_empty: NDArray[np.bool_]
    """Whether the detector found nothing in the frame."""

    def only(self, rows: NDArray[np.bool_]) -> "Views":
        return Views._make(column[rows] for column in self)


class Pooled(NamedTuple):
    """For each view, what its burst makes of it."""

    logits: Scores
    """Those of its group."""
    species: NDArray[np.integer]
    """The likeliest class of the group that it helped to make, or `NO_GROUP`."""
    is_second: NDArray[np.bool_]
    """Whether it is of another species than most of the burst."""
    lacks_evidence: NDArray[np.bool_]
    """Whether that second species is the best box of too few frames to be believed."""


def pool(views: Views, temperature: float, blank: int | None) -> Pooled:
    """Give each view the logits of the views that show the same species.

    A view that looks blank stands alone. Whole frames say nothing in a burst that has an animal's box, and take the
    logits of its main species. Any box that is sure of another species begins a group of its own.
    """
    logits = log_softmax(views.logits)
    count, is_occupied = len(logits), logits.argmax(axis=1) != blank
    pooled = Pooled(logits.copy(), np.full(count, NO_GROUP), np.zeros(count, bool), np.zeros(count, bool))
    if not is_occupied.any():
        return pooled
    weights = weights_of(np.exp(logits), views.confidences, blank)
    best_first = (is_occupied & views.is_boxed, is_occupied & ~views.is_empty, is_occupied)
    voters = next(np.flatnonzero(among) for among in best_first if among.any())
    is_sure = softmax(logits / temperature).max(axis=1) >= SURE
    leads_its_frame = np.diff(views.frames, prepend=-1) != 0

    groups = _groups(logits, weights, voters, is_sure & ~views.is_empty, blank)
    for group in groups:
        together = _mean(logits[group], weights[group], views.frames[group])
        if together.argmax() == blank:  # doubt between two animals is no sign of none
            continue
        pooled.logits[group] = together
        pooled.species[group[~views.is_empty[group]]] = together.argmax()
        if group is groups[0]:
            followers = is_occupied.copy()
            followers[voters] = False
            pooled.logits[followers] = together
        elif together.argmax() != pooled.logits[groups[0][0]].argmax():
            pooled.is_second[group] = True
            pooled.lacks_evidence[group] = (is_sure & leads_its_frame)[group].sum() < FRAMES_OF_A_SECOND_SPECIES
    return pooled


def weights_of(probabilities: Scores, confidences: Scores, blank: int | None) -> Scores:
    """Weigh a box by the detector's confidence and by how little it looks blank, so false boxes outvote no animal."""
    return np.clip(confidences * (1 if blank is None else 1 - probabilities[:, blank]), 1e-9, None)


def _groups(
    logits: Scores, weights: Scores, voters: NDArray[np.intp], is_sure: NDArray[np.bool_], blank: int | None
) -> list[NDArray[np.intp]]:
    """Divide the voters among the likeliest species and each that one is sure of. The heaviest group comes first."""
    votes = weights[voters] @ np.exp(logits[voters])
    if blank is not None:
        votes[blank] = 0
    candidates = sorted({votes.argmax(), *logits[voters[is_sure[voters]]].argmax(axis=1)})
    if len(candidates) == 1:
        return [voters]
    nearest = logits[voters][:, candidates].argmax(axis=1)
    groups = [voters[nearest == number] for number in np.unique(nearest)]
    return sorted(groups, key=lambda group: (-weights[group].sum().round(6), group[0]))


def _mean(logits: Scores, weights: Scores, frames: NDArray[np.integer]) -> Scores:
    """Average the probabilities of a frame's boxes, which are different animals, and then the frames' logits."""
    if len(logits) == 1:
        return np.asarray(logits[0])
    starts = np.flatnonzero(np.diff(frames, prepend=-1))
    of_frames = log_softmax(np.logaddexp.reduceat(logits + np.log(weights)[:, None], starts))
    return np.asarray(log_softmax(np.average(of_frames, 0, np.maximum.reduceat(weights, starts))[None])[0])
