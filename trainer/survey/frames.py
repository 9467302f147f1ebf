"""Reads a table of answers, from `predict` or any other tool."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.io.tables import NOTHING, flags
from data_prep.schema.labels import SEPARATOR, UNKNOWN, common_spellings, is_person, label_key, parse_label, unlisted
from data_prep.schema.records import frame_labels
from data_prep.schema.times import has_clock, iso_times, parse_times
from trainer.inference.decisions import LABEL, REVIEW, ROLLED_UP

UNDECIDED = (REVIEW, UNKNOWN)
"""The labels of a frame that nobody has looked at, and of one that a person could not name."""
COLUMNS = (
    *("file", "site", "time", "decision", "all_decisions", "prediction", "reviewed", "shows_person"),
    *("error", "time_source", "burst", "box_coordinates", "decision_level", "decision_confidence"),
    *("person_in_burst", "copy_of", "picture", "run", "last_answer", "review_reason", "confidence", "boxes"),
)


def frames_in(table: pd.DataFrame, path: Path, people: tuple[str, ...] = ()) -> pd.DataFrame:
    """Return a row for each picture, by its line, whose `labels` are joined by `|` and whose sites have one spelling.

    `people` are the user's own words for a person. A person in one frame sets `person_in_burst` in all of its burst.
    """
    if table.empty:
        raise UserError(f"{path} has a header but no rows. Give the CSV file that `predict` wrote.")
    table = with_columns(table, COLUMNS)
    for name in ("reviewed", "shows_person", "person_in_burst"):
        table[name] = flags(table[name])
    # A decision that was corrected by hand no longer heads the list of all of them, and then stands alone.
    is_listed = table["all_decisions"].str.replace(r"\|.*", "", regex=True) == table["decision"]
    said = table["all_decisions"].where(is_listed, table["decision"])
    is_corrected = ~is_listed & (table["all_decisions"] != "") & table["decision_level"].isin(ROLLED_UP)
    table["decision_level"] = table["decision_level"].mask(is_corrected, LABEL)
    table["said"] = said
    table["labels"], table["prediction"] = in_one_spelling(said, table["prediction"])
    table["site"] = table["site"].map(common_spellings(table["site"].tolist())).astype("str")

    with_a_person = [cell for cell in table["labels"].unique() if any(is_person(own, people) for own in names_in(cell))]
    is_marked = table["shows_person"] | table["person_in_burst"] | table["labels"].isin(with_a_person)
    table["person_in_burst"] = is_marked.groupby(burst_keys(table)).transform("any")
    return table[table["copy_of"] == ""]


def with_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return a table with an empty column for each of these that it lacks."""
    return table.assign(**{name: "" for name in names if name not in table})


def burst_keys(table: pd.DataFrame) -> pd.Series:
    """Return a name for each row's burst. A row that states none is a burst of its own."""
    return table["site"] + "/" + table["burst"].where(table["burst"] != "", table["file"])


def names_in(cell: str) -> tuple[str, ...]:
    """Return each name in a cell of decisions once. A blank box says nothing beside another."""
    return frame_labels(cell.split(SEPARATOR))


def zoned_times(cells: pd.Series, path: Path, day_first: bool | None = None) -> pd.DataFrame:
    """Parse each `time` as its clock showed it, with any `utc_offset` in hours. One without a time of day is NaT."""
    texts = cells.mask(cells.isin(NOTHING), "")
    is_usual = texts.str.fullmatch(r"(19|20)\d\d-\d\d-\d\d[ T]\d\d:\d\d:\d\d")
    times = pd.to_datetime(texts.where(is_usual), format="ISO8601", errors="coerce").astype("datetime64[s]")
    others = texts[times.isna() & (texts != "")]
    found = iso_times(others.tolist(), day_first, path, lambda row: f"line {others.index[row]}", times.isna().all())
    parsed = pd.Series([time if has_clock(time) else None for time in found], others.index, "str").dropna()
    times[parsed.index] = pd.to_datetime(parsed.str[:19], format="ISO8601")
    return pd.DataFrame({"time": times, "utc_offset": utc_offsets(parsed)})


def utc_offsets(times: pd.Series) -> pd.Series:
    """Return the hours by which each ISO time is ahead of UTC, or NaN if it does not say."""
    zones = times.str[19:]
    of_zone = {zone: datetime.strptime(zone, "%z").utcoffset() for zone in zones.unique() if zone}
    return pd.to_timedelta(zones.astype(object).map(of_zone.get)) / pd.Timedelta(hours=1)


def hours(numbers: pd.Series) -> pd.Series:
    """Return spans of so many hours. An unknown number is no span."""
    return pd.to_timedelta((numbers.fillna(0) * 3600).round(), unit="s").astype("timedelta64[s]")


def is_same_time(cell: str, time: str) -> bool:
    """Return whether a cell could be this time, also after a spreadsheet has reworded it. No time tells of none."""
    if not (cell and time) or cell == time:
        return True
    readings = [parse_times([cell], day_first)[0][0] for day_first in (True, False)]
    known = [reading for reading in readings if reading]
    return not known or any(time.replace("T", " ").startswith(own.replace("T", " ")[:16]) for own in known)


def by_label(frames: pd.DataFrame, column: str = "labels") -> pd.DataFrame:
    """Return a row for each frame and label, with the frame's line as the index."""
    is_several = frames[column].str.contains(SEPARATOR, regex=False)
    names = frames.loc[is_several, column].str.split(SEPARATOR, regex=False)
    several = frames[is_several].assign(label=names).explode("label")
    return pd.concat([frames[~is_several].assign(label=frames[column]), several]).astype({"label": "str"})


def names_typed(cell: str) -> list[str]:
    """Return the names in a cell of decisions, in its order and with its repeats."""
    parts = [part for part in re.split(f"[{SEPARATOR};+]", "" if cell in NOTHING else unlisted(cell)) if part.strip()]
    return [REVIEW if label_key(part) == REVIEW else parse_label(part) or UNKNOWN for part in parts] or [REVIEW]


def in_one_spelling(*columns: pd.Series) -> list[pd.Series]:
    """Return columns of decisions with each name once, in its commonest spelling."""
    counts = pd.concat(columns).value_counts()
    names = {cell: names_typed(cell) for cell in counts.index}
    spelling = common_spellings(name for cell, count in counts.items() for name in names[cell] * min(count, 1000))
    tidy = {cell: SEPARATOR.join(frame_labels(spelling[name] for name in own)) for cell, own in names.items()}
    return [column.map(tidy).astype("str") for column in columns]
