"""Divides a species' frames at a site into independent events, by either of camtrapR's rules."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.schema.labels import BLANK

Independence = Literal["lastRecord", "lastIndependentRecord"]
"""What a frame's distance in time is measured from, under the names of camtrapR's `deltaTimeComparedTo`."""
GAP_MINUTES = 30
USUAL_RULE: Independence = "lastRecord"


def numbered_events(records: pd.DataFrame, gap_minutes: float, rule: Independence) -> pd.DataFrame:
    """Return the records in order, each with the number of its `event` and camtrapR's `delta`.

    `records` has a row for each frame and label. An event ends when more than the gap passes.
    """
    rows = records[records["label"] != BLANK].sort_values(["site", "label", "time", "file"])
    seconds, gap = rows["time"].to_numpy("datetime64[s]").astype(np.int64), 60 * gap_minutes
    is_first = ~rows.duplicated(["site", "label"]).to_numpy()
    since = np.diff(seconds, prepend=seconds[:1])
    begins = is_first | (since > gap)
    if rule == "lastIndependentRecord":
        begins = _after_each_gap(seconds, begins, gap)
        since[begins] = np.diff(seconds[begins], prepend=seconds[:1])
    return rows.assign(event=begins.cumsum(), delta=np.where(is_first, 0, since))


def find_events(records: pd.DataFrame, gap_minutes: float, rule: Independence) -> pd.DataFrame:
    """Return an event's `site`, `label`, `start`, `end` and `frames`, its first `file`, `delta` and its number."""
    rows = numbered_events(records[["site", "label", "time", "file"]], gap_minutes, rule)
    firsts = np.flatnonzero(~rows["event"].duplicated())
    frames = np.diff(firsts, append=len(rows))
    events = rows.iloc[firsts].rename(columns={"time": "start"})
    events = events.assign(end=rows["time"].to_numpy()[firsts + frames - 1], frames=frames)
    return events[["site", "label", "start", "end", "frames", "file", "delta", "event"]]


def record_table(events: pd.DataFrame) -> pd.DataFrame:
    """Return the events in the columns of camtrapR's recordTable, with its rounding."""
    minutes = (events["delta"] / 60).round(1)
    hours, start = (minutes / 60).round(1), as_text(events["start"])
    return pd.DataFrame(
        {
            "Station": events["site"],
            "Species": events["label"],
            "DateTimeOriginal": start,
            "Date": start.str[:10],
            "Time": start.str[11:],
            "delta.time.secs": events["delta"],
            "delta.time.mins": minutes.map("{:.1f}".format),
            "delta.time.hours": hours,
            "delta.time.days": (hours / 24).round(1),
            "Directory": events["file"].str.replace(r"/?[^/]*$", "", regex=True),
            "FileName": events["file"].str.replace(r".*/", "", regex=True),
            "n_images": events["frames"],
            **events[["count", "sex", "age"]],
        }
    )


def as_text(times: pd.Series) -> pd.Series:
    """Return times as `2024-05-31 18:30:00`, even if all are at midnight."""
    return pd.Series(np.datetime_as_string(times.to_numpy("datetime64[s]")), times.index, "str").str.replace("T", " ")


def _after_each_gap(seconds: NDArray[np.int64], begins: NDArray[np.bool_], gap: float) -> NDArray[np.bool_]:
    """Also begin an event at each frame that is more than the gap after the beginning of the last."""
    marks, began = begins.tolist(), 0
    for place, moment in enumerate(seconds.tolist()):
        if marks[place] or moment - began > gap:
            marks[place], began = True, moment
    return np.array(marks, dtype=bool)
