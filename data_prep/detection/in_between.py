"""Tells what a frame shows without the detector, if it adds nothing to a frame before it and one after it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_prep.detection.detections import Entries
from data_prep.imaging.small_frames import HEIGHT, TEXT_STRIP, WIDTH, Grey, in_logarithms, small_grey
from data_prep.schema.records import overlap

_LIGHT_SIDE, _CHANGE_SIDE = 31, 3
_LEAST_CHANGE = 0.08
"""As a share of the brightness."""
_LEAST_OVERLAP, _MARGIN, _MARGIN_PIXELS = 0.5, 0.15, 2


class Detail(NamedTuple):
    """A frame that the detector has seen."""

    pixels: Grey
    entries: Entries


def detail_of(content: bytes) -> Grey:
    """Return an image file as it is compared: small, grey, and evenly lit."""
    logs = in_logarithms(small_grey(content))
    return logs - _blurred(logs, _LIGHT_SIDE)


def inferred(frame: Grey, before: Detail, after: Detail, share: float, threshold: float) -> Entries | None:
    """Return the boxes of a frame that lies this share of the way between two others, or None if it must be detected.

    Either it is the same as one of them, or both have the same animals in much the same places, and nothing else moved.
    """
    changes = [_blurred(np.abs(frame - other.pixels), _CHANGE_SIDE) > _LEAST_CHANGE for other in (before, after)]
    for end, changed in zip((before, after), changes, strict=True):
        if not changed.any():
            return end.entries
    first, last = ([entry for entry in own.entries if entry["conf"] >= threshold] for own in (before, after))
    if not first or len(first) != len(last):
        return None
    pairs = list(zip(sorted(first, key=_left_edge), sorted(last, key=_left_edge), strict=True))
    is_new = changes[0] & changes[1]
    for one, other in pairs:
        if one["category"] != other["category"] or overlap(one["bbox"], other["bbox"]) < _LEAST_OVERLAP:
            return None
        is_new &= ~_around(one["bbox"], other["bbox"])
    if is_new.any():
        return None
    return [_between(*pair, share) for pair in pairs] + [entry for entry in before.entries if entry not in first]


def _left_edge(entry: dict[str, Any]) -> float:
    return float(entry["bbox"][0])


def _between(one: dict[str, Any], other: dict[str, Any], share: float) -> dict[str, Any]:
    box = [round(start + share * (end - start), 4) for start, end in zip(one["bbox"], other["bbox"], strict=True)]
    return one | {"conf": min(one["conf"], other["conf"]), "bbox": box}


def _around(*rects: list[float]) -> NDArray[np.bool_]:
    """Return the pixels that some boxes span, with a margin."""
    boxes = np.array(rects) * [WIDTH, HEIGHT, WIDTH, HEIGHT]
    near, far = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    margin = _MARGIN * (far - near) + _MARGIN_PIXELS
    (left, top), (right, bottom) = (near - margin).clip(0).astype(int), (far + margin).astype(int) + 1
    inside = np.zeros((HEIGHT, WIDTH), dtype=bool)
    inside[top:bottom, left:right] = True
    return inside[TEXT_STRIP:-TEXT_STRIP]


def _blurred(pixels: Grey, side: int) -> Grey:
    import cv2

    return np.asarray(cv2.blur(pixels, (side, side), borderType=cv2.BORDER_REFLECT))
