"""Places each frame in the deployment that took it, which gives its site and its true time."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.schema.labels import label_key
from trainer.survey.field_sheet import FieldSheet
from trainer.survey.frames import hours

OUTSIDE, TWO_DEPLOYMENTS = "outside every deployment", "in two deployments that differ in site or clock"
_DAY = pd.Timedelta(days=1)
_LONG_SILENCE, _NEARLY_A_YEAR, _TIMES_THE_USUAL = 30 * _DAY, 300 * _DAY, 10
_DEGREES_OF_A_SITE = 0.015
Rows = NDArray[np.intp]


class Placing(NamedTuple):
    """When the cameras ran, and where and when the frames were taken."""

    spells: pd.DataFrame
    """Each has a `site`, `start`, `end`, `utc_offset`, `camera`, `has_time_issues`, and coordinates."""
    placed: pd.DataFrame
    """The `site`, `time` and `deployment` of each frame that is in a spell, under the frame's index."""
    strays: pd.DataFrame
    """The `site` and any `time` that each other frame may have, with the `reason`. A frame may have two rows."""


def in_deployments(frames: pd.DataFrame, sheet: FieldSheet) -> Placing:
    """Place frames, whose `site` may name a place, a camera or a deployment. Some may have no `time`."""
    rows_of, sites = _frames_of_lines(frames, sheet)
    lines = sheet.lines.assign(site=sites, camera=next((sheet.names[own] for own in sheet.headings.cameras), ""))
    lines["utc_offset"] = _zones(frames, lines, rows_of, sheet)
    times = {line: _true_times(frames.iloc[rows], lines.loc[line]) for line, rows in rows_of.items()}
    lines = _with_ends(lines, times, sheet)
    spells = _without_outages(lines, sheet.outages).sort_values(["site", "start"]).reset_index(names="line")
    fits = pd.concat(_fit(times[spell.line], spell) for spell in spells.itertuples())
    nearest = fits[~(fits["apart"] > fits.groupby(level=0)["apart"].transform("min"))]
    nearest = nearest[~nearest[["site", "time"]].reset_index().duplicated().to_numpy()]
    is_inside, is_twice = nearest["apart"] == pd.Timedelta(0), nearest.index.duplicated(keep=False)
    placed = nearest[is_inside & ~is_twice].sort_index()
    _warn_of_doubts(lines, spells, placed, sheet)
    strays = nearest.assign(reason=np.where(is_inside, TWO_DEPLOYMENTS, OUTSIDE))[~is_inside | is_twice]
    # A clock that is a month out says nothing of when its frame was taken.
    return Placing(spells, placed, strays.assign(time=strays["time"].where(strays["apart"] < _LONG_SILENCE)))


def _frames_of_lines(frames: pd.DataFrame, sheet: FieldSheet) -> tuple[dict[int, Rows], pd.Series]:
    """Return the frames that each line may have taken, and each line's site."""
    keys, given = sheet.names.map(label_key), {site: label_key(site) for site in frames["site"].unique()}
    lines_named = {column: keys.groupby(column).groups for column in keys}
    columns = sorted(keys, key=lambda column: -len(set(given.values()) & set(keys[column])))
    column_of = {site: next((own for own in columns if key in lines_named[own]), None) for site, key in given.items()}
    if unknown := sorted(site for site, column in column_of.items() if column is None):
        raise UserError(
            f"{sheet.path} has no row for the site(s) {name_some(unknown)}. "
            f"Its sites are {name_some(dict.fromkeys(sheet.names[columns[0]]))}. Add the rows, or correct the names."
        )
    of_cameras = keys.drop(columns=sheet.headings.places)
    named_by = {line: {name for name in own if name and not name.isdecimal()} for line, *own in of_cameras.itertuples()}
    rows_of = defaultdict(list)
    folders = frames["file"].str.replace(r"[^/\\]*$", "", regex=True)
    for (site, folder), rows in frames.groupby(["site", folders]).indices.items():
        lines = list(lines_named[column_of[site]][given[site]])
        # Within a station's folder, a camera or a deployment may have its own.
        for part in map(label_key, folder.replace("\\", "/").split("/")):
            lines = [line for line in lines if part in named_by[line]] or lines
        for line in lines:
            rows_of[line].append(rows)
    joined = {line: np.concatenate([np.zeros(0, np.intp), *rows_of[line]]) for line in keys.index}
    return joined, _sites(sheet, columns, given)


def _sites(sheet: FieldSheet, columns: list[str], given: Mapping[str, str]) -> pd.Series:
    """Return each line's place, in the frames' spelling. If the frames name cameras, that is the finest one."""
    names, places = sheet.names, sheet.headings.places
    finest_first = sorted(places, key=lambda column: -names[column].replace("", None).nunique())
    best_first = dict.fromkeys([*(column for column in columns[:1] if column in places), *finest_first, *columns])
    sites = names[list(best_first)].replace("", None).bfill(axis=1).iloc[:, 0].fillna("")
    spelled = {label_key(site): site for site in (*sites[::-1], *given)}
    return sites.map(label_key).map(spelled)


def _zones(frames: pd.DataFrame, lines: pd.DataFrame, rows_of: Mapping[int, Rows], sheet: FieldSheet) -> pd.Series:
    """Return each line's offset from UTC. One that states none is taken to share its frames'."""
    of_frames = pd.Series({line: frames["utc_offset"].iloc[rows].mode().max() for line, rows in rows_of.items()})
    has_frames = pd.Series({line: len(rows) > 0 for line, rows in rows_of.items()})
    stated, is_guessed = lines["utc_offset"], has_frames & ~lines["is_zone_given"]
    if (is_guessed & (((stated == 0) & of_frames.isna()) | (stated.isna() & (of_frames == 0)))).any():
        caveat(
            f"Of {sheet.path} and the frames, one is in UTC and the other states no zone, so both are taken as UTC. "
            "If the cameras kept local time, give --utc-offset."
        )
    return stated.fillna(of_frames)


def _true_times(frames: pd.DataFrame, line: pd.Series) -> pd.Series:
    return frames["time"] + hours(line["utc_offset"] - frames["utc_offset"]) + line["correction"]


def _with_ends(lines: pd.DataFrame, times: Mapping[int, pd.Series], sheet: FieldSheet) -> pd.DataFrame:
    """End the deployment of a camera that was lost or failed at its last frame, and drop one that has none."""
    if len(undated := lines[lines["start"].isna()]):
        caveat(f"{sheet.path} has no start for {_lines(undated)}. Those rows add no effort, and take no frame.")
    lines = lines.drop(undated.index)
    lost = lines.index[lines["end"].isna() | lines["has_failed"]]
    for line in lost:
        start, own = lines.loc[line, "start"], times[line]
        later = [other for other in lines.index[lines["start"] > start] if times[other].index.equals(own.index)]
        taken = own[(own >= start) & ~(own >= lines.loc[later, "start"].min()) & ~(own > lines.loc[line, "end"])]
        lines.loc[line, "end"] = taken.max()
    if len(lost):
        caveat(
            f"{sheet.path} has a failed camera or no end for {_lines(lines.loc[lost])}. Each of those cameras counts "
            "as running until its last frame, and adds no effort if it has none."
        )
    if lines["end"].isna().all():
        raise UserError(f"No row of {sheet.path} has both a start and an end. Fill them in.")
    return lines.dropna(subset="end")


def _without_outages(lines: pd.DataFrame, outages: pd.DataFrame) -> pd.DataFrame:
    """Cut each outage out of its line. One without an end lasted, and a line with nothing left keeps its start."""
    spells = []
    for line, deployment in lines.iterrows():
        start, edges = deployment["start"], []
        for began, ended in outages.loc[outages.index == line].sort_values("start").itertuples(index=False):
            edges.append((start, min(began, deployment["end"])))
            start = deployment["end"] if pd.isna(ended) else max(start, ended)
        edges = [(began, ended) for began, ended in [*edges, (start, deployment["end"])] if began < ended]
        spells += [(line, *pair) for pair in edges or [(deployment["start"], deployment["start"])]]
    kept = pd.DataFrame(spells, columns=["line", "start", "end"]).set_index("line").rename_axis(None)
    return kept.astype("datetime64[s]").join(lines.drop(columns=["start", "end"]))


def _fit(times: pd.Series, spell: pd.Series) -> pd.DataFrame:
    apart = (times - times.clip(spell.start, spell.end)).abs()
    return pd.DataFrame({"site": spell.site, "time": times, "deployment": spell.Index, "apart": apart})


def _warn_of_doubts(lines: pd.DataFrame, spells: pd.DataFrame, placed: pd.DataFrame, sheet: FieldSheet) -> None:
    if lines["has_time_issues"].any():
        flagged = _lines(lines[lines["has_time_issues"]])
        caveat(f"{sheet.path} has timestampIssues for {flagged}. Their times are used, so check those clocks.")
    places = lines.groupby("site")[["latitude", "longitude"]]
    is_spread = (places.transform("max") - places.transform("min") > _DEGREES_OF_A_SITE).any(axis=1)
    if is_spread.any():
        caveat(
            f"{sheet.path} has places about a kilometre or more apart under one site, in {_lines(lines[is_spread])}. "
            "They count as one, so give each station a name of its own, or correct the coordinates."
        )
    if len(empty := lines.drop(spells.loc[placed["deployment"].unique(), "line"].unique())):
        days = (empty["end"] - empty["start"]).dt.days.astype("str")
        caveat(
            f"{sheet.path} has no frame for {_lines(empty.assign(site=empty['site'] + ', ' + days + ' days'))}. "
            "Those count as effort without any animal. If a camera did not work, or its frames are in another table, "
            "remove its row."
        )
    for deployment, times in placed.groupby("deployment")["time"]:
        spell = spells.loc[deployment]
        if doubt := _silence(times, spell.start, spell.end):
            caveat(
                f"{sheet.path}, line {spell.line}: {spell.site} {doubt}. That counts as effort, so correct the date "
                "if it is a slip, or if the camera had died."
            )


def _silence(times: pd.Series, start: pd.Timestamp, end: pd.Timestamp) -> str:
    """Say if a camera was silent at either end for far longer than between its days with frames."""
    days = times.dt.normalize().nunique()
    usual = (times.max() - times.min()) / (days - 1) if days > 2 else _NEARLY_A_YEAR
    longest = min(max(_TIMES_THE_USUAL * usual, _LONG_SILENCE), _NEARLY_A_YEAR)
    silences = {"first": times.min() - start, "last": end - times.max()}
    long = [f"{side} {silence.days} days" for side, silence in silences.items() if silence > longest]
    return f"took no frame in its {' or its '.join(long)}" if long else ""


def _lines(lines: pd.DataFrame) -> str:
    return name_some([f"line {line} ({site})" for line, site in lines["site"].items()], 30)
