"""Give a run's model its thresholds, from answers outside the test sites."""

import filecmp
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.io.storage import write_json
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.evaluation.evidence import Evidence, calibration_samples
from trainer.evaluation.thresholds import rules_for
from trainer.inference.decisions import Rules
from trainer.models.description import DESCRIPTION, EVIDENCE, WEIGHTS, read_description
from trainer.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from trainer.data.forward import ForwardPass


def calibrate(
    run: RunFolder, recipe: Recipe, shards: Shards, taxa: Mapping[str, Taxon], forward: Callable[[], "ForwardPass"]
) -> None:
    """Store the model's temperature and thresholds."""
    if (rows := calibration_samples(recipe, shards)).empty:
        return
    description = read_description(run.model)
    classes = description["classes"]
    if not (run.model / EVIDENCE).exists() and description.get("learned_from", "train") == "train":
        from trainer.models.saved import load_model

        model = load_model(run.model).classifier  # an earlier release's, which left this until now
        logits = model.head(forward().features(model.encoder, rows, "Calibrating")).numpy()
        Evidence.of(rows, logits, classes).save(run.model / EVIDENCE)
    if (run.model / EVIDENCE).exists() or not run.has_few_labels:
        store_rules(run.model, recipe, taxa)
        # The temperature bears on pooling, so without it a model would differ from itself.
        if filecmp.cmp(run.baseline / WEIGHTS, run.model / WEIGHTS, shallow=False):
            rules = {"decisions": read_description(run.model)["decisions"]}
            write_json(run.baseline / DESCRIPTION, read_description(run.baseline) | rules)


def store_taxonomy(model: Path, taxa: Mapping[str, Taxon]) -> None:
    """Write the taxa of a model's classes into its description."""
    description = read_description(model)
    taxonomy = {label: taxa.get(label_key(label), {}) for label in description["classes"]}
    if taxonomy != description["taxonomy"]:
        write_json(model / DESCRIPTION, description | {"taxonomy": taxonomy})


def store_rules(model: Path, recipe: Recipe, taxa: Mapping[str, Taxon]) -> None:
    """Fit the recipe's rules to the evidence in a model's folder, and write them into its description."""
    description = read_description(model)
    stored = Rules.from_json(description.get("decisions"))
    rules = rules_for(recipe, Evidence.load(model / EVIDENCE), description["classes"], taxa, stored)
    if rules != stored:
        write_json(model / DESCRIPTION, description | {"decisions": rules.to_json()})
