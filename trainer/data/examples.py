"""Turns labelled samples into the examples that a probe learns from."""

import pandas as pd
from torch import Tensor

from trainer.data.data_module import DataModule
from trainer.data.samples import at_most, burst_names
from trainer.models.examples import Examples

_FAIR_SAMPLE, _FEWEST_OF_A_CLASS, MOST_OF_A_CLASS = 5000, 30, 1000


def examples_of(rows: pd.DataFrame, data: DataModule, features: Tensor | None = None) -> Examples:
    """Return the samples with their frozen features, or with these. At one camera, each burst counts as a site."""
    is_photo = (rows["domain"] == "clean").to_numpy()
    has_sites = rows.loc[~is_photo, "site"].nunique() > 1
    sites = rows["site"] if has_sites else burst_names(rows)
    features = data.frozen_features(rows) if features is None else features
    return Examples(features.numpy(), rows["label"].to_numpy(str), sites.to_numpy(str), is_photo)


def a_fair_sample(rows: pd.DataFrame) -> pd.DataFrame:
    """Return few enough samples of each class that a probe can be fitted to them many times over."""
    count = min(max(_FAIR_SAMPLE // rows["label"].nunique(), _FEWEST_OF_A_CLASS), MOST_OF_A_CLASS)
    return at_most(rows, count, per=["domain", "label"])
