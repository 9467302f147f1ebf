"""The one record type. Readers turn every format into it, and nothing after them knows the format."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple

from data_prep.schema.labels import BLANK

REVIEWED = "reviewed"
"""The source of the answered frames that none of a recipe's sources has."""
_NOT_STATED = (
    "root",
    "url",
    "alias",
    "lost_a_box",
    "picture",
    "content",
    "burst",
    "doubt",
    "detected_person",
    "stored",
)
Domain = Literal["field", "clean"]
Rect = tuple[float, float, float, float]
"""x, y, width and height, from 0 to 1, in the image as it is after EXIF rotation."""


class SkipReason(StrEnum):
    """The reasons for leaving an image out that later steps act on. Any other reason is only text for the user."""

    PERSON = "shows a person"
    COPY = "copy of another image"
    NOT_PUBLIC = "not public"
    VIDEO = "video"
    WAITING = "not processed yet"


@dataclass(frozen=True, slots=True)
class Box:
    """A bounding box, in shares of the upright image."""

    rect: Rect
    label: str | None = None
    confidence: float | None = None
    origin: str = "labels"
    """Who drew it: `labels`, `detector`, or whatever the source says."""
    frame: int = 0
    """In a clip, the number of the frame that it is in."""

    def __post_init__(self) -> None:
        if self.confidence is not None and not math.isfinite(self.confidence):
            raise ValueError(f"a box has the confidence {self.confidence}")


class StoredCrops(NamedTuple):
    """The crops that a run's shards hold of one image."""

    cut: str
    has_background: bool


class Record(NamedTuple):
    """One image, and all that is known about it. A tuple, because a million are copied several times as fast."""

    file: str
    """The name that the source gives it, with forward slashes."""
    root: Path
    source: str = ""
    domain: Domain = "field"
    labels: tuple[str, ...] = ()
    """Empty if the image is unlabelled."""
    label_level: Literal["image", "sequence"] = "image"
    """A `sequence` label belongs to the burst, so this frame may not show the animal."""
    boxes: tuple[Box, ...] = ()
    detector_answer: str | None = None
    """`blank`, `person` or `vehicle` if a detector ran and found no animal."""
    detector_confidence: float | None = None
    shows_person: bool = False
    site: str | None = None
    sequence: str | None = None
    """The burst that its source gives it, or else its `burst`."""
    observation: str | None = None
    """Clean photos of one observation stay on one side of the split, and count as one in intervals."""
    time: str | None = None
    """ISO 8601. A date alone where the time of day is not known."""
    url: str | None = None
    """Where to download it from. `root` is then the folder of downloads."""
    alias: str | None = None
    """Another name that a detector's file may know it by."""
    licence: str | None = None
    credit: str | None = None
    by_machine: bool = False
    """The labels are a model's answers that nobody has reviewed."""
    split: str | None = None
    """Where the corpus's publisher, or the recipe, puts it."""
    skip: str | None = None
    """Why it is to be left out."""
    lost_a_box: bool = False
    """Whether its source gives it a box that cannot be used."""
    listed_labels: tuple[str, ...] | None = None
    """Its source's own labels, if `labels` is an answer from review."""
    is_chosen: bool = False
    """Whether that answer was asked for a reason, and not at random. It may teach, and is never scored."""
    picture: str = ""
    """A hash of what it shows, once its file has been read."""
    content: str = ""
    """A hash of its file's bytes."""
    burst: str = ""
    """The name of the frames that are decided together with it. It is empty if it has no time and no sequence."""
    doubt: str = ""
    """Why what is known of its boxes cannot be relied on."""
    detected_person: bool = False
    """Whether it was a detector that found the person."""
    stored: StoredCrops | None = None
    """Its crops, if its file has gone and they stand in for it."""

    @property
    def path(self) -> Path:
        return self.root / (download_name(self.url) if self.url else self.file)

    @property
    def name(self) -> str:
        """The record's name, which is unique within a corpus."""
        return f"{self.source}/{self.file}"

    def stated(self) -> dict[str, object]:
        """Return the fields that say what the image is, and not where.

        Those at their defaults are left out, so that a release which adds one changes no fingerprint.
        """
        usual = Record._field_defaults
        stated = {
            key: value for key, value in self._asdict().items() if key not in _NOT_STATED and value != usual.get(key)
        }
        stated["boxes"] = [
            {field.name: value for field in fields(box) if (value := getattr(box, field.name)) != field.default}
            for box in self.boxes
        ]
        return stated

    def label_of(self, box: Box | None) -> str | None:
        """Return a box's label, if it can be told. An unnamed box in a frame with two species could be either."""
        if box and box.label:
            return box.label
        return self.labels[0] if len(self.labels) == 1 else None

    def renamed(self, names: Mapping[str, str | None]) -> "Record":
        """Return a copy under new labels. One that maps to None is forgotten, and one not in `names` stays."""
        if all(names.get(label, label) == label for label in self.labels):
            return self
        labels = frame_labels(names.get(label, label) for label in self.labels)
        boxes = []
        for box in self.boxes:
            label = names.get(box.label, box.label) if box.label else None
            # A box that loses its label would take that of another animal in the frame.
            if label != BLANK and (label or not box.label or not labels):
                boxes.append(replace(box, label=label))
        return self._replace(labels=labels, boxes=tuple(boxes))

    def skipped(self, reason: str | None) -> "Record":
        """Return a copy that is marked as skipped. An earlier reason stands."""
        return self if self.skip or not reason else self._replace(skip=reason)


@dataclass(frozen=True, slots=True)
class Skipped:
    """An image that was left out, and the reason."""

    file: str
    reason: str
    source: str

    @classmethod
    def of(cls, record: Record, reason: str) -> "Skipped":
        return cls(record.file, str(reason), record.source)


def boxes_as_text(boxes: Iterable[Box]) -> str:
    """Return boxes for a table's cell: `x y width height confidence`, and a clip's frame, joined by `|`."""
    rows = (
        (*box.rect, 1.0 if box.confidence is None else box.confidence, *[box.frame] * bool(box.frame)) for box in boxes
    )
    return "|".join(" ".join(f"{number:.6g}" for number in row) for row in rows)


def boxes_in_text(cell: str) -> tuple[Box, ...]:
    """Parse what `boxes_as_text` wrote. Raises ValueError for anything else."""
    rows = [list(map(float, part.split())) for part in cell.split("|") if part.strip()]
    return tuple(
        Box((x, y, width, height), None, confidence, "detector", int(sum(frame)))
        for x, y, width, height, confidence, *frame in rows
    )


def frame_labels(labels: Iterable[str | None]) -> tuple[str, ...]:
    """Return each label once, in order of name. A frame in which anything was seen is not blank."""
    named = {label for label in labels if label}
    return tuple(sorted(named - {BLANK} or named))


def clipped(x: float, y: float, width: float, height: float) -> Rect | None:
    """Return the part of a rectangle that is inside the frame. None for a point, or one wholly outside."""
    if not all(math.isfinite(value) for value in (x, y, width, height)):
        return None
    left, top, right, bottom = max(x, 0.0), max(y, 0.0), min(x + width, 1.0), min(y + height, 1.0)
    if right <= left or bottom <= top:
        return None
    return left, top, right - left, bottom - top


def overlap(one: Sequence[float], other: Sequence[float]) -> float:
    """Return the area that two rectangles share, over that which they cover."""
    width, height = (
        max(min(one[axis] + one[axis + 2], other[axis] + other[axis + 2]) - max(one[axis], other[axis]), 0)
        for axis in (0, 1)
    )
    return width * height / max(one[2] * one[3] + other[2] * other[3] - width * height, 1e-12)


def ranked(boxes: Sequence[Box]) -> list[Box]:
    """Sort boxes with the most confident first, or else the largest. Labels play no part."""
    return sorted(boxes, key=lambda box: (-(box.confidence or 0.0), -box.rect[2] * box.rect[3], box.rect))


def download_name(url: str) -> str:
    """Return the file name for a URL. It is a hash, so that no address can choose where it is written."""
    digest = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:32]
    return f"{digest[:2]}/{digest}.jpg"


def count_reasons(reasons: Iterable[str]) -> dict[str, int]:
    """Count the reasons for skipping, commonest first, without the details that follow a colon."""
    return dict(Counter(reason.partition(":")[0] for reason in reasons).most_common())
