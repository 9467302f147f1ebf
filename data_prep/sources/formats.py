"""Tell a source's format from its files' names and columns."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError
from data_prep.imaging.media_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from data_prep.io.tables import TABLE_SUFFIXES, Table
from data_prep.io.text import suffix_within
from data_prep.io.user_files import children, is_file, is_folder, walk
from data_prep.schema.names import looks_like_a_label
from data_prep.sources.box_folders import YOLO_NAMES, lists_classes
from data_prep.sources.darwin_core import OCCURRENCES
from data_prep.sources.dialects import DIALECTS, KNOWN_COLUMNS, TABLE
from data_prep.sources.folders import are_cards
from data_prep.sources.source import Source
from data_prep.sources.table import open_table

_SIGNATURES = {
    "wildlife-insights": [("deployment_id", "wi_taxon_id"), ("deployment_id", "is_blank", "common_name")],
    "camtrap-dp": [("mediaID", "deploymentID"), ("observationID", "deploymentID", "observationType")],
    "darwin-core": [("gbifID",), ("basisOfRecord", "scientificName"), ("occurrenceID", "accessURI")],
}
_USUAL_NAMES = ("labels.json", "labels.csv", "annotations.json", "datapackage.json")
_LABEL_SUFFIXES = TABLE_SUFFIXES - {".txt"} | {".json"}
_MARKS = ("datapackage.json", "observations.csv", "deployments.csv", "occurrence.txt", "categories.csv", "data.yaml")
"""Files by which an export is found in a deeper folder."""
_NOTES = re.compile(r"(read_?me|licen[cs]e|notes?|citation)\b.*|.*\.(md|pdf|docx?|html)", re.IGNORECASE)
_HALF = re.compile("features|labels")


def unwrapped(source: Source) -> Source:
    """Look through a zip, or a folder, that only wraps an export, one labels file, or a pair of tables."""
    if source.format == "cards":
        return source
    if not is_folder(source.path):
        return _with_its_partner(source)
    if _export_in(source.path):
        return source
    inside = [path for path in children(source.path) if not _NOTES.fullmatch(path.name)]
    if len(inside) != 1:
        pairs = [found for path in inside if (found := _with_its_partner(replace(source, path=path))).join]
        return pairs[0] if len({pair.path for pair in pairs}) == 1 and not source.join else _export_below(source)
    if not is_folder(inside[0]):
        return replace(source, path=inside[0]) if suffix_within(inside[0]) in _LABEL_SUFFIXES else source
    deeper = unwrapped(replace(source, path=inside[0]))
    if not is_folder(deeper.path) or _export_in(deeper.path):
        return deeper
    # A lone folder of images is a label, and must stay in their paths.
    holds_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in children(inside[0]))
    return deeper if source.path.suffix.lower() == ".zip" and not holds_images else source


def _with_its_partner(source: Source) -> Source:
    """Pair `train_features.csv` with `train_labels.csv`, as competitions divide their tables, if neither is enough."""
    name = source.path.name
    if source.join or suffix_within(source.path) not in TABLE_SUFFIXES or not _HALF.search(name):
        return source
    features, labels = (source.path.with_name(_HALF.sub(half, name)) for half in ("features", "labels"))
    if not (is_file(features) and is_file(labels)) or Table(labels, KNOWN_COLUMNS).first_of(*TABLE.columns["file"]):
        return source
    return replace(source, path=features, join=labels)


def _export_below(source: Source) -> Source:
    """Find an export that lies deeper, beside other files."""
    if source.format == "folders" or "{label}" in (source.site_pattern or ""):
        return source
    if ".zip" in str(source.path).lower():
        files = [source.path / file for file in walk(source.path)]
    else:  # a folder of images may be huge
        files = [path for depth in (1, 2) for name in _MARKS for path in source.path.glob(f"{'[!._]*/' * depth}{name}")]
    folders = sorted({file.parent for file in files if file.name in _MARKS} - {source.path})
    exports = [folder for folder in folders if _export_in(folder)]
    if len(exports) > 1:
        raise UserError(f"{source.path} holds several exports. Give one, such as {exports[0]}, or each as a source.")
    return replace(source, path=exports[0]) if exports else source


def detect_format(source: Source) -> str:
    """Return the name of a source's format, or raise a UserError if it has none that is known."""
    path, suffix = source.path, suffix_within(source.path)
    if is_folder(path):
        return _export_in(path) or _folder_per_label(source)
    if suffix == ".json":
        return "camtrap-dp" if path.name.lower().startswith("datapackage") else "coco"
    if path.name.lower() in YOLO_NAMES or lists_classes(path):
        return "yolo"
    if path.name == "meta.xml":
        return "darwin-core"
    if suffix not in TABLE_SUFFIXES:
        remedy = "Save it as .xlsx or CSV." if suffix in (".xls", ".ods", ".ddb") else "docs/data.md lists the formats."
        raise UserError(f"Cannot tell the format of {path}, which is not JSON, CSV, TSV, xlsx or a zip. {remedy}")
    is_a_side_table = path.name in ("deployments.csv", "projects.csv", "cameras.csv", "categories.csv")
    if is_a_side_table and (export := _export_in(path.parent)):
        return export
    if not (source.columns or source.join):
        table = Table(path, [name for options in _SIGNATURES.values() for names in options for name in names])
        for name, options in _SIGNATURES.items():
            if any(table.has(*names) for names in options):
                return name
    table = open_table(source)
    return next(name for name, dialect in DIALECTS.items() if table.has(*dialect.signature))


def _export_in(folder: Path) -> str | None:
    inside = children(folder)
    names = {path.name.lower().removesuffix(".gz") for path in inside}
    if "datapackage.json" in names or {"media.csv", "observations.csv"} <= names:
        return "camtrap-dp"
    if {"deployments.csv", "projects.csv"} & names and any(
        name.startswith(("images", "sequences", "cameras")) and name.endswith(".csv") for name in names
    ):
        return "wildlife-insights"
    if {"metadata.csv", "categories.csv"} <= names:
        return "wilds"
    if {"annotations", "jpegimages"} <= names:
        return "voc"
    has_names = {"data.yaml", "data.yml", "dataset.yaml", "dataset.yml", "obj.names"} & names
    if (has_names or any(map(lists_classes, inside))) and _has_boxes(folder, ".txt"):
        return "yolo"
    return "darwin-core" if any(map(OCCURRENCES.fullmatch, names)) else None


def _has_boxes(folder: Path, suffix: str) -> bool:
    """Whether most of a folder's images have a file of their own name with this suffix."""
    files = [PurePosixPath(file.lower()) for file in walk(folder)]
    boxed = {file.stem for file in files if file.suffix == suffix}
    images = [file.stem for file in files if file.suffix in IMAGE_SUFFIXES]
    return sum(image in boxed for image in images) > len(images) / 4


def _folder_per_label(source: Source) -> str:
    inside = children(source.path)
    if not any(looks_like_a_label(path.name) for path in inside if is_folder(path)) and not source.site_pattern:
        for name, suffix in (("voc", ".xml"), ("yolo", ".txt")):
            if _has_boxes(source.path, suffix):
                return name
    files = [path for path in inside if suffix_within(path) in _LABEL_SUFFIXES]
    if files and sum(map(is_folder, inside)) <= 1:
        raise UserError(
            f"{source.path} is neither a whole export nor a folder per label. Give its labels file, such as {files[0]}."
        )
    deeper = (folder / name for folder in filter(is_folder, inside) for name in _USUAL_NAMES)
    if likely := next(iter(files), None) or next(filter(is_file, deeper), None):
        shown = likely.relative_to(source.path)
        caveat(f"{source.path} is read as a folder per label. If {shown} holds the labels, give that.")
    if "{label}" in (source.site_pattern or ""):
        return "folders"
    media = [file for file in walk(source.path) if suffix_of(file) in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    return "cards" if are_cards(media) else "folders"
