"""Tell a source's format from its files' names and columns."""

from dataclasses import replace

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.imaging.images import IMAGE_SUFFIXES
from data_prep.io.tables import TABLE_SUFFIXES, Table
from data_prep.io.user_files import children, is_file, is_folder
from data_prep.sources.darwin_core import OCCURRENCES
from data_prep.sources.dialects import DIALECTS
from data_prep.sources.source import Source
from data_prep.sources.table import open_table

_SIGNATURES = {
    "wildlife-insights": [("deployment_id", "wi_taxon_id"), ("deployment_id", "is_blank", "common_name")],
    "camtrap-dp": [("mediaID", "deploymentID"), ("observationID", "deploymentID", "observationType")],
    "darwin-core": [("gbifID",), ("basisOfRecord", "scientificName"), ("occurrenceID", "accessURI")],
}
_USUAL_NAMES = ("labels.json", "labels.csv", "annotations.json", "datapackage.json")
_LABEL_SUFFIXES = TABLE_SUFFIXES - {".txt"} | {".json"}


def unwrapped(source: Source) -> Source:
    """Look through a zip, or a folder, that only wraps an export or one labels file."""
    if not is_folder(source.path):
        return source
    inside = children(source.path)
    if len(inside) != 1:
        return source
    if not is_folder(inside[0]):
        return replace(source, path=inside[0]) if inside[0].suffix.lower() in _LABEL_SUFFIXES else source
    deeper = unwrapped(replace(source, path=inside[0]))
    # A lone folder of images is a label, and must stay in their paths.
    holds_images = is_folder(deeper.path) and any(path.suffix.lower() in IMAGE_SUFFIXES for path in children(inside[0]))
    is_wrapper = source.path.suffix.lower() == ".zip" or not is_folder(deeper.path) or _export_in(deeper)
    return deeper if is_wrapper and not holds_images else source


def detect_format(source: Source) -> str:
    """Return the name of a source's format, or raise a UserError if it has none that is known."""
    path, suffix = source.path, source.path.suffix.lower()
    if is_folder(path):
        return _export_in(source) or _folder_per_label(source)
    if suffix == ".json":
        return "camtrap-dp" if path.name.lower().startswith("datapackage") else "coco"
    if path.name == "meta.xml":
        return "darwin-core"
    if suffix not in TABLE_SUFFIXES:
        remedy = "Save it as .xlsx or CSV." if suffix in (".xls", ".ods", ".ddb") else "docs/data.md lists the formats."
        raise UserError(f"Cannot tell the format of {path}, which is not JSON, CSV, TSV, xlsx or a zip. {remedy}")
    if path.name in ("deployments.csv", "projects.csv", "cameras.csv", "categories.csv") and (
        export := _export_in(replace(source, path=path.parent))
    ):
        return export
    if not source.columns:
        table = Table(path, [name for options in _SIGNATURES.values() for names in options for name in names])
        for name, options in _SIGNATURES.items():
            if any(table.has(*names) for names in options):
                return name
    table = open_table(source)
    return next(name for name, dialect in DIALECTS.items() if table.has(*dialect.signature))


def _export_in(source: Source) -> str | None:
    names = {path.name.lower() for path in children(source.path)}
    if "datapackage.json" in names or {"media.csv", "observations.csv"} <= names:
        return "camtrap-dp"
    if {"deployments.csv", "projects.csv"} & names and any(
        name.startswith(("images", "sequences", "cameras")) and name.endswith(".csv") for name in names
    ):
        return "wildlife-insights"
    if {"metadata.csv", "categories.csv"} <= names:
        return "wilds"
    return "darwin-core" if any(map(OCCURRENCES.fullmatch, names)) else None


def _folder_per_label(source: Source) -> str:
    inside = children(source.path)
    files = [path for path in inside if path.suffix.lower() in _LABEL_SUFFIXES]
    if files and sum(map(is_folder, inside)) <= 1:
        raise UserError(
            f"{source.path} is neither a whole export nor a folder per label. Give its labels file, such as {files[0]}."
        )
    deeper = (folder / name for folder in filter(is_folder, inside) for name in _USUAL_NAMES)
    if likely := next(iter(files), None) or next(filter(is_file, deeper), None):
        name = likely.relative_to(source.path)
        log.warning("%s is read as a folder per label. If %s holds the labels, give that.", source.path, name)
    return "folders"
