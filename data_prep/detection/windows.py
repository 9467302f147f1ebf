"""Runs a detector on a few short stretches of bursts, and on as few of their frames as it can."""

import math
import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Protocol

from PIL import Image

from data_prep.common.cores import usable_cores
from data_prep.common.workers import on_threads
from data_prep.detection.detections import Entries
from data_prep.detection.in_between import Detail, detail_of, inferred
from data_prep.imaging.images import open_image, upright_size
from data_prep.imaging.media_files import UnreadableImageError, read_bytes
from data_prep.imaging.small_frames import Grey
from data_prep.imaging.video import frames_of, is_video, sampled_frames

Window = Sequence[Path]
"""One clip, or a few of a burst's images in their order."""
Found = dict[Path, Entries | UnreadableImageError]

_PIXELS_AT_ONCE = 60 * 10**6
"""Of the decoded frames that wait for the detector, which then take 240 MB."""
_detectors_turn = threading.Lock()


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


def found_in(detector: Detector, windows: Sequence[Window]) -> Found:
    """Return each file's boxes. A window's ends are detected, and then whatever they do not explain, by halves."""
    found: Found = {clip: _in_clip(detector, clip) for clip, *_ in windows if is_video(clip.name)}
    windows = [window for window in windows if window[0] not in found]
    compared = [path for window in windows if len(window) > 2 for path in window]
    details = dict(zip(compared, on_threads(_detail, compared, usable_cores()), strict=True))
    due = [path for window in windows for path in dict.fromkeys([window[0], window[-1]])]
    while due:
        for batch in _batches(due):
            found |= _detected(detector, batch)
        due = []
        for gap in [gap for window in windows for gap in _gaps(window, found)]:
            between = _in_between(gap, details, found, detector.usual_threshold)
            unexplained = [path for path in gap[1:-1] if path not in between]
            if unexplained:
                due.append(unexplained[len(unexplained) // 2])
            else:
                found |= between
    return found


def _gaps(window: Window, found: Found) -> list[Window]:
    """Return each run of frames that have no boxes yet, with the frames at its two ends."""
    known = [place for place, path in enumerate(window) if path in found]
    return [window[start : end + 1] for start, end in pairwise(known) if end > start + 1]


def _in_between(gap: Window, details: dict[Path, Grey | None], found: Found, threshold: float) -> Found:
    ends = [(details[path], found[path]) for path in (gap[0], gap[-1])]
    seen = [Detail(pixels, entries) for pixels, entries in ends if pixels is not None and isinstance(entries, list)]
    between: Found = {}
    for place, path in enumerate(gap[1:-1], start=1):
        pixels = details[path]
        if pixels is not None and len(seen) == 2:
            entries = inferred(pixels, seen[0], seen[1], place / (len(gap) - 1), threshold)
            between |= {} if entries is None else {path: entries}
    return between


def _batches(paths: Sequence[Path]) -> Iterator[list[Path]]:
    batch, pixels = list[Path](), 0
    for path, own in zip(paths, map(_pixels_of, paths), strict=True):
        if batch and pixels + own > _PIXELS_AT_ONCE:
            yield batch
            batch, pixels = [], 0
        batch.append(path)
        pixels += own
    yield batch


def _detected(detector: Detector, batch: Sequence[Path]) -> Found:
    opened = dict(zip(batch, on_threads(_opened, batch, usable_cores()), strict=True))
    frames = {path: frame for path, frame in opened.items() if isinstance(frame, Image.Image)}
    found: Found = {path: error for path, error in opened.items() if isinstance(error, UnreadableImageError)}
    with _detectors_turn:
        return found | dict(zip(frames, detector.detect(list(frames.values())) if frames else [], strict=True))


def _in_clip(detector: Detector, path: Path) -> Entries | UnreadableImageError:
    """Return what is found in a clip's sampled frames, as MegaDetector lists it for a video."""
    entries = []
    try:
        for number, frame in frames_of(path, sampled_frames(path)):
            with _detectors_turn:
                entries += [entry | {"frame_number": number} for entry in detector.detect([frame])[0]]
    except UnreadableImageError as error:
        return error
    return entries


def _opened(path: Path) -> Image.Image | UnreadableImageError:
    try:
        return open_image(path)
    except UnreadableImageError as error:
        return error


def _detail(path: Path) -> Grey | None:
    try:
        return detail_of(read_bytes(path))
    except UnreadableImageError:  # the detector's turn will tell why
        return None


def _pixels_of(path: Path) -> int:
    try:
        return math.prod(upright_size(read_bytes(path)))
    except UnreadableImageError:
        return 0
