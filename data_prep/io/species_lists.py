"""Reads a list of species: one name to a line, or a table in any of whose cells a name may stand."""

import csv
import re
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.io.text import read_text
from data_prep.schema.labels import label_key, tidy

_MOST_BYTES = 10**8
_DENIALS = frozenset({"no", "false", "absent"})
_LABEL_HEADINGS = ("label", "common name", "english name", "name", "species")
"""The columns that give a class its name, best first."""
_PRESENCE = re.compile(r"(is )?(presen(t|ce)|occurs|included?|in (the )?(region|area)|expected)\??")
_HEADINGS = re.compile(r"species( list)?|(\w+ )?names?|labels?|genus|taxon|class(es)?")


def species_rows(path: Path) -> list[list[str]]:
    """Return the cells of each species, with its label first. Rows that say no, and comments, are left out."""
    if path.suffix.lower() in (".xlsx", ".xls", ".zip"):
        raise UserError(f"{path} is not text. Save the species as CSV, or with one name on each line.")
    lines = re.sub(r"[;\t|]", ",", read_text(path, _MOST_BYTES)).replace("\0", "").splitlines()
    try:
        rows = [list(map(tidy, row)) for line in lines if not line.startswith("#") for row in csv.reader([line])]
    except csv.Error as error:
        raise UserError(f"{path} is not a list of species ({error}). Put one name on each line.") from error
    if not (rows := [row for row in rows if any(row)]):
        return []
    if any(map(_HEADINGS.fullmatch, header := list(map(label_key, rows[0])))):
        named = [dict(zip(header, row, strict=False)) for row in rows[1:]]
        if presence := next(filter(_PRESENCE.fullmatch, header), None):
            present = [row for row in named if label_key(row.pop(presence, "")) not in _DENIALS | {"0", "n"}]
            return list(filter(None, map(_label_first, present)))
        rows = list(map(_label_first, named))
    elif len(rows) == 1:  # one line that holds the whole list
        rows = [[cell] for cell in rows[0]]
    return [cells for row in rows if (cells := list(filter(None, row))) and _DENIALS.isdisjoint(map(label_key, row))]


def _label_first(row: dict[str, str]) -> list[str]:
    if row.get("genus") and row.get("species"):  # a genus alone would pass for a label such as `lynx`
        genus = row.pop("genus")
        row["species"] = f"{genus} {row['species'].removeprefix(genus + ' ')}"
    return list(filter(None, [*(row.pop(name) for name in _LABEL_HEADINGS if name in row), *row.values()]))
