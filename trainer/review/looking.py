"""Gets the features of the crops that review learns from, and finds what moved in empty bursts."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_prep.common.cores import usable_cores
from data_prep.common.progress import progress
from data_prep.common.workers import on_threads
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.motion import movements
from data_prep.imaging.small_frames import small_grey
from data_prep.imaging.video import is_video, sampled_frames, stills
from data_prep.io.storage import fingerprint
from data_prep.schema.records import Box
from trainer.data.forward import ForwardPass
from trainer.inference.decisions import blank_among
from trainer.inference.features import FeatureStore, crop_key, place_of
from trainer.inference.views import View, is_whole_clip, telling_frames, views_of
from trainer.models.classifier import Classifier
from trainer.models.halves import halves_of
from trainer.review.bursts import Burst, Frame
from trainer.runtime.machine import Machine
from trainer.stages.estimates import LOOKING

_FILES_AT_ONCE, _SAMPLES_AT_ONCE = 32, 10_000
_FRAMES_COMPARED = 10
"""Of a longer burst, since the light changes."""


class Sight(NamedTuple):
    """A crop of a frame. Without a box, it is the whole frame."""

    frame: Frame
    box: Box | None

    @property
    def key(self) -> str:
        return crop_key(self.frame.content, self.box)


class Looker:
    """Looks at crops with a run's model, unless it has done so before."""

    def __init__(self, classifier: Classifier, machine: Machine, cache: Path | None) -> None:
        self.halves = halves_of(classifier, machine, cache)
        self.store, self._encoder, self._machine = self.halves.store, classifier.encoder, machine
        self._blank = blank_among(classifier.head.classes)
        self._movements = FeatureStore(cache and cache / "movements")

    def take_from_shards(self, sights: Iterable[Sight], index: pd.DataFrame, forward: ForwardPass) -> None:
        """Get the features of these crops from the shards, as far as those hold them."""
        wanted = {(own.frame.picture, place_of(own.box)): own.key for own in sights if own.key not in self.store}
        samples = index[index["picture"].isin({picture for picture, _ in wanted}) & ~index["background"]]
        samples = samples[samples["boxed"] | ~samples["file"].map(is_video).astype(bool)]  # or it is one frame of many
        frames = samples.get("box_frame", pd.Series(0, samples.index)).fillna(0)
        boxes = (
            None if rect is None else Box(tuple(rect), frame=int(frame))
            for rect, frame in zip(samples["box_in_frame"], frames, strict=True)
        )
        keys = [wanted.get(place) for place in zip(samples["picture"], map(place_of, boxes), strict=True)]
        samples = samples.assign(key=keys).dropna(subset="key")
        for start in range(0, len(samples), _SAMPLES_AT_ONCE):
            part = samples.iloc[start : start + _SAMPLES_AT_ONCE]
            self.store.put(list(part["key"]), forward.features(self._encoder, part, LOOKING).numpy())
        self.store.save()

    def look_at(self, sights: Iterable[Sight]) -> None:
        """Get the features of these crops from their files. One whose file has gone or changed gets none."""
        of_frame: dict[Frame, list[Sight]] = {}
        clips: list[Sight] = []
        for sight in (sight for sight in sights if sight.frame.name and sight.key not in self.store):
            is_a_clip = is_whole_clip(sight.frame.file, [sight.box])
            (clips if is_a_clip else of_frame.setdefault(sight.frame, [])).append(sight)
        waiting = iter(progress(LOOKING, list(of_frame.values())))
        try:
            with ThreadPoolExecutor(usable_cores()) as decoders:
                while files := list(islice(waiting, max(_FILES_AT_ONCE, self._machine.images_at_once))):
                    of_files = zip(files, decoders.map(self._views, files), strict=True)
                    views = {sight.key: view for own, cut in of_files for sight, view in zip(own, cut, strict=False)}
                    if views:
                        self.store.put(list(views), self.halves.features_of(list(views.values())))
            for clip in progress("Looking at clips", clips, unit="clip"):
                self._look_through(clip)
        finally:
            self.halves.save()

    def find_movements(self, bursts: Sequence[Burst]) -> None:
        """Give each frame of these bursts its strongest movement, and show the frame that has the strongest of all."""
        windows = [window for burst in bursts for window in _windows(burst.frames)]
        new = [window for window in windows if _movement_keys(window)[0] not in self._movements]
        try:
            results = on_threads(_moved, progress("Finding motion", new, unit="burst"), usable_cores())
            for window, found in zip(new, results, strict=True):
                if found is not None:
                    self._movements.put(_movement_keys(window), found)
        finally:
            self._movements.save()
        known = [window for window in windows if _movement_keys(window)[0] in self._movements]
        keys = [key for window in known for key in _movement_keys(window)]
        rows = self._movements.get(keys).tolist() if keys else []
        moved = {
            frame: Box((x, y, width, height), None, strength, "motion", int(number))
            for frame, (x, y, width, height, strength, number) in zip(
                (frame for window in known for frame in window), rows, strict=True
            )
            if strength
        }
        for burst in bursts:
            burst.frames = [frame._replace(moved=moved.get(frame)) for frame in burst.frames]
            burst.frame = max(burst.frames, key=lambda frame: (bool(frame.name), frame.motion))

    def _look_through(self, clip: Sight) -> None:
        if views := self._views([clip]):
            features = self.halves.features_of(views)
            telling = telling_frames(self.halves.head(features), self._blank)
            self.store.put([clip.key], features[telling].mean(axis=0, keepdims=True))

    def _views(self, sights: Sequence[Sight]) -> list[View]:
        frame = sights[0].frame
        with suppress(UnreadableImageError):
            if frame.is_on_disk():
                return views_of(frame.path, [sight.box for sight in sights], self._encoder.preprocessing, frame.boxes)
        return []


def _windows(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Return the frames that are compared with each other: each clip alone, and the images a few at a time."""
    images = sorted((frame for frame in frames if not is_video(frame.file)), key=lambda frame: (frame.time, frame.file))
    parts = np.array_split(np.arange(len(images)), len(images) // _FRAMES_COMPARED + 1)
    clips = [[frame] for frame in frames if is_video(frame.file)]
    return clips + [[images[place] for place in part] for part in parts if len(part) > 1]


def _movement_keys(window: Sequence[Frame]) -> list[str]:
    stem = fingerprint([frame.content for frame in window])
    return [f"{stem}-{place}" for place in range(len(window))]


def _moved(window: Sequence[Frame]) -> np.ndarray | None:
    """Return a row for each file: its strongest movement's rectangle, its strength, and its frame in a clip."""
    with suppress(UnreadableImageError):
        if all(frame.is_on_disk() for frame in window):
            places, images = [], []
            for place, frame in enumerate(window):
                numbers = sampled_frames(frame.path) if is_video(frame.file) else [0]
                for number, content in stills(frame.path, numbers).items():
                    places.append((place, number))
                    images.append(small_grey(content))
            rows = np.zeros((len(window), 6))
            for movement in reversed(movements(images)):
                place, number = places[movement.frame]
                rows[place] = *movement.rect, movement.strength, number
            return rows
    return None
