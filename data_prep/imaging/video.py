"""Reads still frames and a time from a video clip, through PyAV. Only one decoded frame is held at once."""

import io
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

from data_prep.imaging.images import MOST_PIXELS
from data_prep.imaging.media_files import VIDEO_SUFFIXES, UnreadableImageError, open_media, read_bytes, suffix_of

NEEDS_EXTRA = "a video, which needs PyAV: run `pip install av`"
_MOST_SAMPLES = 12
_FIRST_YEAR = 1980
"""A clock that was never set gives 1904 or 1970."""
# Other formats are playlists, which would lead to further files or to the network.
_OPTIONS = {"format_whitelist": "avi,mov,asf,matroska,mpeg,mpegts"}


def is_video(file: str) -> bool:
    """Return whether a file's name is a video's."""
    return suffix_of(file) in VIDEO_SUFFIXES


def can_read_videos() -> bool:
    """Return whether PyAV is installed."""
    return find_spec("av") is not None


def stills(path: Path, numbers: Collection[int]) -> dict[int, bytes]:
    """Return these frames of a clip as JPEG files. An image is its own frame, whatever the number."""
    if not is_video(path.name):
        return dict.fromkeys(numbers, read_bytes(path))
    found = {}
    for number, image in frames_of(path, numbers):
        image.save(encoded := io.BytesIO(), "JPEG", quality=95)
        found[number] = encoded.getvalue()
    if missing := set(numbers) - found.keys():
        raise UnreadableImageError(f"a video without a frame {min(missing)}")
    return found


def frames_of(path: Path, numbers: Collection[int]) -> Iterator[tuple[int, Image.Image]]:
    """Yield those of the frames with these numbers that a clip has."""
    with _opened(path) as (container, stream):
        number, last = -1, max(numbers, default=0)
        for number, frame in enumerate(container.decode(stream)):
            if number in numbers:
                yield number, frame.to_image().rotate(frame.rotation, expand=True)
            if number == last:
                return
        # A file that was cut short often just ends, and the animal may be in the part that is lost.
        if number < 0 or number + 1 < 0.9 * stream.frames:
            raise UnreadableImageError("a damaged video: it is cut short")


def sampled_frames(path: Path) -> list[int]:
    """Return the numbers of the frames to look at: one a second, or a dozen spread over a longer clip."""
    with _opened(path) as (container, stream):
        rate = float(stream.average_rate or stream.guessed_rate or 25)
        count = stream.frames or round(rate * (container.duration or 0) / 1e6) or round(rate * _MOST_SAMPLES)
    samples = min(math.ceil(count / rate), _MOST_SAMPLES, count)
    # Closer together at the start, where the animal that set the camera off is likeliest to be.
    return sorted({round((count - 1) * (place / max(samples - 1, 1)) ** 1.5) for place in range(samples)})


def coded_frames(path: Path) -> Iterator[bytes]:
    """Yield a clip's frames as they are stored, without decoding them."""
    with _opened(path) as (container, stream):
        yield from map(bytes, container.demux(stream))


def clip_seconds(path: Path) -> float:
    """Return a clip's length, or one second if it states none."""
    with _opened(path) as (container, _):
        return float(container.duration or 1e6) / 1e6


def clip_time(path: Path) -> tuple[str, str]:
    """Return when a clip was taken, by the camera's clock, and whether its `metadata` or its `file` says so."""
    with _opened(path) as (container, stream):
        said = [own.get(key, "") for own in (container.metadata, stream.metadata) for key in ("creation_time", "date")]
    for text in said:
        with suppress(ValueError):
            # Cameras write their local time, although MP4 calls it UTC.
            if len(text) > 10 and (taken := datetime.fromisoformat(text.strip())).year >= _FIRST_YEAR:
                return taken.replace(tzinfo=None).isoformat(" ", "seconds"), "metadata"
    with suppress(OSError, OverflowError, ValueError):
        return datetime.fromtimestamp(path.stat().st_mtime).isoformat(" ", "seconds"), "file"
    return "", ""


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        import av
    except ModuleNotFoundError as error:
        raise UnreadableImageError(NEEDS_EXTRA) from error
    with open_media(path) as file:
        try:
            with av.open(file, container_options=_OPTIONS, metadata_errors="replace") as container:
                if not (stream := next(iter(container.streams.video), None)) or not stream.codec_context:
                    raise UnreadableImageError("a video without pictures that can be decoded")
                if stream.width * stream.height > MOST_PIXELS:
                    raise UnreadableImageError(f"too large: over {MOST_PIXELS // 10**6} megapixels")
                yield container, stream
        except av.FFmpegError as error:
            raise UnreadableImageError(f"a damaged video: {error.strerror}") from error
