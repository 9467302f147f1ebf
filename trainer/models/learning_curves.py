"""Measures what more labels, and more cameras, would add to a probe, by taking some of each away."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainer.models.examples import Examples, Fit, balanced_accuracy
from trainer.schema.training import LearningCurves, LearningPoint

_FOLDS = 3
_PARTS = (4, 2)
_FEWEST_SITES = 9
"""With fewer, a quarter of a fold's cameras is often just one."""
_Deal = Callable[[Examples], NDArray[np.intp]]
"""Numbers the frames. Those whose numbers are the same stay together."""


def learning_curves(fit: Fit, examples: Examples) -> LearningCurves | None:
    """Score a probe at unseen sites, with a quarter, a half and all of the other sites' labels or cameras.

    Every quarter and half is tried, so that none decides by its luck.
    """
    if len(set(examples.frames.sites)) < _FEWEST_SITES:
        return None
    whole = _point(fit, examples, _by_label, 1)
    return {
        "labels": [*(_point(fit, examples, _by_label, parts) for parts in _PARTS), whole],
        "cameras": [*(_point(fit, examples, _by_camera, parts) for parts in _PARTS), whole],
    }


def _point(fit: Fit, examples: Examples, deal: _Deal, parts: int) -> LearningPoint:
    labels, predictions, sizes = [], [], []
    for others, asked in examples.in_folds(_FOLDS):
        for part in range(parts):
            learned = others[deal(others) % parts == part]
            if len(learned):
                probe = fit(learned + examples.photos)
                labels.append(asked.labels)
                predictions.append(np.array(probe.classes)[probe.logits(asked.features).argmax(axis=1)])
                sizes.append((len(learned), len(set(learned.sites))))
    crops, cameras = np.mean(sizes, axis=0)
    accuracy = balanced_accuracy(np.concatenate(labels), np.concatenate(predictions))
    return {"crops": round(crops), "cameras": round(cameras), "accuracy": accuracy}


def _by_label(frames: Examples) -> NDArray[np.intp]:
    return np.argsort(np.lexsort((frames.labels, frames.sites)))


def _by_camera(frames: Examples) -> NDArray[np.intp]:
    by_size = pd.Series(frames.sites).value_counts().index
    return np.asarray(by_size.get_indexer(frames.sites))
