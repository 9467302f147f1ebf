"""A season's answers and deployments, and the tables that follow from them."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.schema.labels import UNKNOWN, is_animal
from data_prep.schema.taxonomy import Taxon
from trainer.survey.audit import FEWEST_VISITS, VISIT_MINUTES, corrected_totals, summed
from trainer.survey.deployments import OUTSIDE, in_deployments
from trainer.survey.events import Independence, find_events, numbered_events
from trainer.survey.field_sheet import FieldSheet
from trainer.survey.guessed_effort import in_guessed_spells
from trainer.survey.individuals import of_events
from trainer.survey.occasions import LEAST_DAYS, Occasions
from trainer.survey.records import OPEN, could_be, is_vague, records_of, vague_name_fits
from trainer.survey.seasons import Record

_NO_TIME, _FILE_TIME = "no time", "only its file's time, which copying can change"


class Survey:
    """The frames that were taken during a deployment, at corrected times, and how they are counted."""

    def __init__(
        self,
        record: Record,
        sheet: FieldSheet | None,
        utc_offset: float | None,
        gap_minutes: float,
        occasion_days: int,
        rule: Independence,
        taxa: Mapping[str, Taxon],
    ) -> None:
        """Place the frames in their deployments. Whatever bears on the counts is a caveat."""
        rows, self.individuals = record
        spells, placed, strays = in_deployments(rows, sheet) if sheet else in_guessed_spells(rows, utc_offset)
        if placed.empty:
            raise UserError(
                f"No frame is within a deployment of {sheet and sheet.path}, and of just one. The first is from "
                f"{rows['time'].min()}. Correct the dates, give clock_correction_minutes, or name each folder after "
                "its deployment."
            )
        self.frames = rows.loc[placed.index].assign(**placed[["site", "time", "deployment"]])
        self.occasions = Occasions(spells, occasion_days)
        self.left_out = _left_out(rows.drop(placed.index), strays)
        """The other frames, each with its `reason`."""
        strays = strays[strays["site"].isin(spells["site"])].astype({"time": "datetime64[s]"})
        self._strays = rows.loc[strays.index].assign(
            has_a_clock=lambda own: own["time"].notna(), site=strays["site"].array, time=strays["time"].array
        )
        self.gap_minutes, self.rule, self.taxa = gap_minutes, rule, taxa

    @cached_property
    def records(self) -> pd.DataFrame:
        """A row for each frame and label, but for blanks."""
        return records_of(self.frames, self.taxa, self.gap_minutes)

    @cached_property
    def events(self) -> pd.DataFrame:
        """A row for each event, with its `count`, `count_source`, `sex` and `age`."""
        decided = self.records[~self.records[OPEN]]
        numbered = numbered_events(decided, self.gap_minutes, self.rule)
        events = find_events(decided, self.gap_minutes, self.rule)
        events = events.join(of_events(numbered, self.individuals, self.frames), on="event")
        return events.astype({"count": "Int64"}).fillna(dict.fromkeys(["count_source", "sex", "age"], ""))

    @cached_property
    def undecided_events(self) -> pd.DataFrame:
        return find_events(self.records[self.records[OPEN]], self.gap_minutes, self.rule)

    @cached_property
    def species(self) -> list[str]:
        """The animals, commonest first."""
        return list(filter(is_animal, self.events["label"].value_counts().index))

    def history(self, label: str) -> pd.DataFrame:
        """Return a label's detection history, which has no 0 where an uncounted frame may show it."""
        doubts, seen, sites = self._doubts, self._seen[label], self.occasions.effort.index
        names = [name for name in doubts["label"].unique() if self._may_be(label, name)]
        doubts = doubts[doubts["label"].isin(names) | (doubts["label"] == label)]
        # Frames whose time is lost belong after the last good one if a clock was reset, and otherwise anywhere.
        lost = doubts[doubts["time"].isna()]
        is_named = lost["label"] == label
        at_the_end = sites.isin(lost.loc[is_named | lost["has_a_clock"], "site"])
        is_the_only_record = sites.isin(lost.loc[is_named, "site"]) & ~sites.isin(seen["site"])
        unknown = (self._silent_ends & at_the_end[:, None]) | is_the_only_record[:, None]
        return self.occasions.history(seen, doubts, unknown)

    def _may_be(self, label: str, name: str) -> bool:
        if name in self._open_names:
            return could_be(label, name, self.taxa)
        return is_vague(name) and name != label and vague_name_fits(label, name, self.species)

    @cached_property
    def _open_names(self) -> set[str]:
        return set(self._doubts.loc[self._doubts[OPEN], "label"])

    @cached_property
    def _silent_ends(self) -> NDArray[np.bool_]:
        return self.occasions.after_last_frames(self.frames)

    @cached_property
    def _seen(self) -> dict[str, pd.DataFrame]:
        return dict(list(self.records[~self.records[OPEN]].groupby("label")))

    @cached_property
    def _doubts(self) -> pd.DataFrame:
        """The records that are open or vague, and those of frames that are in no deployment."""
        frames = self._strays.reset_index(drop=True)
        strays = records_of(frames, self.taxa, self.gap_minutes).join(frames["has_a_clock"])
        is_vague_record = self.records["label"].isin(list(filter(is_vague, self.species)))
        return pd.concat([self.records[self.records[OPEN] | is_vague_record].assign(has_a_clock=True), strays])

    def counts(self) -> pd.DataFrame:
        """Return the events of every label at every site, and their number in 100 camera days."""
        days = self.occasions.camera_days
        every = pd.MultiIndex.from_product([days.index, sorted(self.events["label"].unique())], names=["site", "label"])
        counts = self.events.groupby(["site", "label"]).size().reindex(every, fill_value=0).reset_index(name="events")
        counts["camera_days"] = counts["site"].map(days).astype(float)
        return counts.assign(
            per_100_days=100 * counts["events"] / counts["camera_days"].where(counts["camera_days"] >= LEAST_DAYS)
        )

    def sites(self) -> pd.DataFrame:
        """Return each site's effort, its frames, its species, and its events that are not decided."""
        sites = self.occasions.camera_days.to_frame("camera_days")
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
        audits = [corrected_totals(own, self.gap_minutes, self.rule) for _, own in frames.groupby("season")]
        size, totals = sum(size for size, _ in audits), summed([totals for _, totals in audits])
        if totals is not None and self.gap_minutes > VISIT_MINUTES:
            caveat(
                f"The audit corrects no totals, since it samples visits that are {VISIT_MINUTES} minutes apart. "
                "Lower --gap-minutes."
            )
            return size, None
        if totals is None and size > FEWEST_VISITS / 3:
            caveat(
                f"The audit has covered {size} visits, and corrected totals need {FEWEST_VISITS} in each season. "
                "Answer more of its queue."
            )
        return size, totals


def _left_out(rows: pd.DataFrame, strays: pd.DataFrame) -> pd.DataFrame:
    reasons = strays["reason"].groupby(level=0).first().reindex(rows.index).fillna(OUTSIDE)
    reasons = reasons.mask(rows["time"].isna(), _NO_TIME).mask(rows["time_source"] == "file", _FILE_TIME)
    for reason, own in rows.groupby(reasons):
        caveat(
            f"{len(own)} frame(s) at {name_some(own['site'].unique())} are left out ({reason}). "
            "left_out.csv lists them."
        )
    return rows[["file", "site"]].assign(time=rows["given_time"], decision=rows["labels"], reason=reasons)
