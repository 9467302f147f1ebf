"""Reads CSV, TSV and xlsx as people save them, and writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.caveats import Faults
from data_prep.common.errors import UserError, name_some
from data_prep.io.formulas import FORMULA, escaped, unescaped
from data_prep.io.storage import atomic
from data_prep.io.text import open_text
from data_prep.io.user_files import check_zip, open_labels

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".tab", ".txt"}
Row = dict[str, str]

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_ROWS_AT_ONCE = 20_000
_MOST_CELL_CHARACTERS = 10**7
NOTHING = frozenset({"NA", "N/A", "#N/A", "n/a", "NULL", "null", "NaN", "nan"})
_YES = frozenset(
    {"true", "t", "yes", "y", "x", "\N{CHECK MARK}", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "sim"}
)
_NO = frozenset({"false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "não"})


def column_key(name: str) -> str:
    """Return the one spelling of a column's name that `File Name`, `file_name` and `FileName` share."""
    return re.sub(r"[\W_]", "", name.casefold())


class Table:
    """Streams a table's rows. Its header is the first of the opening rows that has most of the `expected` names."""

    def __init__(self, path: Path, expected: Iterable[str], quoted_tabs: bool = True) -> None:
        self.path = path
        self._quoted_tabs = quoted_tabs
        self._is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        wanted = set(map(column_key, expected))
        openings = list(self._openings())
        if not any("".join(row).strip() for *_, row in openings):
            raise UserError(f"{path} is empty. It needs a header row, and rows under it.")

        def likeness(opening: tuple[str, int, list[str]]) -> tuple[int, ...]:
            keys = set(map(column_key, opening[2])) - {""}
            return len(wanted & keys), len(keys) > 1, -opening[1], len(keys)

        self._layout, self._header_row, header = max(openings, key=likeness)
        self.header = [cell.strip() for cell in header]
        self._keys = list(map(column_key, self.header))
        self._other_sheets: dict[str, tuple[int, list[str]]] = {}
        alike = set()
        for sheet, number, row in reversed(openings) if self._is_workbook else ():
            known = wanted & set(map(column_key, row))
            if sheet != self._layout and known == wanted & set(self._keys):
                self._other_sheets[sheet] = number, row
            if len(known & set(self._keys)) > 1:
                alike.add(sheet)
        self.sheets_left_out = sorted(alike - {self._layout, *self._other_sheets})
        """Those that have some of its columns, but not all."""

    def has(self, *names: str) -> bool:
        return all(column_key(name) in self._keys for name in names)

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if self.has(name)), None)

    def describe_header(self) -> str:
        return name_some(filter(None, self.header), 30)[:500]

    def allow_row_names(self) -> None:
        """Accept rows that start with a name which has no cell in the header, as R's `write.table` makes them."""
        with closing(self._lines(self._layout, strict=False)) as lines:
            _, first = next(islice(lines, self._header_row + 1, None), (0, []))
        if len(first) == len(self.header) + 1 and first[0].strip().isdecimal() and first[-1].strip():
            self.header, self._keys = ["", *self.header], ["", *self._keys]

    def require(self, names: Collection[str]) -> None:
        if missing := [name for name in names if not self.has(name)]:
            raise UserError(
                f"{self.path} lacks the column(s) {', '.join(missing)}; its header has {self.describe_header()}. "
                "Add or rename them."
            )
        if repeated := [name for name in names if self._keys.count(column_key(name)) > 1]:
            raise UserError(f"{self.path} has two columns called '{repeated[0]}'. Rename or delete one.")

    def cells(self, required: Collection[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line in the file, and a cell for each column."""
        self.require(required)
        least = max((self._keys.index(column_key(name)) + 1 for name in required), default=0)
        rows = islice(self._lines(self._layout, strict=True), self._header_row, None)
        _, header = next(rows)
        for line, row in rows:
            if row != header and any(map(str.strip, row)):  # joined exports repeat their header
                yield line, row if len(row) == len(self.header) else self._fit(line, row, least)
        for sheet, (header_row, names) in reversed(self._other_sheets.items()):  # as for a sheet per year
            keys = list(map(column_key, names))
            for line, row in islice(self._lines(sheet, strict=True), header_row + 1, None):
                if "".join(row).strip():
                    cells = dict(zip(keys, row, strict=False))
                    yield line, [cells.get(key, "") for key in self._keys]

    def rows(
        self, required: Sequence[str], optional: Sequence[str] = (), literal: Collection[str] = ()
    ) -> Iterator[tuple[int, Row]]:
        """Yield trimmed text under the names asked for.

        A column that is absent reads as empty. So does `NA`, unless its column is among those that are `literal`.
        """
        places = [(name, self._keys.index(column_key(name))) for name in (*required, *optional) if self.has(name)]
        empty = dict.fromkeys((*required, *optional), "")
        for line, cells in self.cells(required):
            row = empty.copy()
            for name, place in places:
                if (cell := cells[place]) and (
                    (cell := _tidy(cell)) not in NOTHING or (cell == "NA" and name in literal)
                ):
                    row[name] = cell
            yield line, row

    def _fit(self, line: int, row: list[str], least: int) -> list[str]:
        """Editors add or drop empty cells at the end of a row. Anything else means that cells have shifted."""
        width = len(self.header)
        if not self._is_workbook and ("".join(row[width:]).strip() or len(row) < least):
            raise UserError(
                f"{self.path}, line {line}: {len(row)} cells under a header of {width}. "
                "Quote any cell that holds the delimiter, and delete rows that are not data."
            )
        return (row + [""] * width)[:width]

    def _openings(self) -> Iterator[tuple[str, int, list[str]]]:
        """Yield the first rows, with their numbers, under each layout: a sheet's name, or a delimiter."""
        for layout in _workbook(self.path).sheetnames if self._is_workbook else _DELIMITERS:
            with closing(self._lines(layout, strict=False)) as lines:
                for number, (_, row) in enumerate(islice(lines, _MOST_TITLE_ROWS)):
                    yield layout, number, row

    def _lines(self, layout: str, strict: bool) -> Generator[tuple[int, list[str]], None, None]:
        if self._is_workbook:
            yield from _sheet_lines(self.path, layout)
            return
        csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_CHARACTERS))
        with open_text(self.path) as file:
            is_quoted = self._quoted_tabs or layout != "\t"
            reader = csv.reader(
                iter(lambda: file.readline(2 * _MOST_CELL_CHARACTERS), ""),
                delimiter=layout,
                skipinitialspace=True,
                strict=strict,
                quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            )
            try:
                for row in reader:
                    yield reader.line_num, row
            except csv.Error as error:
                if strict or reader.line_num <= 1:
                    raise UserError(
                        f"{self.path}, line {reader.line_num} is not valid CSV: {error}. "
                        "Look for an unclosed quote, or a space after a closing one; or save the file again."
                    ) from error


class JoinedTable(Table):
    """A table with the columns of a second, whose rows are paired with its own by the first column that both have."""

    def __init__(self, own: Table, other: Table) -> None:
        if not (key := next((name for name in own.header if column_key(name) and other.has(name)), None)):
            raise UserError(f"{own.path} and {other.path} have no column in common. Give both one, such as `id`.")
        self.path, self._own, self._other, self._key = own.path, own, other, key
        self.sheets_left_out = own.sheets_left_out
        self._added = [place for place, name in enumerate(other.header) if not own.has(name)]
        self.header = [*own.header, *(other.header[place] for place in self._added)]
        self._keys = list(map(column_key, self.header))

    def allow_row_names(self) -> None:
        """Do nothing, since the columns have been settled."""

    def cells(self, required: Collection[str]) -> Iterator[tuple[int, list[str]]]:
        self.require(required)
        ours, theirs = (table._keys.index(column_key(self._key)) for table in (self._own, self._other))
        partners = defaultdict(list)
        for _, row in self._other.cells([self._key]):
            partners[row[theirs].strip().removesuffix(".0")].append([row[place] for place in self._added])
        partners.pop("", None)
        unpaired, lines = Faults(), 0
        for line, row in self._own.cells([self._key]):
            if not (found := partners.get(row[ours].strip().removesuffix(".0"))):
                unpaired.add(f"line {line}", f"no {self._key} there is '{row[ours]}'")
            lines += 1
            yield from ((line, row + added) for added in found or [[""] * len(self._added)])
        what = f"row(s) without a partner in {self._other.path.name}"
        if required:  # and not when the columns are only being judged
            unpaired.report(self.path, what, "Check that the tables belong together.", len(unpaired.places) == lines)


def read_table(path: Path, required: Sequence[str], only: Collection[str] | None = None) -> pd.DataFrame:
    """Read every cell as trimmed text, under lower-case column names. The index is the row's line in the file.

    With `only`, other columns than those are not kept.
    """
    source = Table(path, required)
    asked = {column_key(name): name for name in required}
    header = [asked.get(column_key(name)) or re.sub(r"\s+", "_", name.lower()) for name in source.header]
    wanted = set(map(column_key, header if only is None else only))
    kept = [place for place, name in enumerate(header) if column_key(name) in wanted]
    rows, parts = source.cells(required), list[pd.DataFrame]()
    while (part := dict(islice(rows, _ROWS_AT_ONCE))) or not parts:  # lists of cells take ten times the memory
        parts.append(pd.DataFrame(list(part.values()), columns=range(len(header)), index=list(part), dtype="str")[kept])
    table = pd.concat(parts).set_axis([header[place] for place in kept], axis=1)
    table = table.loc[:, ~table.columns.duplicated() & (table.columns != "")]
    for name in table:
        table[name] = cells = table[name].str.strip()
        if cells.str.startswith("'").any():
            table[name] = cells.map(_tidy)
    return table


def write_table(target: Path, table: pd.DataFrame) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets an apostrophe, which reading drops."""
    safe = table.copy()
    for name, cells in table.select_dtypes(include=["object", "str"]).items():
        if cells.astype("str").str.match(FORMULA).any():
            safe[name] = cells.fillna("").astype("str").map(escaped)
    with atomic(target) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n", float_format="%.6g")


def is_true(cell: str) -> bool:
    """Return whether a cell says yes. A count above zero does."""
    return cell.casefold() in _YES or re.fullmatch(r"[1-9]\d*([.,]0+)?", cell) is not None


def flags(cells: pd.Series) -> NDArray[np.bool_]:
    """Parse a column of yes and no."""
    return np.asarray(cells.isin([cell for cell in cells.unique() if is_true(str(cell))]))


def is_tick(cell: str) -> bool:
    """Return whether a cell could be a tick box's: yes or no, 1 or 0."""
    return cell.casefold() in _YES | _NO or re.fullmatch(r"[01]([.,]0+)?", cell) is not None


def to_number(cell: str) -> float:
    """Parse a fraction or a count, in which a comma can only be the decimal mark."""
    return float(cell.replace(",", "."))


def _tidy(cell: str) -> str:
    return unescaped(cell.strip())


def _workbook(path: Path) -> Any:
    import openpyxl

    with open_labels(path) as file:
        content = io.BytesIO(file.read())
    try:
        check_zip(path, zipfile.ZipFile(content))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            return openpyxl.load_workbook(content, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a readable workbook ({error}). Save it again, as .xlsx or CSV.") from error


def _sheet_lines(path: Path, name: str) -> Iterator[tuple[int, list[str]]]:
    sheet = _workbook(path)[name]
    if not hasattr(sheet, "reset_dimensions"):  # a chart
        return
    sheet.reset_dimensions()  # some programs state them wrongly
    try:
        for line, row in enumerate(sheet.iter_rows(values_only=True), start=1):
            yield line, list(map(_cell_text, row))
    except (zipfile.BadZipFile, SyntaxError, ValueError) as error:
        raise UserError(f"The sheet '{name}' of {path} is damaged ({error}). Save it again.") from error


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return "" if value is None else str(value)
