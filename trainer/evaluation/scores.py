"""The measure: how much of the gap between clean photos and field frames a model closed. See docs/measure.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.errors import name_some
from data_prep.schema.labels import BLANK, SEPARATOR, is_animal
from trainer.evaluation.bootstrap import Estimate, Tally, interval, share_interval
from trainer.evaluation.events import events_named
from trainer.evaluation.scored_set import ScoredSet
from trainer.schema.results import FORMAT_VERSION, ClassScores, Counts, Figures, Interval, Scores


@dataclass(frozen=True)
class Missing:
    """A figure that cannot be had, and why."""

    reason: str


Figure = Estimate | Missing
_OWN_BOXES = ("labels", "dataset", "data set", "human", "manual")
_FEW_SITES, _FEW_SITES_OF_A_CLASS = 10, 5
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
    own = {name: test.answers[name] for name in ("tuned", "baseline") if name in test.answers}
    after = figures(test, own["tuned"])
    before: dict[str, Figure] = (
        figures(test, own["baseline"]) if "baseline" in own else dict.fromkeys(after, _NO_BASELINE)
    )
    reasons: dict[str, str] = {}

    def stated(found: dict[str, Figure], model: str = "") -> Figures:
        prefix = f"{model}/" if model else ""
        reasons.update({prefix + name: figure.reason for name, figure in found.items() if isinstance(figure, Missing)})
        return {name: _stated(name, figure, is_change=not model) for name, figure in found.items()}

    baseline, tuned, changed = stated(before, "baseline"), stated(after, "tuned"), stated(changes(before, after))
    return {
        "format_version": FORMAT_VERSION,
        "test_set_id": test.id,
        "gap_classes": test.gap_classes,
        "left_out": test.left_out,
        "counts": _counts(test),
        "baseline": baseline,
        "tuned": tuned,
        "field_gain": changed["field_gain"],
        "field_all_gain": changed["field_all_gain"],
        "clean_change": changed["clean_change"],
        "gap_reduction": changed["gap_reduction"],
        "closure": changed["closure"],
        "reasons": reasons,
        "caveats": site_caveats(test),
        "several_species": {name: _names_one_of_several(test.everything[name]) for name in own},
        "per_class": _per_class(test, own),
    }


def figures(test: ScoredSet, answers: pd.DataFrame) -> dict[str, Figure]:
    """Return one model's accuracies and its gap."""
    table, field, bootstrap = test.table, test.rows["field"], test.bootstrap
    predictions = answers["prediction"]
    labels, classes = table["label"], list(test.images["field"].index)
    right = (predictions == labels).to_numpy()

    def on_gap_classes(rows: Any) -> Figure:
        return bootstrap.balanced_accuracy(rows, right, test.gap_classes) if test.gap_classes else _no_gap_classes(test)

    def on_boxed(boxed: pd.Series | None, kind: str) -> Figure:
        if boxed is None:
            return Missing(f"The table does not say which frames have {kind}.")
        rows = field & boxed.to_numpy()
        if boxless := sorted(set(test.gap_classes) - set(labels[rows].unique())):
            return Missing(f"No test frame of {boxless[0]} has {kind}.")
        return on_gap_classes(rows)

    def share(rows: Any, of_interest: Any, what: str) -> Figure:
        return bootstrap.share(rows, of_interest) if rows.any() else Missing(f"The test set has no {what}.")

    on_field, on_clean = (
        on_gap_classes(field),
        on_gap_classes(test.rows["clean"]) if test.rows["clean"].any() else _NO_PHOTOS,
    )
    origin = table["box_origin"].str.lower() if "box_origin" in table else None
    animals = [label for label in predictions.unique() if label and is_animal(label)]
    shows_animal = labels.isin([label for label in classes if is_animal(label)])
    true = bootstrap.tally(field, right, classes)
    f1 = Tally(2 * true.hits, true.images + bootstrap.tally(field, right, classes, predictions).images, true.bursts)
    events, is_named, is_missed = _events(test, answers)
    of_events = sorted(labels[events].unique())
    return {
        "clean": on_clean,
        "field": on_field,
        "field_all": bootstrap.mean(true) if classes else _NO_FRAMES,
        "gap": minus(on_clean, on_field),
        "field_boxed": on_boxed(table.get("boxed"), "a box"),
        "field_own_boxes": on_boxed(
            None if origin is None else origin.isin(_OWN_BOXES), "a box from the data set's own labels"
        ),
        "field_detector_boxes": on_boxed(
            None if origin is None else ~origin.isin(["", *_OWN_BOXES]), "a detector's box"
        ),
        "top1": share(field, right, "field frames"),
        "macro_f1": bootstrap.mean(f1) if classes else _NO_FRAMES,
        "blanks_as_animals": share(field & (labels == BLANK), predictions.isin(animals), "blank frames"),
        "animals_as_blanks": share(field & shows_animal, predictions == BLANK, "frames of animals"),
        "events": bootstrap.balanced_accuracy(events, is_named, of_events)
        if of_events
        else Missing("The test set has no events."),
        "events_top1": share(events, is_named, "events"),
        "events_as_blanks": share(events, is_missed, "events"),
    }


def changes(before: dict[str, Figure], after: dict[str, Figure]) -> dict[str, Figure]:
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


def _events(test: ScoredSet, answers: pd.DataFrame) -> list[NDArray[np.bool_]]:
    """Return which rows begin a true event, and which of those are named rightly, and missed."""
    events = events_named(test.events.true, test.events.guessed(answers))
    subsets = (events, events[events["is_right"]], events[events["is_missed"]])
    return [test.table.index.isin(subset.index) for subset in subsets]


def _stated(name: str, figure: Figure, is_change: bool) -> Interval | None:
    if isinstance(figure, Missing):
        return None
    if name in ("closure", "gap_reduction"):
        return interval(figure)
    return interval(figure, -1, 1) if is_change or name == "gap" else share_interval(figure)


def _closure(gain: Figure, gap: Figure) -> Figure:
    if isinstance(gap, Missing):
        return gap
    if isinstance(gain, Missing):
        return gain
    if interval(gap)["low"] <= 1e-9:
        return Missing("The baseline's gap is not clearly above zero, so a share of it would mean nothing.")
    return gain / gap


def _no_gap_classes(test: ScoredSet) -> Missing:
    return Missing(
        f"No animal class has {test.min_images} field test images at {test.min_sites} sites"
        f"{' and a clean test photo' if test.rows['clean'].any() else ''}. "
        "Add data, or lower evaluate.min_images and evaluate.min_sites (for `score`, --min-images and --min-sites)."
    )


def _counts(test: ScoredSet) -> Counts:
    field, clean, everything = test.rows["field"], test.rows["clean"], test.everything["tuned"]
    return {
        "field_images": int(field.sum()),
        "field_sites": test.units["field"],
        "field_bursts": len(np.unique(test.bootstrap.burst[field])),
        "field_events": int(test.events.true["event"].nunique()),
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
            field_images=int(test.images["field"].get(label, 0)),
            clean_images=int(test.images["clean"].get(label, 0)),
            field_sites=int(test.sites.get(label, 0)),
            tuned=tuned,
        )
        if "baseline" in recalls:
            rows[label]["baseline"] = recalls["baseline"][label]
    return rows


def _recalls(test: ScoredSet, answers: pd.DataFrame) -> dict[str, Figures]:
    labels = test.table["label"]
    recalls: dict[str, Figures] = {
        label: dict.fromkeys(("field", "clean", "events")) for label in sorted(labels.unique())
    }
    kinds = {domain: (rows, answers["prediction"] == labels) for domain, rows in test.rows.items()}
    events, is_named, _ = _events(test, answers)
    for kind, (rows, right) in (kinds | {"events": (events, is_named)}).items():
        if classes := sorted(labels[rows].unique()):
            shares = test.bootstrap.each(test.bootstrap.tally(rows, right, classes))
            for label, recall in zip(classes, shares, strict=True):
                recalls[label][kind] = share_interval(recall)
    return recalls


def _has_several(table: pd.DataFrame) -> pd.Series:
    return table["label"].str.contains(SEPARATOR, regex=False)


def _names_one_of_several(table: pd.DataFrame) -> float | None:
    rows = table[_has_several(table)]
    hits = [answer in label.split(SEPARATOR) for label, answer in zip(rows["label"], rows["prediction"], strict=True)]
    return sum(hits) / len(hits) if hits else None
