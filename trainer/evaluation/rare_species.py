"""Scores the species that were learned mostly from clean photos, apart from the rest."""

from collections.abc import Collection

import pandas as pd

from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.scores import Figure, Missing, changes, intervals, minus
from trainer.schema.results import RareScores


def score_rare_species(tuned: pd.DataFrame, baseline: pd.DataFrame, rare: Collection[str]) -> RareScores | None:
    """Return their share of the gap closed, or None if no test frame shows one. No floor applies, as they are few."""
    if not rare:
        return None
    test = ScoredSet({"tuned": tuned, "baseline": baseline})
    species = [label for label in test.classes if label in rare]
    if not species:
        return None
    before, after = (_figures(test, test.answers[model], species) for model in ("baseline", "tuned"))
    gains = intervals(changes(before | {"field_all": before["field"]}, after | {"field_all": after["field"]}))
    return {
        "species": species,
        "frames": sum(test.images["field"][label] for label in species),
        "baseline": intervals(before),
        "tuned": intervals(after),
        "field_gain": gains["field_gain"],
        "closure": gains["closure"],
    }


def _figures(test: ScoredSet, answers: pd.DataFrame, species: list[str]) -> dict[str, Figure]:
    bootstrap, frames, is_right = test.bootstrap, test.rows["field"], answers["is_right"]
    field = bootstrap.balanced_accuracy(frames, is_right, species)
    clean: Figure = Missing("A rare species has no clean test photo.")
    if set(species) <= set(test.images["clean"]):
        clean = bootstrap.balanced_accuracy(test.rows["clean"], is_right, species)
    f1 = bootstrap.macro_f1(frames, is_right, species, answers["prediction"])
    return {"clean": clean, "field": field, "gap": minus(clean, field), "macro_f1": f1}
