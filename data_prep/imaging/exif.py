"""Reads capture times from EXIF."""

import struct
from datetime import datetime

from PIL import ExifTags, Image

from data_prep.schema.times import any_time, has_clock

_RECONYX_NOTE = b"\x01\xf1"


def exif_time(image: Image.Image) -> str | None:
    """Return the capture time by the camera's clock, in ISO 8601, or None."""
    try:
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        for text in (details.get(ExifTags.Base.DateTimeOriginal), details.get(ExifTags.Base.DateTimeDigitized)):
            if isinstance(text, str) and (found := _clock_time(text)):
                return found
        note = details.get(ExifTags.Base.MakerNote)
        if isinstance(note, bytes) and note.startswith(_RECONYX_NOTE):  # HyperFire cameras keep it nowhere else
            second, minute, hour, month, day, year = struct.unpack_from("<6H", note, 22)
            return str(datetime(year, month, day, hour, minute, second))
        text = exif.get(ExifTags.Base.DateTime)
        return _clock_time(text) if isinstance(text, str) else None
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, ArithmeticError, struct.error):
        return None  # damaged metadata does not spoil the picture


def _clock_time(text: str) -> str | None:
    time = any_time(text.strip("\0 "))
    return time[:19] if time and has_clock(time) else None
