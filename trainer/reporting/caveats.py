"""The caveats that a reader must know before believing a run's figures."""

import pandas as pd

from data_prep.common.errors import name_some
from data_prep.shards.reading import Manifest
from trainer.config.recipe import Recipe
from trainer.schema.training import TrainingFacts

OF_UNREVIEWED_CARDS = (
    "These figures are for new cards that nobody reviews. They are not about the cards that you finish in review, "
    "which has its own check. They come from a random sample of the bursts, which the Score queue makes larger."
)


def overstatements(recipe: Recipe, training: TrainingFacts) -> list[str]:
    """Return a sentence for each reason why the figures do not hold at a real, new site."""
    notes = []
    if recipe.is_synthetic:
        notes.append("The images are synthetic. This run shows that the tools work; its accuracy means nothing.")
    if recipe.data.split.by == "random":
        notes.append(
            "The split is random, not by site. The test frames share cameras with the training frames, "
            "so these figures overstate accuracy at a new site."
        )
    if leaked := training["test_sites_seen_before"]:
        notes.append(
            f"Training started from a model that had seen test sites of the same names ({name_some(leaked)}). "
            "If they are the same places, these figures overstate accuracy at a new site."
        )
    return notes


def caveats(recipe: Recipe, manifest: Manifest | None, training: TrainingFacts) -> list[str]:
    """Return a sentence for each caveat that applies to this run."""
    notes = overstatements(recipe, training)
    if learned := training["validation_sites_learned_before"]:
        notes.append(
            f"Training started from a model that had learned {learned} of the validation sites, so the thresholds may "
            "be too lenient. Name new sites in data.split.val_sites, or start from a run with train.refit: false."
        )
    if recipe.model.weights:
        notes.append(
            f"Training started from {recipe.model.weights.name}. If those weights were trained on frames of the test "
            "sites, these figures overstate accuracy at a new site."
        )
    if "folds" in training:
        saved = "has learned from every site" if recipe.train.final else "is the first fold's"
        notes.append(
            f"The figures are cross-validated: they pool {len(training['folds'])} folds, each tested by a model that "
            f"never saw it. The saved model {saved}. The candidates, curves and split shown are the first fold's."
        )
        scores = filter(None, (fold.get("backbone_scores") for fold in training["folds"]))
        if len({own["alternative"] > own["backbone"] for own in scores}) > 1:
            notes.append("The folds chose different backbones, so the figures are those of a mix of both.")
    if recipe.train.teacher and training["selected"] in ("untuned", "probe"):
        notes.append(
            f"Distillation was clearly worse in validation, so the '{training['selected']}' candidate ships, "
            "which owes nothing to the teacher. Train for longer."
        )
    if recipe.train.labels == "clean" and training["selected"] == "untuned":
        notes.append(
            "No trained candidate was clearly better on the clean validation photos, so the baseline ships. "
            "Label some field frames, or try a backbone such as DINOv2, which learns more from photos."
        )
    if training["baseline_kind"] == "field-probe" and recipe.model.tune != "probe":
        notes.append(
            "With neither clean photos nor a text tower, the baseline is a probe that has seen the field labels. "
            "The gain is only what this recipe adds to that."
        )
    if training["baseline_kind"] == "zero-shot" and recipe.data.clean:
        notes.append(
            "Clean photos from the web may be in the backbone's pretraining data. If they are, that widens the gap."
        )
    for split, classes in manifest["uncovered"].items() if manifest else ():
        if classes and not (split == "test" and "folds" in training):  # another fold tests them
            notes.append(f"The {split} split has no field image of {name_some(classes, 20)}.")
    if manifest and manifest["skipped"]:
        notes.append(f"{manifest['skipped']} listed images were not used; skipped.csv, beside the shards, says why.")
    return notes


def repeated_crops(index: pd.DataFrame, has_folds: bool = False) -> list[str]:
    """Return a sentence if any field crop is on both sides of a split. With folds, any two sites may be."""
    frames = index.query("domain == 'field' and not background")
    if not (repeated := (frames.groupby("digest")["site" if has_folds else "split"].nunique() > 1).sum()):
        return []
    return [
        f"{repeated} field crop(s) are {'at more than one site' if has_folds else 'in more than one split'}, which "
        "flatters the scores. Do two sources overlap? Rows of index.parquet with the same `digest` show which."
    ]
