"""The measure: how much of the gap between clean photos and field frames a model closed. See docs/measure.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from data_prep.common.errors import name_some
from data_prep.schema.labels import BLANK, SEPARATOR, is_animal
from trainer.evaluation.bootstrap import Estimate, interval, share_interval
from trainer.evaluation.events import Events
from trainer.evaluation.scored_set import ScoredSet
from trainer.schema.results import FORMAT_VERSION, ClassScores, Counts, Figures, Scores


@dataclass(frozen=True)
class Missing:
    """A figure that cannot be had, and why."""

    reason: str


Figure = Estimate | Missing
_OWN_BOXES = ("labels", "dataset", "data set", "human", "manual")
_FEW_SITES, _FEW_SITES_OF_A_CLASS = 10, 5
_MOST = {"gap": 1, "field_gain": 1, "field_all_gain": 1, "clean_change": 1, "gap_reduction": np.inf, "closure": np.inf}
"""How far from zero each figure can lie that is not a share."""
_NO_BASELINE = Missing("No baseline was given.")
_NO_PHOTOS = Missing("The test set has no clean photos, so there is no gap to measure.")
_NO_FRAMES = Missing("The test set has no field frames.")


def score_tables(
    tuned: pd.DataFrame, baseline: pd.DataFrame | None = None, min_images: int = 10, min_sites: int = 3
) -> Scores:
    """Score a tuned model's table, and its gain on a baseline's if one is given."""
    tables = {"tuned": tuned} | ({} if baseline is None else {"baseline": baseline})
    return score_models(ScoredSet(tables, min_images, min_sites))


def score_models(test: ScoredSet) -> Scores:
    """Score the test set's `tuned` model, and its `baseline` if it has one."""
    events = Events(test.table, {})
    models = {name: events.judged(test.answers[name]) for name in ("tuned", "baseline") if name in test.answers}
    after = _figures(test, models["tuned"])
    before = _figures(test, models["baseline"]) if "baseline" in models else dict.fromkeys(after, _NO_BASELINE)
    changed = changes(before, after)
    reasons = {
        prefix + name: figure.reason
        for prefix, figures in (("baseline/", before), ("tuned/", after), ("", changed))
        for name, figure in figures.items()
        if isinstance(figure, Missing)
    }
    gains = intervals(changed)
    return {
        "format_version": FORMAT_VERSION,
        "test_set_id": test.id,
        "gap_classes": test.gap_classes,
        "left_out": test.left_out,
        "counts": _counts(test, events),
        "baseline": intervals(before),
        "tuned": intervals(after),
        "field_gain": gains["field_gain"],
        "field_all_gain": gains["field_all_gain"],
        "clean_change": gains["clean_change"],
        "gap_reduction": gains["gap_reduction"],
        "closure": gains["closure"],
        "reasons": reasons,
        "caveats": site_caveats(test),
        "several_species": {name: _names_one_of_several(test.everything[name]) for name in models},
        "per_class": _per_class(test, models),
    }


def accuracies(test: ScoredSet, answers: pd.DataFrame) -> dict[str, Figure]:
    """Return one model's balanced accuracies, and the gap between them."""
    field, clean, classes = test.rows["field"], test.rows["clean"], test.classes
    on_field = _on_gap_classes(test, answers, field)
    on_clean = _on_gap_classes(test, answers, clean) if clean.any() else _NO_PHOTOS
    return {
        "clean": on_clean,
        "field": on_field,
        "field_all": test.bootstrap.balanced_accuracy(field, answers["is_right"], classes) if classes else _NO_FRAMES,
        "gap": minus(on_clean, on_field),
    }


def _figures(test: ScoredSet, answers: pd.DataFrame) -> Mapping[str, Figure]:
    """Return all of one model's figures, from its answers as `Events` has judged them."""
    table, field, bootstrap = test.table, test.rows["field"], test.bootstrap
    labels, predictions, right = table["label"], answers["prediction"], answers["is_right"]

    def on_boxed(boxed: pd.Series | None, kind: str) -> Figure:
        if boxed is None:
            return Missing(f"The table does not say which frames have {kind}.")
        rows = field & boxed.to_numpy()
        if boxless := sorted(set(test.gap_classes) - set(labels[rows].unique())):
            return Missing(f"No test frame of {boxless[0]} has {kind}.")
        return _on_gap_classes(test, answers, rows)

    def share(rows: Any, of_interest: Any, what: str) -> Figure:
        return bootstrap.share(rows, of_interest) if rows.any() else Missing(f"The test set has no {what}.")

    origin = table["box_origin"].str.lower() if "box_origin" in table else None
    animals = [label for label in predictions.unique() if label and is_animal(label)]
    events, is_named = answers["begins_event"], answers["names_event"]
    of_events = sorted(labels[events].unique())
    return accuracies(test, answers) | {
        "field_boxed": on_boxed(table.get("boxed"), "a box"),
        "field_own_boxes": on_boxed(
            None if origin is None else origin.isin(_OWN_BOXES), "a box from the data set's own labels"
        ),
        "field_detector_boxes": on_boxed(
            None if origin is None else ~origin.isin(["", *_OWN_BOXES]), "a detector's box"
        ),
        "top1": share(field, right, "field frames"),
        "macro_f1": bootstrap.macro_f1(field, right, test.classes, predictions) if test.classes else _NO_FRAMES,
        "blanks_as_animals": share(field & (labels == BLANK), predictions.isin(animals), "blank frames"),
        "animals_as_blanks": share(field & labels.isin(test.species), predictions == BLANK, "frames of animals"),
        "events": bootstrap.balanced_accuracy(events, is_named, of_events)
        if of_events
        else Missing("The test set has no events."),
        "events_top1": share(events, is_named, "events"),
        "events_as_blanks": share(events, answers["misses_event"], "events"),
    }


def changes(before: Mapping[str, Figure], after: Mapping[str, Figure]) -> dict[str, Figure]:
    """Return the gain, the gap reduction and the closure."""
    gain = minus(after["field"], before["field"])
    return {
        "field_gain": gain,
        "field_all_gain": minus(after["field_all"], before["field_all"]),
        "clean_change": minus(after["clean"], before["clean"]),
        "gap_reduction": minus(before["gap"], after["gap"]),
        "closure": _closure(gain, before["gap"]),
    }


def minus(first: Figure, second: Figure) -> Figure:
    """Subtract two figures. If either is missing, so is the result."""
    if isinstance(first, Missing):
        return first
    return second if isinstance(second, Missing) else first - second


def intervals(figures: Mapping[str, Figure]) -> Figures:
    """Return each figure's interval, within the bounds that a figure of its name has. A missing one is None."""
    stated: Figures = dict.fromkeys(figures)
    for name, figure in figures.items():
        if isinstance(figure, Estimate):
            stated[name] = interval(figure, -_MOST[name], _MOST[name]) if name in _MOST else share_interval(figure)
    return stated


def site_caveats(test: ScoredSet) -> list[str]:
    """Return warnings about test sites that are too few, or not known."""
    if (test.rows["field"] & (test.table["site"] == "")).any():
        return [
            "Some field frames have no site, so each of their bursts or images is counted as one. "
            "The intervals are too narrow if they share cameras."
        ]
    if 0 < (sites := test.units["field"]) < _FEW_SITES:
        return [f"With only {sites} test site(s), the figures are rough. More cameras would make them firmer."]
    if few := [label for label in test.gap_classes if test.sites[label] < _FEW_SITES_OF_A_CLASS]:
        return [
            f"Fewer than {_FEW_SITES_OF_A_CLASS} test sites have {name_some(few)}, whose own intervals mean little."
        ]
    return []


def _closure(gain: Figure, gap: Figure) -> Figure:
    if isinstance(gap, Missing):
        return gap
    if isinstance(gain, Missing):
        return gain
    if interval(gap)["low"] <= 1e-9:
        return Missing("The baseline's gap is not clearly above zero, so a share of it would mean nothing.")
    return gain / gap


def _on_gap_classes(test: ScoredSet, answers: pd.DataFrame, rows: Any) -> Figure:
    if test.gap_classes:
        return test.bootstrap.balanced_accuracy(rows, answers["is_right"], test.gap_classes)
    return Missing(
        f"No animal class has {test.min_images} field test images at {test.min_sites} sites"
        f"{' and a clean test photo' if test.rows['clean'].any() else ''}. "
        "Add data, or lower evaluate.min_images and evaluate.min_sites (for `score`, --min-images and --min-sites)."
    )


def _counts(test: ScoredSet, events: Events) -> Counts:
    field, clean, everything = test.rows["field"], test.rows["clean"], test.everything["tuned"]
    return {
        "field_images": int(field.sum()),
        "field_sites": test.units["field"],
        "field_bursts": len(np.unique(test.bootstrap.burst[field])),
        "field_events": int(events.true["event"].nunique()),
        "field_boxed": int((field & test.table["boxed"]).sum()) if "boxed" in test.table else None,
        "clean_images": int(clean.sum()),
        "clean_observations": test.units["clean"],
        "several_species": int(_has_several(everything).sum()),
        "unlabelled": int((everything["label"] == "").sum()),
    }


def _per_class(test: ScoredSet, answers: dict[Any, pd.DataFrame]) -> dict[str, ClassScores]:
    recalls = {model: _recalls(test, table) for model, table in answers.items()}
    rows = {}
    for label, tuned in recalls["tuned"].items():
        rows[label] = ClassScores(
            field_images=test.images["field"][label],
            clean_images=test.images["clean"][label],
            field_sites=test.sites[label],
            tuned=tuned,
        )
        if "baseline" in recalls:
            rows[label]["baseline"] = recalls["baseline"][label]
    return rows


def _recalls(test: ScoredSet, answers: pd.DataFrame) -> dict[str, Figures]:
    labels = sorted(test.table["label"].unique())
    kinds = {domain: test.bootstrap.each(rows, answers["is_right"], labels) for domain, rows in test.rows.items()}
    kinds["events"] = test.bootstrap.each(answers["begins_event"], answers["names_event"], labels)
    return {label: {kind: recalls.get(label) for kind, recalls in kinds.items()} for label in labels}


def _has_several(table: pd.DataFrame) -> pd.Series:
    return table["label"].str.contains(SEPARATOR, regex=False)


def _names_one_of_several(table: pd.DataFrame) -> float | None:
    rows = table[_has_several(table)]
    hits = [answer in label.split(SEPARATOR) for label, answer in zip(rows["label"], rows["prediction"], strict=True)]
    return sum(hits) / len(hits) if hits else None
