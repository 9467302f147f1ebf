"""Answers samples with heads that did not learn their sites."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from trainer.evaluation.evidence import Evidence, evidence_rows
from trainer.models.classifier import Head
from trainer.stages.learners import Learner

FOLDS = 5
_EVIDENCE_SAMPLES = 5000


def cross_validate(
    fit: Callable[[pd.DataFrame], Head], rows: pd.DataFrame, asked: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, Head]]:
    """Yield the asked samples of each `fold`, with a head fitted to the other folds' rows if they have two classes."""
    for fold, held_out in asked.groupby("fold"):
        others = rows[rows["fold"] != fold]
        if others["label"].nunique() > 1:
            yield held_out, fit(others)


def held_out_evidence(learner: Learner, rows: pd.DataFrame, classes: list[str]) -> Evidence | None:
    """Answer the frames outside the test sites, each without its own site's `rows`. Return None if none can be."""
    shards = learner.data.forward.shards
    by_site = shards.manifest["split_by"] == "site"
    frames = evidence_rows(shards.index.query("split != 'test' and not background"), _EVIDENCE_SAMPLES)
    units = _units(frames, by_site)
    if units.nunique() < 2:
        return None
    folds = GroupKFold(min(units.nunique(), FOLDS)).split(frames, groups=units)
    fold_of = {unit: fold for fold, (_, held_out) in enumerate(folds) for unit in units.iloc[held_out]}
    rows = rows.assign(fold=_units(rows, by_site).map(fold_of).where(rows["domain"] == "field"))
    parts = [
        Evidence.of(held_out, learner.logits(head, held_out), head.classes).widened(head.classes, classes)
        for held_out, head in cross_validate(learner.fit, rows, frames.assign(fold=units.map(fold_of)))
    ]
    return Evidence.joined(parts) if parts else None


def _units(rows: pd.DataFrame, by_site: bool) -> pd.Series:
    """Return what the split keeps whole: each sample's site or, in a random split, its burst or image."""
    if by_site:
        return rows["site"]
    return rows["source"] + "/" + np.where(rows["sequence"] != "", rows["site"] + "/" + rows["sequence"], rows["file"])
