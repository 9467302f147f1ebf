"""Reads the JSON of MegaDetector, SpeciesNet, AddaxAI and PytorchWildlife."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_prep.common.caveats import Faults
from data_prep.common.errors import UserError
from data_prep.detection.detections import CATEGORIES, Detected, Doubt
from data_prep.imaging.video import is_video
from data_prep.io.user_files import portable
from data_prep.schema.labels import BLANK, PERSON, VEHICLE, is_person, is_vehicle, parse_label
from data_prep.schema.records import Box, Rect, clipped, ranked

Entry = dict[str, Any]
USUAL_THRESHOLD = 0.2
COCO_ANIMALS = {"animal", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"}
_V4_THRESHOLD = 0.8
_FROM_ZERO = {"0": "animal", "1": PERSON, "2": VEHICLE}
"""PytorchWildlife's numbers."""
_FAULTS = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
_MOST_OVERHANG, _BOXES_OF_A_CLIP = 1.5, 4


def is_pytorch_wildlife(content: Any) -> bool:
    """Return whether parsed JSON is PytorchWildlife's own, which has `annotations` as COCO does."""
    entries = content.get("annotations") if isinstance(content, dict) else None
    return isinstance(entries, list) and any(isinstance(entry, dict) and "img_id" in entry for entry in entries[:1])


def parse_detections(content: Any, path: Path, threshold: float | None) -> dict[str, Detected]:
    """Return what was found in each image of a parsed file."""
    found, unnamed = dict[str, Detected](), Faults()
    try:
        if in_pixels := is_pytorch_wildlife(content):
            content = _as_megadetectors(content)
        content = {"images": content} if isinstance(content, list) else content
        images = content["predictions" if "predictions" in content else "images"]
        categories, usual = _categories(content, images), usual_threshold(content.get("info") or {})
        species = content.get("classification_categories") or {}
        is_general = {"chair", "zebra"} <= {str(name).lower() for name in categories.values()}
        if is_general:
            categories = {number: _of_coco(str(name)) for number, name in categories.items()}
        for number, image in enumerate(images, start=1):
            if not isinstance(image, dict) or not isinstance(file := image.get("filepath", image.get("file")), str):
                unnamed.add(f"entry {number}", "it names no file")
                continue
            own = detected_in(image, categories, threshold, usual, in_pixels, is_video(file))
            if any(map(is_person, _names_given(image, species))):
                own = replace(own, shows_person=True)
            if is_general and own.answer == BLANK:
                own = replace(own, doubt=Doubt.GENERAL_DETECTOR)
            file = portable(file)
            found[file] = found[file].with_later(own) if file in found else own
        if unnamed.places and not found:
            raise LookupError
    except _FAULTS as error:
        raise UserError(
            f"{path} is not the JSON of MegaDetector, SpeciesNet or PytorchWildlife"
            + f", since its entry {len(found) + 1} cannot be read" * bool(found)
            + ". It needs 'images', each with a 'file' and 'detections' that have 'category', 'conf' and 'bbox'."
        ) from error
    unnamed.report(path, "entries that cannot be used", "Run the detector again on the images that it lacks.")
    if found and all(own.doubt == Doubt.LOST_BOX and not own.boxes for own in found.values()):
        raise UserError(
            f"No box in {path} can be used, as at {next(iter(found))}. Each needs a 'category' that the file names, a "
            "'conf', and a 'bbox' of x, y, width and height from 0 to 1."
        )
    return found


def usual_threshold(info: Entry) -> float:
    """Return the confidence threshold that suits the detector which a file's `info` names."""
    stated = (info.get("detector_metadata") or {}).get("typical_detection_threshold")
    if stated is not None:
        return float(stated)
    detector = str(info.get("detector", ""))
    # Version 4 gave far higher confidences, and wrote files that do not name their detector.
    is_v4 = re.search(r"(md|megadetector)_?v4", detector, re.I) or (
        not detector and info.get("format_version") == "1.0"
    )
    return _V4_THRESHOLD if is_v4 else USUAL_THRESHOLD


def detected_in(
    image: Entry,
    categories: Mapping[str, str],
    threshold: float | None,
    usual: float,
    in_pixels: bool = False,
    is_clip: bool = False,
) -> Detected:
    """Apply the threshold, or else the `usual` one, to one image's entry. A higher one hides no person."""
    threshold = usual if threshold is None else threshold
    if image.get("failure") or "DETECTOR" in (image.get("failures") or ()) or image.get("detections") is None:
        return Detected(doubt=Doubt.FAILED)
    boxes, strongest_rejected, lost_a_box, shows_person = [], 0.0, False, False
    for detection in image["detections"]:
        try:
            # AddaxAI puts the species in `category` and `conf`, and keeps what the detector said.
            kinds = [
                _name_of(detection["category"], categories),
                categories.get(str(detection.get("prev_category")), ""),
            ]
            name, given = next(filter(is_person, kinds), kinds[0]), detection.get("prev_conf") or detection.get("conf")
            shows_person |= given is None and is_person(name)
            confidence = float(given)
            kind = PERSON if is_person(name) else VEHICLE if is_vehicle(name) else None
            if parse_label(name) == BLANK:
                continue
            if confidence < (min(threshold, usual) if kind == PERSON else threshold):
                strongest_rejected = max(strongest_rejected, confidence)
                continue
            shows_person |= kind == PERSON
            frame = max(int(detection.get("frame_number") or 0), 0) if is_clip else 0
            boxes.append(Box(_rect(detection["bbox"], in_pixels), kind, confidence, "detector", frame))
        except _FAULTS:
            lost_a_box = True
    boxes = _best_of_a_clip(boxes) if is_clip else boxes
    return replace(Detected.of(boxes, strongest_rejected, lost_a_box), shows_person=shows_person, in_pixels=in_pixels)


def _best_of_a_clip(boxes: list[Box]) -> list[Box]:
    """Keep the likeliest few boxes of each kind. They are spread over frames, and may be of two animals."""
    kept: list[Box] = []
    for box in ranked(boxes):
        alike = [other for other in kept if other.label == box.label]
        if len(alike) < _BOXES_OF_A_CLIP and sum(other.frame == box.frame for other in alike) < 2:
            kept.append(box)
    return kept


def _name_of(category: Any, categories: Mapping[str, str]) -> str:
    return str(category) if category in categories.values() else categories[str(category).removesuffix(".0")]


def _of_coco(name: str) -> str:
    """Return one of COCO's classes as it is, or as blank if it is a thing such as a chair."""
    return name if name.lower() in COCO_ANIMALS or is_person(name) or is_vehicle(name) else BLANK


def _rect(numbers: Any, in_pixels: bool) -> Rect:
    x, y, width, height = map(float, numbers)
    if in_pixels:
        return x, y, width, height
    if max(x, y, width, height) > _MOST_OVERHANG or not (rect := clipped(x, y, width, height)):
        raise ValueError
    return rect


def _categories(content: Entry, images: list[Entry]) -> Mapping[str, str]:
    if named := content.get("detection_categories"):
        return dict(named)
    every = (found for image in images if isinstance(image, dict) for found in image.get("detections") or ())
    has_zero = any(isinstance(found, dict) and str(found.get("category")) == "0" for found in every)
    return _FROM_ZERO if has_zero or content.get("detection_categories", "") is None else CATEGORIES


def _names_given(image: Entry, species: Mapping[str, str]) -> Iterator[str]:
    """Yield a classifier's best names for an image and its boxes, which may name a person that the detector missed."""
    yield str(image.get("prediction") or "")
    for detection in image.get("detections") or ():
        with suppress(*_FAULTS):
            yield species.get(str(detection["classifications"][0][0]), "")


def _as_megadetectors(content: Entry) -> Entry:
    """Rearrange PytorchWildlife's parallel lists, whose boxes are corners in pixels."""

    def image(entry: Entry) -> Entry:
        try:
            lists = (entry[key] if key in entry else entry[f"det_{key}"] for key in ("category", "confidence"))
            detections = [
                {"category": category, "conf": confidence, "bbox": [left, top, right - left, bottom - top]}
                for category, confidence, (left, top, right, bottom) in zip(*lists, entry["bbox"], strict=True)
            ]
        except _FAULTS:
            return {"file": entry["img_id"], "failure": True}
        return {"file": entry["img_id"], "detections": detections}

    names = content.get("categories") or content.get("det_categories") or _FROM_ZERO
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {
        "detection_categories": {str(number): name for number, name in numbered},
        "images": list(map(image, content["annotations"])),
    }
