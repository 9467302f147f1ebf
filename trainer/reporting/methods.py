"""Writes the report's paragraph for the methods section of a paper."""

import re
from collections.abc import Mapping
from importlib.metadata import version

from trainer.config.recipe import Recipe
from trainer.inference.decisions import DETECTOR
from trainer.reporting.text import percent
from trainer.schema.results import Interval, Results
from trainer.schema.training import BLENDS

Splits = Mapping[str, Mapping[str, int]]
_TUNING = {
    "lora": "fine-tuned with low-rank adaptation (LoRA; Hu et al. 2022)",
    "last-blocks": "fine-tuned in its last blocks",
    "full": "fine-tuned in full",
}
_PURPOSES = {"train": "training", "val": "validation", "test": "testing"}
_BASELINES = {
    "zero-shot": "zero-shot classification from the species' names",
    "clean-probe": "a linear classifier trained on clean photographs alone",
    "field-probe": "a linear classifier on the untuned backbone",
}


def methods_paragraph(recipe: Recipe, results: Results, splits: Splits) -> str:
    """Describe how the model was made and tested, and what it scored."""
    classes = len(results["classes"]["tuned"])
    units = "sites" if results["split_by"] == "site" else "sites or bursts"
    sentences = [
        f"Images were classified into {classes} classes with fieldtune {version('fieldtune')}.",
        *_model(recipe, results),
        *_split(results, splits, recipe.train.final),
        *_accuracy(results),
        *_decisions(results),
        f"Confidence intervals (CI) come from a Bayesian bootstrap over {units}.",
    ]
    return " ".join(sentences)


def _model(recipe: Recipe, results: Results) -> list[str]:
    selected, model, train = results["selected"], recipe.model, recipe.train
    is_the_namer = selected == "namer" and model.namer not in (None, model.backbone)
    name = _short(str(model.namer) if is_the_namer else model.backbone)
    if model.weights and not is_the_namer:
        name += f", with the weights of {model.weights.name},"
    if selected == "namer" or (selected == "untuned" and results["baseline_kind"] == "zero-shot"):
        return [f"The pretrained model {name} was used without training, to classify from the species' names."]
    if selected == "untuned":
        return [f"The pretrained model {name} was left frozen, under {_BASELINES[results['baseline_kind']]}."]

    how = "left frozen, under a linear classifier" if selected == "probe" else _TUNING[model.tune]
    sentences = [f"The pretrained model {name} was {how}."]
    if train.init_from:
        sentences = [
            f"Training began from the weights of an earlier fieldtune model of {name.rstrip(',')}, which were {how}."
        ]
    if BLENDS.get(selected, 1) < 1:
        sentences.append(
            f"The weights that were kept lie {BLENDS[selected]:.0%} of the way from the untuned to the tuned ones."
        )
    if train.teacher and selected != "probe":
        sentences.append("It also learned from another fieldtune model's answers (knowledge distillation).")
    if results["learns_from_names"] and results["baseline_kind"] == "zero-shot":
        sentences.append(
            f"The classifier also learned from the names that {_short(model.namer or model.backbone)} gave to "
            "unlabelled images at the training sites, without training."
        )
    elif selected == "probe" and results["baseline_kind"] == "zero-shot" and train.use_names and not train.init_from:
        sentences.append("Its scores were added to those of zero-shot classification from the species' names.")
    if results["rare_species"] and train.rare_species != "none":
        sentences.append("Species with few field images were also learned from clean photographs.")
    if model.alternative:
        sentences.append(f"That model was chosen over {_short(model.alternative)} by cross-validation.")
    if train.loss or train.transform or train.callbacks:
        sentences.append("Training also used code of the user's own.")
    if train.labels == "clean":
        sentences.append(
            "No species label of a field image was used in this training."
            if train.init_from or train.teacher
            else "No species label of a field image was used in training."
        )
    return sentences


def _split(results: Results, splits: Splits, has_final: bool) -> list[str]:
    by_site = results["split_by"] == "site"
    unit = "camera site" if by_site else "burst (not by site)"
    if "folds" in results:
        sites = f" over {results['counts']['field_sites']} sites" if by_site else ""
        folds = results["folds"]
        sentences = [f"It was tested by {len(folds)}-fold cross-validation{sites}, with images divided by {unit}."]
        if len({fold["selected"] for fold in folds}) > 1:
            sentences.append("Each fold chose its own model on its validation images, and this describes the first's.")
        if has_final:
            sentences.append("The model that was kept then learned from every fold.")
    elif not splits["test"]["frames"]:
        sentences = [
            f"The cards were all used for {_part('training', splits['train'], by_site)}.",
            f"The test images were a random sample of the bursts, classified by cross-validation, divided by {unit}.",
        ]
    else:
        *parts, last = (_part(use, splits[name], by_site) for name, use in _PURPOSES.items() if splits[name]["frames"])
        sentences = [f"Images were divided by {unit} for {', '.join(parts)} and {last}."]
    if results["refit_samples"]:
        sentences.append("The chosen model was then refitted with the validation images.")
    if results["test_sites_seen_before"]:
        count = len(results["test_sites_seen_before"])
        sentences.append(f"The earlier model had seen {count} site(s) with the names of test sites.")
    return sentences


def _part(purpose: str, counts: Mapping[str, int], by_site: bool) -> str:
    text = f"{counts['frames']:,} images"
    if by_site:
        text += f" at {counts['sites']} sites"
    if counts["labelled"] < counts["frames"]:
        text += f", of which {counts['labelled']:,} had a label"
    if counts["photos"]:
        text += f", and {counts['photos']:,} clean photographs"
    return f"{purpose} ({text})"


def _accuracy(results: Results) -> list[str]:
    tuned, baseline = results["tuned"], results["baseline"]
    right, after, before = tuned["top1"], tuned["field_all"], baseline["field_all"]
    if not (right and after and before):
        return []
    classes = sum(bool(row["field_images"]) for row in results["per_class"].values())
    sentence = (
        f"Of {results['counts']['field_images']:,} test images, {_stated(right)} were named correctly. "
        f"Balanced accuracy (the mean recall of all {classes} classes) was {_stated(after)}"
    )
    is_the_baseline = results["baseline_kind"] == "field-probe" and after["value"] == before["value"]
    if not is_the_baseline:
        sentence += f", against {_stated(before)} for {_BASELINES[results['baseline_kind']]}"
    return [f"{sentence}."]


def _decisions(results: Results) -> list[str]:
    decisions = results["decisions"]
    if not (decisions and decisions["precision"] and decisions["automated"]):
        return []
    sentences = [
        f"With confidence thresholds fitted outside the test set for a precision of "
        f"{percent(decisions['precision_asked'])}%, {_stated(decisions['automated'])} of the test images were "
        f"decided without review, with a precision of {_stated(decisions['precision'])}."
    ]
    unchecked = [row["name"] for row in decisions["names"] if row["level"] == DETECTOR and not row["threshold"]]
    if unchecked:
        sentences.append(f"Those include the detector's answers of {' or '.join(unchecked)}, which had no threshold.")
    return sentences


def _short(backbone: str) -> str:
    return re.sub(r"^\w+:(hf-hub:|local-dir:(.*[/\\])?)?", "", backbone)


def _stated(figure: Interval) -> str:
    ends = f"95% CI {percent(figure['low'])} to {percent(figure['high'])}"
    return f"{percent(figure['value'])}% ({ends if figure.get('estimable', True) else 'no CI could be estimated'})"
