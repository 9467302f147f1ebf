"""Give a run's model its thresholds, from the validation sites, and see what they do at the test sites."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from data_prep.shards import Shards
from data_prep.storage import read_versioned_json, remove, write_json
from data_prep.tables import write_table
from data_prep.taxonomy import Taxon
from trainer.evaluation.automation import decisions_table
from trainer.evaluation.thresholds import Evidence, evidence_rows, fit_rules
from trainer.models.files import DESCRIPTION, EVIDENCE, FORMAT_VERSION
from trainer.offline.decisions import Rules, Scores
from trainer.offline.species import absent_classes
from trainer.recipe import PRECISION, Recipe
from trainer.run_folder import RunFolder


def calibrate(run: RunFolder, recipe: Recipe, shards: Shards, taxa: Mapping[str, Taxon]) -> None:
    if (rows := calibrating_rows(recipe, shards)).empty:
        remove(run.decisions)
        return
    description = read_versioned_json(run.model / DESCRIPTION, FORMAT_VERSION)
    classes = description["classes"]
    if not (run.model / EVIDENCE).exists():
        from trainer.deploy.inference import logits_of
        from trainer.machine import Machine

        logits = logits_of(run.model, shards, rows, Machine.detect(recipe.machine), "Calibrating", recipe.machine.cache)
        Evidence.of(rows, logits, classes).save(run.model / EVIDENCE)
    rules = rules_for(recipe, Evidence.load(run.model / EVIDENCE), classes, taxa)
    if Rules.from_json(description.get("decisions")) != rules:
        write_json(run.model / DESCRIPTION, description | {"decisions": rules.to_json()})
    samples = shards.samples("test")
    write_table(run.decisions, decisions_table(samples, tested_logits(run, samples, classes), classes, rules, taxa))


def calibrating_rows(recipe: Recipe, shards: Shards) -> pd.DataFrame:
    """There are none without field labels. Thresholds from clean photos would pass nearly every mistake."""
    rows = evidence_rows(shards.samples("val"))
    return rows if recipe.train.labels == "all" else rows.head(0)


def rules_for(recipe: Recipe, evidence: Evidence, classes: Sequence[str], taxa: Mapping[str, Taxon]) -> Rules:
    rules, present = fit_rules(evidence, classes, taxa, recipe.decide.precision or PRECISION), recipe.decide.species
    return rules.without(absent_classes(present, classes, taxa)) if present else rules


def tested_logits(run: RunFolder, samples: pd.DataFrame, classes: Sequence[str]) -> Scores:
    """From the probabilities that testing stored."""
    keys = ["source", "file", "box_number"]
    stored = samples[keys].merge(pd.read_parquet(run.table("tuned").with_suffix(".parquet")), on=keys, how="left")
    return np.log(stored[[f"p:{label}" for label in classes]].to_numpy(float).clip(1e-38))
