"""Writes the report's paragraph for the methods section of a paper."""

import re
from importlib.metadata import version

from trainer.config.recipe import Recipe
from trainer.inference.decisions import DETECTOR
from trainer.reporting.headline import accuracy_key
from trainer.reporting.text import percent
from trainer.schema.results import Interval, Results

_TUNING = {
    "lora": "fine-tuned with low-rank adaptation (LoRA; Hu et al. 2022)",
    "last-blocks": "fine-tuned in its last blocks",
    "full": "fine-tuned in full",
}
_UNTUNED = {
    "untuned": "used without training",
    "namer": "used without training, to classify from the species' names",
    "probe": "left frozen, under a linear classifier",
}
_BASELINES = {
    "zero-shot": "zero-shot classification from the species' names",
    "clean-probe": "a linear classifier trained on clean photographs alone",
    "field-probe": "a linear classifier on the untuned backbone",
}


def methods_paragraph(recipe: Recipe, results: Results, splits: dict[str, dict[str, int]]) -> str:
    """Describe how the model was made and tested, and what it scored."""
    selected, model = results["selected"], recipe.model
    shipped = (model.namer or model.backbone) if selected == "namer" else model.backbone
    backbone = re.sub(r"^\w+:(hf-hub:|local-dir:(.*[/\\])?)?", "", shipped)
    backbone += f", with the weights of {model.weights.name}," if model.weights and shipped == model.backbone else ""
    how = _UNTUNED.get(selected) or _TUNING.get(str(model.tune), _UNTUNED["probe"])
    sentences = [
        f"Images were classified into {len(results['classes']['tuned'])} classes with fieldtune "
        f"{version('fieldtune')}.",
        f"The pretrained model {backbone} was {how}.",
        _split(results, splits),
        *["No species label of a field image was used in training."] * (recipe.train.labels == "clean"),
    ]
    key, counts = accuracy_key(results), results["counts"]
    if (after := results["tuned"][key]) and (before := results["baseline"][key]):
        over = f"the {len(results['gap_classes'])} species with enough test images" if key == "field" else "all classes"
        is_the_baseline = results["baseline_kind"] == "field-probe" and after["value"] == before["value"]
        against = f", against {_stated(before)} for {_BASELINES[results['baseline_kind']]}" * (not is_the_baseline)
        sentences.append(
            f"On {counts['field_images']:,} test images, balanced accuracy (the mean recall of {over}) was "
            f"{_stated(after)}{against}."
        )
    if (decisions := results["decisions"]) and decisions["precision"] and decisions["automated"]:
        sentences.append(
            f"With confidence thresholds fitted outside the test set for a precision of "
            f"{percent(decisions['precision_asked'])}%, {_stated(decisions['automated'])} of the test images were "
            f"decided without review, with a precision of {_stated(decisions['precision'])}."
        )
        unchecked = [row["name"] for row in decisions["names"] if row["level"] == DETECTOR and not row["threshold"]]
        if unchecked:
            sentences.append(
                f"Those include the detector's answers of {' or '.join(unchecked)}, which had no threshold."
            )
    units = "sites" if results["split_by"] == "site" else "sites or bursts"
    return " ".join([*sentences, f"Confidence intervals (CI) come from a Bayesian bootstrap over {units}."])


def _split(results: Results, splits: dict[str, dict[str, int]]) -> str:
    by_site = results["split_by"] == "site"
    unit = "camera site" if by_site else "burst (not by site)"
    if "folds" in results:
        sites = f" over {results['counts']['field_sites']} sites" * by_site
        return f"It was tested by {len(results['folds'])}-fold cross-validation{sites}, with images divided by {unit}."
    parts = [
        f"{purpose} ({row['frames']:,} images" + f" at {row['sites']} sites" * by_site + ")"
        for purpose, row in zip(("training", "validation", "testing"), splits.values(), strict=True)
    ]
    refit = " The chosen model was then refitted with the validation images." * bool(results.get("refit_samples"))
    return f"Images were divided by {unit} for {parts[0]}, {parts[1]} and {parts[2]}.{refit}"


def _stated(figure: Interval) -> str:
    ends = f"95% CI {percent(figure['low'])} to {percent(figure['high'])}"
    return f"{percent(figure['value'])}% ({ends if figure.get('estimable', True) else 'no CI could be estimated'})"
