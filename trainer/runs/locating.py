"""Finds the recipe and the run's folder that a command's argument names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_prep.io.buckets import fetched
from data_prep.io.folders import Location
from trainer.config.recipe import Recipe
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
