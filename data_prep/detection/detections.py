"""A detector's boxes, read from MegaDetector or SpeciesNet JSON and joined to images by path."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.pairing import below_the_shared_folder, match_paths
from data_prep.io.user_files import portable
from data_prep.schema.labels import BLANK, PERSON, VEHICLE, is_person, is_vehicle, parse_label
from data_prep.schema.records import Box, Record, clipped, download_name

CATEGORIES = {"1": "animal", "2": PERSON, "3": VEHICLE}
_THRESHOLD = 0.2
_V4_THRESHOLD = 0.8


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


def detections_by_file(
    records: Sequence[Record], detections: Mapping[str, Detected], path: Path
) -> dict[str, Detected]:
    """Return what the file at `path` says of each record that it lists."""
    matches = match_paths([record.file for record in records], detections, records[0].root.resolve().name)
    # A detector may have run on the cameras' own files, or on the folder of downloads.
    for other_name in (lambda record: record.alias, lambda record: record.url and download_name(record.url)):
        names = [(other_name(record), record.file) for record in records if record.file not in matches]
        uses = Counter(name for name, _ in names)
        if file_of := {name: file for name, file in names if name and uses[name] == 1}:
            found = match_paths(list(file_of), detections.keys() - set(matches.values()))
            matches |= {file_of[name]: theirs for name, theirs in found.items()}
    matches = matches or below_the_shared_folder([record.file for record in records], detections, path)
    if not matches:
        raise UserError(
            f"None of the paths in {path} matches an image: it has '{next(iter(detections), '')}' where the images "
            f"have '{records[0].file}'. Give the detections that were made for these images; if names repeat, "
            "give the very folder that the detector was given."
        )
    if absent := len(records) - len(matches):
        log.warning(
            "%d of %d images have no entry of their own in %s, so they get no box from it.", absent, len(records), path
        )
    return {file: detections[theirs] for file, theirs in matches.items()}


def parse_detections(content: Any, path: Path, threshold: float | None) -> dict[str, Detected]:
    """Return what was found in each image of a parsed MegaDetector or SpeciesNet file."""
    place = ""
    try:
        categories = content.get("detection_categories") or CATEGORIES
        cut = usual_threshold(content.get("info") or {}) if threshold is None else threshold
        images, key = (content["predictions"], "filepath") if "predictions" in content else (content["images"], "file")
        found = {}
        for image in images:
            place = f" at {image[key]}"
            found[portable(image[key])], place = detected_in(image, categories, cut), ""
        return found
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not MegaDetector or SpeciesNet JSON ({type(error).__name__}: {error}{place}). "
            "It needs 'images', each with a 'file' and 'detections' that have 'category', 'conf' and 'bbox'."
        ) from error


def usual_threshold(info: dict[str, Any]) -> float:
    """Return the confidence threshold that suits the detector which a file's `info` names."""
    stated = (info.get("detector_metadata") or {}).get("typical_detection_threshold")
    if stated is not None:
        return float(stated)
    detector = str(info.get("detector", ""))
    # Version 4 gave far higher confidences, and wrote files that do not name their detector.
    is_v4 = re.search(r"(md|megadetector)_?v4", detector, re.I) or (
        not detector and info.get("format_version") == "1.0"
    )
    return _V4_THRESHOLD if is_v4 else _THRESHOLD


def detected_in(image: dict[str, Any], categories: dict[str, str], threshold: float) -> Detected:
    """Apply the threshold to one image's entry."""
    if image.get("failure") or "DETECTOR" in (image.get("failures") or ()) or image.get("detections") is None:
        return Detected()  # a failed frame is not an empty one
    animals = []
    boxed_others = []
    others: dict[str, float] = {}
    strongest_rejected = 0.0
    for detection in image["detections"]:
        # AddaxAI puts the species in `category`, and keeps what the detector said.
        kinds = [categories[str(detection["category"])], categories.get(str(detection.get("prev_category")), "")]
        name, confidence = next(filter(is_person, kinds), kinds[0]), float(detection["conf"])
        if parse_label(name) == BLANK:
            continue
        if confidence < threshold:
            strongest_rejected = max(strongest_rejected, confidence)
        elif is_person(name) or is_vehicle(name):
            kind = PERSON if is_person(name) else VEHICLE
            others[kind] = max(others.get(kind, 0.0), confidence)
            if rect := clipped(*map(float, detection.get("bbox") or (0, 0, 0, 0))):
                boxed_others.append(Box(rect, kind, confidence, "detector"))
        elif rect := clipped(*map(float, detection["bbox"])):
            animals.append(Box(rect, confidence=confidence, origin="detector"))
    if animals:
        return Detected(tuple(animals), shows_person=PERSON in others, others=tuple(boxed_others))
    answer = min(others, default=BLANK)
    return Detected((), answer, others.get(answer, 1 - strongest_rejected), PERSON in others, tuple(boxed_others))


def joined(record: Record, detected: Detected) -> Record:
    """Return the record with the detector's animal boxes, unless it has boxes of its own."""
    if detected.shows_person:
        record = record._replace(shows_person=True)
    if record.boxes:
        return record
    return record._replace(
        boxes=detected.boxes, detector_answer=detected.answer, detector_confidence=detected.confidence
    )
