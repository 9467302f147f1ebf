"""The table of deployments, as it is typed on the page or uploaded."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import pandas as pd

from data_prep.catalogue.files import spans_of_sites
from data_prep.common.errors import UserError, name_some
from data_prep.io.storage import copy_whole
from data_prep.io.tables import read_table, write_table
from trainer.app.project import Project
from trainer.project.memory import Memory
from trainer.survey.field_sheet import read_field_sheet

COLUMNS = ("site", "start", "end", "latitude", "longitude", "utc_offset")


def rows_to_fill_in(project: Project, memory: Memory) -> list[dict[str, str]]:
    """Return what was typed before, and a row for each camera's season that none of that covers."""
    path, rows = project.draft, list[dict[str, str]]()
    if path.exists():
        rows = read_table(path, ["site"]).reindex(columns=COLUMNS, fill_value="").to_dict("records")
    for site, first, last in spans_of_sites(memory.catalogue):
        dates = {"first": first[:10], "last": last[:10]}
        own = [row for row in rows if row["site"] == site]
        row = next((row for row in own if "first" not in row and _may_cover(row, **dates)), None)
        if row is None:
            place = {key: own[-1][key] for key in COLUMNS[3:]} if own else {}
            rows.append(dict.fromkeys(COLUMNS, "") | place | {"site": site} | dates)
        else:
            row |= dates
    return rows


def _may_cover(row: Mapping[str, str], first: str, last: str) -> bool:
    return not (first and row["start"]) or (row["start"][:10] <= last and first <= (row["end"][:10] or first))


def save_draft(project: Project, rows: Sequence[Mapping[str, str]]) -> None:
    """Write the rows, even if they have a slip, so that nothing has to be typed twice."""
    write_table(project.draft, pd.DataFrame(rows, columns=COLUMNS, dtype=str).fillna(""))


def save_typed(project: Project, rows: Sequence[Mapping[str, str]]) -> Path:
    """Write the rows for `summarise`, once they have been read without a fault."""
    save_draft(project, rows)
    if undated := [row["site"] for row in rows if row.get("first") and not row.get("start")]:
        raise UserError(
            f"Say when the camera was set up at {name_some(undated)}, or its frames would be left out. "
            "You can fill empty dates from the frames."
        )
    _copy_if_sound(project.draft, project.typed_deployments, "The table")
    return project.typed_deployments


def save_upload(project: Project, name: str, content: IO[bytes]) -> Path:
    """Keep an uploaded table, once it has been read without a fault."""
    target = project.uploads / f"deployments{suffix_in(name)}"
    with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
        trial = Path(scratch, target.name)
        trial.write_bytes(content.read())
        _copy_if_sound(trial, target, name)
    return target


def _copy_if_sound(sheet: Path, target: Path, name: str) -> None:
    try:
        read_field_sheet(sheet, None, None)
    except UserError as error:
        raise UserError(str(error).replace(str(sheet), name)) from error
    copy_whole(sheet, target)


def suffix_in(name: str) -> str:
    """Return an uploaded file's suffix, which is all that is used of its name."""
    suffix = Path(name).suffix.lower()
    return suffix if suffix[1:].isalnum() and len(suffix) < 8 else ".csv"
