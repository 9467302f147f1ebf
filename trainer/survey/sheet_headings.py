"""Works out what each column of a table of deployments is for."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_prep.io.tables import column_key
from data_prep.schema.times import kind_of_times

PLACES = ("site", "locationName", "locationID", "station", "placename", "location", "locality", "point", "plot")
CAMERAS = ("camera", "cam", "device", "serial", "camera_id")
DEPLOYMENTS = ("deploymentID", "deployment", "card", "sd_card", "folder")
MINUTES_OF_CORRECTIONS = {
    "clock_correction_minutes": 1,
    "clock_correction_hours": 60,
    "clock_correction_seconds": 1 / 60,
}
OTHERS = {
    "latitude": ("latitude", "lat", "decimalLatitude", "lat_dd", "latitude_dd"),
    "longitude": ("longitude", "lon", "long", "lng", "decimalLongitude", "lon_dd", "long_dd", "longitude_dd"),
    "correction": tuple(MINUTES_OF_CORRECTIONS),
    "zone": ("utc_offset", "utc_offset_hours", "time_zone", "tz"),
    "has_time_issues": ("timestampIssues", "clock_issues"),
}
USUAL = (
    *(*PLACES, *CAMERAS, *DEPLOYMENTS, *(name for names in OTHERS.values() for name in names)),
    *("start", "end", "deploymentStart", "deploymentEnd", "start_date", "end_date", "Setup_date", "Retrieval_date"),
)
"""The headings by which the header is told from a title."""
_NUMBERED = r"(serial)?(name|id|code|no|nr|num|number|label)?"
_PLACE = re.compile(
    r"(camera|cam|ct)?(trap|trapping|survey|sampling|sample|grid)?"
    rf"(site|station|locat(ion)?|locality|place|point|plot|cell|(?<![a-z])trap){_NUMBERED}"
)
_CAMERA = re.compile(rf"(trail)?(camera|cam|device|serial)(trap|unit)?{_NUMBERED}")
_DEPLOYMENT = re.compile(rf"(deployment|(sd|memory)?card|folder){_NUMBERED}")
_STARTS = (
    *("start", "deploymentstart", "setup", "set", "setout", "deployed", "deployment", "deploy", "installed"),
    *("installation", "install", "placed", "activation", "activated", "started", "begin", "from", "on"),
)
_ENDS = (
    *("end", "deploymentend", "retrieval", "retrieved", "pickup", "pickedup", "collected", "collection", "removed"),
    *("removal", "takedown", "pulled", "deactivation", "stop", "stopped", "ended", "finish", "until", "to", "off"),
)
_FILLING = re.compile(r"timestamp|date|time|hour|camera|utc|gmt|local|of(?!f)|ddmmy+|mmddy+|y+mmdd|hhmm(ss)?")
_OUTAGE = r"problem|outage|malfunction|failure|fault|inactive|inoperative|offline|down|gap|notworking|broken|pause"
_BREAKDOWNS = ("failure", "failed", "malfunction", "died", "batterydied", "batterydead", "broke", "stopped", "off")
_REPAIRS = ("repair", "repaired", "fixed", "batteryreplaced", "replaced", "restarted", "resumed", "on")
_SIDES = {"from": "from|started|start|began|begin|since", "to": "to|ended|end|until|stop"}


class Names(NamedTuple):
    """The headings of the columns that name a line's place, its camera and its deployment."""

    places: list[str]
    cameras: list[str]
    deployments: list[str]


def names_among(header: Sequence[str]) -> Names:
    """Find those columns by the words of their headings. Of two places, the more usual heading comes first."""
    usual = list(map(column_key, PLACES))
    keys = {name: column_key(name) for name in header}
    ordered = sorted(keys, key=lambda name: usual.index(keys[name]) if keys[name] in usual else len(usual))
    return Names._make(
        [name for name in ordered if own.fullmatch(keys[name])] for own in (_PLACE, _CAMERA, _DEPLOYMENT)
    )


def tells_of_an_outage(heading: str) -> bool:
    """Return whether a heading has a word for a camera that was off."""
    return bool(re.search(_OUTAGE, column_key(re.sub("(?i)take ?down|download", "", heading))))


class Moment(NamedTuple):
    """The column of a date, and that of its time of day if it has one to itself."""

    date: str
    clock: str | None = None

    @property
    def is_headed_as_a_date(self) -> bool:
        return "date" in column_key(self.date) and "time" not in column_key(self.date)

    @property
    def is_in_utc(self) -> bool:
        return any(re.search("(?i)utc|gmt", name) for name in self if name)


class TimeColumns(NamedTuple):
    """When each camera was set and fetched, and when it was off in between."""

    start: Moment | None
    end: Moment | None
    outages: list[tuple[Moment | None, Moment | None]]
    unused: list[str]
    """The other columns of dates or times."""


def time_columns_of(cells: Mapping[str, Sequence[str]]) -> TimeColumns:
    """Find the moments by their headings, without words such as `date` and `time`."""
    kinds = {name: kind_of_times(own) for name, own in cells.items()}
    stems: dict[str, list[str]] = {}
    for name in cells:
        stems.setdefault(_stem(name), []).append(name)
    moments = {stem: _moment(names, kinds) for stem, names in stems.items()}

    def first_of(wanted: Sequence[str]) -> Moment | None:
        found = [moments[stem] for stem in wanted if stem in moments]
        return next((own for own in found if kinds[own.date] in ("date", "time")), found[0] if found else None)

    start, end = first_of(_STARTS), first_of(_ENDS)
    spells = dict.fromkeys(stem.rpartition(" ")[0] for stem in moments if " " in stem)
    outages = [(moments.get(f"{spell} from"), moments.get(f"{spell} to")) for spell in spells]
    spare = {stem: own for stem, own in moments.items() if own not in (start, end) and kinds[own.date]}
    breakdown, repair = (next(filter(None, map(spare.get, own)), None) for own in (_BREAKDOWNS, _REPAIRS))
    outages += [(breakdown, repair)] if breakdown else []
    used = {name for moment in (start, end, *(side for pair in outages for side in pair)) for name in moment or ()}
    return TimeColumns(start, end, outages, [name for name, kind in kinds.items() if kind and name not in used])


def _stem(heading: str) -> str:
    """Return a heading's own words. Those of an outage come as in `problem1 from`."""
    stem = _FILLING.sub("", column_key(heading).replace("offline", "down"))
    words, number = re.sub(r"\d", "", stem), "".join(re.findall(r"\d", stem))
    for side, spellings in _SIDES.items():
        outage = re.fullmatch(f"({_OUTAGE}|off|out)s?(?:{spellings})|(?:{spellings})({_OUTAGE})", words)
        if outage:
            return f"{outage[1] or outage[2]}{number} {side}"
    return stem.removesuffix("at") if stem.removesuffix("at") in (*_STARTS, *_ENDS) else stem


def _moment(names: list[str], kinds: Mapping[str, str | None]) -> Moment:
    def is_a_clock(name: str) -> bool:
        is_headed_so = re.search("time|hour", column_key(name)) and "date" not in column_key(name)
        return kinds[name] == "clock" or bool(is_headed_so and kinds[name] is None)

    dates = sorted((name for name in names if not is_a_clock(name)), key=lambda name: kinds[name] != "time") or names
    return Moment(dates[0], next((name for name in names if name != dates[0] and is_a_clock(name)), None))
