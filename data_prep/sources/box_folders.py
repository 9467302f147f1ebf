"""The readers of YOLO and Pascal VOC folders, in which each image's boxes are in a file of its own."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import yaml

from data_prep.common.caveats import Faults
from data_prep.common.errors import UserError
from data_prep.imaging.media_files import find_images, suffix_of
from data_prep.io.text import read_text
from data_prep.io.user_files import children, is_file, is_folder, walk
from data_prep.schema.labels import BLANK, is_person, parse_label
from data_prep.schema.records import Box, Record, Rect, frame_labels
from data_prep.sources.cells import BoxFaults, inside_frame, rect_of
from data_prep.sources.source import Listing, Source

YOLO_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "classes.txt", "obj.names", "classes.names")
_FOLDERS_BY_KIND = {"images", "labels", "jpegimages", "annotations"}
_MOST_BYTES = 10**7
_Object = tuple[str, str, Callable[[], Rect]]
"""Where it is listed, its class, and the function that parses its box."""


def read_yolo(source: Source) -> Listing:
    """Read a YOLO folder. An empty labels file is a blank, and an image without one is unlabelled."""
    folder = source.path if is_folder(source.path) else source.path.parent
    names = _class_names(folder)
    return Listing("yolo", _records(folder, ".txt", partial(_yolo_objects, names)))


def read_voc(source: Source) -> Listing:
    """Read a Pascal VOC folder."""
    return Listing("voc", _records(source.path, ".xml", _voc_objects))


def _records(folder: Path, suffix: str, objects_in: Callable[[Path], Iterator[_Object]]) -> list[Record]:
    def key(file: str) -> tuple[str, ...]:
        return tuple(part for part in file.rpartition(".")[0].casefold().split("/") if part not in _FOLDERS_BY_KIND)

    listed = defaultdict(list)
    for file in walk(folder):
        if suffix_of(file) == suffix:
            listed[key(file)].append(file)
    records, boxes, unread = [], BoxFaults(), Faults()
    for file in find_images(folder):
        record = Record(file, folder)
        if len(own := listed.get(key(file), [])) == 1:
            objects = []
            try:
                for place, name, rect in objects_in(folder / own[0]):
                    objects.append((place, parse_label(name), rect))
            except (UserError, ValueError) as error:
                record = record._replace(shows_person=any(is_person(label or "") for _, label, _ in objects))
                unread.add(own[0], str(error).rstrip("."))
            else:
                rects = [(boxes.read(f"{own[0]}, {place}", rect), label) for place, label, rect in objects]
                record = record._replace(
                    labels=frame_labels(label for _, label in rects) if rects else (BLANK,),
                    boxes=tuple(Box(rect, label) for rect, label in rects if rect and label != BLANK),
                )
        records.append(record)
    is_labelled = any(record.labels for record in records)
    unread.report(folder, "labels file(s) that cannot be read", "Correct them.", is_fatal=not is_labelled)
    boxes.report(folder)
    if not is_labelled:
        raise UserError(f"No image in {folder} has a {suffix} file of its name with a label. Give the whole export.")
    return records


def lists_classes(path: Path) -> bool:
    """Return whether a file is YAML with YOLO's `names`."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and is_file(path)
    return is_yaml and bool(re.search(r"(?m)^names *:", read_text(path)))


def _class_names(folder: Path) -> dict[str, str]:
    inside = [*children(folder), *(children(folder / "labels") if is_folder(folder / "labels") else ())]
    usual = (path for name in YOLO_NAMES for path in inside if path.name.lower() == name)
    path = next(usual, None) or next(filter(lists_classes, inside), None)
    if not path:
        raise UserError(f"{folder} is a YOLO export, but nothing names its classes. Add its data.yaml or classes.txt.")
    text = read_text(path, _MOST_BYTES)
    lines = text.strip().splitlines()
    names: object = [re.sub(rf"^{number}[:\s]+(?=\D)", "", line) for number, line in enumerate(lines)]
    if path.suffix.lower() in (".yaml", ".yml"):
        try:
            content = yaml.load(text, yaml.BaseLoader)  # as text, or `no` would be False
        except (yaml.YAMLError, RecursionError) as error:
            raise UserError(
                f"{path} is not valid YAML ({getattr(error, 'problem', error)}). Indent with spaces."
            ) from error
        names = content.get("names") if isinstance(content, dict) else None
    numbered = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ())
    if not numbered or not all(isinstance(name, str) for _, name in numbered):
        raise UserError(f"{path} does not list the classes. It needs a line like `names: [deer, fox]`.")
    return {str(number): name for number, name in numbered}


def _yolo_objects(names: Mapping[str, str], path: Path) -> Iterator[_Object]:
    unnamed = []
    for number, line in enumerate(read_text(path, _MOST_BYTES).splitlines(), start=1):
        if (cells := line.split()) and (name := names.get(cells[0].removesuffix(".0"))) is not None:
            yield f"line {number}", name, partial(_yolo_rect, cells[1:])
        elif cells:
            unnamed.append(f"line {number} has the class {cells[0][:20]}, which has no name")
    if unnamed:
        raise ValueError(unnamed[0])


def _yolo_rect(cells: list[str]) -> Rect:
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        numbers = []
    if len(numbers) in (4, 5):  # the fifth is a confidence
        x, y, width, height = numbers[:4]
        return rect_of(x - width / 2, y - height / 2, width, height)
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError("it is neither a box's centre and size, nor an outline's points")
    across, down = numbers[::2], numbers[1::2]
    return rect_of(min(across), min(down), max(across) - min(across), max(down) - min(down))


def _voc_objects(path: Path) -> Iterator[_Object]:
    try:
        root = ElementTree.fromstring(read_text(path, _MOST_BYTES))
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid XML ({error})") from error
    if root.tag != "annotation":
        raise ValueError("it is not a Pascal VOC annotation")
    for number, found in enumerate(root.iterfind("object"), start=1):
        yield f"object {number}", found.findtext("name", ""), partial(_voc_rect, root, found)


def _voc_rect(root: ElementTree.Element, found: ElementTree.Element) -> Rect:
    try:
        width, height = (float(root.findtext(f"size/{name}", "")) for name in ("width", "height"))
        left, top, right, bottom = (
            float(found.findtext(f"bndbox/{name}", "")) for name in ("xmin", "ymin", "xmax", "ymax")
        )
        shares = left / width, top / height, (right - left) / width, (bottom - top) / height
    except (ValueError, ZeroDivisionError) as error:
        raise ValueError("its corners and its image's size must be numbers") from error
    return inside_frame(*shares)
