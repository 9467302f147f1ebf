"""Reads boxes from a file of their own: a detector's, or COCO Camera Traps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.detection.detections import Detected, detections_by_file, joined, parse_detections
from data_prep.io.user_files import read_json
from data_prep.schema.records import Record
from data_prep.sources.coco import compact, parse_coco
from data_prep.sources.formats import unwrapped
from data_prep.sources.source import Source


def with_detections(records: Sequence[Record], path: Path, threshold: float | None = None) -> list[Record]:
    """Return the records with the boxes that the file gives them."""
    found = detections_by_file(records, read_detections(path, threshold), path)
    return [joined(record, found[record.file]) if record.file in found else record for record in records]


def read_detections(path: Path, threshold: float | None = None) -> dict[str, Detected]:
    """Return what was found in each image. The boxes of a COCO Camera Traps file serve too, without their labels."""
    path = unwrapped(Source(path)).path
    content = read_json(path, compact)
    if isinstance(content, dict) and "annotations" in content:
        return {
            record.file: Detected(tuple(replace(box, label=None) for box in record.boxes))
            for record in parse_coco(Source(path), content).records
        }
    return parse_detections(content, path, threshold)
