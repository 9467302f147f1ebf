"""From a run's predictions tables to its results.json and report.html."""

from typing import Any

from data_prep.shards import Shards
from data_prep.storage import read_versioned_json, write_json
from trainer.evaluation.scores import score_tables
from trainer.evaluation.tables import read_predictions
from trainer.recipe import Recipe
from trainer.reporting.caveats import caveats
from trainer.reporting.report import write_report
from trainer.run_folder import FORMAT_VERSION, RunFolder


def publish(run: RunFolder, recipe: Recipe, shards: Shards) -> tuple[dict[str, Any], list[dict[str, float]]]:
    """Returns the results and the training curves."""
    training = read_versioned_json(run.training, FORMAT_VERSION)
    history = training.pop("history")
    tuned, baseline = read_predictions(run.table("tuned")), read_predictions(run.table("baseline"))
    results = training | score_tables(tuned, baseline, **recipe.evaluate.model_dump())
    results |= {key: training[key] for key in ("selected", "candidates")}
    results |= {"name": recipe.name, "split_by": recipe.data.split.by}
    results["caveats"] = caveats(recipe, shards.manifest, results) + results["caveats"]
    write_json(run.results, results)
    write_report(run.report, recipe, results, history, tuned, shards)
    return results, history
