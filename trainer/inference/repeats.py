"""Finds the boxes that recur at one place at one camera over days, as a detector's do on a rock or a stump."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from data_prep.schema.labels import BLANK
from data_prep.schema.records import Box, overlap
from trainer.inference.observation import Observation

_LEAST_OVERLAP, _LEAST_FILES, _LEAST_DAYS = 0.85, 6, 3
_LARGEST_AREA = 0.5
"""An animal that fills the frame has much the same box every time."""
_CELLS = 40
_Members = list[tuple[Observation, Box]]


def mark_repeats(observations: Iterable[Observation]) -> None:
    """Give each file its recurring boxes. One that a person has called blank is dropped where there is another box."""
    of_site = defaultdict(list)
    for observation in observations:
        of_site[observation.site].append(observation)
    for site, files in of_site.items():
        places = _at_one_place((file, box) for file in files for box in file.detected.boxes)
        for number, members in enumerate(list(filter(_recurs, places)), start=1):
            is_dismissed = any(file.answer and file.answer.labels == (BLANK,) for file, _ in members)
            for file, box in members:
                others = tuple(other for other in file.detected.boxes if other != box)
                if is_dismissed and others:
                    file.detected = replace(file.detected, boxes=others)
                else:
                    file.repeated_box = file.repeated_box or f"{site} {number}"
                    file.repeated += (box,)


def _recurs(members: Sequence[tuple[Observation, Box]]) -> bool:
    files = {file.file: file for file, _ in members}
    return len(files) >= _LEAST_FILES and len({file.time[:10] for file in files.values()} - {""}) >= _LEAST_DAYS


def _at_one_place(boxes: Iterable[tuple[Observation, Box]]) -> Iterator[_Members]:
    """Group each box with the first that it overlaps closely. Only those with a near corner are compared."""
    groups = defaultdict[tuple[int, int], list[_Members]](list)
    for file, box in boxes:
        if box.rect[2] * box.rect[3] > _LARGEST_AREA:
            continue
        column, row = (int(edge * _CELLS) for edge in box.rect[:2])
        cells = product(range(column - 1, column + 2), range(row - 1, row + 2))
        near = (members for cell in cells for members in groups.get(cell, ()))
        same = next((members for members in near if overlap(members[0][1].rect, box.rect) >= _LEAST_OVERLAP), None)
        if same:
            same.append((file, box))
        else:
            groups[column, row].append([(file, box)])
    return (members for own in groups.values() for members in own)
