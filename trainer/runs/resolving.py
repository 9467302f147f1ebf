"""Settles a recipe's defaults for one run, which keeps those that it began training with."""

from trainer.config.own_code import OWN_CODE_KEYS
from trainer.config.recipe import Recipe
from trainer.config.section import Keys
from trainer.config.settings import Settings, with_defaults
from trainer.runs.inputs import local_inputs
from trainer.runs.record import RunRecord, differing


def resolve(recipe: Recipe, begun: RunRecord | None) -> Settings:
    """Return the run's own defaults if the recipe asks for the same training, and otherwise this machine's."""
    if begun and begun.backbone_digest:
        given = recipe.given_keys()
        kept = {key: value for key, value in begun.defaults.items() if key not in given}
        asked = {key: kept.get(key, value) for key, value in with_defaults(recipe).training_keys().items()}
        # A local file is known by what it holds, and another machine has it somewhere else.
        moved = (local_inputs(recipe).keys() & local_inputs(begun.settings).keys()) | set(OWN_CODE_KEYS)
        if set(differing(begun.settings.training_keys(), asked)) <= moved | begun.settings.unused_keys().keys():
            return with_defaults(recipe).with_keys(kept)
    from trainer.runtime.machine import Machine

    return with_defaults(recipe, on_gpu=Machine.detect(recipe.machine).device.type != "cpu")


def defaults_in(settings: Settings, recipe: Recipe) -> Keys:
    """Return the settings of the data and the training that the recipe left out."""
    given, keys = recipe.given_keys(), settings.data_keys() | settings.training_keys()
    return {key: value for key, value in keys.items() if key not in given and value is not None}
