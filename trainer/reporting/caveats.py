"""What a reader must know before believing a run's figures."""

from typing import Any

from data_prep.common.errors import name_some
from trainer.config.recipe import Recipe


def caveats(recipe: Recipe, manifest: dict[str, Any], results: dict[str, Any]) -> list[str]:
    notes = []
    if recipe.is_synthetic:
        notes.append("The images are synthetic. This run shows that the tools work; its accuracy means nothing.")
    if recipe.data.split.by == "random":
        notes.append(
            "The split is random, not by site. The test frames share cameras with the training frames, "
            "so these figures overstate accuracy at a new site."
        )
    if leaked := results["test_sites_seen_before"]:
        notes.append(
            f"Training started from a model that had seen test sites of the same names ({name_some(leaked)}). "
            "If they are the same places, these figures overstate accuracy at a new site."
        )
    if "folds" in results:
        notes.append(
            f"The figures pool {len(results['folds'])} folds, each tested by a model that never saw it. "
            "The saved model, the candidates, the curves and the split shown are the first fold's."
        )
    if recipe.train.teacher and results["selected"] in ("untuned", "probe"):
        notes.append(
            f"Distillation did not earn its place in validation, so the '{results['selected']}' candidate ships, which "
            "owes nothing to the teacher. Train for longer."
        )
    if results["baseline_kind"] == "field-probe":
        notes.append(
            "With neither clean photos nor a text tower, the baseline is a probe that has seen the field labels. "
            "The gain is only what this recipe adds to that."
        )
    if results["baseline_kind"] == "zero-shot" and recipe.data.clean:
        notes.append(
            "Clean photos from iNaturalist may be in the backbone's pretraining data, as they are for BioCLIP. "
            "That widens the gap."
        )
    for split, classes in manifest["uncovered"].items():
        if classes:
            notes.append(f"The {split} split has no field image of {name_some(classes, 20)}.")
    if manifest["skipped"]:
        notes.append(f"{manifest['skipped']} listed images were not used; skipped.csv, beside the shards, says why.")
    return notes
