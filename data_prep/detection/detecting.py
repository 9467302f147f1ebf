"""Runs a detector over bursts, and keeps what it found. The detectors themselves need torch, and come from outside."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from data_prep.common.errors import UserError
from data_prep.common.workers import OnCluster, on_threads
from data_prep.detection.detections import CATEGORIES, Detected, Doubt, Entries
from data_prep.detection.detector_files import detected_in
from data_prep.detection.windows import Detector, Window, found_in
from data_prep.imaging.media_files import MissingImageError, ReadFailedError, UnreadableImageError
from data_prep.imaging.video import is_video
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint
from data_prep.schema.labels import BLANK

CACHE_FILE, DETECTING = "detections.sqlite", "Detecting"
OpenDetector = Callable[[str], Detector]
Progress = Callable[[str, Sequence[str]], Iterable[str]]
_FRAMES_IN_A_WINDOW, _FRAMES_IN_A_TASK = 10, 8
_TASKS_AT_ONCE = 2
"""One is decoded while the detector works on the other."""


class Shot(NamedTuple):
    """An image or a clip."""

    path: Path
    versions: Sequence[str]
    """What tells it from any other. Its boxes are kept under the first, and are looked for under each."""


@dataclass(frozen=True)
class Detecting:
    """A detector, with where it runs and where its boxes are kept."""

    detector: Detector
    cache: DiskCache
    progress: Progress
    scheduler: str | None = None
    known: Mapping[str, Entries] = field(default_factory=dict)
    """Another cache's boxes."""
    on_unreadable: Callable[[Path, UnreadableImageError], None] = lambda *_: None

    def detect(self, bursts: Iterable[Iterable[Shot]], threshold: float | None) -> Iterator[Detected]:
        """Return what is in each file of each burst. A burst's files must be in the order of their times."""
        keys, windows = dict[Path, str](), list[Window]()
        every: list[tuple[str, bool]] = []
        for burst in bursts:
            shots = [(shot.path.absolute(), self._key_of(shot)) for shot in burst]  # a worker has its own folder
            new = {path: key for path, key in shots if self.cache.get(key) is None}
            every += [(key, is_video(path.name)) for path, key in shots]
            keys |= new
            windows += _windows(list(new))
        self._fill(windows, keys)
        return (self._detected(key, is_clip, threshold) for key, is_clip in every)

    def _key_of(self, shot: Shot) -> str:
        keys = [fingerprint(self.detector.identity, version) for version in shot.versions]
        if self.cache.get(keys[0]) is None:
            earlier = (store.get(key) for key in keys for store in (self.cache, self.known))
            entries = next((entries for entries in earlier if entries is not None), None)
            if entries is not None:
                self.cache.put(keys[0], entries)
        return keys[0]

    def _fill(self, windows: Sequence[Window], keys: Mapping[Path, str]) -> None:
        work, tasks = partial(found_in, self.detector), _tasks(windows)
        steps = iter(self.progress(DETECTING, list(keys.values())))
        next(steps, None)  # a bar counts an item when it is asked for the next
        results = (
            OnCluster(self.scheduler, work).map(tasks) if self.scheduler else on_threads(work, tasks, _TASKS_AT_ONCE)
        )
        with closing(results):
            for found in results:
                for path, entries in found.items():
                    if self.scheduler and isinstance(entries, MissingImageError | ReadFailedError):
                        raise UserError(
                            f"To a Dask worker, {path} is {entries}. "
                            "Give every worker the images at the same paths, or remove machine.scheduler."
                        )
                    if isinstance(entries, UnreadableImageError):
                        self.on_unreadable(path, entries)
                    else:
                        self.cache.put(keys[path], entries)
                    next(steps, None)
                self.cache.commit()
        deque(steps, maxlen=0)

    def _detected(self, key: str, is_clip: bool, threshold: float | None) -> Detected:
        image = {"detections": self.cache.get(key)}
        found = detected_in(image, CATEGORIES, threshold, self.detector.usual_threshold, is_clip=is_clip)
        is_unsure = found.answer == BLANK and self.detector.is_general
        return replace(found, doubt=Doubt.GENERAL_DETECTOR) if is_unsure else found


def _windows(burst: Sequence[Path]) -> Iterator[Window]:
    for are_clips, alike in groupby(burst, lambda path: is_video(path.name)):
        paths = list(alike)
        size = 1 if are_clips else math.ceil(len(paths) / math.ceil(len(paths) / _FRAMES_IN_A_WINDOW))
        yield from (paths[start : start + size] for start in range(0, len(paths), size))


def _tasks(windows: Iterable[Window]) -> Iterator[list[Window]]:
    task = list[Window]()
    for window in windows:
        task.append(window)
        if sum(map(len, task)) >= _FRAMES_IN_A_TASK:
            yield task
            task = []
    yield from [task] if task else []
