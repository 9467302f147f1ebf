"""Breaks one model's accuracy down by rank, collection, site, class, light, class frequency and legibility.

Every accuracy covers all species. Only a gap is limited to the gap classes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from data_prep.io.tables import flags
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import RANKS, Taxon
from trainer.evaluation.bootstrap import Estimate, Tally, interval, share_interval
from trainer.evaluation.findings import difference, repeated
from trainer.evaluation.legibility import legibility_groups
from trainer.evaluation.scored_set import ScoredSet
from trainer.schema.results import Breakdown, Finding, Group, RankScores

_LEAST_SITES = 3


def collections_and_light(test: ScoredSet) -> dict[str, dict[str, Any]]:
    """Return the rows of each collection, and those of day and of night, where the table tells them apart."""
    table, groups = test.table, {}
    if "source" in table and len(sources := sorted(table["source"][test.rows["field"]].unique())) > 1:
        groups["collection"] = {name: (table["source"] == name).to_numpy() for name in sources}
    if "night" in table:
        night = flags(table["night"])
        groups["light"] = {"day": ~night & (table["night"] != "").to_numpy(), "night": night}
    return groups


def break_down(test: ScoredSet, taxa: Mapping[str, Taxon]) -> dict[str, Breakdown]:
    """Score each model on each group of the field frames, and at each rank."""
    if not test.species:
        return {name: {} for name in test.answers}
    bands, legible = legibility_groups(test.table, test.rows["field"])
    groupings = collections_and_light(test) | bands

    def of_model(answers: pd.DataFrame) -> Breakdown:
        model = _Model(test, answers)
        groups = {
            grouping: {name: group for name, rows in members.items() if (group := model.group(rows))}
            for grouping, members in groupings.items()
        }
        return {
            "gap": model.gap(model.field),
            "ranks": _by_rank(test, answers, taxa),
            "classes": model.gap_of_each_class(),
            "groups": groups | {"frequency": model.by_frequency()},
            "legible": None if legible is None else model.among(legible),
            "sites": model.by_site(),
        }

    return {name: of_model(answers) for name, answers in test.answers.items()}


class _Model:
    def __init__(self, test: ScoredSet, answers: pd.DataFrame) -> None:
        self._test, self._bootstrap, self._right = test, test.bootstrap, answers["is_right"].to_numpy()
        self.field = self._tally(test.rows["field"])
        has_gap = test.gap_classes and test.answers_photos(answers)
        self.clean = self._tally(test.rows["clean"]).only(np.isin(test.species, test.gap_classes)) if has_gap else None

    def gap(self, frames: Tally) -> Finding | None:
        return difference(self._bootstrap, self.clean, frames) if self.clean else None

    def group(self, rows: Any) -> Group | None:
        frames = self._tally(self._test.rows["field"] & rows)
        if not frames.present.any():
            return None
        # A class seen at a site or two shows no spread, and would make any difference look certain.
        sides = frames, self._tally(self._test.rows["field"] & ~np.asarray(rows))
        usable = np.logical_and.reduce([np.count_nonzero(side.images, axis=0) >= _LEAST_SITES for side in sides])
        return self._described(frames, difference(self._bootstrap, *(side.of(usable) for side in sides)))

    def among(self, rows: Any) -> Group | None:
        """Return a group, with the share of the gap on all frames of its classes that remains in it."""
        if not (described := self.group(rows)):
            return None
        frames, remaining = self._tally(self._test.rows["field"] & rows), None
        if self.clean and (shared := frames.present & self.clean.present).any():
            clean, own, every = (self._bootstrap.mean(tally.of(shared)) for tally in (self.clean, frames, self.field))
            if interval(whole := clean - every)["low"] > 1e-9:
                remaining = interval((clean - own) / whole)
        return {**described, "share_of_gap": remaining}

    def by_frequency(self) -> dict[str, Group]:
        frames = self.field.images.sum(axis=0)
        if len(frames) < 3 or frames.max() < 2 * frames.min():  # no class is rare
            return {}

        def contrast(third: Tally, rest: Tally) -> Estimate | None:
            has_both = third.present.any() and rest.present.any()
            return self._bootstrap.mean(third) - self._bootstrap.mean(rest) if has_both else None

        thirds = np.array_split(np.argsort(-frames, kind="stable"), 3)
        groups = {}
        for name, classes in zip(("common", "middling", "rare"), thirds, strict=True):
            inside = np.isin(np.arange(len(frames)), classes)
            third, rest = self.field.only(inside), self.field.only(~inside)
            groups[name] = self._described(third, repeated(self._bootstrap, contrast, third, rest))
        return groups

    def gap_of_each_class(self) -> dict[str, Finding | None]:
        if not self.clean:
            return dict.fromkeys(self._test.gap_classes)
        alone = {label: np.equal(self._test.species, label) for label in self._test.gap_classes}
        return {
            label: difference(self._bootstrap, self.clean.of(one), self.field.of(one)) for label, one in alone.items()
        }

    def by_site(self) -> dict[str, dict[str, float]]:
        """Score each site, without an interval. `expected` is what its mix of species scores at the average site."""
        table, rows = self._test.table, self._test.rows["field"] & (self._test.table["site"] != "").to_numpy()
        frames = table.loc[rows, ["site", "label"]].assign(accuracy=self._right[rows])
        frames["expected"] = frames.groupby("label")["accuracy"].transform("mean")
        by_site = frames.groupby("site")
        return dict(by_site[["accuracy", "expected"]].mean().assign(frames=by_site.size()).to_dict("index"))

    def _described(self, frames: Tally, against_the_rest: Finding | None) -> Group:
        return {
            "frames": int(frames.images.sum()),
            "sites": int(frames.images.any(axis=1).sum()),
            "classes": int(frames.present.sum()),
            "field": share_interval(self._bootstrap.mean(frames)),
            "top1": share_interval(self._bootstrap.mean(frames.together())),
            "gap": self.gap(frames),
            "against_the_rest": against_the_rest,
        }

    def _tally(self, rows: Any) -> Tally:
        return self._bootstrap.tally(rows, self._right, self._test.species)


def _by_rank(test: ScoredSet, answers: pd.DataFrame, taxa: Mapping[str, Taxon]) -> dict[str, RankScores]:
    """Score each rank. An answer is right at a rank if it lies in the true label's taxon of that rank."""
    ranks, lineages = {}, answers.get("predicted_taxon")
    labels = {*answers["label"].unique(), *answers["prediction"].unique()}
    for rank in reversed(RANKS[2:]):
        name_of = {label: _name_at(rank, taxa.get(label_key(label), {})) for label in labels}
        if not any(name_of[label] for label in test.species):
            continue
        answered = answers["prediction"].map(name_of)
        if lineages is not None:
            stated = lineages.map({text: _name_at(rank, from_lineage(text)) for text in lineages.unique()})
            answered = stated.where(stated != "", answered)
        is_within = (answered == answers["label"].map(name_of)) & (answered != "")
        model = _Model(test, answers.assign(is_right=answers["is_right"] | is_within))
        ranks[rank] = RankScores(
            classes=len(test.species),
            clean=share_interval(test.bootstrap.mean(model.clean)) if model.clean else None,
            field=share_interval(test.bootstrap.mean(model.field)),
            gap=model.gap(model.field),
        )
    return ranks


def _name_at(rank: str, taxon: Taxon) -> str:
    return f"{taxon.get('genus')} {taxon[rank]}" if rank == "species" and rank in taxon else taxon.get(rank, "")


def to_lineage(taxon: Taxon) -> str:
    """Spell a taxon for the column `predicted_taxon`, which places an answer that is not one of the classes."""
    return ";".join(taxon.get(rank, "") for rank in RANKS[2:]).rstrip(";")


def from_lineage(text: str) -> Taxon:
    """Parse what `to_lineage` wrote."""
    return {rank: name for rank, name in zip(RANKS[2:], text.split(";"), strict=False) if name}
