"""Finds the boxes that recur at one place at one camera over days, as a detector's do on a rock or a stump."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

from data_prep.detection.detections import Detected
from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import open_header
from data_prep.imaging.media_files import UnreadableImageError, read_bytes
from data_prep.imaging.video import clip_time, is_video
from data_prep.schema.records import Box, Rect

REPEATED = "a box that recurs at one place"
_LEAST_OVERLAP, _LEAST_FILES, _LEAST_DAYS = 0.85, 6, 3
_LARGEST_AREA = 0.5
"""An animal that fills the frame has much the same box every time."""
_CELLS, _FILES_DATED = 40, 20


class Repeat(NamedTuple):
    """One recurring box, in one file."""

    name: str
    """The site, and a number."""
    box: Box


def find_repeats(
    found: Iterable[tuple[str, Detected]], folder: Path, site_of: Callable[[str], str]
) -> dict[str, list[Repeat]]:
    """Return the recurring boxes of each file that has any. Only one site's boxes are held at a time."""
    repeats, numbers = defaultdict(list), defaultdict[str, int](int)
    for site, own in groupby(found, lambda item: site_of(item[0])):
        for members in _at_one_place((file, box) for file, detected in own for box in detected.boxes):
            files = list(dict.fromkeys(file for file, _ in members))
            if len(files) >= _LEAST_FILES and len(_days(folder, files)) >= _LEAST_DAYS:
                numbers[site] += 1
                for file, box in members:
                    repeats[file].append(Repeat(f"{site} {numbers[site]}", box))
    return dict(repeats)


def _at_one_place(boxes: Iterable[tuple[str, Box]]) -> Iterator[list[tuple[str, Box]]]:
    """Group each box with the first that it overlaps closely. Only those with a near corner are compared."""
    groups = defaultdict[tuple[int, int], list[list[tuple[str, Box]]]](list)
    for file, box in boxes:
        if box.rect[2] * box.rect[3] <= _LARGEST_AREA:
            column, row = (int(edge * _CELLS) for edge in box.rect[:2])
            cells = product(range(column - 1, column + 2), range(row - 1, row + 2))
            near = (members for cell in cells for members in groups.get(cell, ()))
            if same := next(
                (members for members in near if _overlap(members[0][1].rect, box.rect) >= _LEAST_OVERLAP), None
            ):
                same.append((file, box))
            else:
                groups[column, row].append([(file, box)])
    return (members for own in groups.values() for members in own)


def _overlap(one: Rect, other: Rect) -> float:
    width, height = (
        max(min(one[axis] + one[axis + 2], other[axis] + other[axis + 2]) - max(one[axis], other[axis]), 0)
        for axis in (0, 1)
    )
    return width * height / (one[2] * one[3] + other[2] * other[3] - width * height)


def _days(folder: Path, files: list[str]) -> set[str]:
    days: set[str] = set()
    for file in files[:: -(-len(files) // _FILES_DATED)]:
        with suppress(UnreadableImageError):
            time = clip_time(folder / file)[0] if is_video(file) else exif_time(open_header(read_bytes(folder / file)))
            days |= {time[:10]} if time else set()
        if len(days) >= _LEAST_DAYS:
            break
    return days
