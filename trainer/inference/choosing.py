"""Chooses the crops of a burst that the classifier sees: the best few, and more while they leave a doubt."""

import numpy as np
from numpy.typing import NDArray

from trainer.inference.decisions import Rules, Scores
from trainer.inference.pooling import NO_GROUP, Pooled, Views, pool

Flags = NDArray[np.bool_]

_FEWEST_FRAMES, _FRAMES_PER_ROOT = 2, 0.8
_SHORT_BURST = 3
"""It is seen whole. Leaving out one frame would save little, and lose the animal that is in that frame alone."""
_CLEAR_BOX = 0.5
"""The detector's confidence from which a further box is taken for a further animal."""
_CLEAR_LEAD = 1.0
"""Of one class's logit over the next. The temperature plays no part, since it is fitted to the chosen crops."""


def best_few(frames: NDArray[np.integer], confidences: Scores, times_as_many: int = 1) -> Flags:
    """Return which boxes are in the best frame of each stretch of a burst, or in its fullest frame."""
    _, frame_of_box = np.unique(frames, return_inverse=True)
    if frame_of_box.max() < _SHORT_BURST:
        return np.ones(len(frames), dtype=bool)
    surest = np.zeros(frame_of_box.max() + 1)
    np.maximum.at(surest, frame_of_box, confidences)
    stretches = times_as_many * max(_FEWEST_FRAMES, round(_FRAMES_PER_ROOT * len(surest) ** 0.5))
    parts = np.array_split(np.arange(len(surest)), min(stretches, len(surest)))
    best = [part[surest[part].argmax()] for part in parts]
    animals = np.bincount(frame_of_box, confidences >= _CLEAR_BOX)
    if animals.max() > animals[best].max():
        best.append((animals + surest / 2).argmax())
    return np.isin(frame_of_box, best)


def chosen(views: Views, blank: int | None) -> Flags:
    """Return the views that decide a burst. If the logits of some are NaN, compute those, and ask again.

    The choice does not depend on what else has been computed, so it is the same in a test, in `predict` and in review.
    """
    boxes, empty = views.is_boxed, views.is_empty
    is_chosen = ~boxes & ~empty  # no detector has said which of these show anything
    times_as_many, has_an_animal = 1, False
    while boxes.any():
        is_chosen[boxes] |= best_few(views.frames[boxes], views.confidences[boxes], times_as_many)
        if is_chosen.all() or is_unseen(views.logits[is_chosen]).any():
            return is_chosen
        logits = views.logits[is_chosen & boxes]
        pooled = pool(views.only(is_chosen & boxes), 1.0, blank)
        main = next(iter(pooled.logits[_main_views(pooled)]), None)
        has_an_animal = main is not None
        if is_chosen[boxes].all() or (main is not None and _is_settled(logits, main, times_as_many)):
            break
        times_as_many *= 2
    if empty.any() and not has_an_animal:
        is_chosen[empty] = best_few(views.frames[empty], views.confidences[empty])
    return is_chosen


def pool_chosen(views: Views, rules: Rules, blank: int | None) -> tuple[Pooled, Flags]:
    """Pool the chosen views, and return which they are. The others go with the burst's main species."""
    is_seen = ~is_unseen(views.logits)
    if rules.pools_bursts and len(is_seen) > 1:  # a lone view is always chosen
        is_seen &= chosen(views, blank)
    if is_seen.all():
        return pool(views, rules.temperature, blank), is_seen
    pooled = pool(views.only(is_seen), rules.temperature, blank)
    stand_ins = (is_seen.cumsum() - 1).clip(0)  # in a burst without an animal, the last view that was seen
    stand_ins[~is_seen] = next(iter(_main_views(pooled)), stand_ins[~is_seen])
    whole = Pooled._make(column[stand_ins] for column in pooled)
    whole.species[views.is_empty] = NO_GROUP
    return whole, is_seen


def is_unseen(logits: Scores) -> Flags:
    """Return which views the classifier has not been shown."""
    return np.asarray(np.isnan(logits).any(axis=1))


def _main_views(pooled: Pooled) -> NDArray[np.intp]:
    return np.flatnonzero((pooled.species != NO_GROUP) & ~pooled.is_second)


def _is_settled(logits: Scores, main: Scores, times_as_many: int) -> bool:
    """Return whether no more frames are needed. A doubt doubles them once, and a clear dissent has them all seen."""
    best = logits.argmax(axis=1)
    dissents = (best != main.argmax()) & (_leads(logits) >= _CLEAR_LEAD)
    return not dissents.any() and bool(times_as_many > 1 or _leads(main[None])[0] >= _CLEAR_LEAD)


def _leads(logits: Scores) -> Scores:
    return np.asarray(np.ptp(np.sort(logits, axis=1)[:, -2:], axis=1))
