"""The measure: how much of the gap between clean photos and field frames a model closed. See docs/measure.md."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from data_prep.errors import UserError
from data_prep.labels import BLANK, SEPARATOR, is_animal
from trainer.evaluation.bootstrap import Bootstrap, Draws, Interval, interval
from trainer.evaluation.tables import has_one_label, independent_units, paired

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Missing:
    """A figure that cannot be had, and why."""

    reason: str


Figure = Draws | Missing
_OWN_BOXES = ("labels", "dataset", "data set", "human", "manual")
_SITELESS = (
    "Some field frames have no site, so each of their bursts or images is counted as one. "
    "The intervals are too narrow if they share cameras."
)
_NO_BASELINE = Missing("No baseline was given.")
_NO_PHOTOS = Missing("The test set has no clean photos, so there is no gap to measure.")


def score_tables(
    tuned: pd.DataFrame, baseline: pd.DataFrame | None = None, min_images: int = 10, min_sites: int = 3
) -> dict[str, Any]:
    everything = paired({"tuned": tuned} | ({} if baseline is None else {"baseline": baseline}))
    single = has_one_label(everything["tuned"]["label"])
    if not single.any():
        raise UserError("No test image has exactly one label, so there is nothing to score. Fill in the labels.")
    tables = {name: table[single] for name, table in everything.items()}
    test = _TestSet(tables["tuned"], min_images, min_sites)

    after = test.figures(tables["tuned"]["prediction"])
    before: dict[str, Figure] = dict.fromkeys(after, _NO_BASELINE)
    if baseline is not None:
        before = test.figures(tables["baseline"]["prediction"])
    gain = _minus(after["field"], before["field"])
    changes = {
        "field_gain": gain,
        "clean_change": _minus(after["clean"], before["clean"]),
        "gap_reduction": _minus(before["gap"], after["gap"]),
        "closure": _closure(gain, before["gap"]),
    }

    reasons: dict[str, str] = {}

    def stated(figures: dict[str, Figure], prefix: str = "") -> dict[str, Interval | None]:
        reasons.update({prefix + name: found.reason for name, found in figures.items() if isinstance(found, Missing)})
        return {name: None if isinstance(found, Missing) else interval(found) for name, found in figures.items()}

    return {
        "format_version": FORMAT_VERSION,
        "test_set_id": _test_set_id(everything["tuned"]),
        "gap_classes": test.gap_classes,
        "left_out": test.left_out,
        "counts": test.counts() | _counts_apart(everything["tuned"]),
        "selected": None,
        "candidates": {},
        "baseline": stated(before, "baseline/"),
        "tuned": stated(after, "tuned/"),
        **stated(changes),
        "reasons": reasons,
        "caveats": [_SITELESS] if ((tuned["domain"] == "field") & (tuned["site"] == "")).any() else [],
        "several_species": {name: _names_one_of_several(table) for name, table in everything.items()},
        "per_class": test.per_class({name: table["prediction"] for name, table in tables.items()}),
    }


class _TestSet:
    def __init__(self, table: pd.DataFrame, min_images: int, min_sites: int) -> None:
        self._labels = table["label"]
        self._bootstrap = Bootstrap(table)
        self._rows = {domain: table["domain"] == domain for domain in ("field", "clean")}
        self._boxed = table.get("boxed")
        origin = table.get("box_origin")
        self._own_box = None if origin is None else origin.str.lower().isin(_OWN_BOXES)
        self._detector_box = None if origin is None else ~origin.str.lower().isin(["", *_OWN_BOXES])
        self._units = independent_units(table)
        field = self._rows["field"]
        self._images = {domain: self._labels[rows].value_counts().sort_index() for domain, rows in self._rows.items()}
        self._sites = self._units[field].groupby(self._labels[field]).nunique()
        reasons = {label: self._why_left_out(label, min_images, min_sites) for label in sorted(self._labels.unique())}
        self.gap_classes = [label for label, reason in reasons.items() if not reason]
        self.left_out = {label: reason for label, reason in reasons.items() if reason}
        self._no_gap_classes = Missing(
            f"No animal class has {min_images} field test images at {min_sites} sites"
            f"{' and a clean test photo' if self._rows['clean'].any() else ''}. "
            "Add data, or lower evaluate.min_images and evaluate.min_sites."
        )

    def figures(self, predictions: pd.Series) -> dict[str, Figure]:
        right = predictions == self._labels
        field, classes = self._rows["field"], list(self._images["field"].index)
        on_field = self._on_gap_classes(field, right)
        on_clean = self._on_gap_classes(self._rows["clean"], right) if self._rows["clean"].any() else _NO_PHOTOS
        animals = [label for label in predictions.unique() if label and is_animal(label)]
        shows_animal = self._labels.isin([label for label in classes if is_animal(label)])
        no_frames = Missing("The test set has no field frames.")
        return {
            "clean": on_clean,
            "field": on_field,
            "field_all": self._bootstrap.balanced_accuracy(field, right, classes) if classes else no_frames,
            "gap": _minus(on_clean, on_field),
            "field_boxed": self._on_boxed(self._boxed, right, "a box"),
            "field_own_boxes": self._on_boxed(self._own_box, right, "a box from the data set's own labels"),
            "field_detector_boxes": self._on_boxed(self._detector_box, right, "a detector's box"),
            "top1": self._share(field, right, "field frames"),
            "macro_f1": self._macro_f1(predictions, classes) if classes else no_frames,
            "blanks_as_animals": self._share(
                field & (self._labels == BLANK), predictions.isin(animals), "blank frames"
            ),
            "animals_as_blanks": self._share(field & shows_animal, predictions == BLANK, "frames of animals"),
        }

    def counts(self) -> dict[str, int | None]:
        field, clean = self._rows["field"], self._rows["clean"]
        return {
            "field_images": int(field.sum()),
            "field_sites": self._units[field].nunique(),
            "field_boxed": None if self._boxed is None else int((field & self._boxed).sum()),
            "clean_images": int(clean.sum()),
            "clean_observations": self._units[clean].nunique(),
        }

    def per_class(self, predictions: dict[str, pd.Series]) -> dict[str, dict[str, Any]]:
        rows: dict[str, dict[str, Any]] = {
            label: {f"{domain}_images": int(images.get(label, 0)) for domain, images in self._images.items()}
            | {"field_sites": int(self._sites.get(label, 0))}
            | {model: {"field": None, "clean": None} for model in predictions}
            for label in sorted(self._labels.unique())
        }
        for model, predicted in predictions.items():
            for domain, images in self._images.items():
                recalls = self._bootstrap.recalls(self._rows[domain], predicted == self._labels, list(images.index))
                for label, recall in zip(images.index, recalls.T, strict=True):
                    rows[label][model][domain] = interval(recall)
        return rows

    def _why_left_out(self, label: str, min_images: int, min_sites: int) -> str | None:
        if not is_animal(label):
            return "not an animal"
        if self._images["field"].get(label, 0) < min_images:
            return f"fewer than {min_images} field test images"
        if self._sites[label] < min_sites:
            return f"at fewer than {min_sites} test sites"
        if self._rows["clean"].any() and label not in self._images["clean"]:
            return "no clean test photos"
        return None

    def _on_gap_classes(self, rows: pd.Series, right: pd.Series) -> Figure:
        if not self.gap_classes:
            return self._no_gap_classes
        return self._bootstrap.balanced_accuracy(rows, right, self.gap_classes)

    def _on_boxed(self, boxed: pd.Series | None, right: pd.Series, kind: str) -> Figure:
        if boxed is None:
            return Missing(f"The table does not say which frames have {kind}.")
        rows = self._rows["field"] & boxed
        if boxless := sorted(set(self.gap_classes) - set(self._labels[rows].unique())):
            return Missing(f"No test frame of {boxless[0]} has {kind}.")
        return self._on_gap_classes(rows, right)

    def _share(self, rows: pd.Series, of_interest: pd.Series, what: str) -> Figure:
        return self._bootstrap.share(rows, of_interest) if rows.any() else Missing(f"The test set has no {what}.")

    def _macro_f1(self, predictions: pd.Series, classes: list[str]) -> Draws:
        field, totals = self._rows["field"], self._bootstrap.totals
        hits = totals(field & (predictions == self._labels), classes)
        return (2 * hits / (totals(field, classes) + totals(field, classes, predictions))).mean(axis=1)


def _minus(first: Figure, second: Figure) -> Figure:
    if isinstance(first, Missing):
        return first
    return second if isinstance(second, Missing) else first - second


def _closure(gain: Figure, gap: Figure) -> Figure:
    if isinstance(gap, Missing):
        return gap
    if isinstance(gain, Missing):
        return gain
    if interval(gap)["low"] <= 1e-9:
        return Missing("The baseline's gap is not clearly above zero, so a share of it would mean nothing.")
    return gain / np.where(gap == 0, 1e-12, gap)


def _test_set_id(table: pd.DataFrame) -> str:
    lines = table["domain"].str.cat([table["file"], table["site"], table["label"]], sep="\t")
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:12]


def _has_several(table: pd.DataFrame) -> pd.Series:
    return table["label"].str.contains(SEPARATOR, regex=False)


def _counts_apart(table: pd.DataFrame) -> dict[str, int]:
    return {"several_species": int(_has_several(table).sum()), "unlabelled": int((table["label"] == "").sum())}


def _names_one_of_several(table: pd.DataFrame) -> float | None:
    rows = table[_has_several(table)]
    hits = [answer in label.split(SEPARATOR) for label, answer in zip(rows["label"], rows["prediction"], strict=True)]
    return sum(hits) / len(hits) if hits else None
