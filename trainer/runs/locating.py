"""Finds the recipe and the run's folder that a command's argument names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_prep.common.errors import UserError
from data_prep.io.buckets import fetched
from data_prep.io.folders import Location
from trainer.config.recipe import MachineSection, Recipe
from trainer.config.recipe_files import RECIPE_FILE, locate, overridden, read_recipe
from trainer.runs.record import RunRecord
from trainer.runs.run_folder import RunFolder

Overrides = Mapping[str, Any] | None


def load_recipe(where: Location, overrides: Overrides = None) -> tuple[Recipe, Location | None]:
    """Return the recipe with absolute paths, and the run's folder or URL if that is what `where` is."""
    home: Location | None = locate(where)
    if isinstance(home, str):
        home = home.removesuffix(f"/{RECIPE_FILE}")
        with fetched(
            home, [RECIPE_FILE], "run. Check the bucket and the path, or start one there with --out"
        ) as folder:
            stored = RunRecord.read(folder / RECIPE_FILE).recipe()
        stored = stored.with_keys({"machine.cache": None, "machine.downloads": None})  # another machine's folders
        content = stored.model_dump(mode="json", exclude_unset=True)
    else:
        content, path = read_recipe(str(where))
        home = None
        if "provenance" in content:
            content, home = RunRecord.read(path).recipe().model_dump(mode="json", exclude_unset=True), path.parent
    return overridden(content, overrides or {}, str(where)), home


def locate_run(where: Location, overrides: Overrides, out: Location | None) -> tuple[Recipe, RunFolder]:
    """Load a recipe with its overrides, and find the folder of its run."""
    recipe, home = load_recipe(where, overrides)
    return recipe, RunFolder(locate(out or home or Path("checkpoints", recipe.name)))


def machine_for_answering(recipe: Recipe | None, overrides: Overrides) -> MachineSection:
    """Return the machine on which a run's model is used. The run may have been trained on quite another."""
    keys = dict(overrides or {})
    others = [key for key in keys if not key.startswith("machine.")]
    if others:
        raise UserError(f"Only the keys of `machine` can be set here, and not {others[0]}. Remove it.")
    trained = recipe.machine if recipe else MachineSection()
    kept = trained.model_dump(include={"workers", "micro_batch", "cache", "checkpoint_minutes"})
    kept |= {"accelerator": "cpu"} if trained.accelerator == "cpu" else {}
    return MachineSection.checked(
        kept | {key.removeprefix("machine."): value for key, value in keys.items()}, "in --set"
    )
