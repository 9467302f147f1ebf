"""The one record type. Readers turn every format into it, and nothing after them knows the format."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from data_prep.labels import BLANK

Domain = Literal["field", "clean"]
Rect = tuple[float, float, float, float]
"""x, y, width and height, from 0 to 1, in the image as it is after EXIF rotation."""


@dataclass(frozen=True, slots=True)
class Box:
    rect: Rect
    label: str | None = None
    confidence: float | None = None
    origin: str = "labels"
    """Who drew it: `labels`, `detector`, or whatever the source says."""

    def __post_init__(self) -> None:
        if self.confidence is not None and not math.isfinite(self.confidence):
            raise ValueError(f"a box has the confidence {self.confidence}")


@dataclass(frozen=True, slots=True)
class Record:
    """One image, and all that is known about it."""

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
    observation: str | None = None
    """Clean photos of one observation stay on one side of the split, and count as one in intervals."""
    time: str | None = None

    @property
    def path(self) -> Path:
        return self.root / self.file

    @property
    def name(self) -> str:
        """Unique within a corpus."""
        return f"{self.source}/{self.file}"

    def label_of(self, box: Box | None) -> str | None:
        """What a crop shows, if that can be told: an unnamed box in a frame with two species could be either."""
        if box and box.label:
            return box.label
        return self.labels[0] if len(self.labels) == 1 else None

    def renamed(self, names: Mapping[str, str]) -> "Record":
        if all(names[label] == label for label in self.labels):
            return self
        boxes = tuple(replace(box, label=names[box.label]) if box.label else box for box in self.boxes)
        return replace(self, labels=frame_labels(names[label] for label in self.labels), boxes=boxes)


@dataclass(frozen=True, slots=True)
class Skipped:
    file: str
    reason: str
    source: str

    @classmethod
    def of(cls, record: Record, reason: str) -> "Skipped":
        return cls(record.file, reason, record.source)


def frame_labels(labels: Iterable[str | None]) -> tuple[str, ...]:
    """Each label once, in order of name. A frame in which anything was seen is not blank."""
    named = {label for label in labels if label}
    return tuple(sorted(named - {BLANK} or named))


def clipped(x: float, y: float, width: float, height: float) -> Rect | None:
    """The part of a rectangle that is inside the frame. None for a point, or one wholly outside."""
    if not all(math.isfinite(value) for value in (x, y, width, height)):
        return None
    left, top, right, bottom = max(x, 0.0), max(y, 0.0), min(x + width, 1.0), min(y + height, 1.0)
    if right <= left or bottom <= top:
        return None
    return left, top, right - left, bottom - top


def ranked(boxes: Sequence[Box]) -> list[Box]:
    """The box that answers for the image comes first: the most confident, or else the largest. Labels play no part."""
    return sorted(boxes, key=lambda box: (-(box.confidence or 0.0), -box.rect[2] * box.rect[3], box.rect))


def portable(file: str) -> str:
    return file.strip().replace("\\", "/").removeprefix("./")
