"""From a run's predictions tables to its results.json and report.html."""

from collections.abc import Mapping
from typing import Any

from data_prep.io.storage import read_versioned_json, write_json
from data_prep.io.tables import read_table
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.evaluation.analysis import OWN_MODELS, analyse
from trainer.evaluation.automation import automation
from trainer.evaluation.tables import read_predictions
from trainer.inference.decisions import Rules
from trainer.models import description as files
from trainer.reporting.caveats import caveats
from trainer.reporting.report import write_report
from trainer.runs.run_folder import FORMAT_VERSION, RunFolder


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
