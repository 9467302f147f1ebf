"""Finds a run's rare species, and makes what its learners are given for them."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import pandas as pd
import torch

from trainer.config.recipe import TrainSection
from trainer.data.data_module import DataModule
from trainer.data.examples import a_fair_sample, examples_of
from trainer.data.samples import burst_names
from trainer.models.classifier import Head
from trainer.models.examples import Examples, Fit
from trainer.models.head_cache import HeadCache
from trainer.models.rare_species import MOST_COST, Boost, fit_lift, stand_ins

ENOUGH_BURSTS = 20
"""A species with photos is rare while it has fewer than this in the field."""
_BURSTS_OF_A_TEACHER, _MOST_TEACHERS = 10, 8
_PHOTOS, _VIEWS = 30, 2


def rare_species_in(rows: pd.DataFrame) -> list[str]:
    """Return the species that these labelled samples show in photos, and in too few field bursts."""
    bursts = _bursts_of_photographed(rows)
    return sorted(bursts.index[bursts < ENOUGH_BURSTS])


@dataclass
class RareSpecies:
    """The rare species of the training sites. The camera and the lift are fitted there alone."""

    data: DataModule
    settings: TrainSection
    heads: HeadCache
    training: pd.DataFrame
    """The labelled samples of the training split."""

    @cached_property
    def species(self) -> list[str]:
        return rare_species_in(self.training)

    @cached_property
    def teachers(self) -> list[str]:
        bursts = _bursts_of_photographed(self.training).sort_values(ascending=False, kind="stable")
        return list(bursts.index[bursts >= _BURSTS_OF_A_TEACHER][:_MOST_TEACHERS])

    @property
    def can_be_helped(self) -> bool:
        """Without a teacher, the camera's views alone did no good."""
        return self.settings.rare_species != "none" and bool(self.species and self.teachers)

    def boost(self, rows: pd.DataFrame, fit: Fit) -> Boost:
        """Return the boost for a probe that learns these samples. Each lift fades as its species' frames arrive."""
        needs = self._needs(rows)
        frames = examples_of(rows[(rows["domain"] == "field") & rows["label"].isin(self.teachers)], self.data)
        lift = self._lift(fit)
        lifts = {name: lift * need for name, need in needs.items()}
        return Boost(stand_ins(self._views(rows), needs, frames, self.teachers), lifts)

    def _needs(self, rows: pd.DataFrame) -> dict[str, float]:
        bursts = _bursts_of_photographed(rows).filter(self.species)
        return dict(1 - bursts[bursts < ENOUGH_BURSTS] / ENOUGH_BURSTS)

    def _lift(self, fit: Fit) -> float:
        """Return the whole lift. It is kept as a head without features, so that a resumed run has the very same."""

        def fitted() -> Head:
            examples = examples_of(a_fair_sample(self.training), self.data)
            most_cost = MOST_COST / max(sum(self._needs(self.training).values()), 1)
            lift = fit_lift(fit, examples, self._views(self.training), self.teachers, most_cost)
            return Head(["lift"], torch.zeros(1, 0), torch.tensor([lift]))

        samples = self.training[["digest", "label"]].to_numpy().tolist()
        return self.heads.get((self.data.digest, samples, self.settings.rare_species), ["lift"], fitted).bias.item()

    def _views(self, rows: pd.DataFrame) -> Examples:
        """Return photos of the rare species and of the teachers, as the fitted camera shows them."""
        photos = rows[(rows["domain"] == "clean") & rows["label"].isin([*self.species, *self.teachers])]
        # The training split's come first, so that a refit reads few more.
        photos = photos.assign(is_later=photos["split"] != "train").sort_values(["is_later", "key"])
        photos = photos.groupby("label").head(_PHOTOS)
        if self.settings.rare_species == "photos":
            return examples_of(photos, self.data)
        views = (self.data.camera_features(photos, view) for view in range(_VIEWS))
        return reduce(add, (examples_of(photos, self.data, features) for features in views))


def _bursts_of_photographed(rows: pd.DataFrame) -> pd.Series:
    """Count the field bursts of each class that has a photo."""
    frames = rows[rows["domain"] == "field"]
    photographed = sorted(set(rows.loc[rows["domain"] == "clean", "label"]))
    return burst_names(frames).groupby(frames["label"]).nunique().reindex(photographed, fill_value=0)
