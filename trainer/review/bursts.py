"""The bursts that can be reviewed: those of a run's own sources, or those of a season that `predict` has answered."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from data_prep.catalogue.files import Entry, contents_of, files_of, own_files, verdicts_of
from data_prep.catalogue.people import find_people
from data_prep.common.errors import UserError
from data_prep.detection.detections import Detected
from data_prep.imaging.identity import identify
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.tables import flags
from data_prep.io.user_files import is_file
from data_prep.schema.labels import BLANK
from data_prep.schema.records import Box, boxes_in_text
from trainer.inference.deciding import Reason, overrules
from trainer.inference.observation import Verdict
from trainer.inference.rows import picture_in
from trainer.project.memory import Memory
from trainer.survey.audit import audit_order
from trainer.survey.frames import burst_keys, frames_in, zoned_times

_CLEAR_MOTION = 3


class Frame(NamedTuple):
    """One image of a burst."""

    folder: Path
    name: str
    """Its path from `folder`, which is `file` unless it was downloaded. It is empty if the file has gone."""
    file: str
    picture: str
    site: str
    time: str
    boxes: tuple[Box, ...]
    """Of animals, likeliest first."""
    burst: str
    suggestion: str = ""
    review_reason: str = ""
    """Why `predict` left it undecided, if it did."""
    listed: str = ""
    """The label that its source gives it."""
    audit_place: int | None = None
    """In a season, its visit's place in the random order of the audit."""
    is_marked_in_the_table: bool = False
    """Whether the season's table says that its burst shows a person, and the run knows of none."""
    content: str = ""
    """The digest of its file."""
    detector_answer: str = ""
    detected: Detected | None = None
    species: tuple[str, ...] = ()
    """Those that the model holds it to show."""
    repeated_box: str = ""
    is_judged: bool = False
    """Whether the model has seen it for this review."""
    moved: Box | None = None
    """In an empty burst, its strongest movement, with that strength as the confidence."""
    confidence: float = 0.0
    """The model's, in its suggestion."""
    doubted: tuple[int, ...] = ()
    """The places of the boxes that the model doubts more than the others."""

    @property
    def doubted_boxes(self) -> list[Box]:
        return [box for place, box in enumerate(self.boxes) if place in self.doubted]

    def with_verdict(self, verdict: Verdict) -> "Frame":
        return self._replace(species=verdict.species, confidence=verdict.confidence or 0.0, doubted=verdict.doubted)

    @property
    def motion(self) -> float:
        return (self.moved and self.moved.confidence) or 0.0

    @property
    def outlines(self) -> tuple[Box, ...]:
        """What the page points to: its boxes, or a clear movement."""
        return (self.moved,) if self.moved and self.motion >= _CLEAR_MOTION else self.boxes

    @property
    def path(self) -> Path:
        return self.folder / (self.name or self.file)

    def is_on_disk(self) -> bool:
        """Return whether its file is there, and still holds its picture."""
        try:
            return bool(self.name) and identify(self.path).picture == self.picture
        except UnreadableImageError:
            return False


@dataclass(slots=True)
class Burst:
    """The frames that one answer is about: a burst, or those of its frames that may show something else."""

    frames: list[Frame]
    frame: Frame
    """The one with the likeliest box, which stands for them."""
    lot: str = ""
    """The least picture of the whole burst. It gives its place in the random order, whatever the files are called."""
    split: str = ""
    overruled: int = 0
    """The number of an answer that was given for other frames, and does not hold for these."""

    @property
    def review_reason(self) -> str:
        return next((frame.review_reason for frame in self.frames if frame.review_reason), "")

    @property
    def is_empty(self) -> bool:
        """Whether the detector found nothing in any of its frames."""
        return all(frame.detector_answer == BLANK for frame in self.frames)

    @property
    def audit_place(self) -> int | None:
        return min((frame.audit_place for frame in self.frames if frame.audit_place is not None), default=None)


def frame_of(entry: Entry) -> Frame:
    """Return a file of the catalogue as a frame."""
    name, detected = (entry.name or entry.file) if is_file(entry.path) else "", entry.detected
    about = (entry.picture, entry.site, entry.time, detected.boxes, entry.burst or entry.picture)
    frame = Frame(_folder(entry.folder), name, entry.file, *about, listed=entry.listed, content=entry.content)
    return frame._replace(detector_answer=entry.detector_answer, detected=detected)


_folder = cache(Path)


def own_frames(index: pd.DataFrame, memory: Memory) -> list[Frame]:
    """Return a run's own field frames. `index` is that of its shards, with their pictures."""
    frames = {entry.picture: frame_of(entry) for entry in own_files(memory.catalogue)}
    # A frame whose file has gone cannot be shown, but its crop is still used, so it can still be answered.
    gone = files_of(memory.catalogue, set(index.loc[index["domain"] == "field", "picture"]) - frames.keys())
    frames |= {entry.picture: frame_of(entry)._replace(name="") for entry in gone if entry.source}
    return list(frames.values())


def own_bursts(frames: Sequence[Frame], index: pd.DataFrame, memory: Memory) -> list[Burst]:
    """Return the bursts of a run's own frames, each with its split."""
    people, together = find_people(memory.answers), defaultdict(list)
    for frame in frames:
        is_alone = frame.repeated_box and len(frame.boxes) == 1 and frame.picture not in people.marked
        together[f"recurring box {frame.repeated_box} {frame.suggestion}" if is_alone else frame.burst].append(frame)
    crops = index[index["domain"] == "field"]
    split_of = dict(zip(crops["site"], crops["split"], strict=True))
    split_of |= dict(zip(crops["picture"], crops["split"], strict=True))
    bursts = _divided(together, people.found, memory)
    for burst in bursts:
        burst.split = split_of.get(burst.frame.picture) or split_of.get(burst.frame.site, "")
    return bursts


def season_bursts(table: pd.DataFrame, path: Path, images: Path, files: pd.Series, memory: Memory) -> list[Burst]:
    """Return the bursts of a table that is up to date. `files` has each row's file under `images`, if it is there."""
    rows = frames_in(table, path, memory.people)
    rows = rows[rows["error"] == ""]
    timed = rows.assign(time=zoned_times(rows["time"], path)["time"]).dropna(subset="time")
    rows = rows.assign(name=files, picture=rows["picture"].map(picture_in), audit_place=audit_order(timed))
    rows = rows[rows["picture"] != ""]
    people, keys = find_people(memory.answers), burst_keys(rows)
    has_a_mark = rows["picture"].isin(people.marked).groupby(keys).transform("any")
    rows = rows.assign(
        burst=rows.groupby(keys)["picture"].transform("first"),
        review_reason=rows["review_reason"].replace("", Reason.UNLIKELY).where(flags(rows["needs_review"]), ""),
        is_marked_in_the_table=rows["person_in_burst"] & ~has_a_mark,
    )
    together, contents = defaultdict(list), contents_of(memory.catalogue, rows["picture"])
    for row, key in zip(rows.itertuples(), _asked_together(rows), strict=True):
        try:
            boxes = boxes_in_text(row.box_coordinates)
        except ValueError as error:
            raise UserError(
                f"{path}, line {row.Index}: its box_coordinates are damaged. Run `fieldtune predict` again."
            ) from error
        place = None if pd.isna(row.audit_place) else int(row.audit_place)
        about = (row.picture, row.site, row.time, boxes, row.burst, row.prediction or BLANK, row.review_reason)
        content, detector_answer = contents.get(row.picture, (row.picture, ""))
        more = (place, row.is_marked_in_the_table, content, "" if boxes else detector_answer)
        together[key].append(Frame(images, row.name, row.file, *about, "", *more))
    return _divided(together, people.found, memory)


def burst_of(frames: Sequence[Frame]) -> Burst:
    """Return these frames as one question."""

    def likeliest(frame: Frame) -> tuple[bool, bool, float]:
        confidence = (frame.boxes[0].confidence or 1.0) if frame.boxes else 0.0
        return bool(frame.name), bool(frame.species), confidence

    return Burst(list(frames), max(frames, key=likeliest), min(frame.picture for frame in frames))


def _asked_together(rows: pd.DataFrame) -> pd.Series:
    """Return each row's burst. Rows that show only one recurring box, and that look alike to the model, make one."""
    is_alone = (rows["repeated_box"] != "") & ~rows["box_coordinates"].str.contains("|", regex=False)
    is_alone &= ~rows["person_in_burst"]
    return rows["burst"].mask(is_alone, "recurring box " + rows["repeated_box"] + " " + rows["prediction"])


def _divided(together: Mapping[str, list[Frame]], people: frozenset[str], memory: Memory) -> list[Burst]:
    """Part a burst's frames wherever one answer might not hold for them all."""
    pictures = (frame.picture for frames in together.values() for frame in frames if not frame.is_judged)
    verdicts = verdicts_of(memory.catalogue, pictures)

    def with_species(frame: Frame) -> Frame:
        verdict = verdicts.pop(frame.picture, None)
        return frame.with_verdict(Verdict.from_json(verdict)) if verdict else frame

    bursts: list[Burst] = []
    for frames in together.values():
        bursts += _parts(list(map(with_species, frames)), people, memory)
    return bursts


def _parts(frames: Sequence[Frame], people: frozenset[str], memory: Memory) -> Iterator[Burst]:
    species = {frame.picture: frame.species for frame in frames}
    # A frame in which the model sees no animal goes with the one that stands for the burst.
    whole = burst_of(frames)
    parts, overruled = defaultdict(list), {}
    for frame in frames:
        answer, held = memory.answers.standing(frame.picture), frame.species
        if answer and overrules(held, species.get(answer.inferred_from, ()), memory.classes_in(answer)):
            overruled[frame.picture] = answer.number
        said = answer.label if answer and frame.picture not in overruled else ""
        parts[held or whole.frame.species, frame.listed, said, frame.picture in people].append(frame)
    for own in parts.values():
        burst = burst_of(own)
        burst.lot, burst.overruled = whole.lot, overruled.get(burst.frame.picture, 0)
        yield burst
