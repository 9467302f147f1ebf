"""The reader of COCO Camera Traps JSON, and of the iNaturalist competitions' JSON, which has the same shape."""

import math
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from data_prep.common.errors import UserError
from data_prep.imaging.images import upright_size
from data_prep.imaging.media_files import UnreadableImageError, read_bytes
from data_prep.io.text import read_json
from data_prep.io.user_files import portable
from data_prep.io.web import is_url
from data_prep.schema.labels import BLANK, parse_label
from data_prep.schema.records import Box, Record, Rect, frame_labels
from data_prep.schema.taxonomy import Taxon, make_taxon
from data_prep.schema.times import iso_times
from data_prep.sources.cells import BoxFaults, inside_frame, rect_of
from data_prep.sources.locating import located
from data_prep.sources.source import Listing, Source

Entry = dict[str, Any]
_Kind = TypeVar("_Kind")


class _Image(NamedTuple):
    id: str
    file: str
    width: Any
    height: Any
    site: str | None
    sequence: str | None
    time: str | None
    licence: str | None
    credit: str | None


class _Annotation(NamedTuple):
    image_id: str
    category_id: str
    box: Any
    is_relative: bool
    score: Any
    origin: str
    for_burst: bool


def compact(entry: Entry) -> Entry | _Image | _Annotation:
    """Keep only the keys that are used. As a JSON hook, this lets a million images fit in memory."""
    get = entry.get
    # Ids are compared as text, since files mix 7 and "7".
    if (image_id := _text(get("image_id"))) and (category_id := _shared(get("category_id"))):
        box, relative = get("bbox"), get("bbox_relative")
        origin, for_burst = _shared(get("box_source")) or "labels", bool(get("sequence_level_annotation"))
        return _Annotation(image_id, category_id, relative or box, bool(relative), get("score"), origin, for_burst)
    if (file := _text(get("file_name"))) and (own_id := _text(get("id"))):
        time = _text(get("datetime") or get("date_captured") or get("date"))
        about = _shared(get("location")), _shared(get("seq_id")), time, _shared(get("license"))
        return _Image(own_id, portable(file), get("width"), get("height"), *about, _shared(get("rights_holder")))
    return entry


def read_coco(source: Source) -> Listing:
    """Read a COCO file's images and annotations."""
    return parse_coco(source, read_json(source.path, compact))


def parse_coco(source: Source, content: Any) -> Listing:
    """Return the records of JSON that was parsed with `compact`. It uses `content` up."""
    path = source.path
    _check_is_labels(path, content)
    images = _section(path, content, "images", _Image, ("id", "file_name"))
    categories = _section(path, content, "categories", dict, ("id", "name"))
    names = {_text(category["id"]): parse_label(str(category["name"])) for category in categories}
    annotations_of = _annotations_by_image(path, content, images, names)
    licences = {
        _text(item.get("id")): _text(item.get("url") or item.get("name"))
        for item in content.get("licenses") or []
        if isinstance(item, dict)
    }
    times = iso_times([image.time for image in images], source.day_first, path, lambda number: images[number].file)
    home, shared_labels = path.parent, dict[tuple[str, ...], tuple[str, ...]]()
    records = []
    for image, time in zip(images, times, strict=True):
        annotations = annotations_of.get(image.id, ())
        labels = frame_labels(names[annotation.category_id] for annotation in annotations)
        records.append(
            Record(
                image.file,
                home,
                labels=shared_labels.setdefault(labels, labels),
                label_level="sequence" if any(annotation.for_burst for annotation in annotations) else "image",
                site=image.site,
                sequence=image.sequence,
                time=time,
                url=image.file if is_url(image.file) else None,
                licence=licences.get(image.licence) or image.licence if image.licence else None,
                credit=image.credit,
            )
        )
    records = located(records, source)
    faults = BoxFaults()
    for number, image in enumerate(images):
        if boxed := [annotation for annotation in annotations_of.pop(image.id, ()) if annotation.box]:
            records[number] = _with_boxes(records[number], image, boxed, names, faults)
    faults.report(path)

    taxa = {label: _taxon(category) for category in categories if (label := names[_text(category["id"])])}
    is_inaturalist = any("kingdom" in category for category in categories) and not any(image.site for image in images)
    return Listing("inaturalist-json" if is_inaturalist else "coco", records, taxa)


def _check_is_labels(path: Path, content: Any) -> None:
    if isinstance(content, dict) and ("detection_categories" in content or "predictions" in content):
        raise UserError(f"{path} holds a model's answers, not labels. Give it as a source's `detections`.")
    if not isinstance(content, dict) or "images" not in content:
        raise UserError(f"{path} has no 'images' list, so it is not COCO Camera Traps JSON. Check the path.")


def _section(path: Path, content: Entry, name: str, kind: type[_Kind], keys: tuple[str, ...]) -> list[_Kind]:
    entries = content.pop(name, None) or []
    if not isinstance(entries, list):
        raise UserError(f"{path}: '{name}' must be a list, as in COCO Camera Traps JSON.")
    for number, entry in enumerate(entries, start=1):
        if kind is dict or not isinstance(entry, kind):
            given = entry if isinstance(entry, dict) else {}
            if missing := [key for key in keys if _text(given.get(key)) is None]:
                raise UserError(f"{path}: entry {number} of '{name}' has no '{missing[0]}'. Add it, or delete it.")
    return entries


def _annotations_by_image(
    path: Path, content: Entry, images: list[_Image], names: dict[str | None, str | None]
) -> dict[str, list[_Annotation]]:
    file_of_id: dict[str, str] = {}
    for image in images:
        if file_of_id.setdefault(image.id, image.file) != image.file:
            raise UserError(f"{path} gives the id '{image.id}' to two images. Give each image an id of its own.")
    grouped = defaultdict(list)
    for annotation in _section(path, content, "annotations", _Annotation, ("image_id", "category_id")):
        if annotation.image_id not in file_of_id or annotation.category_id not in names:
            key, section = (
                ("category_id", "categories") if annotation.image_id in file_of_id else ("image_id", "images")
            )
            raise UserError(
                f"{path} has an annotation with {key} {getattr(annotation, key)}, which is not in '{section}'. "
                "Add it there, or delete the annotation."
            )
        grouped[annotation.image_id].append(annotation)
    return grouped


def _with_boxes(
    record: Record,
    image: _Image,
    annotations: list[_Annotation],
    names: dict[str | None, str | None],
    faults: BoxFaults,
) -> Record:
    before = len(faults)
    boxes = tuple(
        Box(rect, label, None if annotation.score is None else float(annotation.score), annotation.origin)
        for annotation in annotations
        if (label := names[annotation.category_id]) != BLANK
        and (rect := faults.read(image.file, partial(_rect, annotation, image, record)))
    )
    return record._replace(boxes=boxes, lost_a_box=len(faults) > before)


def _rect(annotation: _Annotation, image: _Image, record: Record) -> Rect | None:
    try:
        x, y, width, height = (math.nan if number is None else float(number) for number in annotation.box)
        # Pixels are those of the stated size: the files on disk have often been resized since.
        across, down = (1.0, 1.0) if annotation.is_relative else (float(image.width or 0), float(image.height or 0))
        if not math.isfinite(float(annotation.score or 0)) or annotation.score in ("", [], {}):
            raise ValueError
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            "a bbox must be four numbers, [x, y, width, height], and its score and its image's size must be numbers"
        ) from error
    if annotation.is_relative:
        return rect_of(x, y, width, height)
    if max(x, y, width, height) < 1 and width > 0 and height > 0:
        raise ValueError("it looks like fractions, which belong in bbox_relative")
    if not (0 < across < math.inf and 0 < down < math.inf):
        if record.url:
            raise ValueError("it is in pixels of an unstated size")
        try:
            across, down = upright_size(read_bytes(record.path))
        except UnreadableImageError:
            return None  # preparation lists the image as skipped
    return inside_frame(x / across, y / down, width / across, height / down)


def _taxon(category: Entry) -> Taxon:
    names = category | {"species": category.get("specific_epithet") or category.get("species")}
    return make_taxon(names, str(category["name"]) if "genus" in category and not names["species"] else "")


def _text(value: object) -> str | None:
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, float):  # pandas writes site 7 as 7.0, and no site as NaN
        value = None if value != value else int(value) if value.is_integer() else value
    return None if value is None else str(value)


def _shared(value: object) -> str | None:
    """For text that many entries repeat."""
    text = _text(value)
    return text and sys.intern(text)
