"""Measures calibration: whether a confidence of 80% is right 80% of the time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainer.evaluation.bootstrap import interval
from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.tables import numbers
from trainer.schema.results import Calibration

_BINS = 10


def calibration(test: ScoredSet, answers: pd.DataFrame, domain: str) -> Calibration | None:
    """Return a model's expected calibration error and its bins.

    The error is biased upward on few images, and so has no interval.
    """
    if "confidence" not in answers:
        return None
    confidence = numbers(answers["confidence"])
    rows = test.rows[domain] & ~np.isnan(confidence)
    if not rows.any() or confidence[rows].min() < 0 or confidence[rows].max() > 1:
        return None
    right = answers["is_right"].to_numpy()
    error, bins = reliability(confidence[rows], right[rows])
    return {
        "error": error,
        "overconfidence": interval(test.bootstrap.share(rows, confidence - right), -1, 1),
        "bins": bins.to_dict("records"),
    }


def reliability(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> tuple[float, pd.DataFrame]:
    """Return the expected calibration error, and its bins."""
    scored = pd.DataFrame({"confidence": confidence, "accuracy": right})
    by_bin = scored.groupby(np.minimum((confidence * _BINS).astype(int), _BINS - 1))
    bins = by_bin.mean().assign(images=by_bin.size())
    return float(np.average((bins["confidence"] - bins["accuracy"]).abs(), weights=bins["images"])), bins
