"""Finds the bursts of a predictions table, and counts its events with the survey's own code."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.schema.bursts import Shot, burst_leaders
from data_prep.schema.labels import BLANK, SEPARATOR, is_animal
from data_prep.schema.taxonomy import Taxon
from data_prep.schema.times import parse_times
from trainer.survey.events import GAP_MINUTES, USUAL_RULE, numbered_events
from trainer.survey.frames import UNDECIDED, names_in
from trainer.survey.records import OPEN, records_of

_ISO_DATE = r"(?:19|20)\d\d-\d\d-\d\d"


def _clock_times(table: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Return each time as the clock showed it, or NaT without a time of day; and the texts that were not read."""
    # Without a site, frames that are close in time may be from different cameras.
    times = _column(table, "time").where(_column(table, "site") != "", "")
    others = times[(times != "") & ~times.str.match(_ISO_DATE)].unique().tolist()
    parsed = dict(zip(others, parse_times(others, None)[0], strict=True))
    iso = times.map(parsed).astype("str").fillna(times) if parsed else times
    usable = iso.where((iso.str.len() > 10) & iso.str.match(_ISO_DATE))
    moments = pd.to_datetime(usable.str[:19], format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)
    has_clock = bool((moments.dropna() != moments.dropna().dt.normalize()).any())  # some exports put all at midnight
    return moments.where(moments.notna() & has_clock), [text for text, found in parsed.items() if not found]


def bursts_in(table: pd.DataFrame) -> NDArray[np.int64]:
    """Return each row's burst: as the table states it, or else by its site and time. Photos go by observation."""
    is_field = table["domain"] == "field"
    names = _column(table, "burst" if "burst" in table else "sequence").where(is_field, _column(table, "observation"))
    texts = [""] * len(table)
    if "time" in table and "burst" not in table:
        times = _clock_times(table)[0]
        texts = np.where(times.notna() & is_field, np.datetime_as_string(times.to_numpy("datetime64[s]")), "").tolist()
    cameras = pd.factorize(table["domain"] + "\t" + _column(table, "source") + "\t" + _column(table, "site"))[0]
    return np.array(burst_leaders(list(map(Shot, cameras.tolist(), texts, names.tolist()))), dtype=np.int64)


def is_empty_in_a_burst(
    labels: pd.Series, is_blank: NDArray[np.bool_], bursts: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Return which frames were taken for blank, in a burst of an animal whose other frames were not.

    A burst's label is often given to all its frames, so such a frame may well be empty, and no record is lost with it.
    """
    is_found = pd.Series(~is_blank, labels.index).groupby([bursts, labels]).transform("any")
    return np.asarray(is_blank & is_found & (labels != BLANK))


class Events:
    """The events that `summarise` counts from the labels of a table's field frames, and from any answers for them."""

    def __init__(self, table: pd.DataFrame, taxa: Mapping[str, Taxon]) -> None:
        self._taxa = taxa
        frames = table[(table["domain"] == "field") & (table["label"] != "")]
        times, self.unread_times = _clock_times(frames)
        self.untimed_frames = int(times.isna().sum())
        self.has_times = bool(times.notna().any())
        if not self.has_times:  # `summarise` would count nothing, so each burst is taken for a visit of its own
            times = pd.Series(pd.to_datetime(bursts_in(frames) * 3600, unit="s"), frames.index)
        self.frames = frames[["site", "file", "label"]].assign(time=times).dropna(subset="time")
        self.true = self._numbered(self.frames.assign(labels=self.frames["label"]))
        """A row for each frame and each animal that it shows, with the number of its `event`."""

    def summarised(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Return the same for a model's decisions, or for its predictions if it has no decisions."""
        if "all_decisions" not in answers:
            return self._numbered(self.frames.assign(labels=answers["prediction"]))
        columns = answers[["decision", "decision_level", "prediction"]]
        return self._numbered(self.frames.join(columns).assign(labels=answers["all_decisions"].map(_joined_names)))

    def judged(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Return the answers, with a verdict on each true event in the row that `begins_event`.

        It `names_event` if the event's frames give one event of its species, and no event that no frame's label bears
        out. It `misses_event` if they give no animal at all. Each frame must have one label.
        """
        true = self.true[["label", "event"]]
        guessed = self._guessed(answers).merge(true, left_index=True, right_index=True, suffixes=("", "_true"))
        hits = guessed[guessed["label"] == guessed["label_true"]]
        spoiled = guessed.loc[~guessed["event"].isin(hits["event"]), "event_true"]
        times_counted = hits.groupby("event_true")["event"].nunique()
        events = true["event"].drop_duplicates()
        named = events[(events.map(times_counted) == 1) & ~events.isin(spoiled)]
        missed = events[~events.isin(guessed["event_true"])]
        return answers.assign(
            begins_event=answers.index.isin(events.index),
            names_event=answers.index.isin(named.index),
            misses_event=answers.index.isin(missed.index),
        )

    def _guessed(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Return the records with nobody checking: each frame's prediction, and whatever else is decided of it."""
        labels = answers["prediction"]
        if "all_decisions" in answers:
            is_of_classes = answers["decision_level"].isin(["label", "review"])
            labels = (labels + SEPARATOR + answers["all_decisions"].where(is_of_classes, "")).map(_joined_names)
        records = self._numbered(self.frames.assign(labels=labels))
        return records.loc[~records[OPEN], ["label", "event"]]

    def _numbered(self, frames: pd.DataFrame) -> pd.DataFrame:
        records = records_of(frames, self._taxa, GAP_MINUTES)
        wanted = [label for label in records["label"].unique() if label and (label in UNDECIDED or is_animal(label))]
        return numbered_events(records[records["label"].isin(wanted)], GAP_MINUTES, USUAL_RULE)


def _joined_names(cell: str) -> str:
    return SEPARATOR.join(names_in(cell))


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    return table[name].fillna("").astype("str") if name in table else pd.Series("", table.index, dtype="str")
