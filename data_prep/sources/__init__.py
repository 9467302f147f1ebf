"""One reader per format, each yielding records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from data_prep.errors import UserError, did_you_mean
from data_prep.records import Record
from data_prep.sources.coco import read_coco
from data_prep.sources.folders import read_folders


@dataclass(frozen=True)
class Source:
    path: Path
    format: str | None = None
    """Detected if not given."""
    images: Path | None = None
    detections: Path | None = None
    detection_threshold: float | None = None
    site_pattern: str | None = None


READERS: dict[str, Callable[[Source], Iterable[Record]]] = {
    "coco": lambda source: read_coco(source.path, source.images),
    "folders": lambda source: read_folders(source.path),
}


def detect_format(path: Path) -> str:
    if path.is_dir():
        return "folders"
    if path.suffix.lower() == ".json":
        return "coco"
    raise UserError(f"Cannot tell the format of {path}. Give a COCO Camera Traps .json file, or a folder per label.")


def read_labels(source: Source) -> tuple[str, list[Record]]:
    """The format's name, and a record for each distinct image. The images themselves need not be there."""
    if not source.path.exists():
        raise UserError(f"{source.path} does not exist. Give the path of a labels file, or of a folder per label.")
    name = source.format or detect_format(source.path)
    if name not in READERS:
        raise UserError(f"'{name}' is not a labels format. {did_you_mean(name, READERS)}")
    records = list(READERS[name](source))
    if not records:
        raise UserError(f"{source.path} lists no images. Check that it is the right file.")
    return name, records
