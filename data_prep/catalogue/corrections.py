"""corrections.csv: the readable log of the catalogue's answers, from which they can also be restored."""

import csv
import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from data_prep.catalogue.answer import Answer
from data_prep.imaging.identity import DIGEST_LENGTH, identify
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.formulas import escaped, unescaped
from data_prep.io.text import read_text
from data_prep.schema.details import NO_DETAILS, as_cells

CORRECTIONS = "corrections.csv"
COLUMNS = Answer._fields[:-1]
HEADER = ",".join(COLUMNS) + "\n"
_HASHES = ("digest", "picture", "inferred_from")
_PREFIX = "sha256:"
"""Keeps a spreadsheet from taking a hash for a number."""


def as_lines(answers: Iterable[Answer]) -> str:
    """Return the log's lines for these answers."""

    def cell(column: str, text: str) -> str:
        return _PREFIX + text if text and column in _HASHES else escaped(text)

    lines = io.StringIO()
    rows = ([cell(column, getattr(answer, column)) for column in COLUMNS] for answer in answers)
    csv.writer(lines, lineterminator="\n").writerows(rows)
    return lines.getvalue()


def read_log(path: Path) -> tuple[list[Answer], bool]:
    """Return a log's answers, and whether it also has rows or columns that `review` did not write.

    It may be of any release, and a spreadsheet may have saved it or a crash have cut it short.
    """
    if not (path.exists() and path.stat().st_size):
        return [], False
    text = read_text(path)
    reader = csv.DictReader(io.StringIO(text), delimiter=";" if text.startswith("file;") else ",")
    rows = [row for row in reader if any(row.values())]
    answers = list(map(_answer_in, rows))
    if answers and answers[-1] is None and not text.endswith("\n"):
        answers.pop()
    has_more = None in answers or not set(reader.fieldnames or ()) <= set(COLUMNS)
    return _with_pictures(list(filter(None, answers)), path.parent), has_more


def _answer_in(row: dict[str, str]) -> Answer | None:
    cells = {column: unescaped(row.get(column) or "") for column in COLUMNS}
    if len(cells["digest"]) != len(_PREFIX) + DIGEST_LENGTH:
        return None
    cells |= {column: cells[column].removeprefix(_PREFIX) for column in _HASHES}
    answer = Answer._make([*cells.values(), 0])
    try:
        return answer._replace(**as_cells(answer.labels, answer.details)._asdict())
    except ValueError:  # an edit has parted them from their labels
        return answer._replace(**NO_DETAILS._asdict())


def _with_pictures(answers: list[Answer], run: Path) -> list[Answer]:
    """Version 1 knew a file by its bytes. Their hash stands for its picture until the file or its copy is met."""
    pictures = {}
    for answer in answers:
        if answer.copy and not answer.picture:
            with suppress(UnreadableImageError):
                pictures[answer.digest] = identify(run / answer.copy).picture
    return [own._replace(picture=own.picture or pictures.get(own.digest, own.digest)) for own in answers]
