"""What a detector found in an image, and how that is joined to images by path."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.imaging.images import upright_size
from data_prep.imaging.media_files import UnreadableImageError, read_bytes
from data_prep.io.pairing import pair_paths
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from data_prep.schema.labels import BLANK, PERSON, VEHICLE, label_key
from data_prep.schema.records import Box, Record, clipped, download_name

CATEGORIES = {"1": "animal", "2": PERSON, "3": VEHICLE}
LEAST_CONFIDENCE = 0.01
"""Weaker boxes are not kept. Any threshold above this needs no second pass."""
Entries = list[dict[str, Any]]
"""MegaDetector's entries for one frame, each with `category` (one of CATEGORIES), `conf` and `bbox`."""


class UnpairedError(UserError):
    """A detections file lists none of the images."""


class Doubt(StrEnum):
    """The reasons why what is known of a frame's boxes cannot be relied on."""

    FAILED = "the detector failed"
    NOT_LISTED = "not in the detections"
    LOST_BOX = "a box was dropped"
    PAIRING = "its detections may be another image's"
    GENERAL_DETECTOR = "a general detector found nothing"


@dataclass(frozen=True, slots=True)
class Detected:
    """What a detector found in one image: boxes of animals or, without any, its own answer."""

    boxes: tuple[Box, ...] = ()
    """Of animals."""
    answer: str | None = None
    confidence: float | None = None
    shows_person: bool = False
    others: tuple[Box, ...] = ()
    """Labelled `person` or `vehicle`."""
    doubt: Doubt | None = None
    in_pixels: bool = False
    """Whether the boxes have yet to be divided by the image's size."""

    @classmethod
    def of(cls, boxes: Iterable[Box], strongest_rejected: float = 0.0, lost_a_box: bool = False) -> "Detected":
        """Sort a frame's boxes. Those of animals have no label."""
        every = list(boxes)
        animals, others = (tuple(box for box in every if bool(box.label) is wanted) for wanted in (False, True))
        found = cls(animals, None, None, any(box.label == PERSON for box in others), others)
        if lost_a_box:  # it may have been an animal's, so the frame has no answer
            return replace(found, doubt=Doubt.LOST_BOX)
        if animals:
            return found
        answer = min((str(box.label) for box in others), default=BLANK)
        own = (1.0 if box.confidence is None else box.confidence for box in others if box.label == answer)
        return replace(found, answer=answer, confidence=max(own, default=1 - strongest_rejected))

    def with_later(self, later: "Detected") -> "Detected":
        """Combine two entries for one image. A failure or a blank erases nothing that the other found."""
        best = max((later, self), key=lambda own: (bool(own.boxes), bool(own.others), own.doubt != Doubt.FAILED))
        return replace(best, shows_person=self.shows_person or later.shows_person)


def detections_by_file(
    records: Sequence[Record], detections: Mapping[str, Detected], path: Path
) -> dict[str, Detected]:
    """Return what the file at `path` says of each record that it lists."""
    labels = {label_key(label) for record in records for label in record.labels}
    root = records[0].root.resolve().as_posix()
    pairs = pair_paths([record.file for record in records], detections, root, labels)
    # A detector may have run on the cameras' own files, or on the folder of downloads.
    for other_name in (lambda record: record.alias, lambda record: record.url and download_name(record.url)):
        names = [(other_name(record), record.file) for record in records if record.file not in pairs.theirs]
        uses = Counter(name for name, _ in names)
        if file_of := {name: file for name, file in names if name and uses[name] == 1}:
            more = pair_paths(list(file_of), detections.keys() - set(pairs.theirs.values()))
            pairs.theirs |= {file_of[name]: theirs for name, theirs in more.theirs.items()}
            pairs.doubtful |= {file_of[name] for name in more.doubtful}
    if not pairs.theirs:
        raise UnpairedError(
            f"None of the paths in {path} matches an image: it has '{next(iter(detections), '')}' where the images "
            f"have '{records[0].file}', in {records[0].root}. Give the detections that were made for these images; "
            "if names repeat, give the very folder that the detector was given."
        )
    pairs.warn_of_doubts(path)
    found = {}
    for record in records:
        if theirs := pairs.theirs.get(record.file):
            own = _in_shares(detections[theirs], record.path) if detections[theirs].in_pixels else detections[theirs]
            found[record.file] = replace(own, doubt=Doubt.PAIRING) if record.file in pairs.doubtful else own
    _warn_of_gaps(records, found, path)
    return found


def detections_version(path: Path) -> str:
    """Return a hash that changes when a detections file is written again."""
    return fingerprint(stamp(path))


def joined(record: Record, detected: Detected) -> Record:
    """Return the record with the detector's animal boxes, unless it has boxes of its own."""
    if detected.shows_person:
        record = record._replace(shows_person=True, detected_person=True)
    if record.boxes:
        return record
    # A blank without confidence goes to review when the run is scored, as it would in `predict`.
    confidence = 0.0 if detected.doubt and detected.answer == BLANK else detected.confidence
    return record._replace(
        boxes=detected.boxes,
        detector_answer=detected.answer,
        detector_confidence=confidence,
        doubt=detected.doubt or "",
    )


def _in_shares(detected: Detected, image: Path) -> Detected:
    try:
        width, height = upright_size(read_bytes(image))
    except UnreadableImageError:
        return Detected(shows_person=detected.shows_person, doubt=Doubt.LOST_BOX)

    def scaled(boxes: tuple[Box, ...]) -> tuple[Box, ...]:
        rects = [clipped(x / width, y / height, w / width, h / height) for x, y, w, h in (box.rect for box in boxes)]
        return tuple(replace(box, rect=rect) for box, rect in zip(boxes, rects, strict=True) if rect)

    doubt = Doubt.LOST_BOX if len(animals := scaled(detected.boxes)) < len(detected.boxes) else detected.doubt
    return replace(detected, boxes=animals, others=scaled(detected.others), doubt=doubt, in_pixels=False)


def _warn_of_gaps(records: Sequence[Record], found: Mapping[str, Detected], path: Path) -> None:
    if absent := [record.file for record in records if record.file not in found]:
        caveat(
            f"{len(absent)} of {len(records)} images have no entry of their own in {path} ({name_some(absent, 3)}), "
            "so they get no box from it."
        )
    for doubt, what in ((Doubt.FAILED, "the detector failed on"), (Doubt.LOST_BOX, "a box cannot be used in")):
        if files := [file for file, detected in found.items() if detected.doubt == doubt]:
            caveat(f"In {path}, {what} {len(files)} image(s): {name_some(files, 3)}. Run the detector on them again.")
