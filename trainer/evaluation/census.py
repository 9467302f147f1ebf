"""Compares the survey that a model's answers give with the one that the labels give."""

import pandas as pd

from trainer.evaluation.events import Events
from trainer.schema.results import CensusScores
from trainer.survey.records import OPEN


def census(events: Events, answers: pd.DataFrame) -> CensusScores | None:
    """Set the events that `summarise` would count from these answers beside the true ones, by species and site."""
    if events.frames.empty:
        return None
    summarised = events.summarised(answers)
    counts = {"true": _counts(events.true), "predicted": _counts(summarised[~summarised[OPEN]])}
    by_site, sites = pd.concat(counts, axis=1).fillna(0), events.frames["site"].nunique()
    has_sites = bool((events.frames["site"] != "").all())
    totals, occupied = (part.groupby(level="label").sum().sort_index() for part in (by_site, by_site > 0))
    species = {
        name: {
            "detections": {key: int(count) for key, count in row.items()}
            | {"error": row["predicted"] / row["true"] - 1 if row["true"] else None},
            "occupancy": {key: count / sites for key, count in occupied.loc[name].items()}
            | {"error": (occupied.loc[name, "predicted"] - occupied.loc[name, "true"]) / sites}
            if has_sites
            else None,
        }
        for name, row in totals.iterrows()
    }
    return {
        "added": list(totals.index[totals["true"] == 0]),
        "missed": list(totals.index[totals["predicted"] == 0]),
        "added_at_a_site": int((by_site["true"] == 0).sum()),
        "missed_at_a_site": int((by_site["predicted"] == 0).sum()),
        "present_at_a_site": int((by_site["true"] > 0).sum()),
        "untimed_frames": events.untimed_frames,
        "counts_bursts": not events.has_times,
        "is_of_decisions": "all_decisions" in answers,
        "events_to_review": int(summarised.loc[summarised[OPEN], "event"].nunique()),
        "species": species,
    }


def _counts(records: pd.DataFrame) -> pd.Series:
    return records.groupby(["label", "site"])["event"].nunique()
