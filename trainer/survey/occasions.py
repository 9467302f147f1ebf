"""Effort and detection histories, by site and occasion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.errors import UserError

LEAST_DAYS = 1
"""A site with less effort than this has no rate and no absence."""
_DAY = np.timedelta64(1, "D")
_MOST_CELLS = 5 * 10**6


@dataclass(frozen=True)
class Occasions:
    """Spans of equal length, from the start of the first deployment's day to the last deployment's end."""

    spells: pd.DataFrame
    days: int

    @cached_property
    def edges(self) -> NDArray[np.datetime64]:
        first, last = self.spells["start"].min().normalize(), self.spells["end"].max()
        count = max(int(np.ceil((last - first) / (self.days * _DAY))), 1)
        if count * self.spells["site"].nunique() > _MOST_CELLS:
            raise UserError(
                f"The survey runs from {first:%Y-%m-%d} to {last:%Y-%m-%d}. Correct the clocks, "
                "or raise --occasion-days."
            )
        return np.datetime64(first, "s") + np.arange(count + 1) * self.days * _DAY

    @cached_property
    def effort(self) -> pd.DataFrame:
        """The days on which a camera ran at each site, in each occasion. Two that ran together count once."""
        spells = self.spells.sort_values(["site", "start"])
        covered_to = spells.groupby("site")["end"].cummax().groupby(spells["site"]).shift()
        start = np.fmax(spells["start"].to_numpy(), covered_to.to_numpy())[:, None]
        end = spells["end"].to_numpy()[:, None]
        days = ((np.minimum(end, self.edges[1:]) - np.maximum(start, self.edges[:-1])) / _DAY).clip(0)
        names = [f"o{number}" for number in range(1, len(self.edges))]
        return pd.DataFrame(days, spells["site"], names).groupby("site").sum()

    def dates(self) -> pd.DataFrame:
        """Return each occasion's first and last day."""
        days = self.edges.astype("datetime64[D]")
        return pd.DataFrame(
            {
                "occasion": self.effort.columns,
                "first_day": days[:-1].astype(str),
                "last_day": (days[1:] - np.timedelta64(1, "D")).astype(str),
            }
        )

    @cached_property
    def camera_days(self) -> pd.Series:
        return self.effort.sum(axis=1)

    def history(self, seen: pd.DataFrame, doubts: pd.DataFrame, unknown: NDArray[np.bool_]) -> pd.DataFrame:
        """Return 1 where a site has one of the frames that were `seen` in an occasion, and 0 where it has none.

        It is NA without effort, in the `unknown` cells, and where one of the `doubts` may be of the species.
        """
        has_run = (self.effort > 0).mul(self.camera_days >= LEAST_DAYS, axis=0).astype(bool)
        cells = np.where(has_run & ~unknown, "0", "NA")
        timed = doubts[doubts["time"].between(self.edges[0], self.edges[-1])]
        cells[self._places(timed)] = "NA"
        cells[self._places(seen)] = "1"
        return pd.DataFrame(cells, self.effort.index, self.effort.columns)

    def after_last_frames(self, frames: pd.DataFrame) -> NDArray[np.bool_]:
        """Return the cells in which a deployment had taken its last frame, and still ran."""
        last = frames.groupby("deployment")["time"].max().reindex(self.spells.index).fillna(self.spells["start"])
        start, end = (own.to_numpy("datetime64[s]")[:, None] for own in (last, self.spells["end"]))
        is_silent = np.minimum(end, self.edges[1:]) > np.maximum(start, self.edges[:-1])
        return np.asarray(pd.DataFrame(is_silent, self.spells["site"]).groupby("site").any())

    def _places(self, frames: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        occasions = np.searchsorted(self.edges[:-1], frames["time"].to_numpy("datetime64[s]"), side="right") - 1
        return self.effort.index.get_indexer(frames["site"]), occasions
