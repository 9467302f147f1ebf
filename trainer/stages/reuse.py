"""Decides whether a model that a run has trained can stay, and whether another could take its place."""

from data_prep.io.storage import fingerprint
from data_prep.shards.reading import Index
from trainer.config.recipe import Keys, Recipe
from trainer.data.samples import training_samples, validation_samples
from trainer.runs.run_folder import Provenance, RunFolder
from trainer.stages.data_changes import planned_index
from trainer.stages.preparation import RunData, has_learned_from


def learned_the_same(run: RunFolder, made: Provenance, data: RunData, keys: Keys) -> bool:
    """Return whether these data and training keys would teach a model just what the run's was taught."""
    # An earlier release stored only the fingerprint of all its inputs together.
    has_same_keys = made.settings_fingerprint == fingerprint(keys) or made.training_fingerprint == fingerprint(
        made.data_fingerprint, made.taxonomy, keys
    )
    if not has_same_keys or (made.taxonomy != data.taxa and _may_use_names(run)):
        return False
    return has_learned_from(run, data)


def set_aside_with(run: RunFolder, training_fingerprint: str) -> RunFolder | None:
    """Return the folder under previous/ that holds this training, finished."""
    for earlier in run.earlier():
        stored = earlier.stored() if earlier.has_finished_training else None
        if stored and stored[1].training_fingerprint == training_fingerprint:
            return earlier
    return None


def check_trainable(recipe: Recipe, data: RunData) -> None:
    """Raise the UserError that training would raise for these data, before any shard is written."""
    if data.plan and data.species is None:
        planned = Index(planned_index(data.plan.corpus, data.plan.split))
        training_samples(planned, recipe.train.labels, recipe.train.boxless)
        validation_samples(planned, recipe.train.labels)


def _may_use_names(run: RunFolder) -> bool:
    """Only a text tower's prompts are made from the taxonomy."""
    return not run.training.exists() or run.read_training()["baseline_kind"] == "zero-shot"
