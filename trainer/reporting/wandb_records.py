"""The records that W&B is given. None holds an image, a site's name from the data, or a signed address."""

import json
import re
import statistics
from collections.abc import Mapping
from typing import Any, Final

import pandas as pd

from data_prep.schema.labels import has_one_label
from trainer.config.recipe import Recipe
from trainer.reporting.text import CHANGES, FIGURES
from trainer.schema.results import Results
from trainer.schema.training import Point, Speed, TrainingFacts

CANDIDATES = ("untuned", "namer", "probe", "blend-50", "blend-75", "tuned")
_BOUNDS: Final = ("value", "low", "high")


def config_of(recipe: Recipe) -> dict[str, Any]:
    """Return the recipe without its lists of sites, and without secrets in its addresses."""
    config = recipe.model_dump(mode="json")
    for key in ("val_sites", "test_sites"):  # sites are often named by their coordinates
        config["data"]["split"][key] = len(config["data"]["split"][key])
    return dict(json.loads(re.sub(r'(://)(?:[^"/@]*@)?([^"?]*)(?:\?[^"]*)?', r"\1\2", json.dumps(config))))


def curve_point(point: Point) -> Point:
    """Return a point of the curves under W&B's keys, where the summary's validation accuracy has the curve's key."""
    return {key.replace("val/", "validation/"): value for key, value in point.items()}


def validation_summary(training: TrainingFacts) -> dict[str, object]:
    """Return what is known before any test site is looked at. A sweep optimises `validation/accuracy`."""
    summary = {f"candidates/{name}": validation_accuracy(training, name) for name in CANDIDATES}
    return {**summary, "selected": training["selected"], "validation/accuracy": validation_accuracy(training)}


def validation_accuracy(training: TrainingFacts, candidate: str | None = None) -> float | None:
    """Return that of a candidate, or else of the chosen one. With folds, it is their mean."""
    scores = [own["candidates"].get(candidate or own["selected"]) for own in training.get("folds", [training])]
    known = [score for score in scores if score is not None]
    return statistics.fmean(known) if known else None


def speed_summary(speed: Speed) -> dict[str, object]:
    """Return the device, and how fast training went on it."""
    return {f"speed/{name}": value for name, value in speed.items() if name != "format_version"}


def confusion_counts(table: pd.DataFrame) -> list[list[Any]]:
    """Return each pair of a label and a prediction among the field frames with one label, and its count."""
    frames = table[(table["domain"] == "field") & has_one_label(table["label"])]
    return [[*pair, int(count)] for pair, count in frames.groupby(["label", "prediction"]).size().items()]


def results_summary(results: Results) -> dict[str, object]:
    """Return the figures under the same keys for every run. One that was not measured is None."""
    models, decisions = {"baseline": results["baseline"], "tuned": results["tuned"]}, results["decisions"]
    figures = {f"{model}/{name}": own.get(name) for model, own in models.items() for name in FIGURES}
    figures.update((name, results[name]) for name in CHANGES)
    figures["rare/closure"] = results["rare"]["closure"] if results["rare"] else None
    figures["decisions/precision"] = decisions["precision"] if decisions else None
    figures["decisions/automated"] = decisions["automated"] if decisions else None
    calibration = results["calibration"]["tuned"]["field"]
    return {
        **{f"{name}/{bound}": figure and figure[bound] for name, figure in figures.items() for bound in _BOUNDS},
        **{f"counts/{name}": count for name, count in results["counts"].items()},
        "calibration_error": calibration and calibration["error"],
        "test_set_id": results["test_set_id"],
        **validation_summary(results),
    }


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested values for a table, joining names with `/` and leaving lists out."""
    flat: dict[str, Any] = {}
    for key, node in tree.items():
        if key == "keys":  # a recipe's values are of any type, and a column must have one
            flat |= {name: re.sub(r"\?[^'\s]*", "", str(value)) for name, value in node.items() if "_sites" not in name}
        elif isinstance(node, Mapping):
            flat |= flattened(node, f"{prefix}{key}/")
        elif node is not None and not isinstance(node, list):
            flat[prefix + key] = node
    return flat
