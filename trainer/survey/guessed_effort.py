"""Guesses when each camera ran from its frames alone, where there is no table of deployments."""

import numpy as np
import pandas as pd

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from trainer.survey.deployments import Placing
from trainer.survey.frames import hours

LONGEST_PAUSE = pd.Timedelta(days=30)
RESET = "its clock seems to have been reset"
_YEAR = pd.Timedelta(days=365)
_DAYS_AFTER_A_RESET = 21
"""A clock starts again on the first of January, and its camera may wait this long for an animal."""


def in_guessed_spells(frames: pd.DataFrame, utc_offset: float | None) -> Placing:
    """Give each site a spell for each run of frames without a long pause."""
    zones = frames.groupby("site")["utc_offset"].transform(lambda own: own.mode().max())
    zones = zones if utc_offset is None else pd.Series(utc_offset, frames.index)
    frames = frames[["site", "season"]].assign(time=frames["time"] + hours(zones - frames["utc_offset"]), zone=zones)
    is_reset = frames.groupby("season")["time"].transform(_is_reset).astype(bool)
    placed = frames[frames["time"].notna() & ~is_reset].sort_values(["site", "time"])
    pauses = placed.groupby("site")["time"].diff()
    placed["deployment"] = (~(pauses <= LONGEST_PAUSE)).cumsum() - 1
    spells = placed.groupby("deployment").agg(
        site=("site", "first"), start=("time", "min"), end=("time", "max"), utc_offset=("zone", "first")
    )
    caveat(
        "There is no table of deployments, so each camera is taken to have run from its first frame to its last, "
        "and one that took no frame is missing. The effort may be too low, or too high if a camera was off in between. "
        "Give --deployments."
    )
    if (is_long := pauses > LONGEST_PAUSE).any():
        named = placed["site"][is_long] + " (" + pauses[is_long].dt.days.astype("str") + " days)"
        caveat(f"Pauses of over {LONGEST_PAUSE.days} days do not count as effort: {name_some(named, 20)}.")
    spells = spells.assign(latitude=np.nan, longitude=np.nan, camera="", has_time_issues=False)
    strays = frames.drop(placed.index).assign(time=pd.NaT, reason=RESET)
    return Placing(spells.reset_index(drop=True), placed.sort_index(), strays)


def _is_reset(times: pd.Series) -> pd.Series:
    """Return which of a season's times lie over a year from its others, in the future or just after a New Year."""
    ordered = times.dropna().sort_values()
    firsts = ordered.groupby((ordered.diff() > _YEAR).cumsum()).transform("first")
    is_ahead = firsts > pd.Timestamp.now() + _YEAR
    is_after_new_year = (firsts + pd.Timedelta(days=1)).dt.day_of_year <= _DAYS_AFTER_A_RESET
    is_reset = is_ahead | (is_after_new_year & (firsts < firsts[~is_ahead].max()))
    return (is_reset & ~is_reset.all()).reindex(times.index, fill_value=False)
