"""Observations as CSV, with one row for each image."""

import csv
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from data_prep.io.formulas import escaped
from data_prep.io.storage import atomic
from data_prep.schema.details import as_cells
from data_prep.schema.labels import SEPARATOR
from data_prep.schema.paths import as_text
from data_prep.schema.records import boxes_as_text
from trainer.inference.observation import Observation

Write = Callable[[Observation], object]
COLUMNS = (
    *("file", "prediction", "confidence", "boxed", "error"),
    *("decision", "decision_level", "decision_confidence", "needs_review", "boxes", "all_decisions", "time", "burst"),
    *("shows_person", "review_reason", "site", "reviewed", "box_coordinates", "time_source", "repeated_box"),
    *("reviewer", "person_in_burst", "copy_of", "picture", "run", "last_answer", "count", "sex", "age"),
)


def decision_cells(observation: Observation) -> dict[str, Any]:
    """Return the cells of an image's row that say what it shows, and who says so."""
    first, answer = observation.decisions[0], observation.answer
    return {
        "decision": first.name,
        "decision_level": first.level,
        "decision_confidence": first.confidence,
        "needs_review": observation.needs_review,
        "all_decisions": SEPARATOR.join(decision.name for decision, _ in observation.decided_boxes()),
        "review_reason": str(observation.review_reason),
        "reviewed": observation.is_reviewed,
        "reviewer": answer.reviewer if answer and observation.is_reviewed else "",
        **as_cells([decision.name for decision in observation.decisions], observation.details)._asdict(),
    }


def row_of(observation: Observation, run: str = "") -> dict[str, Any]:
    """Return an image's row. `prediction` is its top class, before any threshold or list of species."""
    return decision_cells(observation) | {
        "file": as_text(observation.file),
        "prediction": observation.guess.prediction,
        "confidence": observation.guess.confidence,
        "boxed": bool(observation.detected.boxes),
        "error": observation.error,
        "boxes": len(observation.detected.boxes),
        "time": observation.time,
        "burst": as_text(observation.burst),
        "shows_person": observation.shows_person,
        "site": as_text(observation.site),
        "box_coordinates": boxes_as_text(observation.boxes),
        "time_source": observation.time_source,
        "repeated_box": as_text(observation.repeated_box),
        "person_in_burst": observation.person_in_burst,
        "copy_of": as_text(observation.copy_of),
        "picture": picture_cell(observation.picture),
        "run": run,
        "last_answer": observation.last_answer,
    }


def picture_cell(picture: str) -> str:
    """Return a picture's hash with a prefix, which keeps a spreadsheet from taking it for a number."""
    return picture and f"p{picture}"


def picture_in(cell: str) -> str:
    """Parse what `picture_cell` wrote."""
    return cell.removeprefix("p")


def run_cell(run: Path | None, folder: Path) -> str:
    """Return the way from a table's folder to its run, which holds when the two are moved together."""
    if run is None:
        return ""
    with suppress(ValueError):  # they are on different drives
        run = Path(os.path.relpath(run.resolve(), folder.resolve()))
    return as_text(run.as_posix())


def cell_text(value: Any) -> str:
    """Return a value as a table holds it."""
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


@contextmanager
def csv_writer(target: Path, run: Path | None) -> Iterator[Write]:
    """Yield a function that adds one observation to the CSV file."""
    way_to_run = run_cell(run, target.parent)
    with table_writer(target, COLUMNS) as write:
        yield lambda observation: write(row_of(observation, way_to_run))


@contextmanager
def table_writer(target: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    """Yield a function that adds one row to a CSV file, which appears when the block ends."""

    def cell(value: Any) -> str:
        return escaped(value) if isinstance(value, str) else cell_text(value)

    with atomic(target) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        yield lambda row: writer.writerow([cell(row.get(name)) for name in columns])
