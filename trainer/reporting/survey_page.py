"""`summary.html`: what was seen, where and when."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trainer.reporting import plots
from trainer.reporting.report import write_page
from trainer.reporting.site_map import site_map
from trainer.survey.occasions import LEAST_DAYS
from trainer.survey.sun_time import sun_hours
from trainer.survey.survey import Survey

_MOST_SPECIES, _MOST_SITES, _MOST_TICKS = 20, 200, 4
_DAYS_FOR_A_RATE = 7


def write_survey_page(target: Path, survey: Survey, title: str, caveats: Sequence[str]) -> None:
    """Write the page."""
    species, sites, spells = survey.species[:_MOST_SPECIES], survey.sites().set_index("site"), survey.occasions.spells
    events = survey.events[survey.events["label"].isin(survey.species)]
    by_site = events.groupby(["site", "label"]).size().unstack(fill_value=0).reindex(sites.index, fill_value=0)
    # One lucky event in a short deployment would set the scale of every circle and shade.
    least_days = max(LEAST_DAYS, int(min(_DAYS_FOR_A_RATE, sites["camera_days"].median())))
    rates = 100 * by_site.div(sites["camera_days"].where(sites["camera_days"] >= least_days), axis=0)
    seen = events.groupby("label").agg(
        events=("start", "size"), sites=("site", "nunique"), first=("start", "min"), last=("end", "max")
    )
    start, end = spells["start"].min(), spells["end"].max()
    of_events = spells.loc[survey.frames.loc[events.index, "deployment"]].set_axis(events.index)
    audited, totals = survey.audit
    write_page(
        target,
        "survey.html",
        title=title,
        survey=survey,
        caveats=caveats,
        species=species,
        sites=sites,
        by_site=by_site.head(_MOST_SITES),
        rates=rates,
        least_days=least_days,
        events=events,
        seen=seen.assign(most=events.groupby("label")["count"].max().fillna(0)).loc[survey.species],
        start=start,
        last_day=max(start, end - pd.Timedelta(seconds=1)),
        timeline=_timeline(spells, sites.index[:_MOST_SITES], start, end),
        map=site_map(spells),
        activity=_activity(events.reset_index(drop=True), of_events.reset_index(drop=True)),
        audited=audited,
        totals=totals,
        accumulation=plots.accumulation_plot(start, sorted(seen["first"]), end),
    )


def _timeline(spells: pd.DataFrame, sites: pd.Index, start: pd.Timestamp, end: pd.Timestamp) -> dict[str, object]:
    """Return each site's spells, and some dates, as percentages of the way through the survey."""
    length = max(end - start, pd.Timedelta(days=1))
    shares = spells.assign(left=100 * (spells["start"] - start) / length)
    shares["width"] = 100 * (spells["end"] - spells["start"]) / length
    of_site = {site: own[["left", "width"]].to_numpy().tolist() for site, own in shares.groupby("site")}
    ticks = {100 * step / _MOST_TICKS: start + length * step / _MOST_TICKS for step in range(_MOST_TICKS)}
    return {"spells": {site: of_site[site] for site in sites}, "ticks": ticks}


def _activity(events: pd.DataFrame, places: pd.DataFrame) -> dict[str, object]:
    """Count each species' events by the hour: of the sun if every site has coordinates, and otherwise of the clock."""
    is_by_the_sun = bool(places[["latitude", "longitude"]].notna().all(axis=None)) and len(events) > 0
    zones = places["utc_offset"].fillna((places["longitude"] / 15).round())
    hours = sun_hours(events["start"], places.assign(utc_offset=zones)) if is_by_the_sun else events["start"].dt.hour
    counts = {
        label: np.bincount(own.dropna().astype(int), minlength=24).tolist()
        for label, own in hours.groupby(events["label"])
    }
    return {
        "counts": counts,
        "is_by_the_sun": is_by_the_sun,
        "is_zone_guessed": bool(places["utc_offset"].isna().any()),
        "without_sunrise": int(hours.isna().sum()),
    }
