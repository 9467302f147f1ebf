"""Parses capture times, and groups frames into bursts by them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from pathlib import Path

from dateutil import parser

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.schema.records import BURST_GAP_SECONDS, Record

_DATE_AND_CLOCK = re.compile(r"(\d{4}:\d\d:\d\d|.*?)(?:[ T_,]+(\d{1,2}:\d\d.*))?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d\d|\d{4})")
_SPREADSHEET_SERIAL = re.compile(r"\d{5}([.,]\d+)?")


def iso_times(
    texts: Sequence[str | None], day_first: bool | None, path: Path, needed: bool = False
) -> list[str | None]:
    """Return one file's times in ISO 8601.

    Those that cannot be read are None, with a warning, or an error if they are `needed`.
    """
    times, order = parse_times(texts, day_first)
    if unread := sorted({text for text, found in zip(texts, times, strict=True) if text and not found}):
        _complain(path, unread, order, needed)
    return times


def parse_times(texts: Sequence[str | None], day_first: bool | None) -> tuple[list[str | None], bool | None]:
    """Return the times, and whether the day was taken to come first."""
    times = [_from_iso(text) if text else None for text in texts]
    if others := {text for text, found in zip(texts, times, strict=True) if text and not found}:
        day_first = _infer_day_first(others) if day_first is None else day_first
        parsed = {text: _from_any(text, day_first) for text in others}
        times = [found or parsed.get(text or "") for text, found in zip(texts, times, strict=True)]
    if all(not has_clock(found) or found[11:19] == "00:00:00" for found in times if found):
        times = [found and found[:10] for found in times]  # the export dropped the time of day
    return times, day_first


def any_time(text: str) -> str | None:
    """Parse one time in any usual spelling to ISO 8601, or return None."""
    return _from_any(text, None)


def has_clock(iso: str | None) -> bool:
    """Return whether an ISO time has more than a date."""
    return iso is not None and len(iso) > 10


def has_zone(iso: str) -> bool:
    """Return whether an ISO time has an offset from UTC."""
    return len(iso) > 19


def instant(iso: str) -> float:
    """Return seconds on one scale, whatever the zone. A time without a zone is taken as it stands."""
    moment = datetime.fromisoformat(iso)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def with_bursts(records: Sequence[Record]) -> list[Record]:
    """Give a burst to each field frame that has none.

    A frame joins the one before it at its site, if that is at most a minute older.
    """
    timed = defaultdict(list)
    for number, record in enumerate(records):
        if record.domain == "field" and not record.sequence and record.time and has_clock(record.time):
            timed[record.source, record.site or record.file.rpartition("/")[0]].append((instant(record.time), number))
    grouped = list(records)
    for (_, place), frames in timed.items():
        burst, before = "", -float("inf")
        for moment, number in sorted(frames):
            if moment - before > BURST_GAP_SECONDS:
                burst = f"{place} {records[number].time}".strip()
            grouped[number], before = records[number]._replace(sequence=burst), moment
    return grouped


def _iso(moment: datetime) -> str:
    return moment.isoformat(" ", "seconds")


def _from_iso(text: str) -> str | None:
    try:
        found = _iso(datetime.fromisoformat(text))
    except ValueError:
        return None
    return found[:10] if len(text) <= 10 else text if found == text else found


def _infer_day_first(texts: set[str]) -> bool | None:
    """None if nothing settles it, or if the dates disagree."""
    evidence, dotted = set(), False
    for text in texts:
        if match := _YEAR_LAST.match(text):
            first, second = int(match[1]), int(match[3])
            dotted |= match[2] == "."
            if max(first, second) > 12:
                evidence.add(first > 12)
    if len(evidence) == 1:
        return evidence.pop()
    return True if dotted and not evidence else None  # no country writes month.day.year


def _from_any(text: str, day_first: bool | None) -> str | None:
    if _SPREADSHEET_SERIAL.fullmatch(text):
        return _iso(datetime(1899, 12, 30) + timedelta(seconds=round(float(text.replace(",", ".")) * 86400)))
    match = _DATE_AND_CLOCK.fullmatch(text[:64])
    if not match or not (day := _date(match[1], day_first)):
        return None
    if not match[2]:
        return day.isoformat()
    clock = _clock(match[2])
    return _iso(datetime.combine(day, clock)) if clock else None


@lru_cache(maxsize=2**14)
def _date(text: str, day_first: bool | None) -> date | None:
    try:
        if match := _YEAR_LAST.fullmatch(text):
            first, second, year = int(match[1]), int(match[3]), int(match[4])
            if day_first is None and first != second:
                return None
            day, month = (first, second) if day_first else (second, first)
            return date(year if year > 99 else year + (2000 if year < 70 else 1900), month, day)
        # dateutil fills in what is missing, so only a whole date comes out the same under two defaults.
        defaults = datetime(2000, 1, 1), datetime(2004, 3, 3)
        one, other = (parser.parse(text.replace(":", "-"), default=default, ignoretz=True) for default in defaults)
    except (ValueError, OverflowError):
        return None
    return one.date() if one == other else None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> time | None:
    try:
        return time.fromisoformat(text.replace(" UTC", "Z"))
    except ValueError:
        try:
            return parser.parse(text, ignoretz=True).time()
        except (ValueError, OverflowError):
            return None


def _complain(path: Path, unread: list[str], day_first: bool | None, needed: bool) -> None:
    if day_first is None and (unclear := next(filter(_YEAR_LAST.match, unread), None)):
        problem = f"{path} has dates such as '{unclear}', and it is not clear whether the day or the month comes first"
        remedy = "Set the source's `day_first` to true or false."
    else:
        problem = f"{path} has {len(unread)} time(s) that cannot be read, such as '{unread[0][:40]}'"
        remedy = "Write them like 2024-05-31 18:30:00."
    if needed:
        raise UserError(f"{problem}. {remedy}")
    log.warning("%s, so those images take their times from EXIF. %s", problem, remedy)
