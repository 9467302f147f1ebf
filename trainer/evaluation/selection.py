"""Choose the model that ships, from the candidates' tables on the validation split. Test sites choose nothing."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trainer.evaluation.bootstrap import Bootstrap, standard_error
from trainer.evaluation.events import bursts_in
from trainer.evaluation.tables import independent_units

_EXPECTED_BEST = ("blend-75", "probe")
_CLEAR_LEAD = 1.645
"""Paired standard errors: a one-sided test at 5%."""
_LUCK_OF_A_SITE = 0.15
"""How far two equally good models' recalls of one class are taken to differ at one site, as a standard deviation."""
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


def keep_unless_beaten(
    tables: dict[str, pd.DataFrame], ineligible: Collection[str] = (), expected: str | None = None
) -> Selection:
    """Choose the candidate that is expected to be best, unless validation clearly favours another.

    A few validation sites seldom show a gain of several points beyond doubt, so the simpler candidate is not given
    the benefit of that doubt. `tables` hold the same rows.
    """
    first = next(iter(tables.values()))
    # Not widened: with a few validation sites that would keep even a candidate that is plainly worse.
    bootstrap = Bootstrap(first, widened=False)
    classes, rows = sorted(first["label"].unique()), first["label"] != ""
    draws = {
        name: bootstrap.balanced_accuracy(rows, table["prediction"] == table["label"], classes)
        for name, table in tables.items()
    }
    expected = expected or next(name for name in _EXPECTED_BEST if name in tables)
    leads = {name: score - draws[expected] for name, score in draws.items() if name not in ineligible}
    errors = {name: max(standard_error(leads[name]), _least_error(tables[name], tables[expected])) for name in leads}
    better = [name for name, lead in leads.items() if lead.value > _CLEAR_LEAD * errors[name]]
    images = "clean validation photos" if (first["domain"] == "clean").all() else "validation frames"
    return Selection(
        max(better, key=lambda name: leads[name].value, default=expected),
        {name: score.value for name, score in draws.items()},
        f"{expected}, unless another candidate is clearly better on the {images}",
    )


def _least_error(table: pd.DataFrame, expected: pd.DataFrame) -> float:
    """Return the standard error that the luck of these bursts and sites would give a lead in balanced accuracy.

    The bootstrap misses it where sites are few, and sees no spread at all in a class that only one site has.
    """
    labels = table["label"]
    weights = 1 / (labels.groupby(labels).transform("size") * labels.nunique())
    gains = weights * ((table["prediction"] == labels).astype(float) - (expected["prediction"] == labels))
    of_bursts = gains.groupby(bursts_in(table)).sum()
    of_sites = _LUCK_OF_A_SITE * weights.groupby([labels, independent_units(table)]).sum()
    return float(np.linalg.norm([*of_bursts, *of_sites]))


def keep_unless_costly(tables: dict[str, pd.DataFrame]) -> Selection:
    """Choose the most tuned candidate that keeps its accuracy on clean photos, for runs without field labels."""
    scores = {name: balanced_accuracy(table) for name, table in tables.items()}
    floor = next(iter(scores.values())) - _MOST_CLEAN_LOSS - _ROUNDING
    return Selection(
        next(name for name in reversed(scores) if scores[name] >= floor),
        scores,
        "the most tuned candidate that costs at most 2 points on the clean validation photos",
    )
