"""CSV as people save it, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from data_prep.errors import UserError, name_some
from data_prep.storage import atomic, read_text

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_FORMULA = r"'*[=+\-@\t\r]"
_NUMBER = r"[+-]?\d+(\.\d+)?"


def read_table(path: Path, required: Sequence[str]) -> pd.DataFrame:
    """Read every cell as trimmed text, under lower-case column names. The index is the row's line in the file."""
    text = read_text(path)
    try:
        delimiter, header_row = _find_header(path, text, required)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        header = [_column_name(cell) for cell in next(islice(reader, header_row, None))]
        lines, rows = [], []
        for row in reader:
            if "".join(row).strip():
                lines.append(reader.line_num)
                rows.append(row if len(row) == len(header) else _fit(path, reader.line_num, row, header, required))
    except csv.Error as error:
        raise UserError(f"{path} is not valid CSV: {error}. Look for an unclosed quote, or save it again.") from error
    if repeated := [name for name in required if header.count(name) > 1]:
        raise UserError(f"{path} has two columns called '{repeated[0]}'. Rename or delete one.")
    table = pd.DataFrame(rows, columns=header, index=lines, dtype="str")
    table = table.loc[:, ~table.columns.duplicated() & (table.columns != "")]
    for name in table:
        table[name] = table[name].str.strip().str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    return table


def write_table(target: Path, table: pd.DataFrame) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` drops."""
    safe = table.copy()
    for name in safe.select_dtypes(include=["object", "str"]):
        text = safe[name].fillna("").astype("str")
        safe[name] = text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)
    with atomic(target) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n", float_format="%.6g")


def _column_name(cell: str) -> str:
    return re.sub(r"\s+", "_", cell.strip().lower())


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and the first row that names every required column."""
    opening = "".join(islice(io.StringIO(text, newline=""), _MOST_TITLE_ROWS))
    rows = [
        (delimiter, number, [_column_name(cell) for cell in row])
        for delimiter in _DELIMITERS
        for number, row in enumerate(
            csv.reader(io.StringIO(opening, newline=""), delimiter=delimiter, skipinitialspace=True)
        )
    ]
    if not rows:
        raise UserError(f"{path} is empty. It needs a header row with the columns: {', '.join(required)}.")
    delimiter, number, names = max(rows, key=lambda row: (len(set(required) & set(row[2])), -row[1], len(row[2])))
    if missing := [name for name in required if name not in names]:
        raise UserError(
            f"{path} lacks the column(s) {', '.join(missing)}; its header has {name_some(names, 12)[:300]}. "
            "Add or rename them."
        )
    return delimiter, number


def _fit(path: Path, line: int, row: list[str], header: list[str], required: Sequence[str]) -> list[str]:
    """Editors add or drop empty cells at the end of a row. Anything else means that cells have shifted."""
    if "".join(row[len(header) :]).strip() or set(header[len(row) :]) & set(required):
        raise UserError(
            f"{path}, line {line}: {len(row)} cells under a header of {len(header)}. "
            "Quote any cell that holds the delimiter, and delete rows that are not data."
        )
    return (row + [""] * len(header))[: len(header)]
