"""Tells which picture a file holds, whatever its name, its place and its metadata."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import open_header, orientation_of, stored_pixels
from data_prep.imaging.jpeg import coded_picture
from data_prep.imaging.media_files import open_media, read_bytes
from data_prep.imaging.video import clip_time, is_video, opened

DIGEST_LENGTH = 32
_BYTES_SAMPLED, _FEWEST_VALUES = 4096, 40


class Identity(NamedTuple):
    """What one image or clip is."""

    picture: str
    """A hash of what it shows."""
    content: str
    """A hash of all its bytes."""
    time: str = ""
    time_source: str = ""
    """`exif`, or for a clip, `metadata` or `file`."""
    seconds: float = 0.0
    """The length of a clip."""
    orientation: int = 1

    @property
    def camera_time(self) -> str:
        """Its time, unless only the file's own says, which copying changes."""
        return "" if self.time_source == "file" else self.time

    @property
    def view(self) -> str:
        """A key that changes when a model would see other pixels."""
        return f"{self.picture}:{self.orientation}"


def identify(path: Path) -> Identity:
    """Return a file's identity, or raise an UnreadableImageError."""
    if is_video(path.name):
        with opened(path) as (container, stream):
            time, time_source = clip_time(path, container, stream)
            seconds = float(container.duration or 1e6) / 1e6  # one second, if it states no length
            picture = _digest(map(bytes, container.demux(stream)))  # its frames as they are stored
        return Identity(picture, content_digest(path), time, time_source, seconds)
    content = read_bytes(path)
    header = open_header(content)
    time = exif_time(header) or ""
    orientation = orientation_of(header)
    tables, pixels = coded_picture(content) or (repr(header.size).encode(), stored_pixels(header))
    # Black frames from different cameras are alike in every pixel, so only their metadata tells them apart.
    picture = _digest([content] if _is_featureless(pixels) else [tables, pixels])
    return Identity(picture, _digest([content]), time, "exif" if time else "", 0.0, orientation)


def content_digest(path: Path) -> str:
    """Return the hash of a file's bytes."""
    with open_media(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]  # type: ignore[call-overload]


def _is_featureless(pixels: bytes) -> bool:
    return len(set(pixels[:: len(pixels) // _BYTES_SAMPLED + 1])) < _FEWEST_VALUES


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:DIGEST_LENGTH]
