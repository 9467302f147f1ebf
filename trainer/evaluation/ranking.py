"""Rank backbones from whether each was right on each image, overall and in each category."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from data_prep.common.errors import UserError
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import Taxon
from trainer.evaluation.bootstrap import Estimate, interval, share_interval
from trainer.evaluation.breakdown import collections_and_light
from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.scores import site_caveats
from trainer.schema.studies import RANKING_VERSION, BackboneFacts, Category, Ranking, SeededAccuracy

ALL_LABELS = "all labels"


def rank_backbones(
    table: pd.DataFrame,
    right: Mapping[str, Mapping[str, Any]],
    facts: Mapping[str, BackboneFacts],
    seeds: int,
    taxa: Mapping[str, Taxon],
    min_images: int,
    min_sites: int,
) -> Ranking:
    """Rank backbones overall and in each category.

    `right` holds, by backbone and regime, an array of seeds by the table's rows. Only field frames are scored.
    """
    frames = table.assign(place=np.arange(len(table))).query("domain == 'field'")
    scored = ScoredSet({"labels": frames}, min_images, min_sites)
    if not (classes := scored.gap_classes):
        raise UserError(
            f"No animal has {min_images} frames at {min_sites} sites. Lower evaluate.min_images or min_sites."
        )
    places, field = scored.table["place"].to_numpy(), scored.rows["field"]

    def accuracy(hits: Any, rows: Any = field) -> Estimate:
        return scored.bootstrap.balanced_accuracy(rows, hits[:, places].mean(axis=0), classes)

    def regime(hits: Any) -> SeededAccuracy:
        deviation = float(np.std([accuracy(one[None]).value for one in hits]))
        return {**share_interval(accuracy(hits)), "seed_deviation": deviation}

    overall = {name: accuracy(regimes[ALL_LABELS]) for name, regimes in right.items()}
    winner = max(overall, key=lambda name: overall[name].value)

    def category(rows: Any) -> Category:
        scores = {name: accuracy(regimes[ALL_LABELS], rows) for name, regimes in right.items()}
        best = max(scores, key=lambda name: (scores[name].value, name == winner))
        return {
            "frames": int(rows.sum()),
            "accuracy": {name: own.value for name, own in scores.items()},
            "rank": {
                name: 1 + sum(other.value > own.value for other in scores.values()) for name, own in scores.items()
            },
            "winner_loses_to": None
            if best == winner
            else {"backbone": best, "by": interval(scores[best] - scores[winner])},
        }

    counted = scored.table["label"].isin(classes).to_numpy()
    groups = _taxon_groups(scored, taxa)
    for members in collections_and_light(scored).values():
        groups |= members
    return {
        "format_version": RANKING_VERSION,
        "seeds": seeds,
        "frames": int(counted.sum()),
        "sites": scored.units["field"],
        "classes": classes,
        "winner": winner,
        "backbones": {
            name: {
                "accuracy": {key: regime(hits) for key, hits in right[name].items()},
                "behind_the_winner": interval(overall[winner] - overall[name]),
                **facts[name],
            }
            for name in sorted(right, key=lambda name: -overall[name].value)
        },
        "categories": {name: category(rows & counted) for name, rows in groups.items() if (rows & counted).any()},
        "caveats": site_caveats(scored),
    }


def _taxon_groups(scored: ScoredSet, taxa: Mapping[str, Taxon]) -> dict[str, Any]:
    """By order; by class where that would make too many; and by label without a taxonomy."""
    for rank in ("order", "class"):
        known = {label: taxa.get(label_key(label), {}) for label in scored.gap_classes}
        group_of = {label: taxon.get(rank) or taxon.get("class") or label for label, taxon in known.items()}
        if len(set(group_of.values())) <= 12:
            break
    groups = scored.table["label"].map(group_of)
    return {name: (groups == name).to_numpy() for name in sorted(set(group_of.values()))}
