"""From a frame to a YOLO network's input, and from its candidate boxes to MegaDetector's entries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from data_prep.detection.detections import LEAST_CONFIDENCE, Entries
from data_prep.detection.detector_files import COCO_ANIMALS
from data_prep.imaging.images import Pixels
from data_prep.schema.labels import is_person, is_vehicle
from data_prep.schema.records import clipped

Floats = NDArray[np.floating]
MEGADETECTOR_CATEGORIES = ("1", "2", "3")
_GREY, _MOST_OVERLAP, _MOST_BOXES = 114, 0.45, 300


@dataclass(frozen=True)
class Letterbox:
    """A frame that is scaled to fit a network's input, and padded with grey."""

    pixels: Pixels
    frame: tuple[int, int, int, int]
    """Where the frame is in `pixels`: left, top, width and height."""

    @classmethod
    def of(cls, frame: Image.Image, size: tuple[int, int], stride: int | None = None, centred: bool = True) -> Self:
        """Fit a frame into a width and height. With `stride`, it is padded only to the next multiple of that."""
        import cv2

        scale = min(size[0] / frame.width, size[1] / frame.height)
        width, height = (max(round(side * scale), 1) for side in frame.size)
        across, down = (math.ceil(side / stride) * stride for side in (width, height)) if stride else size
        left, top = ((across - width) // 2, (down - height) // 2) if centred else (0, 0)
        pixels = np.full((down, across, 3), _GREY, np.uint8)
        pixels[top : top + height, left : left + width] = cv2.resize(np.asarray(frame), (width, height))
        return cls(pixels, (left, top, width, height))

    def entries(self, boxes: Floats, scores: Floats, categories: Sequence[str | None]) -> Entries:
        """Suppress overlapping candidates. Each has a centre and a size in `pixels`, and a score for each class."""
        import cv2

        kept = scores.max(axis=1) > LEAST_CONFIDENCE
        confidences, classes = scores[kept].max(axis=1), scores[kept].argmax(axis=1)
        rects = np.concatenate([boxes[kept, :2] - boxes[kept, 2:] / 2, boxes[kept, 2:]], axis=1).astype(float)
        chosen = cv2.dnn.NMSBoxesBatched(rects.tolist(), confidences.tolist(), classes.tolist(), 0.0, _MOST_OVERLAP)
        left, top, width, height = self.frame
        shares = (rects - [left, top, 0, 0]) / [width, height, width, height]
        found = (entry(categories[classes[at]], confidences[at], shares[at]) for at in chosen[:_MOST_BOXES])
        return [item for item in found if item]


def entry(category: str | None, confidence: float, rect: Sequence[float]) -> dict[str, object] | None:
    """Return MegaDetector's entry for a box, or None if it is of no known category or outside the frame."""
    if category is None or not (inside := clipped(*map(float, rect))):
        return None
    return {"category": category, "conf": round(float(confidence), 3), "bbox": [round(x, 4) for x in inside]}


def category_of(name: str) -> str | None:
    """Return MegaDetector's category for a class of COCO's or its own."""
    if name.lower() in COCO_ANIMALS:
        return "1"
    return "2" if is_person(name) else "3" if is_vehicle(name) or name.lower() in ("bus", "bicycle") else None
