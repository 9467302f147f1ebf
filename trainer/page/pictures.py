"""The JPEGs that the page shows, made from the frames on the cards."""

import io
from functools import lru_cache

from PIL import Image

from data_prep.imaging.images import open_frame, open_image, view_region
from data_prep.imaging.media_files import MissingImageError
from data_prep.imaging.video import stills
from data_prep.schema.records import Rect
from trainer.review.bursts import Frame

_THUMBNAIL, _WHOLE = 400, 2560
"""The longer sides, in pixels."""
_MARGIN = 1.35


@lru_cache(maxsize=512)
def thumbnail(frame: Frame, number: int, rect: Rect | None) -> bytes:
    """Return a square around a box, or else the whole frame. `number` is that of a clip's frame."""
    image = open_frame(_still(frame, number), [rect])
    region = view_region(image.size, rect, _MARGIN)
    width, height = region[2] - region[0], region[3] - region[1]
    scale = _THUMBNAIL / max(width, height)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return _jpeg(image.image.resize(size, Image.Resampling.BICUBIC, region))


def whole(frame: Frame, number: int) -> bytes:
    """Return a whole frame, upright and without its EXIF."""
    image = open_image(_still(frame, number))
    image.thumbnail((_WHOLE, _WHOLE))
    return _jpeg(image)


def _still(frame: Frame, number: int) -> bytes:
    if not frame.is_on_disk():
        raise MissingImageError
    return stills(frame.path, [number])[number]


def _jpeg(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=88)
    return encoded.getvalue()
