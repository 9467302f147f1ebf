"""Answers samples with heads that did not learn their sites."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from trainer.data.samples import teaching_samples
from trainer.evaluation.evidence import Evidence, evidence_rows
from trainer.inference.decisions import Scores
from trainer.models.classifier import Head
from trainer.stages.learners import Learner

FOLDS = 5
_EVIDENCE_SAMPLES = 5000
_RULED_OUT = -50.0


def cross_validate(
    fit: Callable[[pd.DataFrame], Head], rows: pd.DataFrame, asked: pd.DataFrame
) -> Iterator[tuple[pd.DataFrame, Head]]:
    """Yield the asked samples of each `fold`, with a head fitted to the other folds' rows if they have two classes."""
    for fold, held_out in asked.groupby("fold"):
        others = rows[rows["fold"] != fold]
        if others["label"].nunique() > 1:
            yield held_out, fit(others)


def held_out_evidence(learner: Learner, rows: pd.DataFrame, classes: list[str], pools_bursts: bool) -> Evidence | None:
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
        Evidence.gathered(held_out, partial(learner.logits, head), head.classes, pools_bursts).widened(
            head.classes, classes
        )
        for held_out, head in cross_validate(learner.fit, rows, frames.assign(fold=units.map(fold_of)))
    ]
    return Evidence.joined(parts) if parts else None


def _units(rows: pd.DataFrame, by_site: bool) -> pd.Series:
    """Return what the split keeps whole: each sample's site or, in a random split, its burst or image."""
    if by_site:
        return rows["site"]
    return rows["source"] + "/" + np.where(rows["sequence"] != "", rows["site"] + "/" + rows["sequence"], rows["file"])


class OutOfSite:
    """Answers a run's own cards, each frame with a head that has seen nothing of its site."""

    def __init__(self, learner: Learner, labelled: pd.DataFrame) -> None:
        self._learner, self._labelled, shards = learner, labelled, learner.data.forward.shards
        frames = shards.index.query("domain == 'field' and split != 'test' and not background")
        units = _units(frames, shards.manifest["split_by"] == "site")
        by_size = units[frames["image_label"] != ""].value_counts().index
        self._folds = units.map({unit: place % FOLDS for place, unit in enumerate(by_size)})
        self._heads: dict[int, Head] = {}
        is_taught = frames.index.isin(teaching_samples(shards, labelled).index)
        self.is_possible = len(by_size) > 1 and all((self._folds[is_taught] != fold).sum() > 1 for fold in range(FOLDS))

    def logits(self, samples: pd.DataFrame, classes: Sequence[str]) -> Scores:
        """Return the logits of labelled samples. A class that only a sample's own fold shows is ruled out."""
        logits = pd.DataFrame(_RULED_OUT, samples.index, classes, dtype="float32")
        for fold, held_out in samples.groupby(self._folds):
            head = self._head_without(fold)
            logits.update(pd.DataFrame(self._learner.logits(head, held_out), held_out.index, head.classes))
        return np.asarray(logits)

    def _head_without(self, fold: int) -> Head:
        if fold not in self._heads:
            unseen = self._folds.index[self._folds == fold]
            self._heads[fold] = self._learner.blind_to(unseen).fit(self._labelled.drop(unseen, errors="ignore"))
        return self._heads[fold]
