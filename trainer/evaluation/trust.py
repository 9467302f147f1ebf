"""Which species' records can be used without checking them."""

from typing import Any

import pandas as pd

from data_prep.schema.labels import is_animal
from trainer.evaluation.bootstrap import share_interval
from trainer.evaluation.scored_set import ScoredSet

BAR = 0.8


def trust(test: ScoredSet, answers: pd.DataFrame, classes: list[str]) -> dict[str, dict[str, Any]]:
    """For each animal that is labelled, answered or among `classes`, worst first.

    It is `poor` if its recall or precision is under the bar, `good` if both intervals clear it, and else `unproven`.
    """
    field, said = test.rows["field"], answers["prediction"]
    names = sorted(
        name
        for name in {*answers["label"][field].unique(), *said[field].unique(), *classes}
        if name and is_animal(name)
    )
    right = said == answers["label"]
    rows: dict[str, dict[str, Any]] = {name: {"recall": None, "precision": None} for name in names}
    for measure, column in (("recall", None), ("precision", said)):
        tally = test.bootstrap.tally(field, right, names, column)
        if (present := tally.present).any():
            images = tally.images.sum(axis=0)
            for number, draws in zip(present.nonzero()[0], test.bootstrap.each(tally.of(present)).T, strict=True):
                rows[names[number]][measure] = share_interval(draws, images[number])
    mistakes = answers.loc[field & ~right.to_numpy(), ["label", "prediction"]].value_counts().reset_index()
    mistakes = mistakes.sort_values(["count", "label", "prediction"], ascending=[False, True, True])
    taken_for, really = (
        mistakes.drop_duplicates(key).set_index(key)[other]
        for key, other in (("label", "prediction"), ("prediction", "label"))
    )
    for name, row in rows.items():
        measured = [found for found in (row["recall"], row["precision"]) if found]
        is_proven = len(measured) == 2 and test.meets_floor(name) and all(found["low"] >= BAR for found in measured)
        verdict = "poor" if any(found["value"] < BAR for found in measured) else "good" if is_proven else "unproven"
        row |= {"verdict": verdict, "taken_for": taken_for.get(name), "really": really.get(name)}

    def worst(name: str) -> float:
        return min((rows[name][key]["value"] for key in ("recall", "precision") if rows[name][key]), default=1.0)

    return {name: rows[name] for name in sorted(names, key=worst)}
