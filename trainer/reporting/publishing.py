"""Turns a run's predictions tables into its results.json and report.html."""

from typing import cast

from data_prep.io.storage import write_json
from data_prep.shards.reading import Shards
from trainer.data.tested import has_test_frames
from trainer.evaluation.analysis import OWN_MODELS, analyse
from trainer.evaluation.automation import automation
from trainer.evaluation.rare_species import score_rare_species
from trainer.evaluation.tables import read_predictions
from trainer.inference.decisions import Rules
from trainer.models.description import read_description
from trainer.reporting.caveats import OF_UNREVIEWED_CARDS, caveats, repeated_crops
from trainer.reporting.report import write_report
from trainer.runs.run_folder import RunFolder
from trainer.schema.results import Results
from trainer.schema.training import TrainingFacts


def publish(run: RunFolder, shards: Shards) -> Results:
    """Write results.json and report.html. Return the results."""
    record, outcome = run.record(), run.read_training()
    recipe, taxa = record.with_chosen_backbone(record.settings), record.taxonomy
    training = cast(TrainingFacts, {key: value for key, value in outcome.items() if key not in ("history", "caveats")})
    tables = {name: read_predictions(run.table(name)) for name in (*OWN_MODELS, *recipe.evaluate.other_tables())}
    analysis = analyse(tables, taxa, classes=training["classes"]["tuned"], **recipe.evaluate.floor())
    notes = caveats(recipe, shards.manifest, training) + repeated_crops(shards.index, "folds" in training)
    notes += [] if has_test_frames(shards) else [OF_UNREVIEWED_CARDS]
    notes += record.caveats + outcome["caveats"] + analysis["caveats"]
    results: Results = {
        **training,
        **analysis,
        "caveats": list(dict.fromkeys(notes)),
        "rare": score_rare_species(tables["tuned"], tables["baseline"], training["rare_species"]),
        "name": recipe.name,
        "split_by": recipe.data.split.by,
        "decisions": automation(tables["tuned"], Rules.from_json(read_description(run.model)["decisions"]), taxa),
    }
    write_json(run.results, results)
    write_report(run, recipe, results, outcome["history"], tables["tuned"], shards)
    return results
