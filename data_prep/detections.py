"""A detector's boxes, read from MegaDetector or SpeciesNet JSON and joined to images by path."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from data_prep.errors import UserError
from data_prep.labels import BLANK, PERSON, VEHICLE, is_person, is_vehicle, parse_label
from data_prep.progress import log
from data_prep.records import Box, Record, clipped, download_name
from data_prep.sources.coco import compact, parse_coco
from data_prep.sources.formats import unwrapped
from data_prep.sources.source import Source
from data_prep.user_files import portable, read_json

_THRESHOLD = 0.2
_V4_THRESHOLD = 0.8


@dataclass(frozen=True, slots=True)
class Detected:
    boxes: tuple[Box, ...] = ()
    answer: str | None = None
    confidence: float | None = None
    shows_person: bool = False


def with_detections(records: Sequence[Record], path: Path, threshold: float | None = None) -> list[Record]:
    """Give each record the detector's animal boxes, unless it has boxes of its own."""
    detections = read_detections(path, threshold)
    matches = match_paths([record.file for record in records], detections, records[0].root.resolve().name)
    # A detector may have run on the cameras' own files, or on the folder of downloads.
    for other_name in (lambda record: record.alias, lambda record: record.url and download_name(record.url)):
        names = [(other_name(record), record.file) for record in records if record.file not in matches]
        uses = Counter(name for name, _ in names)
        if file_of := {name: file for name, file in names if name and uses[name] == 1}:
            found = match_paths(list(file_of), detections.keys() - set(matches.values()))
            matches |= {file_of[name]: theirs for name, theirs in found.items()}
    matches = matches or _below_the_shared_folder([record.file for record in records], detections, path)
    if not matches:
        raise UserError(
            f"None of the paths in {path} matches an image: it has '{next(iter(detections), '')}' where the images "
            f"have '{records[0].file}'. Give the detections that were made for these images."
        )
    if absent := len(records) - len(matches):
        log.warning(
            "%d of %d images have no entry of their own in %s, so they get no box from it.", absent, len(records), path
        )
    return [_join(record, detections[matches[record.file]]) if record.file in matches else record for record in records]


def read_detections(path: Path, threshold: float | None = None) -> dict[str, Detected]:
    """What was found in each image. The boxes of a COCO Camera Traps file serve too, without their labels."""
    path = unwrapped(Source(path)).path
    content = read_json(path, compact)
    if isinstance(content, dict) and "annotations" in content:
        return {
            record.file: Detected(tuple(replace(box, label=None) for box in record.boxes))
            for record in parse_coco(Source(path), content).records
        }
    try:
        categories = content.get("detection_categories") or {"1": "animal", "2": PERSON, "3": VEHICLE}
        cut = usual_threshold(content.get("info") or {}) if threshold is None else threshold
        images, key = (content["predictions"], "filepath") if "predictions" in content else (content["images"], "file")
        return {portable(image[key]): _detected(image, categories, cut) for image in images}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not MegaDetector or SpeciesNet JSON ({type(error).__name__}: {error}). "
            "It needs 'images', each with a 'file' and 'detections' that have 'category', 'conf' and 'bbox'."
        ) from error


def match_paths(ours: Sequence[str], theirs: Iterable[str], folder: str = "") -> dict[str, str]:
    """Pair paths that may start from different folders, or machines: one must be the tail of the other.

    Every camera has an IMG_0001.JPG, so a pair that is not the only one possible is left unmade.
    `folder` is the name of the one that ours start in, which tells one camera's images from a whole season's.
    """
    others = set(theirs)
    inside = {f"{folder}/{file}": file for file in ours} if folder else {}
    if others.isdisjoint(ours) and any(tail in inside for other in others for tail in _tails(other)):
        return {inside[longer]: other for longer, other in match_paths(list(inside), others).items()}
    matches = {file: file for file in ours if file in others}
    unmatched = others - matches.keys()
    ending_in = defaultdict(list)
    for other in unmatched:
        for tail in _tails(other):
            ending_in[tail].append(other)
    claims = defaultdict(list)
    for file in ours:
        if file not in matches:
            candidates = ending_in.get(file) or [tail for tail in _tails(file) if tail in unmatched][:1]
            if len(candidates) == 1:
                claims[candidates[0]].append(file)
    return matches | {files[0]: other for other, files in claims.items() if len(files) == 1}


def pair_paths(ours: list[str], theirs: Iterable[str], path: Path) -> dict[str, str]:
    return match_paths(ours, theirs) or _below_the_shared_folder(ours, theirs, path)


def _below_the_shared_folder(ours: list[str], theirs: Iterable[str], path: Path) -> dict[str, str]:
    """`images/A/1.JPG` and `/mnt/data/A/1.JPG`, where all of ours start with `images/`."""
    shared = posixpath.commonprefix([file.rpartition("/")[0] for file in ours]).rpartition("/")[0] + "/"
    found = match_paths([file.removeprefix(shared) for file in ours], theirs) if shared != "/" else {}
    if found:
        file, other = next(iter(found.items()))
        log.warning("'%s%s' is taken to be '%s' in %s, and so on. Check that it is.", shared, file, other, path)
    return {shared + file: other for file, other in found.items()}


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def usual_threshold(info: dict[str, Any]) -> float:
    stated = (info.get("detector_metadata") or {}).get("typical_detection_threshold")
    if stated is not None:
        return float(stated)
    detector = str(info.get("detector", ""))
    # Version 4 gave far higher confidences, and wrote files that do not name their detector.
    is_v4 = re.search(r"(md|megadetector)_?v4", detector, re.I) or (
        not detector and info.get("format_version") == "1.0"
    )
    return _V4_THRESHOLD if is_v4 else _THRESHOLD


def _detected(image: dict[str, Any], categories: dict[str, str], threshold: float) -> Detected:
    if image.get("failure") or "DETECTOR" in (image.get("failures") or ()) or image.get("detections") is None:
        return Detected()  # a failed frame is not an empty one
    animals = []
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
        elif rect := clipped(*map(float, detection["bbox"])):
            animals.append(Box(rect, confidence=confidence, origin="detector"))
    if animals:
        return Detected(tuple(animals), shows_person=PERSON in others)
    answer = min(others, default=BLANK)
    return Detected((), answer, others.get(answer, 1 - strongest_rejected), PERSON in others)


def _join(record: Record, detected: Detected) -> Record:
    if detected.shows_person:
        record = record._replace(shows_person=True)
    if record.boxes:
        return record
    return record._replace(
        boxes=detected.boxes, detector_answer=detected.answer, detector_confidence=detected.confidence
    )
