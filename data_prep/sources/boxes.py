"""Reads boxes from a file of their own: a detector's, or COCO Camera Traps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.detection.detections import Detected, Doubt, detections_by_file, joined
from data_prep.detection.detector_files import is_pytorch_wildlife, parse_detections
from data_prep.io.text import read_json
from data_prep.schema.labels import BLANK, PERSON, VEHICLE, is_person, is_vehicle
from data_prep.schema.records import Record
from data_prep.sources.coco import compact, parse_coco
from data_prep.sources.formats import unwrapped
from data_prep.sources.source import Source


def with_detections(
    records: Sequence[Record], path: Path, threshold: float | None = None, people: tuple[str, ...] = ()
) -> list[Record]:
    """Return the records with the boxes that the file gives them."""
    found = detections_by_file(records, read_detections(path, threshold, people), path)
    unlisted = Detected(doubt=Doubt.NOT_LISTED)
    return [joined(record, found.get(record.file, unlisted)) for record in records]


def read_detections(path: Path, threshold: float | None = None, people: tuple[str, ...] = ()) -> dict[str, Detected]:
    """Return what was found in each image. The boxes of a COCO Camera Traps file serve too, without their labels."""
    path = unwrapped(Source(path)).path
    content = read_json(path, compact)
    if isinstance(content, dict) and "annotations" in content and not is_pytorch_wildlife(content):
        return {record.file: _of_coco(record, people) for record in parse_coco(Source(path), content).records}
    return parse_detections(content, path, threshold)


def _of_coco(record: Record, people: tuple[str, ...]) -> Detected:
    def kind(label: str) -> str | None:
        return PERSON if is_person(label, people) else VEHICLE if is_vehicle(label) else None

    boxes = [replace(box, label=kind(box.label or "")) for box in record.boxes]
    found = Detected.of(boxes, lost_a_box=record.lost_a_box)
    # Such a file boxes only some of its animals, so a frame without a box is not known to be blank.
    found = replace(found, answer=None, confidence=None) if found.answer == BLANK else found
    return replace(found, shows_person=any(is_person(label, people) for label in record.labels))
