"""Give a run's models their thresholds, from answers outside the test sites."""

from collections.abc import Mapping
from pathlib import Path

from data_prep.io.storage import write_json
from data_prep.schema.labels import label_key
from trainer.evaluation.evidence import Evidence
from trainer.evaluation.thresholds import rules_for
from trainer.inference.decisions import Rules
from trainer.models.description import EVIDENCE, read_description
from trainer.runs.record import RunRecord
from trainer.runs.run_folder import RunFolder
from trainer.runs.weights import DESCRIPTION, digest_of_weights


def calibrate(run: RunFolder, record: RunRecord) -> None:
    """Bring the taxa, the temperature and the thresholds of each of a run's models up to date."""
    for model in filter(Path.exists, (run.baseline, run.model, run.final)):
        description = read_description(model)
        classes, rules = description["classes"], Rules.from_json(description["decisions"])
        _describe(model, {"taxonomy": {label: record.taxonomy.get(label_key(label), {}) for label in classes}})
        if model != run.baseline and (rules.options or (model / EVIDENCE).exists()):
            fitted = rules_for(record.settings, Evidence.load(model / EVIDENCE), classes, record.taxonomy, rules)
            _describe(model, {"decisions": fitted.to_json()} if fitted != rules else {})
    # The temperature bears on pooling, so without it a model would differ from itself.
    if digest_of_weights(run.baseline) == digest_of_weights(run.model):
        _describe(run.baseline, {"decisions": read_description(run.model)["decisions"]})


def _describe(model: Path, changes: Mapping[str, object]) -> None:
    description = read_description(model)
    if {**description, **changes} != description:
        write_json(model / DESCRIPTION, {**description, **changes})
