"""Reads capture times from EXIF."""

import re
import struct
from collections.abc import Callable
from datetime import datetime

from PIL import ExifTags, Image

_RECONYX_NOTE = b"\x01\xf1"
_STANDARD = re.compile(r"(\d{4})\D(\d\d?)\D(\d\d?)\D+(\d\d?):(\d\d):(\d\d)")


def standard_time(text: str) -> str | None:
    """Parse a time as the EXIF standard spells it, or return None."""
    try:
        return str(datetime(*map(int, match.groups()))) if (match := _STANDARD.match(text)) else None  # type: ignore[arg-type]
    except ValueError:
        return None


def exif_time(image: Image.Image, parse: Callable[[str], str | None] = standard_time) -> str | None:
    """Return the capture time in ISO 8601, or None.

    A bundle lacks the library that parses other spellings than EXIF's own, so the caller supplies `parse`.
    """
    try:
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        for text in (details.get(ExifTags.Base.DateTimeOriginal), details.get(ExifTags.Base.DateTimeDigitized)):
            if isinstance(text, str) and (found := parse(text.strip("\0 "))):
                return found
        note = details.get(ExifTags.Base.MakerNote)
        if isinstance(note, bytes) and note.startswith(_RECONYX_NOTE):  # HyperFire cameras keep it nowhere else
            second, minute, hour, month, day, year = struct.unpack_from("<6H", note, 22)
            return str(datetime(year, month, day, hour, minute, second))
        text = exif.get(ExifTags.Base.DateTime)
        return parse(text.strip("\0 ")) if isinstance(text, str) else None
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, ArithmeticError, struct.error):
        return None  # damaged metadata does not spoil the picture
