"""Fits linear probes to a run's frozen features, and gathers their answers at sites that they did not learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import GroupKFold
from torch import Tensor

from data_prep.common.caveats import caveat
from trainer.config.recipe import TrainSection
from trainer.data.data_module import DataModule
from trainer.data.samples import at_most, background_samples, unlabelled_field_samples
from trainer.evaluation.evidence import Evidence, evidence_rows
from trainer.models.alignment import mixed_with, shifted_to
from trainer.models.classifier import Head
from trainer.models.head_cache import HeadCache
from trainer.models.heads import probe_head, with_names

_SAMPLES_PER_CLASS = 1000
_ALIGNING_CROPS, _ALIGNING_BACKGROUNDS = 2000, 64
_EVIDENCE_FRAMES = 5000
_FOLDS = 5


@dataclass(frozen=True)
class Prober:
    """Fits probes on the features of one frozen encoder."""

    data: DataModule
    heads: HeadCache
    field: pd.DataFrame | None = None
    """Unlabelled samples, with which the clean photos' features are aligned."""
    names: Head | None = None
    """A zero-shot head for the same features, whose logits are added to each probe's."""
    align: Callable[[Tensor, Tensor], Tensor] = mixed_with

    @classmethod
    def of(cls, settings: TrainSection, data: DataModule, heads: HeadCache, zero_shot: Head | None) -> Self:
        """Return the prober that a recipe asks for. `zero_shot` is the baseline's head, if that is of its kind."""
        shards, names = data.forward.shards, zero_shot if settings.use_names and not settings.init_from else None
        if not settings.align:
            return cls(data, heads, names=names)
        if settings.align_to != "backgrounds":
            return cls(data, heads, unlabelled_field_samples(shards).head(_ALIGNING_CROPS), names, shifted_to)
        # Backgrounds show the cameras and no species, so a species that fills most frames is not taken for the camera.
        if (backgrounds := background_samples(shards).head(_ALIGNING_BACKGROUNDS)).empty:
            caveat(
                "Nothing is aligned, since no background can be seen. That needs sites, and frames that are blank or "
                "have one small box. Add those, or if no species fills most of the frames, set train.align_to: crops."
            )
        return cls(data, heads, backgrounds, names)

    def fit(self, rows: pd.DataFrame) -> Head:
        """Fit a probe to a capped number of these samples, unless an earlier attempt at the run has."""
        rows = at_most(rows, _SAMPLES_PER_CLASS, per=["domain", "label"])
        identity = [
            self.data.digest,
            rows[["digest", "domain", "label"]].to_numpy().tolist(),
            None if self.field is None else list(self.field["digest"]),
            self.names and (self.names.classes, self.names.weight.tolist()),
        ]
        return self.heads.get(identity, sorted(set(rows["label"])), lambda: self._fitted(rows))

    def _fitted(self, rows: pd.DataFrame) -> Head:
        features, labels = self.data.frozen_features(rows), list(rows["label"])
        is_clean = (rows["domain"] == "clean").to_numpy(copy=True)
        if self.field is not None and len(self.field) and is_clean.any():
            # Learning from the photos and an aligned copy gives one head for both domains, so nothing at
            # prediction time needs to know which an image is from.
            features = torch.cat([features, self.align(self.data.frozen_features(self.field), features[is_clean])])
            labels += list(rows.loc[is_clean, "label"])
        probe = probe_head(features, labels)
        if self.names is None:
            return probe
        # Each class weighs the same in the centre, so that a common species does not move it.
        centre = pd.DataFrame(features.numpy()).groupby(np.array(labels)).mean().mean().to_numpy()
        return with_names(probe, self.names, torch.tensor(centre, dtype=torch.float32))

    @torch.no_grad()
    def cross_fitted(self, rows: pd.DataFrame, classes: list[str]) -> Evidence | None:
        """Answer the frames outside the test sites, each with a probe that learned from the other sites' `rows`.

        Return None if no probe could be fitted without some site.
        """
        frames = evidence_rows(
            self.data.forward.shards.index.query("split != 'test' and not background"), _EVIDENCE_FRAMES
        )
        units, parts = self._units(frames), []
        if (folds := min(units.nunique(), _FOLDS)) < 2:
            return None
        is_clean, own_units = rows["domain"] == "clean", self._units(rows)
        for _, asked in GroupKFold(folds).split(frames, groups=units):
            others = rows[is_clean | ~own_units.isin(units.iloc[asked])]
            if others["label"].nunique() > 1:
                head, held_out = self.fit(others), frames.iloc[asked]
                logits = head(self.data.frozen_features(held_out)).numpy()
                parts.append(Evidence.of(held_out, logits, head.classes).widened(head.classes, classes))
        return Evidence.joined(parts) if parts else None

    def _units(self, rows: pd.DataFrame) -> pd.Series:
        """Return what the split keeps whole: each sample's site or, in a random split, its burst or image."""
        if self.data.forward.shards.manifest["split_by"] == "site":
            return rows["site"]
        return (
            rows["source"] + "/" + np.where(rows["sequence"] != "", rows["site"] + "/" + rows["sequence"], rows["file"])
        )
