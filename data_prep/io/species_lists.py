"""Reads a list of species: one name to a line, or a table, by its headings."""

import csv
import re
from pathlib import Path

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.io.text import read_text
from data_prep.schema.labels import label_key, tidy

BINOMIAL = re.compile(r"[A-Z][a-z]+ [a-z]{3,}( [a-z]+)?")
_MOST_BYTES, _MOST_TITLE_ROWS = 10**8, 20
_NOT_A_SPECIES = re.compile(r"(?i)#|```|sep=.$|total\b[\W\d]*$")
_BULLET = re.compile(r"^\s*(\d{1,3}[.)]|[-*\N{BULLET}])\s+")
_NOTHING = frozenset({"", "na", "n/a", "#n/a", "null", "nan", "-"})
_DENIALS = frozenset({"no", "false", "absent"})
_NO, _YES = _DENIALS | {"0", "n", "f"}, frozenset({"yes", "true", "present", "1", "y", "t", "x"})
_SCIENTIFIC = re.compile(
    r"(scientific|sci|latin|canonical|accepted|taxon)(name)?s?|binomial|taxa|sp|genusspecies"
    r"|nom(bre|e)?(s?cient[ií]fi(que|co)|latin)|wissenschaftlichername"
)
_NAMES = (
    re.compile(r"labels?|class(es)?names?"),
    re.compile(r"(common|english|vernacular)(name)?s?|speciescommonname|commonname\w+|nom(bre|e)?com(mun|[uú][nm])"),
    re.compile(r"names?|animals?|speciesnames?"),
    re.compile(r"species(list)?\d*|art(en|name)?|esp[eéè]c[ei]e?s?"),
    _SCIENTIFIC,
    re.compile(r"(?!family|order|class|genus|site|file|author)\w+names?|class(es)?|genus"),
)
"""The headings of the columns that give a class its name, best first."""
_PRESENCE = re.compile(
    r"(is)?(presen(t|ce)\w*|occurs|occurrencestatus|included?|expected|keep|use|found|recorded|observed|detected)"
    r"|here|local|seen|confirmed|in(the|our|my)?(study|survey)?(region|area|park|reserve|site)"
)


def species_rows(path: Path) -> list[list[str]]:
    """Return the cells of each species, with its label first. Those that are absent, and comments, are left out."""
    rows = _rows(path)
    if rows[:1] == [["", "x"]]:  # R's write.csv of a vector
        rows = [row[1:] for row in rows[1:]]
    headings = [sum(any(name.fullmatch(_key(cell)) for name in _NAMES) for cell in row) for row in rows]
    header = max(range(min(len(rows), _MOST_TITLE_ROWS)), key=lambda place: (headings[place], place), default=None)
    if header is not None and headings[header]:
        return _by_headings(path, rows[header], rows[header + 1 :])
    if len(rows) == 1:  # one line that holds the whole list
        rows = [[cell] for cell in rows[0]]
    rows = [[cell for cell in row if label_key(cell) not in _NOTHING] for row in rows]
    return _with_whole_names([row for row in rows if row and _DENIALS.isdisjoint(map(label_key, row))])


def _rows(path: Path) -> list[list[str]]:
    if path.suffix.lower() in (".xlsx", ".xls", ".zip"):
        raise UserError(f"{path} is not text. Save the species as CSV, or with one name on each line.")
    text = read_text(path, _MOST_BYTES).replace("\0", "")
    lines = [line for line in text.splitlines() if not _NOT_A_SPECIES.match(line)]
    lines = [_BULLET.sub("", line) for line in lines if line]
    usual = (
        mark for mark in "\t;|" if mark in "".join(lines[:1]) or 2 * sum(mark in own for own in lines) >= len(lines)
    )
    delimiter = next(usual, ",")
    try:
        rows = [row for line in lines for row in csv.reader([line], delimiter=delimiter, skipinitialspace=True)]
    except csv.Error as error:
        raise UserError(f"{path} is not a list of species ({error}). Put one name on each line.") from error
    return [list(map(tidy, row)) for row in rows if "".join(row).strip()]


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _by_headings(path: Path, header: list[str], rows: list[list[str]]) -> list[list[str]]:
    keys = list(map(_key, header))
    if len(keys) == 1:  # so a comma is part of a name, or brings its scientific name
        return _with_whole_names([cells for row in rows if (cells := list(filter(None, row)))])
    rows = [["" if label_key(cell) in _NOTHING else cell for cell in row] for row in rows]
    named = [dict(zip(keys, row, strict=False)) for row in rows if list(map(_key, row)) != keys]
    if presence := next(filter(_PRESENCE.fullmatch, keys), None):
        named = [row for row in named if label_key(row.pop(presence, "")) not in _NO]
    else:
        unused = [name for name in header if {label_key(row.get(_key(name), "")) for row in named} & _DENIALS]
        if unused:
            caveat(
                f"Every row of {path} is taken, whatever {name_some(unused)} says. To leave some out, "
                "head that column `present`."
            )
    return list(filter(None, map(_label_first, named)))


def _label_first(row: dict[str, str]) -> list[str]:
    row = {key: _spaced(cell) if _SCIENTIFIC.fullmatch(key) else cell for key, cell in row.items() if cell}
    epithet = row.pop("specificepithet", "") or row.get("species", "")
    if row.get("genus") and epithet:  # a genus alone would pass for a label such as `lynx`
        genus = row.pop("genus")
        row["species"] = f"{genus} {epithet.removeprefix(genus + ' ')}"
    names = [row.pop(key) for heading in _NAMES for key in list(row) if heading.fullmatch(key)]
    return [*names, *row.values()] if names else []


def _spaced(name: str) -> str:
    """Undo R's dots, and a file name's underscores."""
    return re.sub(r"(?<=\w)[._](?=\w)", " ", name)


def _with_whole_names(rows: list[list[str]]) -> list[list[str]]:
    """Join the halves of names such as `Deer, Mule`, unless the second cells are scientific names or ticks."""
    pairs = [row for row in rows if len(row) > 1 and label_key(row[1]) not in _YES and not row[1].isdecimal()]
    firsts = [label_key(row[0]) for row in pairs]
    is_repeated = len(set(firsts)) < len({tuple(row) for row in pairs})
    scientific = sum(bool(BINOMIAL.fullmatch(row[0]) or BINOMIAL.fullmatch(row[1])) for row in pairs)
    if not is_repeated and 2 * scientific > len(pairs):
        return rows
    return [[f"{row[0]}, {row[1]}", *row[2:]] if row in pairs and " " not in row[0] else row for row in rows]
