"""The JPEGs that the page shows, made from the frames on the cards."""

import io
from contextlib import suppress
from functools import lru_cache

from PIL import Image

from data_prep.imaging.images import open_frame, open_image, view_region
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.video import is_video, sampled_frames, stills
from trainer.review.bursts import Burst, Frame

_THUMBNAIL, _WHOLE = 320, 2560
"""The longer sides, in pixels."""
_MARGIN = 1.35
View = tuple[Frame, int]
"""An image; or a clip, and the number of one of its frames."""


def views_of(burst: Burst) -> list[View]:
    """Return what can be looked at: each image, and of a clip, its boxed frames and a sample of the others."""
    views = []
    for frame in burst.frames:
        numbers = {box.frame for box in frame.outlines} or {0}
        with suppress(UnreadableImageError):
            numbers.update(sampled_frames(frame.path) if is_video(frame.name) else ())
        views += [(frame, number) for number in sorted(numbers)]
    return views


def best_view(frame: Frame) -> View:
    """Return the view that has a file's likeliest animal."""
    return frame, frame.outlines[0].frame if frame.outlines else 0


def still(view: View) -> bytes:
    """Return a view as an image file."""
    return stills(view[0].path, [view[1]])[view[1]]


@lru_cache(maxsize=512)
def thumbnail(frame: Frame) -> bytes:
    """Return a file's likeliest animal or what moved in it, or else all of its frame."""
    rect = frame.outlines[0].rect if frame.outlines else None
    image = open_frame(still(best_view(frame)), [rect])
    region = view_region(image.size, rect, _MARGIN)
    scale = _THUMBNAIL / max(width := region[2] - region[0], height := region[3] - region[1])
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return _jpeg(image.image.resize(size, Image.Resampling.BICUBIC, region))


def whole(view: View) -> bytes:
    """Return a whole frame, upright and without its EXIF."""
    image = open_image(still(view))
    image.thumbnail((_WHOLE, _WHOLE))
    return _jpeg(image)


def _jpeg(image: Image.Image) -> bytes:
    image.save(encoded := io.BytesIO(), "JPEG", quality=88)
    return encoded.getvalue()
