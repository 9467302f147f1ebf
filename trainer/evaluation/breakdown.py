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
from trainer.evaluation.findings import Findings, Units
from trainer.evaluation.legibility import legibility_groups, legible_frames
from trainer.evaluation.scored_set import ScoredSet
from trainer.schema.results import Breakdown, Finding, Group, Interval, RankScores

_LEAST_SITES = 3


class Groups:
    """Subsets of the field frames. They do not depend on the model."""

    def __init__(self, test: ScoredSet) -> None:
        table, field = test.table, test.rows["field"]
        self.by: dict[str, dict[str, Any]] = {}
        if "source" in table and len(sources := sorted(table["source"][field].unique())) > 1:
            self.by["collection"] = {name: (table["source"] == name).to_numpy() for name in sources}
        if "night" in table:
            night = flags(table["night"])
            self.by["light"] = {"day": ~night & (table["night"] != "").to_numpy(), "night": night}
        self.by |= legibility_groups(table, field)
        self.legible = legible_frames(table, field)


def break_down(test: ScoredSet, groups: Groups, answers: pd.DataFrame, taxa: Mapping[str, Taxon]) -> Breakdown:
    """Score one model on each group and at each rank. `answers` has the test set's rows."""
    if not test.species:
        return {}
    model = _Model(test, (answers["prediction"] == answers["label"]).to_numpy(), test.answers_photos(answers))
    by = {
        name: {key: group for key, rows in members.items() if (group := model.group(rows))}
        for name, members in groups.by.items()
    }
    return {
        "gap": model.gap(model.field),
        "ranks": _by_rank(test, answers, taxa),
        "classes": model.gap_of_each_class(),
        "groups": by | {"frequency": model.by_frequency()},
        "legible": None if groups.legible is None else model.among(groups.legible),
        "sites": model.by_site(),
    }


class _Model:
    def __init__(self, test: ScoredSet, right: Any, has_clean: bool) -> None:
        self._test, self._right, self._classes = test, right, test.species
        self._bootstrap, self._findings = test.bootstrap, Findings(test.bootstrap)
        self.field = self._tally(test.rows["field"])
        is_a_gap_class = np.isin(self._classes, test.gap_classes)
        self.clean = self._tally(test.rows["clean"]).only(is_a_gap_class) if has_clean and test.gap_classes else None

    def gap(self, frames: Tally) -> Finding | None:
        return self._findings.difference(self.clean, frames) if self.clean else None

    def accuracy(self, tally: Tally) -> Interval:
        return share_interval(self._bootstrap.mean(tally.of(tally.present)))

    def group(self, rows: Any) -> Group | None:
        frames = self._tally(self._test.rows["field"] & rows)
        if not frames.present.any():
            return None
        # A class seen at a site or two shows no spread, and would make any difference look certain.
        sides = frames, self._tally(self._test.rows["field"] & ~np.asarray(rows))
        usable = np.logical_and.reduce([np.count_nonzero(side.images, axis=0) >= _LEAST_SITES for side in sides])
        difference = self._findings.difference(*(side.of(usable) for side in sides))
        return self._described(frames, difference)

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
        thirds = np.array_split(np.argsort(-frames, kind="stable"), 3)
        groups = {}
        for name, third in zip(("common", "middling", "rare"), thirds, strict=True):
            inside = np.isin(np.arange(len(self._classes)), third)
            own, rest = self.field.only(inside), self.field.only(~inside)

            def contrast(units: Units, own: Tally = own, rest: Tally = rest) -> Estimate | None:
                first, second = (self._findings.combination((1, tally))(units) for tally in (own, rest))
                return None if first is None or second is None else first - second

            groups[name] = self._described(own, self._findings.repeated(contrast))
        return groups

    def gap_of_each_class(self) -> dict[str, Finding | None]:
        if not self.clean:
            return dict.fromkeys(self._test.gap_classes)
        alone = {label: np.equal(self._classes, label) for label in self._test.gap_classes}
        return {
            label: self._findings.difference(self.clean.of(one), self.field.of(one)) for label, one in alone.items()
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
            "field": self.accuracy(frames),
            "top1": share_interval(self._bootstrap.mean(frames.together())),
            "gap": self.gap(frames),
            "against_the_rest": against_the_rest,
        }

    def _tally(self, rows: Any) -> Tally:
        return self._bootstrap.tally(rows, self._right, self._classes)


def _by_rank(test: ScoredSet, answers: pd.DataFrame, taxa: Mapping[str, Taxon]) -> dict[str, RankScores]:
    """Score each rank. An answer is right at a rank if it lies in the true label's taxon of that rank."""
    ranks, exact = {}, (answers["prediction"] == answers["label"]).to_numpy()
    lineages = answers.get("predicted_taxon")
    for rank in reversed(RANKS[2:]):

        def name(taxon: Taxon, rank: str = rank) -> str:
            return f"{taxon.get('genus')} {taxon[rank]}" if rank == "species" and rank in taxon else taxon.get(rank, "")

        def of_labels(labels: pd.Series) -> pd.Series:
            return labels.map({label: name(taxa.get(label_key(label), {})) for label in labels.unique()})

        if not any(name(taxa.get(label_key(label), {})) for label in test.species):
            continue
        said = of_labels(answers["prediction"])
        if lineages is not None:
            stated = lineages.map({text: name(from_lineage(text)) for text in lineages.unique()})
            said = stated.where(stated != "", said)
        is_within = (said == of_labels(answers["label"])) & (said != "")
        model = _Model(test, exact | is_within.to_numpy(), test.answers_photos(answers))
        ranks[rank] = RankScores(
            classes=len(test.species),
            clean=model.accuracy(model.clean) if model.clean else None,
            field=model.accuracy(model.field),
            gap=model.gap(model.field),
        )
    return ranks


def to_lineage(taxon: Taxon) -> str:
    """Spell a taxon for the column `predicted_taxon`, which places an answer that is not one of the classes."""
    return ";".join(taxon.get(rank, "") for rank in RANKS[2:]).rstrip(";")


def from_lineage(text: str) -> Taxon:
    """Parse what `to_lineage` wrote."""
    return {rank: name for rank, name in zip(RANKS[2:], text.split(";"), strict=False) if name}
