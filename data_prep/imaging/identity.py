"""Tells which picture a file holds, whatever its name, its place and its metadata."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import open_header, orientation_of, stored_pixels
from data_prep.imaging.jpeg import coded_picture
from data_prep.imaging.media_files import open_media, read_bytes
from data_prep.imaging.video import clip_seconds, clip_time, coded_frames, is_video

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
        frames = hashlib.sha256()
        for packet in coded_frames(path):
            frames.update(packet)
        return Identity(frames.hexdigest()[:DIGEST_LENGTH], content_digest(path), *clip_time(path), clip_seconds(path))
    content = read_bytes(path)
    header = open_header(content)
    time = exif_time(header) or ""
    orientation = orientation_of(header)
    tables, pixels = coded_picture(content) or (repr(header.size).encode(), stored_pixels(header))
    # Black frames from different cameras are alike in every pixel, so only their metadata tells them apart.
    picture = _digest(content) if _is_featureless(pixels) else _digest(tables, pixels)
    return Identity(picture, _digest(content), time, "exif" if time else "", 0.0, orientation)


def content_digest(path: Path) -> str:
    """Return the hash of a file's bytes."""
    with open_media(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]  # type: ignore[call-overload]


def _is_featureless(pixels: bytes) -> bool:
    return len(set(pixels[:: len(pixels) // _BYTES_SAMPLED + 1])) < _FEWEST_VALUES


def _digest(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:DIGEST_LENGTH]
