"""Run a detector over images, and keep what it found. The detectors themselves need torch, and come from outside."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from data_prep.common.cores import usable_cores
from data_prep.detection.detections import CATEGORIES, Detected, Doubt
from data_prep.detection.detector_files import detected_in
from data_prep.imaging.images import open_image
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.video import frames_of, is_video, sampled_frames
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint
from data_prep.schema.labels import BLANK

LEAST_CONFIDENCE = 0.01
"""Weaker boxes are not kept. Any threshold above this needs no second pass."""
_FRAMES_AT_ONCE = 8
Entries = list[dict[str, Any]]
"""MegaDetector's entries for one frame, each with `category` (one of CATEGORIES), `conf` and `bbox`."""


class Detector(Protocol):
    """The protocol of an animal detector. It loads its weights when it is first shown an image."""

    identity: str
    """Changes when its boxes would."""
    usual_threshold: float

    @property
    def is_general(self) -> bool:
        """Whether it knows only a few kinds of animal, as detectors of COCO's classes do."""

    def detect(self, frames: Sequence[Image.Image]) -> list[Entries]:
        """Return what it finds in each frame of a batch."""


OpenDetector = Callable[[str], Detector]
CACHE_FILE = "detections.sqlite"


def detect(
    detector: Detector,
    images: Iterable[tuple[Path, Sequence[str]]],
    threshold: float | None,
    cache: DiskCache,
    on_unreadable: Callable[[Path, UnreadableImageError], None] = lambda *_: None,
    known: Mapping[str, Entries] | None = None,
) -> Iterator[Detected]:
    """Yield what the detector finds in each image, from the cache where it can.

    Each image is a path, with the versions that tell it from any other. Its boxes are kept under the first, and are
    looked for under each, in the cache and among those that are `known`. The next batch is decoded meanwhile.
    """
    upcoming, cut = iter(images), detector.usual_threshold if threshold is None else threshold

    def key_of(versions: Sequence[str]) -> str:
        keys = [fingerprint(detector.identity, version) for version in versions]
        if cache.get(keys[0]) is None:
            earlier = (store.get(key) for key in keys for store in (cache, known or {}))
            entries = next((entries for entries in earlier if entries is not None), None)
            if entries is not None:
                cache.put(keys[0], entries)
        return keys[0]

    with ThreadPoolExecutor(usable_cores()) as pool:

        def begin_batch() -> tuple[list[tuple[str, Path]], dict[str, tuple[Path, Any]]]:
            paths = [(key_of(versions), path) for path, versions in islice(upcoming, _FRAMES_AT_ONCE)]
            new = [(key, path) for key, path in paths if cache.get(key) is None]
            return paths, {
                key: (path, None if is_video(path.name) else pool.submit(open_image, path)) for key, path in new
            }

        keys, decoding = begin_batch()
        while keys:
            frames, following = {}, begin_batch()
            for key, (path, frame) in decoding.items():
                try:
                    if frame:
                        frames[key] = frame.result()
                    else:
                        cache.put(key, _in_clip(detector, path))
                except UnreadableImageError as error:
                    on_unreadable(path, error)
            for key, entries in zip(frames, detector.detect(list(frames.values())) if frames else [], strict=True):
                cache.put(key, entries)
            for key, path in keys:
                image, is_clip = {"detections": cache.get(key)}, is_video(path.name)
                found = detected_in(image, CATEGORIES, cut, detector.usual_threshold, is_clip=is_clip)
                is_unsure = found.answer == BLANK and detector.is_general
                yield replace(found, doubt=Doubt.GENERAL_DETECTOR) if is_unsure else found
            keys, decoding = following


def _in_clip(detector: Detector, path: Path) -> Entries:
    """Return what is found in a clip's sampled frames, as MegaDetector lists it for a video."""
    frames = frames_of(path, sampled_frames(path))
    return [entry | {"frame_number": number} for number, frame in frames for entry in detector.detect([frame])[0]]
