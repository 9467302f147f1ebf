"""Run a detector over images, and keep what it found. The detectors themselves need torch, and come from outside."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from data_prep.detection.detections import CATEGORIES, Detected, detected_in
from data_prep.imaging.images import UnreadableImageError, open_image
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint

LEAST_CONFIDENCE = 0.01
"""Weaker boxes are not kept. Any threshold above this needs no second pass."""


class Detector(Protocol):
    """The protocol of an animal detector. It loads its weights when it is first shown an image."""

    identity: str
    """Changes when its boxes would."""
    usual_threshold: float

    def detect(self, frame: Image.Image) -> list[dict[str, Any]]:
        """Return MegaDetector's entries: `category` (one of CATEGORIES), `conf` and `bbox`."""


OpenDetector = Callable[[str], Detector]


def detect(detector: Detector, path: Path, version: str, threshold: float | None, cache: DiskCache) -> Detected:
    """Return what the detector finds in each image, from the cache where it can.

    `version` tells this image from any other. One that cannot be read is reported by whoever reads it next.
    """
    key = fingerprint(detector.identity, version)
    if (found := cache.get(key)) is None:
        try:
            found = detector.detect(open_image(path))
        except UnreadableImageError:
            return Detected()
        cache.put(key, found)
    return detected_in({"detections": found}, CATEGORIES, detector.usual_threshold if threshold is None else threshold)
