"""Parses cells that several table formats have in common."""

from collections.abc import Sequence

from data_prep.io.tables import Row, to_number
from data_prep.schema.records import Rect, clipped

_ROUNDING = 0.5


def rect_in(row: Row, columns: Sequence[str]) -> Rect | None:
    """Return a box from the cells for x, y, width and height, or None if any is empty, as for a point."""
    if not all(row[name] for name in columns):
        return None
    try:
        numbers = [to_number(row[name]) for name in columns]
    except ValueError as error:
        raise ValueError(f"the box ({', '.join(row[name] for name in columns)}) is not four numbers") from error
    if max(numbers) > 1 + _ROUNDING:
        raise ValueError(f"{max(numbers):g} looks like pixels, and a box must be in fractions of the image, 0 to 1")
    return clipped(*numbers)


def media_reason(media_type: str) -> str | None:
    """Return why a file of this MIME or Dublin Core type is skipped, if it is."""
    kind = media_type.lower()
    if kind.startswith("video") or kind.endswith("movingimage"):
        return "video"
    return "sound" if kind.startswith("audio") or kind.endswith("sound") else None
