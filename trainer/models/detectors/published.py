"""MegaDetector's published models, with their makers' figures, and their download."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from data_prep.common.progress import log
from data_prep.io.buckets import local_cache
from data_prep.io.web import FetchError, Web

RELEASES = "https://github.com/agentmorris/MegaDetector/releases/download"
_LARGEST_FILE = 10**9


class Published(NamedTuple):
    """One model. The figures are those of the makers' notes for version 1000."""

    name: str
    spellings: str
    accuracy: float
    """Its average precision on animals, as a share of MDV5A's."""
    gflop: float
    """For a frame of 4 by 3. The makers give YOLOv5x6's at 640 pixels, though it runs at 1280."""
    licence: str
    """That of its usual inference code. The makers leave open which licence holds for the weights alone."""
    file: str = ""
    """Among the releases, if it is a YOLOv5, which needs no other package."""
    md5: str = ""


PUBLISHED = [
    Published(
        *("MDV5A", r"(md)?v?5(a(\.0\.[01])?)?|default|megadetector", 1.0, 630, "GPL"),
        *("v5.0/md_v5a.0.1.pt", "60f8e7ec1308554df258ed1f4040bc4f"),
    ),
    Published(
        *("MDV5B", r"(md)?v5b(\.0\.[01])?", 0.986, 630, "GPL"),
        *("v5.0/md_v5b.0.1.pt", "f17ed6fedfac2e403606a08c89984905"),
    ),
    Published(
        *("redwood", r"(.*-)?redwood|mdv?1000", 1.009, 630, "GPL"),
        *("v1000.0/md_v1000.0.0-redwood.pt", "74474b3aec9cf1a990da38b37ddf9197"),
    ),
    Published("cedar", r"(.*-)?cedar", 0.991, 82, "GPL"),
    Published("larch", r"(.*-)?larch", 0.969, 70, "AGPL"),
    Published("sorrel", r"(.*-)?sorrel", 0.967, 37, "AGPL"),
    Published(
        *("spruce", r"(.*-)?spruce", 0.864, 13, "GPL"),
        *("v1000.0/md_v1000.0.0-spruce.pt", "1c9d1d2b3ba54931881471fdd508e6f2"),
    ),
]


def published_as(model: str) -> Published | None:
    """Return the model that a name or a file's name stands for."""
    name = Path(model).name.lower().removesuffix(".pt").replace("md_v5", "v5")
    return next((own for own in PUBLISHED if re.fullmatch(own.spellings, name)), None)


def downloaded(model: Published) -> Path:
    """Return a model's checkpoint. A download that was cut short carries on where it stopped."""
    file, url = local_cache() / "detectors" / Path(model.file).name, f"{RELEASES}/{model.file}"
    if file.exists():
        return file
    log.info("Downloading MegaDetector to %s.", file)
    unfinished = file.with_suffix(".unfinished")
    try:
        Web().download(url, unfinished, _LARGEST_FILE)
    except FetchError as error:
        raise ValueError(f"the download from {url} failed ({error}), and will carry on next time") from error
    with unfinished.open("rb") as content:
        digest = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if digest != model.md5:
        unfinished.unlink()
        raise ValueError(f"the download from {url} is not the published file")
    return unfinished.replace(file)
