"""Makes a clip fit for a browser, which plays few of the formats that cameras write."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any

from PIL import Image

from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.video import USUAL_RATE, opened

_LONGEST_SIDE, _RATE, _MOST_SECONDS = 960, 15, 300
_QUICKLY = {"deadline": "realtime", "cpu-used": "12", "crf": "12", "b": "3M"}


def plays_as_it_is(path: Path) -> bool:
    """Return whether a clip is H.264 in MP4 or MOV, which most browsers take."""
    with opened(path) as (container, stream):
        return "mp4" in container.format.name and stream.codec_context.name == "h264"


def write_webm(path: Path, target: Path) -> None:
    """Write a smaller, silent copy of a clip's first five minutes."""
    with opened(path) as (container, stream):
        import av

        rate = Fraction(stream.average_rate or stream.guessed_rate or USUAL_RATE).limit_denominator(1001)
        step = max(round(rate / _RATE), 1)
        images = map(_small, islice(_good_frames(container, stream), 0, int(_MOST_SECONDS * rate), step))
        first = next(images, None)
        if first is None:
            raise UnreadableImageError("a damaged video: no frame can be decoded")
        with av.open(target, "w", format="webm") as copy:
            video: Any = copy.add_stream("libvpx", rate / step, _QUICKLY, width=first.width, height=first.height)
            for number, image in enumerate(chain([first], images)):
                frame = av.VideoFrame.from_image(image)
                frame.pts = number
                copy.mux(video.encode(frame))
            copy.mux(video.encode())


def _good_frames(container: Any, stream: Any) -> Iterator[Any]:
    from av import FFmpegError

    for packet in container.demux(stream):
        with suppress(FFmpegError):
            yield from packet.decode()


def _small(frame: Any) -> Image.Image:
    scale = min(_LONGEST_SIDE / max(frame.width, frame.height), 1)
    width, height = (2 * max(round(side * scale / 2), 1) for side in (frame.width, frame.height))
    image: Image.Image = frame.to_image(width=width, height=height)
    return image.rotate(frame.rotation, expand=True)
