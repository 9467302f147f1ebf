"""Decides which of a table's columns plays which role, by their values as well as their names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.io.tables import NOTHING, Table, column_key, is_tick, is_true
from data_prep.io.time_columns import time_columns
from data_prep.io.user_files import portable
from data_prep.schema.labels import is_person, label_key
from data_prep.schema.names import looks_like_a_camera, looks_like_a_label
from data_prep.sources.dialects import (
    BLANK_TICKS,
    CAMERAS,
    CAMTRAPR,
    INATURALIST,
    PERSON_TICKS,
    VAGUE_LABELS,
    WILDS,
    Dialect,
)
from data_prep.sources.source import Source

_ROWS_JUDGED = 50_000
_LABEL_WORDS = re.compile(r".*(species|esp[eéè]ci?e|commonname|scientificname|tierart).*|art|taxon|specie|gatunek|druh")
_SITE_WORDS = re.compile(
    r"(camera|cam|trap|sampling|survey|study)?(site|station|location|point|place)(name|code|id|no|number)?"
    r"|\w*station(name|code|id|no)?|emplacement|punto|ponto|gridcell"
    r"|estaci[oó]n|esta[cç][aã]o|sitio|localidad|standort|ort|lieu|plot(id)?"
)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_COUNT = re.compile(r"[>~]?\d{1,3}([.,]0+)?\+?")
_FURTHER_SPECIES = re.compile(r"species\d+|(second|third|2nd|3rd|other|additional)species")
_ABOUT_A_SPECIES = re.compile(r".*(confidence|certainty|score|group|guild|count|number|richness).*")
_NOT_SPECIES = re.compile(
    r"(is)?(day|night|dark|flash|ir|infrared|moon\w*|temp\w*|year|month|hour|favou?rite|star(red)?|flag(ged)?|reviewed|checked"
    r"|verified|done|delete\w*|video|count|total|number|n|id|quality|rain|snow|(fe)?males?|adults?|juveniles?)"
)
_DETECTORS_WORDS = {"animal", "person", "human", "vehicle", "empty", "blank", "group", "0", "1", "2", "3"}


@dataclass
class Columns:
    """The columns that play each role."""

    roles: dict[str, list[str]]
    per_species: bool = False
    """Whether the labels are the names of the `label` columns, whose cells are ticks or counts."""
    ticks: list[str] = field(default_factory=list)
    """Tick boxes for blanks and people, each of which adds its name as a label."""
    other_names: list[str] = field(default_factory=list)
    """Further columns that say what was seen, of which any may say that it was a person."""
    genus: str | None = None
    """The column that completes the label, if that is only a species' second name."""
    na_is_a_site: bool = False

    def described(self) -> dict[str, list[str]]:
        return self.roles | ({"tick boxes": self.ticks} if self.ticks else {})


def choose_columns(table: Table, source: Source, dialect: Dialect) -> Columns:
    """Return the role of each column that has one. The recipe's word stands, and a doubt is a UserError."""
    given = {role: list(names) for role, names in source.columns.items()}
    table.require([name for names in given.values() for name in names])
    # A column that the recipe gives a role plays no other by its name.
    taken = {column_key(name) for role, names in given.items() if role != "label" for name in names}
    named = {role: _present(table, names, taken) for role, names in dialect.columns.items()}
    roles = {role: names[:1] for role, names in named.items() if names} | given
    columns = Columns({role: names for role, names in roles.items() if names})
    if dialect not in (WILDS, INATURALIST):
        values = _Values(table)
        if "site" not in given:
            _choose_site(columns, named["site"], values, dialect, is_needed=not source.site_pattern)
        if given.get("label"):
            columns.per_species = len(given["label"]) > 1 and all(map(values.are_mostly_counts, given["label"]))
        else:
            _choose_label(columns, named["label"], values)
        if "time" not in columns.roles and "time" not in given:
            _choose_time(columns, values)
        in_use = {column_key(name) for names in columns.roles.values() for name in names}
        others = [name for name in values.unassigned(columns) if is_person(name, source.people)]
        people = dict.fromkeys([*_present(table, PERSON_TICKS, in_use), *others])
        columns.ticks = [name for name in _present(table, BLANK_TICKS, in_use) if values.has_a_tick(name)]
        columns.ticks += [name for name in people if values.marks_people(name)]
        columns.other_names = [
            name
            for name in values.names
            if (name in named["label"] or column_key(name) == "observationtype")
            and name not in columns.roles.get("label", ())
        ]
        columns.genus = _genus_column(columns, values)
        columns.na_is_a_site = _na_is_a_site(columns, values)
    _check_is_complete(table, columns)
    return columns


def is_count(cell: str) -> bool:
    """Return whether a cell is a tick or a count, such as `x`, `0` or `10+`."""
    return is_tick(cell) or bool(_COUNT.fullmatch(cell))


def is_marked(cell: str) -> bool:
    """Return whether a cell says anything but no."""
    if cell in NOTHING or cell.casefold() in ("", "-", "none", "absent"):
        return False
    return is_true(cell) or not is_tick(cell)


class _Values:
    """The cells of a table's first rows, by column."""

    def __init__(self, table: Table) -> None:
        self.table, keys = table, list(map(column_key, table.header))
        self.names = [name for name, key in zip(table.header, keys, strict=True) if key and keys.count(key) == 1]
        rows = [cells for _, cells in islice(table.cells([]), _ROWS_JUDGED)]
        self._raw = {key: [row[place].strip() for row in rows] for place, key in enumerate(keys)}

    def raw(self, name: str) -> list[str]:
        return self._raw[column_key(name)]

    def distinct(self, name: str) -> set[str]:
        return set(self.raw(name)) - NOTHING - {""}

    def unassigned(self, columns: Columns) -> list[str]:
        in_use = {column_key(name) for names in columns.roles.values() for name in names}
        return [name for name in self.names if column_key(name) not in in_use]

    def paths(self, columns: Columns) -> list[str]:
        """Each row's folder and file. There are none if no column gives either."""
        parts = [*columns.roles.get("folder", ()), *columns.roles.get("file", ())]
        return ["/".join(row) for row in zip(*map(self.raw, parts), strict=True)]

    def are_counts(self, name: str) -> bool:
        return all(map(is_count, self.distinct(name)))

    def has_a_tick(self, name: str) -> bool:
        return any(map(is_true, self.distinct(name))) or self.are_counts(name)

    def are_mostly_counts(self, name: str) -> bool:
        cells = [cell for cell in self.raw(name) if cell and cell not in NOTHING]
        return 2 * sum(map(is_count, cells)) >= len(cells)

    def marks_people(self, name: str) -> bool:
        """Whether a column that is named for people marks some frames, and is not each row's observer or team."""
        marked = sum(map(is_marked, self.raw(name)))
        if self.are_counts(name):
            return column_key(name) in map(column_key, PERSON_TICKS) or marked < len(self.raw(name))
        return "human" in name.casefold() and 2 * marked <= len(self.raw(name))

    def agree(self, one: str, other: str) -> bool:
        """Whether each value of one column goes with just one of the other, and the other way round."""
        pairs = {
            (label_key(first), label_key(second))
            for first, second in set(zip(self.raw(one), self.raw(other), strict=True))
            if {first, second}.isdisjoint(NOTHING | {""})
        }
        return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))

    def ambiguity(self, role: str, candidates: Sequence[str], why: str) -> UserError:
        shown = "; ".join(f"{name} ({name_some(sorted(self.distinct(name)), 3)[:80]})" for name in candidates[:8])
        hint = " If each species has a column, list them, as in [fox, deer]." if role == "label" else ""
        return UserError(
            f"Cannot tell which column of {self.table.path} is the {role}: {why}. The candidates are: {shown}. "
            f"Say which in the source's `columns`: {{{role}: ITS NAME}}. "
            f"For `inspect` and `init`, that is --set columns.{role}=NAME.{hint}"
        )


def _present(table: Table, names: Iterable[str], taken: set[str]) -> list[str]:
    """Return those of the names that the header has, as it spells them."""
    spelled = {column_key(name): name for name in table.header}
    return list(dict.fromkeys(spelled[key] for key in map(column_key, names) if key in spelled and key not in taken))


def _choose_site(columns: Columns, named: list[str], values: _Values, dialect: Dialect, is_needed: bool) -> None:
    def could_be(name: str) -> bool:
        found = values.distinct(name)
        are_files = bool(found) and all(re.search(r"://|\.jpe?g$", cell, re.IGNORECASE) for cell in found)
        return not (are_files or (found and {cell.casefold() for cell in found} <= {"true", "false"}))

    columns.roles.pop("site", None)
    named = list(filter(could_be, named))
    free = [name for name in values.unassigned(columns) if values.distinct(name)]
    cameras = [name for name in named if column_key(name) in map(column_key, CAMERAS)]
    places = [name for name in named if name not in cameras and values.distinct(name)]
    if not places and is_needed:
        places = [name for name in free if _SITE_WORDS.fullmatch(column_key(name)) and could_be(name)]
        # camtrapR's station comes first, unless R has put its row numbers before it.
        first = next((name for name in values.names if not _numbers_rows(values, name)), "")
        if dialect is CAMTRAPR and first in free and first not in cameras and could_be(first):
            places = [first]
        if any(not values.agree(places[0], other) for other in places[1:]):
            raise values.ambiguity("site", places, "several could be, and they differ")
        if places and cameras and values.agree(places[0], cameras[0]):
            places = cameras
    if chosen := places or [name for name in cameras if values.distinct(name)] or named:
        columns.roles["site"] = chosen[:1]
        if chosen[0] in cameras and is_needed:
            _warn_of_a_wider_place(columns, [name for name in free if name not in cameras], values)


def _choose_time(columns: Columns, values: _Values) -> None:
    cells = {name: values.raw(name) for name in (*columns.roles.get("date", ()), *values.unassigned(columns))}
    found = time_columns(cells, values.table.path, "If one of them says so, set columns.time to it.")
    columns.roles |= {role: [name] for role, name in found.items()}


def _genus_column(columns: Columns, values: _Values) -> str | None:
    """Return the column of genera if one label has several, as `europaeus` is both a hare and a hedgehog."""
    labels, genus = columns.roles.get("label", []), values.table.first_of("genus")
    if not genus or len(labels) != 1 or column_key(labels[0]) != "species":
        return None
    pairs = {pair for pair in zip(values.raw(labels[0]), values.raw(genus), strict=True) if all(map(is_marked, pair))}
    epithets = {epithet for epithet, _ in pairs}
    are_epithets = all(epithet.isalpha() and not looks_like_a_label(epithet) for epithet in epithets)
    return genus if are_epithets and len(epithets) < len(pairs) else None


def _numbers_rows(values: _Values, name: str) -> bool:
    cells = values.raw(name)
    return len(cells) > 1 and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _warn_of_a_wider_place(columns: Columns, free: list[str], values: _Values) -> None:
    """Warn of a column that names the images' folders, and that one camera has several values of."""
    camera = columns.roles["site"][0]
    folders = [set(portable(path).split("/")) for path in values.paths(columns)]
    for name in free:
        cells = values.raw(name)
        is_a_folder = bool(folders) and all(cell in own for cell, own in zip(cells, folders, strict=True))
        is_wider = len(set(zip(cells, values.raw(camera), strict=True))) > len(set(values.raw(camera)))
        if is_a_folder and is_wider and not any(map(looks_like_a_label, values.distinct(name))):
            caveat(
                f"The sites of {values.table.path} are taken from {camera}, but one {camera} has several values of "
                f"{name}. If {name} is the place, the scores are flattered: set columns.site to it."
            )


def _choose_label(columns: Columns, named: list[str], values: _Values) -> None:
    columns.roles.pop("label", None)
    free = values.unassigned(columns)
    numbered = [name for name in values.names if _FURTHER_SPECIES.fullmatch(column_key(name))]
    if numbered:
        columns.roles["label"] = numbered + _present(values.table, ["species"], set())
        return
    vague = [name for name in named if column_key(name) in map(column_key, VAGUE_LABELS)]
    plain = [name for name in named if name not in vague]
    worded = [name for name in free if _LABEL_WORDS.fullmatch(column_key(name)) and name not in named]
    worded = [name for name in worded if not _ABOUT_A_SPECIES.fullmatch(column_key(name))]
    faults = {name: _why_not_species(name, columns, values) for name in (*plain, *worded, *vague)}
    plain, worded, vague = (
        [name for name in names if not faults[name] and values.distinct(name)] for names in (plain, worded, vague)
    )
    rivals = plain[:1] if plain and column_key(plain[0]) != "label" else [*plain[:1], *worded] or vague
    if any(not values.agree(rivals[0], other) for other in rivals[1:]):
        raise values.ambiguity("label", rivals, "several could be, and they differ")
    if rivals:
        columns.roles["label"] = rivals[:1]
    elif per_species := _one_for_each_species([name for name in free if name not in faults], values):
        columns.roles["label"], columns.per_species = per_species, True
    elif codes := [name for name in named if faults[name] == "numbers" and column_key(name) != "category"]:
        columns.roles["label"] = codes[:1]
        caveat(f"The labels of {values.table.path} are the numbers in {codes[0]}. If it has names, set columns.label.")
    elif refused := [name for name in faults if faults[name]]:
        texts = [name for name in free if name not in refused and values.distinct(name) and not values.are_counts(name)]
        raise values.ambiguity("label", [*texts, *refused], f"{refused[0]} holds {faults[refused[0]]}, and no species")
    elif named:  # nothing is labelled yet
        columns.roles["label"] = named[:1]


def _why_not_species(name: str, columns: Columns, values: _Values) -> str | None:
    if not (found := values.distinct(name)):
        return None
    if all(map(is_tick, found)):
        return "ticks"
    keys = {label_key(cell).removesuffix(".0") for cell in found}
    if keys <= _DETECTORS_WORDS and not keys.isdisjoint({"animal", "1", "2", "3"}):
        return "a detector's categories"
    if all(map(_NUMBER.fullmatch, found)):
        return "numbers"
    sites = [*columns.roles.get("site", ()), *_present(values.table, CAMERAS, set())]
    has_one_per_site = any(len(found) > 1 and values.agree(name, site) for site in sites)
    is_the_site = any(values.raw(name) == values.raw(site) for site in sites)
    is_vague = column_key(name) in map(column_key, ("label", *VAGUE_LABELS))
    is_named_so = all(map(looks_like_a_camera, found)) and (has_one_per_site or is_vague)
    return "cameras' names" if is_the_site or is_named_so else None


def _one_for_each_species(free: list[str], values: _Values) -> list[str]:
    """Return the columns of ticks or counts, if most rows have just one of them set."""
    ticks = [name for name in free if values.are_mostly_counts(name) and not all(map(is_marked, values.raw(name)))]
    ticks = [name for name in ticks if values.distinct(name) and not _NOT_SPECIES.fullmatch(column_key(name))]
    set_in_row = [sum(map(is_marked, row)) for row in zip(*map(values.raw, ticks), strict=True)]
    reserved = set(map(column_key, (*BLANK_TICKS, *PERSON_TICKS)))
    has_species = sum(column_key(name) not in reserved for name in ticks) >= 2
    if has_species and set_in_row.count(1) >= 0.6 * len(set_in_row):
        return ticks
    if has_species and any(map(looks_like_a_label, ticks)):
        raise values.ambiguity("label", ticks, "it seems to have a column for each species, among others")
    return []


def _na_is_a_site(columns: Columns, values: _Values) -> bool:
    """R writes NA for an empty cell, and a project may call a site that."""
    if len(names := list(columns.roles.get("site", ()))) != 1 or "NA" not in (sites := values.raw(names[0])):
        return False
    paths = (path for site, path in zip(sites, values.paths(columns), strict=False) if site == "NA")
    is_in_a_path = any(re.search(r"(?<![A-Za-z])NA(?![A-Za-z])", path) for path in paths)
    if is_in_a_path or any(re.fullmatch("[A-Z]{2}", site) for site in values.distinct(names[0])):
        return True
    if any("NA" in values.raw(name) for name in values.names if column_key(name) != column_key(names[0])):
        return False
    caveat(f"NA in {values.table.path} is taken for the name of a site. If it means none, empty those cells.")
    return True


def _check_is_complete(table: Table, columns: Columns) -> None:
    present = {"file" if role == "url" else role for role in columns.roles}
    missing = [role for role in ("file", "label") if role not in present]
    if missing:
        example = ", ".join(f"{role}: ITS NAME" for role in missing)
        hint = " If nothing is labelled, add an empty `label` column." if "label" in missing else ""
        raise UserError(
            f"Cannot tell which column of {table.path} is the {' or the '.join(missing)}; its header has "
            f"{table.describe_header()}. Say so in the source's `columns`: {{{example}}}. For `inspect` and `init`, "
            f"that is --set columns.{missing[0]}=NAME. If another table has it, name that one as `join`.{hint}"
        )
