"""Makes a season's table one of a run's own, when a bundle, another run or a model on its own wrote it."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from data_prep.catalogue.files import record_files, unjudged
from data_prep.catalogue.people import record_bursts, record_detected_people
from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.imaging.identity import Identity
from data_prep.io.disk_cache import open_cache
from data_prep.io.tables import flags
from data_prep.schema.paths import as_text, site_of
from trainer.inference.outputs import PROGRESS_SUFFIX
from trainer.inference.rows import COLUMNS, picture_cell, picture_in, run_cell
from trainer.inference.season import identify_files
from trainer.project.memory import Memory
from trainer.project.seasons import entry_of
from trainer.project.table import observation_in
from trainer.survey.frames import burst_keys, is_same_time, with_columns


def adopted(table: pd.DataFrame, path: Path, images: Path, files: pd.Series, memory: Memory) -> pd.DataFrame:
    """Return a table that names this run and each row's picture, and tell the run of those that are new to it.

    `files` has each row's file under `images`, if it is there.
    """
    if "site" not in table:
        table = table.assign(site=[site_of(file, images.name) for file in table["file"]])
    table, way = with_columns(table, COLUMNS), run_cell(memory.run.home, path.parent)
    table = table.assign(last_answer=table["last_answer"].where(table["run"] == way, "0"), run=way)
    table["file"] = files.map(as_text).where(files != "", table["file"]).astype("str")

    pictures = table["picture"].map(picture_in)
    is_new = pictures.isin(unjudged(memory.catalogue, pictures.unique())) & (files != "") & (table["error"] == "")
    if not is_new.any():
        return table
    with open_cache(path.with_suffix(PROGRESS_SUFFIX)) as cache:
        found = dict(identify_files(images, progress("Checking images", files[is_new].tolist()), cache))
    new = table.assign(picture=pictures, name=files, key=burst_keys(table))[is_new]
    new = new[[isinstance(found[name], Identity) for name in new["name"]]]
    identities = {name: identity for name, identity in found.items() if isinstance(identity, Identity)}
    _refuse_other_frames(new, identities, path, images)

    new["picture"] = [identities[name].picture for name in new["name"]]
    table.loc[new.index, "picture"] = new["picture"].map(picture_cell)
    memory.answers.recognise((identity.content, identity.picture) for identity in identities.values())
    _record(new, identities, path, images, memory)
    return table


def _refuse_other_frames(rows: pd.DataFrame, identities: dict[str, Identity], path: Path, images: Path) -> None:
    for row in rows.itertuples():
        identity = identities[row.name]
        if not (identity.picture == row.picture if row.picture else is_same_time(row.time, identity.camera_time)):
            raise UserError(
                f"{path}, line {row.Index} is about another picture than {images / row.name}. "
                "Give the folder that `predict` was given, or run `fieldtune predict` on this one."
            )


def _record(rows: pd.DataFrame, identities: dict[str, Identity], path: Path, images: Path, memory: Memory) -> None:
    folder = images.resolve()
    observations = (replace(observation_in(row, path), identity=identities[row.name]) for row in rows.itertuples())
    entries = [entry_of(observation, folder) for observation in observations]
    is_detected = flags(rows["shows_person"]) & ~rows["picture"].isin(memory.answers.with_a_person)
    with memory.catalogue.transaction():
        record_files(memory.catalogue, entries)
        record_bursts(memory.catalogue, zip(rows["picture"], rows["key"], strict=True))
        record_detected_people(memory.catalogue, rows.loc[is_detected, "picture"])
