"""Reads still frames and a time from a video clip, through PyAV.

A frame's number is its place among the clip's pictures. Decoding starts at the key frame before it.
"""

import io
import math
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from data_prep.imaging.images import MOST_PIXELS
from data_prep.imaging.media_files import VIDEO_SUFFIXES, UnreadableImageError, open_media, read_bytes, suffix_of
from data_prep.io.user_files import size_of

NEEDS_EXTRA = "a video, which needs PyAV: run `pip install av`"
_MOST_SAMPLES, USUAL_RATE = 12, 25
_MOST_BAD_FRAMES = 5
"""In a row. A neighbour stands in for each of them."""
_FIRST_YEAR = 1980
"""A clock that was never set gives 1904 or 1970."""
# Other formats are playlists, which would lead to further files or to the network.
_OPTIONS = {"format_whitelist": "avi,mov,asf,matroska,mpeg,mpegts,h264,hevc"}


class _Group(NamedTuple):
    """A key frame's packet, and those that follow it up to the next."""

    first: int
    """The number of its first picture."""
    packets: list[Any]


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
    return found


def frames_of(path: Path, numbers: Collection[int]) -> Iterator[tuple[int, Image.Image]]:
    """Yield the frames with these numbers, in order."""
    wanted, recent = deque(sorted(set(numbers))), deque[_Group](maxlen=_MOST_BAD_FRAMES + 1)
    with opened(path) as (container, stream):
        for group in _groups(container, stream):
            recent.append(group)
            if wanted and wanted[0] < group.first + len(group.packets):
                for number, frame in _decoded(stream, recent):
                    while wanted and wanted[0] <= number:
                        yield _as_image(wanted.popleft(), number, frame)
                    if not wanted:
                        return
        count = recent[-1].first + len(recent[-1].packets) if recent else 0
        while wanted and 0 < count <= wanted[0] < stream.frames and _is_a_whole_avi(path):
            # Some tools count the repeats of a picture too.
            yield from ((wanted[0], image) for _, image in frames_of(path, [wanted[0] * count // stream.frames]))
            wanted.popleft()
        while wanted and recent:  # the last frames are bad
            for number, frame in deque(_decoded(stream, recent), maxlen=1):
                while wanted:
                    yield _as_image(wanted.popleft(), number, frame)
            recent.pop()
    if wanted:
        raise UnreadableImageError("a damaged video: no frame can be decoded")


def sampled_frames(path: Path) -> list[int]:
    """Return the numbers of the frames to look at: one a second, or a dozen spread over a longer clip."""
    with opened(path) as (container, stream):
        rate, stated = float(stream.average_rate or stream.guessed_rate or USUAL_RATE), stream.frames
        count = sum(len(group.packets) for group in _groups(container, stream))
    # A file that was cut short often just ends, and the animal may be in the part that is lost.
    if not count or (count < 0.9 * stated and not _is_a_whole_avi(path)):
        raise UnreadableImageError("a damaged video: it is cut short")
    samples = min(math.ceil((stated or count) / rate), _MOST_SAMPLES, count)
    # Closer together at the start, where the animal that set the camera off is likeliest to be.
    return sorted({round((count - 1) * (place / max(samples - 1, 1)) ** 1.5) for place in range(samples)})


def clip_time(path: Path, container: Any, stream: Any) -> tuple[str, str]:
    """Return when an open clip was taken, by the camera's clock, and whether its `metadata` or its `file` says so."""
    stated = _stated_time(container.metadata) or _stated_time(stream.metadata)
    if stated:
        return stated.replace(tzinfo=None).isoformat(" ", "seconds"), "metadata"
    with suppress(OSError, OverflowError, ValueError):
        return datetime.fromtimestamp(path.stat().st_mtime).isoformat(" ", "seconds"), "file"
    return "", ""


def _stated_time(tags: Mapping[str, str]) -> datetime | None:
    """Trap cameras write their local time, although MP4 calls it UTC. Phones write UTC, and state their offset too."""
    texts = [text for key, text in tags.items() if re.search(r"(?i)creation_?(time|date)$|^date(-\w+)?$", key)]
    times = []
    for text in texts:
        with suppress(ValueError):
            if len(text) > 10 and (taken := datetime.fromisoformat(text.strip())).year >= _FIRST_YEAR:
                times.append(taken)
    if local := [taken for taken in times if taken.utcoffset()]:
        return local[0]
    for offset in (text for key, text in tags.items() if re.search(r"(?i)utc_?offset$|time_?zone$", key)):
        with suppress(IndexError, ValueError):
            return times[0].replace(tzinfo=UTC).astimezone(datetime.strptime(offset.strip(), "%z").tzinfo)
    return next(iter(times), None)


def _groups(container: Any, stream: Any) -> Iterator[_Group]:
    """Yield the packets that hold pictures, without decoding them."""
    group = _Group(0, [])
    for packet in container.demux(stream):
        if packet.is_keyframe and packet.size and group.packets:
            if group.packets[0].is_keyframe:  # nothing before the first key frame can be decoded
                yield group
                group = _Group(group.first + len(group.packets), [])
            else:
                group = _Group(group.first, [])
        if packet.size:
            group.packets.append(packet)
    if group.packets:
        yield group


def _decoded(stream: Any, recent: Sequence[_Group]) -> Iterator[tuple[int, Any]]:
    """Yield those of the latest group's pictures that can be decoded, with their numbers."""
    from av import FFmpegError

    group, times = recent[-1], [packet.pts for packet in recent[-1].packets]
    # Pictures that are shown before the key frame are built on the group before it.
    is_open = None not in times and min(times) < times[0] and len(recent) > 1
    stream.codec_context.flush_buffers()
    number = group.first
    for packet in (*(recent[-2].packets if is_open else ()), *group.packets, None):
        try:
            frames = stream.codec_context.decode(packet)
        except FFmpegError:
            frames, number = [], number + (packet in group.packets)
        for frame in frames:
            if not is_open or frame.pts in times:
                yield number, frame
                number += 1


def _as_image(wanted: int, number: int, frame: Any) -> tuple[int, Image.Image]:
    if abs(wanted - number) > _MOST_BAD_FRAMES:
        raise UnreadableImageError(f"a damaged video: it has no frame {wanted}")
    return wanted, frame.to_image().rotate(frame.rotation, expand=True)


def _is_a_whole_avi(path: Path) -> bool:
    """Its header counts the repeats of a picture as frames, though they are stored as nothing."""
    with open_media(path) as file:
        header = file.read(8)
    return header.startswith(b"RIFF") and 0 < int.from_bytes(header[4:], "little") <= (size_of(path) or 0)


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield a clip's container and its stream of pictures. Any fault comes as an UnreadableImageError."""
    try:
        import av
    except ModuleNotFoundError as error:
        raise UnreadableImageError(NEEDS_EXTRA) from error
    # Python 3.11 gets no PyAV from 19 on, and the earlier ones refuse tags that are not UTF-8.
    tolerance: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    with open_media(path) as file:
        try:
            with av.open(file, container_options=_OPTIONS, **tolerance) as container:
                if not (stream := next(iter(container.streams.video), None)) or not stream.codec_context:
                    raise UnreadableImageError("a video without pictures that can be decoded")
                if stream.codec_context.width * stream.codec_context.height > MOST_PIXELS:
                    raise UnreadableImageError(f"too large: over {MOST_PIXELS // 10**6} megapixels")
                yield container, stream
        except av.FFmpegError as error:
            raise UnreadableImageError(f"a damaged video: {error.strerror}") from error
