"""Reads the times of each season's frames, and joins the seasons into one record."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.schema.labels import PERSON, SEPARATOR, common_spellings, is_person
from trainer.survey.audit import audit_order
from trainer.survey.frames import in_one_spelling, names_in, zoned_times
from trainer.survey.individuals import individuals_in

_LINES_OF_A_SEASON = 10**9


class Record(NamedTuple):
    """The frames of one season or more, with the animals in them."""

    frames: pd.DataFrame
    """Each has its `season`, its `time` by the clock if that is known, any `utc_offset`, and its `given_time`."""
    individuals: pd.DataFrame


def season_in(rows: pd.DataFrame, path: Path, day_first: bool | None) -> Record:
    """Return the frames of one table of answers, by their lines."""
    siteless = rows.index[rows["site"] == ""]
    if len(siteless):
        raise UserError(
            f"{path}, line {siteless[0]}: the site is empty, as in {len(siteless) - 1} more rows. Fill it in."
        )
    rows = rows.assign(given_time=rows["time"], season=0, **zoned_times(rows["time"], path, day_first))
    rows["audit_place"] = audit_order(rows[rows["time"].notna() & (rows["error"] == "")])
    rows["time"] = rows["time"].mask(rows["time_source"] == "file")
    if rows["time"].isna().all():
        remedy = "Write times like 2024-05-31 18:30:00."
        if (rows["time_source"] == "file").any():
            remedy = "The clips have only their files' times. If copying kept those, empty the column `time_source`."
        raise UserError(f"No row of {path} has a time of day, so there are no events. {remedy}")
    with_a_person = [cell for cell in rows["labels"].unique() if any(map(is_person, names_in(cell)))]
    is_beside = rows["shows_person"] & ~rows["labels"].isin(with_a_person)
    rows["labels"] = rows["labels"].mask(is_beside, rows["labels"] + SEPARATOR + PERSON)
    return Record(rows, individuals_in(rows, path))


def joined(seasons: Sequence[Record]) -> Record:
    """Join seasons in one spelling. A frame in several counts once: as it was answered, or as the last has it."""
    parts, individuals = [], []
    for number, season in enumerate(seasons):
        frames, first = season.frames, number * _LINES_OF_A_SEASON
        bursts = frames["burst"].mask((frames["burst"] != "") & (number > 0), frames["burst"] + f" {number + 1}")
        parts.append(frames.assign(season=number, burst=bursts).set_axis(frames.index + first))
        individuals.append(season.individuals.set_axis(season.individuals.index + first))
    frames = pd.concat(parts)
    frames["labels"], frames["prediction"] = in_one_spelling(frames["labels"], frames["prediction"])
    if len(seasons) > 1:
        frames["site"] = frames["site"].map(common_spellings(frames["site"].tolist())).astype("str")
        frames = _each_once(frames)
    return Record(frames, pd.concat(individuals))


def _each_once(frames: pd.DataFrame) -> pd.DataFrame:
    best_last = frames.sort_values("reviewed", kind="stable")
    by_name = best_last["site"] + " " + best_last["file"] + " " + best_last["time"].astype("str").fillna("")
    by_picture = best_last["picture"].where(best_last["picture"] != "", by_name)
    is_told_by_name = best_last["time"].notna() & (best_last["picture"] == "").any()
    keys = by_picture.mask(is_told_by_name, by_name)
    is_repeated = best_last["season"] != best_last.groupby(keys)["season"].transform("last")
    if is_repeated.any():
        log.info("%d frame(s) are in more than one table, and count once.", is_repeated.sum())
    return best_last[~is_repeated].sort_index()
