"""COCO Camera Traps JSON, as LILA publishes it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_prep.errors import UserError
from data_prep.images import UnreadableImageError, open_image
from data_prep.labels import BLANK, parse_label
from data_prep.records import Box, Record, Rect, clipped, frame_labels, portable
from data_prep.storage import read_json

Entry = dict[str, Any]


def read_coco(path: Path, images: Path | None = None) -> Iterator[Record]:
    return parse_coco(path, read_json(path), images)


def parse_coco(path: Path, content: Any, images: Path | None) -> Iterator[Record]:
    entries = _section(path, content, "images", ("id", "file_name"))
    if not entries:
        return
    # Ids are compared as text, since files mix 7 and "7".
    names = {
        str(category["id"]): parse_label(str(category["name"]))
        for category in _section(path, content, "categories", ("id", "name"))
    }
    entry_of_file: dict[str, Entry] = {}
    file_of_id: dict[str, str] = {}
    for entry in entries:
        file = portable(str(entry["file_name"]))
        entry_of_file.setdefault(file, entry)
        if file_of_id.setdefault(str(entry["id"]), file) != file:
            raise UserError(f"{path} gives the id {entry['id']!r} to two images. Give each image an id of its own.")

    annotations_of_file = defaultdict(list)
    for annotation in _section(path, content, "annotations", ("image_id", "category_id")):
        for key, known, section in (("image_id", file_of_id, "images"), ("category_id", names, "categories")):
            if str(annotation[key]) not in known:
                raise UserError(
                    f"{path} has an annotation with {key} {annotation[key]!r}, which is not in '{section}'. "
                    "Add it there, or delete the annotation."
                )
        annotations_of_file[file_of_id[str(annotation["image_id"])]].append(annotation)

    root = images or _default_root(path, list(entry_of_file)[:100])
    for file, entry in entry_of_file.items():
        annotations = annotations_of_file[file]
        labels = [names[str(annotation["category_id"])] for annotation in annotations]
        try:
            boxes = tuple(
                Box(rect, label, _confidence(annotation), _text(annotation.get("box_source")) or "labels")
                for annotation, label in zip(annotations, labels, strict=True)
                if label != BLANK and (rect := _rect(annotation, entry, root / file))
            )
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{path}: a box of {file} cannot be read ({error}). A bbox must be four numbers, [x, y, width, height]."
            ) from error
        for_burst = any(annotation.get("sequence_level_annotation") for annotation in annotations)
        yield Record(
            file,
            root,
            labels=frame_labels(labels),
            label_level="sequence" if for_burst else "image",
            boxes=boxes,
            site=_text(entry.get("location")),
            sequence=_text(entry.get("seq_id")),
            time=_text(entry.get("datetime") or entry.get("date_captured")),
        )


def _section(path: Path, content: Any, name: str, keys: tuple[str, ...]) -> list[Entry]:
    if not isinstance(content, dict) or "images" not in content:
        raise UserError(f"{path} has no 'images' list, so it is not COCO Camera Traps JSON. Check the path.")
    if "detection_categories" in content:
        raise UserError(f"{path} holds a detector's boxes, not labels. Give it as the source's `detections`.")
    entries = content.get(name) or []
    if not isinstance(entries, list):
        raise UserError(f"{path}: '{name}' must be a list, as in COCO Camera Traps JSON.")
    for number, entry in enumerate(entries, start=1):
        if missing := [key for key in keys if not isinstance(entry, dict) or entry.get(key) is None]:
            raise UserError(f"{path}: entry {number} of '{name}' has no '{missing[0]}'. Add it, or delete the entry.")
    return entries


def _default_root(path: Path, files: list[str]) -> Path:
    nested = path.parent / "images"
    beside = any((path.parent / file).exists() for file in files)
    return nested if nested.is_dir() and not beside else path.parent


def _rect(annotation: Entry, entry: Entry, image: Path) -> Rect | None:
    if annotation.get("bbox_relative"):
        return clipped(*map(float, annotation["bbox_relative"]))
    if not annotation.get("bbox"):
        return None
    x, y, width, height = map(float, annotation["bbox"])
    # Pixels are those of the stated size: the files on disk have often been resized since.
    across, down = float(entry.get("width") or 0), float(entry.get("height") or 0)
    if not (0 < across < math.inf and 0 < down < math.inf):
        try:
            across, down = open_image(image).size
        except UnreadableImageError:
            return None  # preparation lists the image as skipped
    return clipped(x / across, y / down, width / across, height / down)


def _confidence(annotation: Entry) -> float | None:
    score = annotation.get("score")
    return None if score is None else float(score)


def _text(value: object) -> str | None:
    if isinstance(value, float):  # pandas writes site 7 as 7.0, and no site as NaN
        value = None if value != value else int(value) if value.is_integer() else value
    return None if value is None else str(value).strip() or None
