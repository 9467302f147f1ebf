"""From a run's predictions tables to its results.json and report.html."""

from collections.abc import Mapping
from typing import Any

from data_prep.shards import Shards
from data_prep.storage import read_versioned_json, write_json
from data_prep.tables import read_table
from data_prep.taxonomy import Taxon
from trainer.evaluation.analysis import OWN_MODELS, analyse
from trainer.evaluation.automation import automation
from trainer.evaluation.tables import read_predictions
from trainer.models import files
from trainer.offline.decisions import Rules
from trainer.recipe import Recipe
from trainer.reporting.caveats import caveats
from trainer.reporting.report import write_report
from trainer.run_folder import FORMAT_VERSION, RunFolder


def publish(
    run: RunFolder, recipe: Recipe, shards: Shards, taxa: Mapping[str, Taxon]
) -> tuple[dict[str, Any], list[dict[str, float]]]:
    """Returns the results and the training curves."""
    training = read_versioned_json(run.training, FORMAT_VERSION)
    history = training.pop("history")
    tables = {name: read_predictions(run.table(name)) for name in (*OWN_MODELS, *recipe.evaluate.other_tables())}
    results = training | analyse(tables, taxa, classes=training["classes"]["tuned"], **recipe.evaluate.floor())
    results |= {key: training[key] for key in ("selected", "candidates")}
    results |= {"name": recipe.name, "split_by": recipe.data.split.by}
    results["caveats"] = caveats(recipe, shards.manifest, results) + results["caveats"]
    results["decisions"] = _decisions(run)
    speed = read_versioned_json(run.speed, FORMAT_VERSION) if run.speed.exists() else None
    write_json(run.results, results)
    write_report(run.report, recipe, results, history, tables["tuned"], shards, speed)
    return results, history


def _decisions(run: RunFolder) -> dict[str, Any] | None:
    if not run.decisions.exists():
        return None
    description = read_versioned_json(run.model / files.DESCRIPTION, files.FORMAT_VERSION)
    return automation(read_table(run.decisions, ["file"]), Rules.from_json(description["decisions"]))
