"""Reads a table of deployments, and names every slip in it with its line."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from data_prep.common.errors import UserError
from data_prep.io.tables import WORKBOOK_SUFFIXES, Table, column_key, flags, to_number
from data_prep.io.user_files import is_folder
from data_prep.schema.times import DAY_ZERO, iso_times
from trainer.survey.frames import hours, utc_offsets
from trainer.survey.sheet_headings import (
    MINUTES_OF_CORRECTIONS,
    OTHERS,
    USUAL,
    Moment,
    Names,
    names_among,
    time_columns_of,
)
from trainer.survey.sheet_remarks import failed_cameras, refuse_what_is_misread, warn_of_unused, with_spans_apart

_DAY = pd.Timedelta(days=1)
_NEVER = re.compile(r"(?i)[-?]+|\D*(stolen|lost|missing|destroyed|unknown|none|ongoing|active|not |never)\D*")
"""What people write in place of a date that does not exist."""


@dataclass(frozen=True)
class FieldSheet:
    """A table of deployments. Each frame of this is indexed by the line in the file."""

    path: Path
    names: pd.DataFrame
    """The cells that name a place, a camera or a deployment."""
    headings: Names
    lines: pd.DataFrame
    """`start` and `end` by local time, which may be missing; `utc_offset`, `correction`, `has_time_issues`,
    `has_failed`, and coordinates."""
    outages: pd.DataFrame
    """Each one's `start`, and its `end` if the camera came back."""


def read_field_sheet(path: Path, day_first: bool | None, utc_offset: float | None) -> FieldSheet:
    """Read the table, or a Camtrap DP's. `utc_offset` is that of the cameras' clocks, if the table gives none."""
    if is_folder(path) or path.suffix == ".json":
        path = (path if is_folder(path) else path.parent) / "deployments.csv"
    table = Table(path, USUAL)
    of_names = names_among(table.header)
    names = [*of_names.places, *of_names.cameras, *of_names.deployments]
    others = {role: name for role, spellings in OTHERS.items() if (name := table.first_of(*spellings))}
    headings = list(dict.fromkeys([*names, *others.values(), *filter(column_key, table.header)]))
    if not (rows := dict(table.rows([], headings, literal=names))):
        raise UserError(f"{path} has a header but no rows. Give one row for each time that a camera was set.")
    cells = pd.DataFrame(rows.values(), index=list(rows))
    taken = set(map(column_key, [*names, *others.values()]))
    rest = with_spans_apart(cells[[name for name in headings if column_key(name) not in taken]])
    columns = time_columns_of({name: [cell for cell in rest[name] if not _NEVER.fullmatch(cell)] for name in rest})
    if not (names and columns.start and columns.end):
        raise UserError(f"{path} needs the columns site, start and end; its header has {table.describe_header()}.")
    sides = [side for outage in columns.outages for side in outage]
    moments = [columns.start, columns.end, *sides]
    used = [name for moment in moments for name in moment or () if name]
    table.require([*names, *others.values(), *filter(table.has, used)])
    unused = rest.drop(columns=used)
    refuse_what_is_misread(path, unused, columns.unused, "correction" in others)
    warn_of_unused(path, unused, columns.unused, of_names)

    texts = _times(rest, moments, path, day_first)
    lines = pd.DataFrame(dict.fromkeys(("latitude", "longitude", "correction"), np.nan), cells.index)
    lines = lines.assign(**{role: _numbers(cells[others[role]], path, role) for role in lines if role in others})
    minutes = lines["correction"].fillna(0) * MINUTES_OF_CORRECTIONS.get(others.get("correction", ""), 1)
    lines["correction"] = pd.to_timedelta(minutes, unit="min").dt.round("s")
    lines["has_failed"] = failed_cameras(unused)
    lines["has_time_issues"] = flags(cells[others["has_time_issues"]]) if "has_time_issues" in others else False
    zones = _zones(cells[others["zone"]], texts[0], path) if "zone" in others else pd.Series(np.nan, cells.index)
    lines["is_zone_given"] = zones.notna() | (utc_offset is not None)
    lines["utc_offset"] = zones.fillna(utc_offsets(texts[0]) if utc_offset is None else utc_offset)
    start, end, *of_outages = (
        _local(own, lines["utc_offset"], is_end=place % 2 == 1) for place, own in enumerate(texts)
    )
    lines = lines.assign(start=start, end=end)
    pairs = zip(of_outages[::2], of_outages[1::2], strict=True)
    periods = [pd.DataFrame({"start": began, "end": ended}) for began, ended in pairs]
    outages = pd.concat([lines[["start", "end"]].head(0), *periods]).dropna(how="all")
    # Camtrap DP may leave out a location. In a field sheet, an empty cell may mean the same as above.
    needed = of_names.places if of_names.places and not table.has("deploymentStart") else names
    _refuse_slips(path, cells[needed if (cells[needed] != "").any(axis=None) else names], lines, outages)
    return FieldSheet(path, cells[names], of_names, lines, outages)


def _times(cells: pd.DataFrame, moments: list[Moment | None], path: Path, day_first: bool | None) -> list[pd.Series]:
    """Return each moment in ISO 8601. They are parsed together, since one date may settle the order of another."""
    is_a_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    texts = [_text(row, moment, is_a_workbook) for moment in moments for _, row in cells.iterrows()]

    def place_of(number: int) -> str:
        return f"line {cells.index[number % len(cells)]}"

    parsed = iso_times(texts, day_first, path, place_of, needed=True, keeps_midnight=True)
    for number in (number for number, text in enumerate(texts) if text and not parsed[number]):
        raise UserError(f"{path}, {place_of(number)}: '{texts[number]}' is not a date. Write it like 2024-05-31 18:30.")
    return [pd.Series(own, cells.index, "str").fillna("") for own in np.reshape(np.array(parsed), (len(moments), -1))]


def _text(row: pd.Series, moment: Moment | None, is_a_workbook: bool) -> str:
    if moment is None or _NEVER.fullmatch(date := row[moment.date]) or not date:
        return ""
    if date.isdecimal() and len(date) == 5:  # a spreadsheet's number for a date
        date = f"{pd.Timestamp('1899-12-30') + int(date) * _DAY:%Y-%m-%d}"
    clock = _clock(row[moment.clock]) if moment.clock else ""
    if clock or is_a_workbook or moment.is_headed_as_a_date:  # workbooks and exports hold a date as its midnight
        date = re.sub(r"[ T]0?0:00(:00)?$", "", date)
    text = date if ":" in date or not clock else f"{date} {clock}"
    return f"{text}Z" if moment.is_in_utc and re.search(r":\d\d$", text) and not re.search(r":.*[+-]", text) else text


def _clock(cell: str) -> str:
    """Return a time of day with a colon, from spellings such as 1830, 18h30, 6 pm, or a spreadsheet's 0.77083."""
    cell = re.sub(f"^{DAY_ZERO}", "", cell)
    if _NEVER.fullmatch(cell):
        return ""
    if re.fullmatch(r"0[.,](\d|\d{3,}|[27]5)", cell):
        minutes = min(round(to_number(cell) * 24 * 60), 24 * 60 - 1)
        return f"{minutes // 60}:{minutes % 60:02d}"
    cell = re.sub(r"^(\d\d?\.\d)$", r"\g<1>0", cell)  # a spreadsheet drops the last digit of 14.30
    parts = re.fullmatch(r"(?i)(\d{1,2})[h.]?(\d\d)? ?(?:h|([ap]m))?", cell)
    return f"{parts[1]}:{parts[2] or '00'} {parts[3] or ''}".strip() if parts else cell


def _local(times: pd.Series, utc_offset: pd.Series, is_end: bool) -> pd.Series:
    """Return times by the cameras' own zone. A date alone stands for that whole day."""
    moments = pd.to_datetime(times.str[:19].replace("", None), format="ISO8601").astype("datetime64[s]")
    moments += hours(utc_offset - utc_offsets(times))
    return moments.mask(is_end & (times.str.len() == 10), moments + _DAY)


def _zones(cells: pd.Series, starts: pd.Series, path: Path) -> pd.Series:
    """Return hours ahead of UTC. A named zone is taken as it was at the start, since cameras keep no summer time."""
    zones = pd.Series(np.nan, cells.index)
    for line, cell in cells[(cells != "") & (starts != "")].items():
        offset = re.fullmatch(r"(?i)(?:UTC|GMT|Z)? ?(?:([+-]?)(\d\d?(?:[.,]\d+)?)(?::?(\d\d))?)?", cell)
        try:
            if offset:
                zones[line] = (to_number(offset[2] or "0") + int(offset[3] or 0) / 60) * (-1 if offset[1] == "-" else 1)
            else:
                start = datetime.fromisoformat(starts[line][:19])
                zones[line] = ZoneInfo(cell).utcoffset(start) / pd.Timedelta(hours=1)
        except (KeyError, OSError, ValueError):
            zones[line] = np.inf
        if not abs(zones[line]) <= 14 or zones[line] % 0.25:
            raise UserError(
                f"{path}, line {line}: '{cell}' is not a time zone. Write hours ahead of UTC, as in -7 or +5:30."
            )
    return zones


def _numbers(cells: pd.Series, path: Path, role: str) -> pd.Series:
    most, numbers = {"latitude": 90, "longitude": 180}.get(role, 10**8), pd.Series(np.nan, cells.index)
    for line, cell in cells[cells != ""].items():
        if role == "correction" and re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", cell):
            raise UserError(
                f"{path}, line {line}: '{cell}' may be minutes or thousands of them. Write whole minutes, "
                "without a separator."
            )
        try:
            numbers[line] = to_number(cell)
        except ValueError:
            numbers[line] = np.inf
        if not abs(numbers[line]) <= most:
            unit = "minutes" if role == "correction" else "decimal degrees"
            raise UserError(f"{path}, line {line}: the {role} '{cell}' is not a number of {unit}. Correct it.")
    return numbers


def _refuse_slips(path: Path, names: pd.DataFrame, lines: pd.DataFrame, outages: pd.DataFrame) -> None:
    around = lines.loc[outages.index]
    slips = {
        "it names no site": (names == "").all(axis=1) & lines["start"].notna(),
        "it has an end, and no start": lines["start"].isna() & lines["end"].notna(),
        "its end is not after its start, so they may be swapped": lines["end"] <= lines["start"],
        "an outage has an end, and no start": outages["start"].isna(),
        "an outage does not end after it starts, so its dates may be swapped": outages["end"] <= outages["start"],
        "an outage lies outside the deployment, so its year may be wrong": (outages["start"] > around["end"])
        | (outages["end"] < around["start"]),
    }
    found = [f"line {line}: {slip}" for slip, is_so in slips.items() for line in is_so.index[is_so]]
    if found:
        raise UserError(f"{path}, {'; '.join(found[:20])}. Correct {'that' if len(found) == 1 else 'those'}.")
