"""The one logistic regression, behind every probe."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Features = NDArray[np.floating]


class Linear(NamedTuple):
    """A linear layer from features to the logits of named classes."""

    classes: list[str]
    weight: Features
    bias: Features

    def logits(self, features: Features) -> Features:
        return features @ self.weight.T + self.bias


def fit_logistic(
    features: Features, labels: Sequence[str], weights: Features | None = None, tolerance: float = 1e-4
) -> Linear:
    """Fit a logistic regression in which every class weighs the same. `weights` rank the samples within a class."""
    from sklearn.linear_model import LogisticRegression  # it takes a second, and a saved model does without it

    classes, numbers = np.unique(np.array(labels, dtype=str), return_inverse=True)
    if len(classes) < 2:
        return Linear(classes.tolist(), np.zeros((len(classes), features.shape[1])), np.zeros(len(classes)))
    weights = np.ones(len(numbers)) if weights is None else weights
    balanced = weights * (weights.sum() / (len(classes) * np.bincount(numbers, weights)))[numbers]
    fitted = LogisticRegression(max_iter=1000, tol=tolerance).fit(features, numbers, balanced)
    weight, bias = fitted.coef_, fitted.intercept_
    if len(classes) == 2:  # scikit-learn keeps only the difference between two classes
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return Linear(classes.tolist(), weight, bias)
