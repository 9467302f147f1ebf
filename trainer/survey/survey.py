"""A season's answers and deployments, and the tables that follow from them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.schema.labels import UNKNOWN, is_animal
from data_prep.schema.taxonomy import Taxon
from trainer.survey.audit import FEWEST_VISITS, VISIT_MINUTES, audit_order, corrected_totals
from trainer.survey.deployments import deployments_of, in_deployments, read_deployments
from trainer.survey.events import Independence, find_events
from trainer.survey.frames import clock_times
from trainer.survey.occasions import Occasions
from trainer.survey.records import OPEN, records_of

_LONGEST_PLAUSIBLE_PAUSE = pd.Timedelta(days=365)


class Survey:
    """The frames that were taken during a deployment, at corrected times, and how they are counted."""

    def __init__(
        self,
        rows: pd.DataFrame,
        answers: Path,
        deployments: Path | None,
        gap_minutes: float,
        occasion_days: int,
        rule: Independence,
        day_first: bool | None,
        taxa: Mapping[str, Taxon],
    ) -> None:
        """Place the frames of the table `answers` in their deployments. Whatever bears on the counts is a caveat."""
        siteless = rows.index[rows["site"] == ""]
        if len(siteless):
            raise UserError(
                f"{answers}, line {siteless[0]}: the site is empty, as in {len(siteless) - 1} more rows. Fill it in."
            )
        rows = rows.assign(given_time=rows["time"], time=clock_times(rows["time"], answers, day_first), deployment=-1)
        if (timed := rows.dropna(subset="time")).empty:
            raise UserError(
                f"No row of {answers} has a time of day, so there are no events. Write times like 2024-05-31 18:30:00."
            )
        timed = timed.assign(audit_place=audit_order(timed[timed["error"] == ""]))
        if deployments:
            spells, site_of = read_deployments(deployments, rows["site"].unique().tolist(), day_first)
            timed = timed.assign(site=timed["site"].map(site_of).astype("str"))
        else:
            spells = deployments_of(timed)
            _warn_of_guessed_effort(timed)
        timed = in_deployments(timed, spells)
        if (frames := timed[timed["deployment"] >= 0]).empty:
            raise UserError(
                f"No frame of {answers} is within a deployment of {deployments}. "
                f"The first is from {timed['time'].min()}. Correct the dates, or give clock_correction_minutes."
            )
        left_out = rows.loc[rows.index.difference(frames.index), ["file", "site", "given_time", "labels", "time"]]
        left_out["reason"] = np.where(left_out.pop("time").isna(), "no time", "outside every deployment")
        for reason, own in left_out.groupby("reason"):
            caveat(
                f"{len(own)} frame(s) at {name_some(own['site'].unique())} are left out ({reason}). "
                "left_out.csv lists them."
            )
        if by_file := (frames["time_source"] == "file").sum():
            caveat(f"{by_file} clip(s) hold no time, so their files' times are used. Copying may have changed those.")
        self.frames, self.occasions = frames, Occasions(spells, occasion_days)
        self.left_out = left_out.set_axis(["file", "site", "time", "decision", "reason"], axis=1)
        """The other frames, each with its `reason`."""
        self.gap_minutes, self.rule, self.taxa = gap_minutes, rule, taxa

    @cached_property
    def records(self) -> pd.DataFrame:
        """A row for each frame and label, but for blanks."""
        return records_of(self.frames, self.taxa, self.gap_minutes)

    @cached_property
    def events(self) -> pd.DataFrame:
        return find_events(self.records[~self.records[OPEN]], self.gap_minutes, self.rule)

    @cached_property
    def undecided_events(self) -> pd.DataFrame:
        return find_events(self.records[self.records[OPEN]], self.gap_minutes, self.rule)

    @cached_property
    def species(self) -> list[str]:
        """The animals, commonest first."""
        return list(filter(is_animal, self.events["label"].value_counts().index))

    def counts(self) -> pd.DataFrame:
        """Return the events of every label at every site, and their number in 100 camera days."""
        days = self.occasions.effort.sum(axis=1)
        every = pd.MultiIndex.from_product([days.index, sorted(self.events["label"].unique())], names=["site", "label"])
        counts = self.events.groupby(["site", "label"]).size().reindex(every, fill_value=0).reset_index(name="events")
        counts["camera_days"] = counts["site"].map(days).astype(float)
        return counts.assign(
            per_100_days=100 * counts["events"] / counts["camera_days"].where(counts["camera_days"] > 0)
        )

    def sites(self) -> pd.DataFrame:
        """Return each site's effort, its frames, its species, and its events that are not decided."""
        sites = self.occasions.effort.sum(axis=1).to_frame("camera_days")
        undecided = self.undecided_events
        columns = {
            "frames": self.frames["site"].value_counts(),
            "species": self.events[self.events["label"].isin(self.species)].groupby("site")["label"].nunique(),
            "review_events": undecided.loc[undecided["label"] != UNKNOWN, "site"].value_counts(),
            "unknown_events": undecided.loc[undecided["label"] == UNKNOWN, "site"].value_counts(),
        }
        return sites.assign(**columns).fillna(0).astype(dict.fromkeys(columns, int)).reset_index()

    @cached_property
    def audit(self) -> tuple[int, pd.DataFrame | None]:
        """The number of audited visits, and the corrected totals if there are any."""
        frames = self.frames.dropna(subset="audit_place")
        if not frames["reviewed"].any():
            return 0, None
        size, totals = corrected_totals(frames, self.gap_minutes, self.rule)
        if totals is not None and self.gap_minutes > VISIT_MINUTES:
            caveat(
                f"The audit corrects no totals, since it samples visits that are {VISIT_MINUTES} minutes apart. "
                "Lower --gap-minutes."
            )
            return size, None
        if totals is None and size > FEWEST_VISITS / 3:
            caveat(
                f"The audit has covered {size} visits, and corrected totals need {FEWEST_VISITS}. "
                "Answer more of its queue."
            )
        return size, totals


def _warn_of_guessed_effort(frames: pd.DataFrame) -> None:
    caveat(
        "There is no table of deployments, so each camera is taken to have run from its first frame to its last, "
        "and one that took no frame is missing. That understates the effort. Give --deployments."
    )
    ordered = frames.sort_values(["site", "time"])
    if len(sites := ordered.loc[ordered.groupby("site")["time"].diff() > _LONGEST_PLAUSIBLE_PAUSE, "site"].unique()):
        caveat(
            f"Over a year passes between two frames at {name_some(sites)}. If a clock was reset, "
            "that effort is far too high."
        )
