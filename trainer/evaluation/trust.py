"""Judges which species' records can be used without checking them, in agreement with what `predict` asks to check."""

import pandas as pd

from data_prep.io.tables import flags
from data_prep.schema.labels import BLANK, is_animal
from trainer.evaluation.bootstrap import share_interval
from trainer.evaluation.events import is_empty_in_a_burst
from trainer.evaluation.scored_set import ScoredSet
from trainer.inference.deciding import Reason
from trainer.schema.results import TRUST_BAR, Checking, Interval, Trust
from trainer.survey.frames import names_in


def trust(test: ScoredSet, answers: pd.DataFrame, classes: list[str]) -> dict[str, Trust]:
    """Return a verdict for each animal that is labelled, answered or among `classes`, worst first.

    It is `poor` if its recall, its precision or that of its decisions is under the bar. It is `good` if the intervals
    clear the bar and `predict` decides as large a share of it. The rest are `unproven`. A table that is no run's has
    no `classes`, and is judged by its predictions alone.
    """
    predictions, labels, right = answers["prediction"], answers["label"], answers["is_right"]
    field = test.rows["field"] & ~is_empty_in_a_burst(labels, (predictions == BLANK).to_numpy(), test.bootstrap.burst)
    checking = _checking(test, answers, classes)
    candidates = {*labels[field].unique(), *predictions[field].unique(), *classes}
    names = sorted(name for name in candidates if name and is_animal(name))
    recall, precision = test.bootstrap.each(field, right, names), test.bootstrap.each(field, right, names, predictions)
    mistakes = answers.loc[field & ~right, ["label", "prediction"]].value_counts().reset_index()
    mistakes = mistakes.sort_values(["count", "label", "prediction"], ascending=[False, True, True])
    taken_for = mistakes.drop_duplicates("label").set_index("label")["prediction"]
    really = mistakes.drop_duplicates("prediction").set_index("prediction")["label"]

    def worst(name: str) -> float:
        found = [recall.get(name), precision.get(name), checking[name]["precision"] if name in checking else None]
        return min((figure["value"] for figure in found if figure), default=1.0)

    def row(name: str) -> Trust:
        doubt = _why_unproven(test, name, [recall.get(name), precision.get(name)], checking.get(name))
        is_poor = worst(name) < TRUST_BAR
        return {
            "recall": recall.get(name),
            "precision": precision.get(name),
            "verdict": "poor" if is_poor else "unproven" if doubt else "good",
            "why_unproven": None if is_poor else doubt,
            "taken_for": taken_for.get(name),
            "really": really.get(name),
            "checking": checking.get(name),
        }

    return {name: row(name) for name in sorted(names, key=worst)}


def _checking(test: ScoredSet, answers: pd.DataFrame, classes: list[str]) -> dict[str, Checking]:
    """Return what `predict` does with the frames that it takes for each class."""
    field, checking = test.rows["field"], {}
    if "all_decisions" not in answers:
        answers = answers.assign(all_decisions="review", needs_review=True, review_reason=str(Reason.NO_THRESHOLDS))
    needs_review, cells = flags(answers["needs_review"]), answers["all_decisions"].unique()
    is_boxed = answers["boxed"].to_numpy() if "boxed" in answers else True
    for name in classes:
        cells_with_it = [cell for cell in cells if name in names_in(cell)]
        is_decided = field & answers["all_decisions"].isin(cells_with_it).to_numpy()
        is_taken_for_it = field & (answers["prediction"] == name).to_numpy() & (needs_review | is_decided | is_boxed)
        if not (is_decided | is_taken_for_it).any():
            continue
        waiting = is_taken_for_it & needs_review
        precision = test.bootstrap.share(is_decided, answers["label"] == name) if is_decided.any() else None
        checking[name] = Checking(
            to_review=float(waiting.sum() / (is_decided | is_taken_for_it).sum()),
            review_reason=answers.loc[waiting, "review_reason"].mode().min() if waiting.any() else None,
            precision=share_interval(precision) if precision else None,
        )
    return checking


def _why_unproven(test: ScoredSet, name: str, figures: list[Interval | None], checking: Checking | None) -> str | None:
    if checking and checking["to_review"] > 1 - TRUST_BAR:
        return f"`predict` sends many to review ({checking['review_reason']})"
    if name not in test.images["field"]:
        return "no test frame shows one"
    if not test.meets_floor(name):
        return "the test has too few frames or sites of it"
    if not all(figure and figure["low"] >= TRUST_BAR for figure in figures):
        return "the test is too small to be sure"
    return None
