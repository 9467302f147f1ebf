"""Choose the model that ships, from the candidates' tables on the validation split. Test sites choose nothing."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from trainer.evaluation.bootstrap import Bootstrap, standard_error

_MOST_CLEAN_LOSS = 0.02
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Selection:
    """The chosen candidate, each candidate's score, and the rule in words."""

    name: str
    scores: dict[str, float]
    rule: str


def balanced_accuracy(table: pd.DataFrame) -> float:
    """Return the mean of the classes' recalls."""
    return float((table["prediction"] == table["label"]).groupby(table["label"]).mean().mean())


def simplest_near_best(tables: dict[str, pd.DataFrame], ineligible: Collection[str] = ()) -> Selection:
    """Choose the simplest candidate within one standard error of the best.

    `tables` hold the same rows, and go from the simplest candidate to the most changed.
    """
    first = next(iter(tables.values()))
    # Not widened: with a few validation sites that would have the simplest candidate ship whatever the others gain.
    bootstrap = Bootstrap(first, widened=False)
    classes, rows = sorted(first["label"].unique()), first["label"] != ""
    draws = {
        name: bootstrap.balanced_accuracy(rows, table["prediction"] == table["label"], classes)
        for name, table in tables.items()
    }
    eligible = {name: score for name, score in draws.items() if name not in ineligible}
    best = max(eligible.values(), key=lambda score: score[0])
    chosen = next(
        name for name, score in eligible.items() if best[0] - score[0] <= standard_error(best - score) + _ROUNDING
    )
    return Selection(
        chosen,
        {name: float(score[0]) for name, score in draws.items()},
        "the simplest candidate within one paired standard error of the best on the validation frames",
    )


def keep_unless_costly(tables: dict[str, pd.DataFrame]) -> Selection:
    """Choose the most tuned candidate that keeps its accuracy on clean photos, for runs without field labels."""
    scores = {name: balanced_accuracy(table) for name, table in tables.items()}
    floor = next(iter(scores.values())) - _MOST_CLEAN_LOSS - _ROUNDING
    return Selection(
        next(name for name in reversed(scores) if scores[name] >= floor),
        scores,
        "the most tuned candidate that costs at most 2 points on the clean validation photos",
    )
