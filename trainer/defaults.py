"""Fill in what a recipe leaves out, to suit the device."""

from typing import Any

from trainer.recipe import Recipe
from trainer.run_folder import Provenance

_LEARNING_RATES = {"probe": None, "lora": 5e-4, "last-blocks": 1e-4, "full": 2e-5}


def with_defaults(recipe: Recipe, on_cpu: bool) -> Recipe:
    """A GPU can afford LoRA in every block, on fresh augmentations. A CPU tunes the last blocks over a few cached
    views, so that the frozen layers run once per view and not once per epoch."""
    tune = recipe.model.tune or ("last-blocks" if on_cpu else "lora")
    defaults: dict[str, Any] = {
        "model.tune": tune,
        "model.blocks": 4 if tune == "last-blocks" else None,
        "train.epochs": 3 if on_cpu else 10,
        "train.batch_size": 16 if on_cpu else 64,
        "train.lr": _LEARNING_RATES[tune],
        "train.patch_dropout": 0.5 if on_cpu else 0.0,
        "train.views": 2 if on_cpu and tune == "last-blocks" else 0,
    }
    given = recipe.training_keys()
    return recipe.with_keys({key: value for key, value in defaults.items() if given[key] is None})


def resolve(recipe: Recipe, stored: tuple[Recipe, Provenance] | None) -> tuple[Recipe, dict[str, Any]]:
    """The recipe with its defaults, and those defaults. A run keeps the ones it began with, on any machine."""
    asked, given = recipe.training_keys(), recipe.given_training_keys()
    left_out = [key for key in asked if key not in given]
    if stored and _asks_the_same(asked, given, *stored):
        earlier = stored[0].training_keys()
        resolved = recipe.with_keys({key: earlier[key] for key in left_out})
    else:
        from trainer.machine import Machine

        resolved = with_defaults(recipe, Machine.detect(recipe.machine).device.type == "cpu")
    keys = resolved.training_keys()
    return resolved, {key: keys[key] for key in left_out}


def _asks_the_same(asked: dict[str, Any], given: list[str], stored: Recipe, provenance: Provenance) -> bool:
    earlier = stored.training_keys()
    has_begun = provenance.backbone_digest is not None  # shards made on a laptop do not fix a GPU's defaults
    return has_begun and all(
        asked[key] == earlier[key] if key in given else key in provenance.defaults for key in asked
    )
