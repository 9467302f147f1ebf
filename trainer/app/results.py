"""What the page shows of a project's tables, and the files that it hands out."""

import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import pandas as pd

from data_prep.io.storage import read_versioned_json
from trainer.app.project import Project
from trainer.project.summary_folder import SUMMARY
from trainer.schema import survey

_ROWS_SHOWN, _COLUMNS_SHOWN = 200, 60
_MODEL_REPORT = "model-report.html"


def summary_of(project: Project) -> dict[str, Any] | None:
    """Return the tables' summary, with all the files that there are, or None if no tables have been finished."""
    path, log = project.tables / SUMMARY, project.run.corrections
    summary = read_versioned_json(path, survey.FORMAT_VERSION) if path.exists() else {}
    if "events" not in summary:
        return None
    newer = [file for file in (log, project.recipe_file) if file.exists()]
    is_outdated = any(file.stat().st_mtime > path.stat().st_mtime for file in newer)
    return {**summary, "files": list(files_of(project)), "isOutdated": is_outdated, "folder": str(project.root)}


def files_of(project: Project) -> dict[str, Path]:
    """Return the only files that the page may have, by their names there."""
    path = project.tables / SUMMARY
    names = read_versioned_json(path, survey.FORMAT_VERSION)["files"] if path.exists() else []
    files = {name: project.tables / name for name in names if ".." not in Path(name).parts and not Path(name).anchor}
    files |= {table.name: table for table in project.every_table_of_answers()}
    return {name: file for name, file in (files | {_MODEL_REPORT: project.run.report}).items() if file.is_file()}


def preview_of(table: Path) -> dict[str, Any]:
    """Return the start of a table, with its cells as they are written."""
    cells = pd.read_csv(table, header=None, nrows=_ROWS_SHOWN + 2, dtype=str, keep_default_na=False)
    is_cut = len(cells) > _ROWS_SHOWN + 1 or cells.shape[1] > _COLUMNS_SHOWN
    return {"rows": cells.iloc[: _ROWS_SHOWN + 1, :_COLUMNS_SHOWN].to_numpy().tolist(), "isCut": is_cut}


def zipped(project: Project) -> IO[bytes]:
    """Return all the files as one zip, which is deleted when it is closed."""
    content = tempfile.TemporaryFile()  # noqa: SIM115, since the response closes it
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in files_of(project).items():
            archive.write(file, name)
    content.seek(0)
    return content
