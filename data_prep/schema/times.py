"""Parses capture times."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

from dateutil import parser

from data_prep.common.caveats import Faults

_DATE_AND_CLOCK = re.compile(r"(\d{4}:\d\d:\d\d|.*?)(?:[ T_,]+(\d{1,2}:\d\d.*))?")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})[-/.] ?(\d\d|\d{4})")
DAY_ZERO = r"(?:(?:1899|1900|1970)-\d\d-\d\d[ T])?"
"""What a spreadsheet may put before a time of day."""
_CELLS_JUDGED = 200
_YEARS = range(1900, 2101)
_SPREADSHEET_SERIAL = re.compile(r"\d{5}([.,]\d+)?")


def iso_times(
    texts: Sequence[str | None],
    day_first: bool | None,
    path: Path,
    place_of: Callable[[int], str],
    needed: bool = False,
    keeps_midnight: bool = False,
) -> list[str | None]:
    """Return one file's times in ISO 8601. `place_of` says where in the file the text of that number is.

    Those that cannot be read are None, with a caveat. If they are `needed` and none can be read, that is an error.
    """
    times, order = parse_times(texts, day_first, keeps_midnight)
    unclear, unread = Faults(), Faults()
    for number, (text, found) in enumerate(zip(texts, times, strict=True)):
        if text and not found:
            if order is None and any_time(text, True) != any_time(text, False):
                unclear.add(
                    place_of(number), f"in '{text[:40]}', it is not clear whether the day or the month comes first"
                )
            else:
                unread.add(place_of(number), f"'{text[:40]}' is not a time from {_YEARS[0]} to {_YEARS[-1]}")
    instead = "" if needed else " Until then, those images take their times from EXIF."
    unclear.report(
        path,
        "date(s) in doubt",
        f"Set the source's `day_first`, or give --day-first or --no-day-first.{instead}",
        needed,
    )
    remedy = f"Write them like 2024-05-31 18:30:00.{instead}"
    unread.report(path, "time(s) that cannot be read", remedy, needed and not any(times))
    return times


def parse_times(
    texts: Sequence[str | None], day_first: bool | None, keeps_midnight: bool = False
) -> tuple[list[str | None], bool | None]:
    """Return the times, and whether the day was taken to come first.

    Times that are all at midnight become dates, unless `keeps_midnight`.
    """
    times = [_from_iso(text) if text else None for text in texts]
    if others := {text for text, found in zip(texts, times, strict=True) if text and not found}:
        day_first = _infer_day_first(others) if day_first is None else day_first
        parsed = {text: any_time(text, day_first) for text in others}
        times = [found or parsed.get(text or "") for text, found in zip(texts, times, strict=True)]
    times = [found if is_plausible(found) else None for found in times]
    if not keeps_midnight and all(not has_clock(found) or found[11:19] == "00:00:00" for found in times if found):
        times = [found and found[:10] for found in times]  # the export dropped the time of day
    return times, day_first


def any_time(text: str, day_first: bool | None = None) -> str | None:
    """Parse one time in any usual spelling to ISO 8601, or return None."""
    if _SPREADSHEET_SERIAL.fullmatch(text):
        return _iso(datetime(1899, 12, 30) + timedelta(seconds=round(float(text.replace(",", ".")) * 86400)))
    match = _DATE_AND_CLOCK.fullmatch(text[:64])
    if not match or not (day := _date(match[1], day_first)):
        return None
    if not match[2]:
        return day.isoformat()
    clock = _clock(match[2])
    return _iso(datetime.combine(day, clock)) if clock else None


def kind_of_times(cells: Iterable[str]) -> Literal["time", "date", "clock"] | None:
    """Return what a column is full of: dates with times of day, dates alone, times of day alone, or none of those."""
    texts = list(islice(filter(None, cells), _CELLS_JUDGED))
    kinds = Counter(map(_kind_of_time, texts))
    if not texts or kinds[None] > 0.1 * len(texts):
        return None
    return "clock" if kinds["clock"] else "time" if kinds["time"] else "date"


def is_plausible(iso: str | None) -> bool:
    """Return whether an ISO time is in a year when a camera could have run. Programs write 0001 for no time."""
    return iso is not None and iso[:4].isdecimal() and int(iso[:4]) in _YEARS


def has_clock(iso: str | None) -> bool:
    """Return whether an ISO time is plausible, and has more than a date."""
    return iso is not None and len(iso) > 10 and is_plausible(iso)


def has_zone(iso: str) -> bool:
    """Return whether an ISO time has an offset from UTC."""
    return len(iso) > 19


def _kind_of_time(text: str) -> str | None:
    if re.match(rf"{DAY_ZERO}\d{{1,2}}:\d\d(:\d\d)?\D*$", text):
        return "clock"
    if len(re.findall(r"[^\W_]+", text[:64])) < 3:  # a number or a code may pass for a date
        return None
    found = _from_iso(text) or any_time(text, True) or any_time(text, False)
    return None if not (found and is_plausible(found)) else "time" if found[11:19] not in ("", "00:00:00") else "date"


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
    except (ValueError, ArithmeticError):
        return None
    return one.date() if one == other else None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> time | None:
    # dateutil would take UTC+2 for two hours behind, as POSIX does.
    text = re.sub(r"(?i) ?\(?(?:UTC|GMT) ?([+-]\d[\d:]*)\)?$", r" \1", text)
    try:
        return time.fromisoformat(text.replace(" UTC", "Z"))
    except ValueError:
        try:
            # A zone's name alone, such as CST, may stand for several offsets.
            return parser.parse(text, tzinfos=lambda _, offset: offset).timetz()
        except (ValueError, ArithmeticError):
            return None
