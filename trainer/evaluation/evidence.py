"""A model's logits on labelled frames that it had not learned, to which its thresholds are fitted."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.errors import UserError
from data_prep.io.storage import atomic, check_format_version, fingerprint
from data_prep.schema.labels import BLANK, has_one_label
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.data.samples import burst_names
from trainer.inference.choosing import chosen, is_unseen
from trainer.inference.decisions import Scores, blank_among
from trainer.inference.pooling import Views
from trainer.runs import migration

FORMAT_VERSION = 3
_MOST_SAMPLES = 20_000


@dataclass(frozen=True)
class Evidence:
    """A row for every box, and for every frame without one."""

    logits: Scores
    """NaN for a row that its burst was decided without."""
    labels: NDArray[np.integer]
    """The number of the frame's true class, or -1 if the model lacks it."""
    bursts: NDArray[np.integer]
    frames: NDArray[np.integer]
    """A frame's rows follow each other, with the likeliest box first."""
    confidences: Scores
    is_boxed: NDArray[np.bool_]
    is_empty: NDArray[np.bool_]
    """Whether the detector found nothing in the frame."""

    @classmethod
    def of(cls, rows: pd.DataFrame, logits: Scores, classes: Sequence[str]) -> Self:
        order = _order_of(rows)
        rows = rows.iloc[order]
        stills = rows.filter(["source", "file", "box_frame"]).fillna(0)
        return cls(
            logits[order],
            pd.Index(classes).get_indexer(rows["image_label"]),
            pd.factorize(burst_names(rows))[0],
            stills.ne(stills.shift()).any(axis=1).cumsum().to_numpy(),
            rows["box_confidence"].to_numpy(float, na_value=1.0),
            rows["boxed"].to_numpy(bool),
            (rows["detector_answer"] == BLANK).to_numpy(),
        )

    @classmethod
    def gathered(
        cls, rows: pd.DataFrame, logits_of: Callable[[pd.DataFrame], Scores], classes: Sequence[str], pools_bursts: bool
    ) -> Self:
        """Return the evidence of these samples, of which only those that decide their bursts are classified."""
        return cls.of(rows, logits_as_needed(rows, logits_of, classes, pools_bursts), classes)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Join evidence about the same classes, from sites that no two parts share."""

        def join(name: str) -> NDArray[Any]:
            own = [getattr(part, name) for part in parts]
            if name in ("bursts", "frames"):
                own = [numbers * len(parts) + place for place, numbers in enumerate(own)]
            return np.concatenate(own)

        return cls(*(join(field.name) for field in fields(cls)))

    def widened(self, own: Sequence[str], classes: Sequence[str]) -> Self:
        """Return it for more classes than its `own`. The added ones are never its answer, so they get no threshold."""
        places = pd.Index(classes).get_indexer(own)
        logits = np.full((len(self.logits), len(classes)), -np.inf, dtype=self.logits.dtype)
        logits[:, places] = self.logits
        return replace(self, logits=logits, labels=np.where(self.labels < 0, -1, places[self.labels]))

    def each_burst(self) -> Iterator[tuple[NDArray[np.intp], Views]]:
        """Yield each burst's rows, and its views."""
        order = np.argsort(self.bursts, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.bursts[order])) + 1):
            columns = (self.logits, self.frames, self.confidences, self.is_boxed, self.is_empty)
            yield rows, Views._make(column[rows] for column in columns)

    def save(self, path: Path) -> None:
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as stored:
                check_format_version(path, int(stored["format_version"]), FORMAT_VERSION)
                arrays = migration.evidence(stored)
                return cls(*(arrays[field.name] for field in fields(cls)))
        except (EOFError, FileNotFoundError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{path} is missing or damaged. Copy it again, or delete the run's training.json and use "
                "`fieldtune run`, which makes the model again from its checkpoints."
            ) from error


def logits_as_needed(
    rows: pd.DataFrame, logits_of: Callable[[pd.DataFrame], Scores], classes: Sequence[str], pools_bursts: bool
) -> Scores:
    """Return the logits of the samples that `predict` would classify, and NaN for the others."""
    if not pools_bursts:
        return logits_of(rows)
    order, blank = _order_of(rows), blank_among(classes)
    known = Evidence.of(rows, np.full((len(rows), len(classes)), np.nan, np.float32), classes)
    while True:
        is_due = is_unseen(known.logits)
        for positions, views in known.each_burst():
            is_due[positions] &= is_due[positions].any() and chosen(views, blank)
        if not is_due.any():
            return known.logits[np.argsort(order)]
        due = np.sort(order[is_due])  # in the order of the shards, which reads quickest
        known.logits[np.argsort(order)[due]] = np.nan_to_num(logits_of(rows.iloc[due]))


def _order_of(rows: pd.DataFrame) -> NDArray[np.intp]:
    return np.asarray(rows.reset_index(drop=True).sort_values(["source", "file", "box_number"]).index)


def calibration_samples(recipe: Recipe, shards: Shards) -> pd.DataFrame:
    """Return the validation samples whose answers serve as evidence for thresholds.

    There are none without field labels. Thresholds from clean photos would pass nearly every mistake.
    """
    rows = evidence_rows(shards.samples("val"))
    return rows if recipe.train.labels == "all" else rows.head(0)


def evidence_rows(samples: pd.DataFrame, most: int = _MOST_SAMPLES) -> pd.DataFrame:
    """Return every sample of the labelled field frames, or of very many, those of a fair share of whole bursts."""
    is_classified = (samples["domain"] == "field") & samples["detector_answer"].isin(["", BLANK])
    rows = samples[is_classified & has_one_label(samples["image_label"])]
    if len(rows) <= most:
        return rows
    return rows[burst_names(rows).map(fingerprint).rank(method="min") <= most]
