"""The reader of any table with a row for each image, or for each animal in one."""

import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from data_prep.common.caveats import Faults, caveat
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.io.tables import JoinedTable, Row, Table, column_key, is_true
from data_prep.io.user_files import is_file, is_folder, portable
from data_prep.io.web import is_url
from data_prep.schema.labels import BLANK, PERSON, is_person, label_key, parse_label, unlisted
from data_prep.schema.records import Box, Record, frame_labels
from data_prep.schema.taxonomy import Taxon, make_taxon
from data_prep.schema.times import DAY_ZERO, iso_times
from data_prep.sources.cells import BoxFaults, rect_in
from data_prep.sources.columns import Columns, choose_columns, is_count, is_marked
from data_prep.sources.dialects import (
    BLANK_TICKS,
    BOX_ROLES,
    CAMERAS,
    CAMTRAPR,
    INATURALIST,
    KNOWN_COLUMNS,
    ROLES,
    TIMELAPSE,
    WILDS,
    Dialect,
)
from data_prep.sources.locating import located
from data_prep.sources.places import Place, one_name_for_each_place
from data_prep.sources.source import Listing, Source

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test", "": None}
_PREDICTED = ("prediction", "decision", "alldecisions")
_AT_TRAINING_SITES = ("id_val", "id_test")


def open_table(source: Source) -> Table:
    """Open a source's table, looking for a header among the known columns and those that the recipe names."""
    expected = [*KNOWN_COLUMNS, *(name for names in source.columns.values() for name in names)]
    table = Table(source.path, expected)
    return JoinedTable(table, Table(source.join, [*expected, *table.header])) if source.join else table


def read_rows(source: Source, dialect: Dialect) -> Listing:
    """Read a table whose columns are named as in this dialect."""
    if dialect is WILDS and is_folder(source.path):
        source = replace(source, path=source.path / "metadata.csv")
    table = open_table(source)
    if dialect is CAMTRAPR:
        table.allow_row_names()
    columns = choose_columns(table, source, dialect)
    if table.sheets_left_out:
        caveat(
            f"The sheet(s) {name_some(table.sheets_left_out)} of {table.path} are not read. Give them the same header."
        )
    roles = columns.roles
    class_names = _wilds_classes(source) if dialect is WILDS and "label" not in source.columns else None
    records, times, lines, taxa, places = [], [], array("L"), dict[str, Taxon](), set[Place]()
    home, bad_rows, boxes = source.path.parent, Faults(), BoxFaults()
    has_sites = column_key(roles.get("site", [""])[0]) not in map(column_key, CAMERAS)
    # `predict` wrote it, so its names are a model's unless a person gave them.
    is_predicted = table.has("decision", "needs_review") and column_key(roles["label"][0]) in _PREDICTED
    for line, row in _rows(table, columns, replace(dialect, flags=(*dialect.flags, "reviewed"))):
        try:
            if class_names is not None:
                row["label"] = class_names[row["label"]]
            elif dialect is INATURALIST and not re.search(r" [x\u00d7] ", row["label"]):  # a subspecies, but no hybrid
                row["label"] = " ".join(row["label"].split()[:2])
            record = _record(home, row, dialect)
        except KeyError as error:
            raise UserError(f"{source.path}, line {line}: categories.csv has no y={error}. Use its own.") from error
        except ValueError as error:
            bad_rows.add(f"line {line}", str(error))
            continue
        if is_predicted and not is_true(row["reviewed"] if column_key(roles["label"][0]) != "prediction" else ""):
            record = record._replace(by_machine=True)
        if any(row[name] for name in BOX_ROLES) and (
            rect := boxes.read(f"line {line}", partial(rect_in, row, BOX_ROLES))
        ):
            record = record._replace(boxes=(Box(rect, record.labels[0] if len(record.labels) == 1 else None),))
        if len(record.labels) == 1 and record.labels[0] not in taxa:
            taxa[record.labels[0]] = make_taxon(row, row["scientific_name"])
        if row["latitude"]:
            places.add(Place(row["site"], has_sites, row["latitude"], row["longitude"]))
        records.append(record)
        times.append(_date_and_time(row))
        lines.append(line)
    bad_rows.report(source.path, "row(s) that cannot be used", "Correct them, or delete them.", is_fatal=not records)
    boxes.report(source.path)

    for number, time in enumerate(iso_times(times, source.day_first, source.path, lambda row: f"line {lines[row]}")):
        if time:
            records[number] = records[number]._replace(time=time)
    if "sequence" in roles and "sequence" not in source.columns and dialect is not WILDS and _numbers_frames(records):
        log.info(
            "The column %s of %s does not name bursts, so they are found from times.",
            roles.pop("sequence")[0],
            table.path,
        )
        records = [record._replace(sequence=None) for record in records]
    if dialect is TIMELAPSE and "site" not in roles and not source.site_pattern:
        log.info("%s has no site column, so each top folder counts as a site. `site_pattern` changes that.", table.path)
        records = [item._replace(site=item.file.partition("/")[0] if "/" in item.file else None) for item in records]
    if dialect is WILDS and not source.images and not source.base_url:
        source = replace(source, images=home / "train")
    records = located(_told_apart(records), source, [lambda record: f"{record.site}/{record.file}"])
    if same := one_name_for_each_place(sorted(places), source.path):
        records = [record._replace(site=same.get(record.site or "", record.site)) for record in records]
    return Listing(dialect.name, records, taxa, columns.described())


def _rows(table: Table, columns: Columns, dialect: Dialect) -> Iterator[tuple[int, Row]]:
    """Each row by role. Where a role has several columns, their cells are joined."""
    joints, roles = {"label": "|", "file": "/", "folder": "/", "site": "/"}, columns.roles
    names = [name for role_names in roles.values() for name in role_names]
    essential = [name for role in ("file", "url", "label") for name in roles.get(role, ())[:1]]
    table.require(names)
    blanks = set(map(column_key, BLANK_TICKS))
    ticks = {name: BLANK if column_key(name) in blanks else PERSON for name in columns.ticks}
    empty, literal = dict.fromkeys(ROLES, ""), roles["site"] if columns.na_is_a_site else ()
    further, unclear = [*dialect.flags, *ticks, *columns.other_names, *filter(None, [columns.genus])], Faults()
    for line, cells in table.rows(essential, [*names, *further], literal):
        row = empty | {flag: cells[flag] for flag in dialect.flags}
        for role, own in roles.items():
            row[role] = (
                cells[own[0]] if len(own) == 1 else joints.get(role, " ").join(filter(None, map(cells.get, own)))
            )
        if columns.per_species:
            row["label"] = "|".join(name for name in roles["label"] if is_marked(cells[name]))
            if odd := [name for name in roles["label"] if is_marked(cells[name]) and not is_count(cells[name])]:
                unclear.add(f"line {line}", f"{odd[0]} has '{cells[odd[0]][:20]}', which is neither a tick nor a count")
                row["label"] = "|".join(filter(is_person, row["label"].split("|")))
        elif columns.genus and cells[columns.genus] and row["label"]:
            row["label"] = f"{cells[columns.genus]} {row['label']}"
        for name, label in ticks.items():
            if (is_true if label == BLANK else is_marked)(cells[name]):
                row["label"] += f"|{label}"
        if any(is_person(cells[name]) for name in columns.other_names) and not is_person(row["label"]):
            row["label"] += f"|{PERSON}"
        yield line, row
    unclear.report(
        table.path, "row(s) whose species are unclear", "Correct them; until then, those images are unlabelled."
    )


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
    return Record(
        file or str(url),
        home,
        labels=_labels(row["label"], dialect.separators),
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
    return frame_labels(map(parse_label, re.split(f"[{separators}]", unlisted(cell))))


def _date_and_time(row: Row) -> str:
    """Beside a date, `time` may hold the clock, the clock on a spreadsheet's day zero, or both again."""
    clock = re.fullmatch(rf"{DAY_ZERO}(\d{{1,2}}:\d\d.*|)", row["time"])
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
            places[record.file].add(record.url or label_key(record.site or ""))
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
