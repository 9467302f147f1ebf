"""Finds and claims the finished run that `export` is given."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.io.folders import Location
from data_prep.shards.reading import Shards
from trainer.config.recipe_files import locate
from trainer.runs.locating import load_recipe
from trainer.runs.run_folder import PREVIOUS, STUDENT, RunFolder


@contextmanager
def finished_run(where: Location) -> Iterator[RunFolder]:
    """Yield the run, which may be a student or an earlier model, with all its files on this machine."""
    location = locate(where)
    unfinished = UserError(
        f"{location} is not a finished run. Give the folder or URL of one that `fieldtune run` has completed."
    )
    if isinstance(location, Path) and location.name == "model" and RunFolder(location.parent).stored():
        location = location.parent
    if isinstance(location, Path) and location.name == "final" and RunFolder(location.parent).stored():
        if not RunFolder(location.parent).ships_final:
            raise UserError(
                f"{location} has learned from the test sites, so it lacks the test scores that an export carries. "
                f"Export {location.parent}, or give this folder to `fieldtune predict`."
            )
        location = location.parent
    # A student's shards, and those of a model that was set aside, are in the folder above.
    student = f"(/{STUDENT})?" if isinstance(location, str) else ""
    inner = re.search(rf"{student}(/{PREVIOUS}/\d+)?$", Path(location).as_posix())
    name = inner[0][1:] if inner else ""
    if isinstance(location, str):
        home = RunFolder(location.removesuffix(f"/{name}") if name else location)
        load_recipe(home.location)  # so that a mistyped address is not made into a run
    else:
        home = RunFolder(location.parents[1] if name else location)
        if not home.stored():
            raise unfinished
    with home.claimed():
        run = home.child(name) if name else home
        run.fetch()
        if not (run.stored() and run.has_finished_training and run.results.exists()):
            raise unfinished
        yield run


def shards_if_kept(run: RunFolder) -> Shards | None:
    """Return the run's shards, unless they have been replaced or deleted."""
    record = run.record()
    location = run.shards_of(record)
    return Shards(location) if Shards.holds(location, record.data_fingerprint) else None
