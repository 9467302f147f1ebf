"""The reader of any table with a row for each image, or for each animal in one."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.tables import Row, Table, column_key
from data_prep.io.user_files import is_file, is_folder, portable
from data_prep.io.web import is_url
from data_prep.schema.labels import parse_label
from data_prep.schema.records import Box, Record, frame_labels
from data_prep.schema.taxonomy import Taxon, make_taxon
from data_prep.schema.times import iso_times
from data_prep.sources.cells import rect_in
from data_prep.sources.dialects import BOX_ROLES, CAMTRAPR, INATURALIST, KNOWN_COLUMNS, ROLES, TIMELAPSE, WILDS, Dialect
from data_prep.sources.locating import located
from data_prep.sources.source import Listing, Source

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test", "": None}
_AT_TRAINING_SITES = ("id_val", "id_test")


def open_table(source: Source) -> Table:
    """Open a source's table, looking for a header among the known columns and those that the recipe names."""
    mapped = [name for names in source.columns.values() for name in names]
    return Table(source.path, [*KNOWN_COLUMNS, *mapped])


def read_rows(source: Source, dialect: Dialect) -> Listing:
    """Read a table whose columns are named as in this dialect."""
    if dialect is WILDS and is_folder(source.path):
        source = replace(source, path=source.path / "metadata.csv")
    table = open_table(source)
    if dialect is CAMTRAPR:
        table.allow_row_names()
    columns = _columns(table, source, dialect)
    class_names = _wilds_classes(source) if dialect is WILDS and "label" not in source.columns else None
    records, times, taxa = [], [], dict[str, Taxon]()
    home = source.path.parent
    for line, row in _rows(table, columns, dialect):
        try:
            if class_names is not None:
                row["label"] = class_names[row["label"]]
            elif dialect is INATURALIST and not re.search(r" [x\u00d7] ", row["label"]):  # a subspecies, but no hybrid
                row["label"] = " ".join(row["label"].split()[:2])
            record = _record(home, row, dialect)
        except KeyError as error:
            raise UserError(f"{source.path}, line {line}: categories.csv has no y={error}. Use its own.") from error
        except ValueError as error:
            raise UserError(f"{source.path}, line {line}: {error}. Correct the row, or delete it.") from error
        if len(record.labels) == 1 and record.labels[0] not in taxa:
            taxa[record.labels[0]] = make_taxon(row, row["scientific_name"])
        records.append(record)
        times.append(_date_and_time(row))

    for number, time in enumerate(iso_times(times, source.day_first, source.path)):
        if time:
            records[number] = records[number]._replace(time=time)
    if "sequence" in columns and "sequence" not in source.columns and dialect is not WILDS and _numbers_frames(records):
        log.info(
            "The column %s of %s does not name bursts, so they are found from times.",
            columns["sequence"][0],
            table.path,
        )
        records = [record._replace(sequence=None) for record in records]
    if dialect is TIMELAPSE and "site" not in columns and not source.site_pattern:
        log.info("%s has no site column, so each top folder counts as a site. `site_pattern` changes that.", table.path)
        records = [item._replace(site=item.file.partition("/")[0] if "/" in item.file else None) for item in records]
    if dialect is WILDS and not source.images and not source.base_url:
        source = replace(source, images=home / "train")
    layouts = [lambda record: f"{record.site}/{record.file}"]
    return Listing(dialect.name, located(_told_apart(records), source, layouts), taxa)


def _columns(table: Table, source: Source, dialect: Dialect) -> dict[str, list[str]]:
    columns = {role: [name] for role, names in dialect.columns.items() if (name := table.first_of(*names))}
    if numbered := [name for name in table.header if re.fullmatch(r"species\d+", column_key(name))]:
        columns["label"] = numbered + ["species"] * table.has("species")
    # A column that the recipe gives a role plays no other by its name.
    taken = {column_key(name) for role, names in source.columns.items() if role != "label" for name in names}
    columns = {role: names for role, names in columns.items() if column_key(names[0]) not in taken}
    columns |= {role: list(names) for role, names in source.columns.items()}
    columns = {role: names for role, names in columns.items() if names}
    missing = ["file"] * (not {"file", "url"} & columns.keys()) + ["label"] * ("label" not in columns)
    if missing:
        example = ", ".join(f"{role}: ITS NAME" for role in missing)
        raise UserError(
            f"Cannot tell which column of {table.path} is the {' or the '.join(missing)}; its header has "
            f"{table.describe_header()}. Say so in the source's `columns`: {{{example}}}. For `inspect` and `init`, "
            f"that is --set columns.{missing[0]}=NAME."
            + " If nothing is labelled, add an empty `label` column."
            * ("label" in missing)
        )
    return columns


def _rows(table: Table, columns: dict[str, list[str]], dialect: Dialect) -> Iterator[tuple[int, Row]]:
    """Each row by role. Where a role has several columns, their cells are joined."""
    joints = {"label": "|", "file": "/", "folder": "/", "site": "/"}
    names = [name for role_names in columns.values() for name in role_names]
    essential = [name for role in ("file", "url", "label") for name in columns.get(role, ())[:1]]
    table.require(names)
    empty = dict.fromkeys(ROLES, "")
    for line, cells in table.rows(essential, [*names, *dialect.flags]):
        row = empty | {flag: cells[flag] for flag in dialect.flags}
        for role, own in columns.items():
            row[role] = (
                cells[own[0]] if len(own) == 1 else joints.get(role, " ").join(filter(None, map(cells.get, own)))
            )
        yield line, row


def _record(home: Path, row: Row, dialect: Dialect) -> Record:
    file, url = portable(row["file"]), row["url"] if is_url(row["url"]) else None
    reason = dialect.reason(row)
    if is_url(file):
        url = file
    elif file and row["folder"] and not file.startswith(folder := portable(row["folder"]).rstrip("/") + "/"):
        file = (folder + file).removeprefix("./")
    elif not file and not url:
        if dialect is not INATURALIST:
            raise ValueError("it names no file")
        file, reason = f"observation {row['observation']}", "no address"  # one with only a sound, say
    split = row["split"].lower()
    if split in _AT_TRAINING_SITES:
        reason = f"{split} of the official split, at training sites"
    elif split not in _SPLITS:
        raise ValueError(f"the split '{row['split']}' is not train, val or test")
    labels = _labels("|".join([row["label"], *dialect.flagged_labels(row)]), dialect.separators)
    rect = rect_in(row, BOX_ROLES)
    return Record(
        file or str(url),
        home,
        labels=labels,
        boxes=(Box(rect, labels[0] if len(labels) == 1 else None),) if rect else (),
        site=sys.intern(row["site"]) or None,
        sequence=sys.intern(row["sequence"]) or None,
        observation=row["observation"] or None,
        url=url,
        licence=sys.intern(row["licence"]) or None,
        credit=sys.intern(row["credit"]) or None,
        split=_SPLITS.get(split),
        skip=reason,
    )


@lru_cache(maxsize=2**14)
def _labels(cell: str, separators: str) -> tuple[str, ...]:
    return frame_labels(map(parse_label, re.split(f"[{separators}]", cell)))


def _date_and_time(row: Row) -> str:
    """Beside a date, `time` may hold the clock, the clock on a spreadsheet's day zero, or both again."""
    clock = re.fullmatch(r"(?:(?:1899|1900|1970)-\d\d-\d\d[ T])?(\d{1,2}:\d\d.*|)", row["time"])
    return f"{row['date'].removesuffix(' 00:00:00')} {clock[1]}".strip() if row["date"] and clock else row["time"]


def _numbers_frames(records: list[Record]) -> bool:
    """Cameras call a frame's place in its burst, such as `1 of 3`, its sequence too. Those recur on other days."""
    days = defaultdict(set)
    for record in records:
        if record.sequence:
            if re.search(r"\d( of |\|)\d", record.sequence):
                return True
            days[record.site, record.sequence].add((record.time or "")[:10])
    return sum(len(found) > 2 for found in days.values()) > len(days) / 2


def _told_apart(records: list[Record]) -> list[Record]:
    """Bare names that repeat are different images if their addresses or sites differ: cameras all count from 1."""
    places = defaultdict(set)
    for record in records:
        if record.url or "/" not in record.file:
            places[record.file].add(record.url or record.site)
    if all(len(found) == 1 for found in places.values()):
        return records
    return [
        record._replace(file=record.url or f"{record.site}/{record.file}") if record.file in places else record
        for record in records
    ]


def _wilds_classes(source: Source) -> dict[str, str]:
    path = source.path.with_name("categories.csv")
    if not is_file(path):
        raise UserError(f"{source.path} numbers its classes, and {path}, which names them, is missing. Put it there.")
    return {row["y"]: row["name"] for _, row in Table(path, ["y", "name"]).rows(["y", "name"]) if row["y"] != "99999"}
