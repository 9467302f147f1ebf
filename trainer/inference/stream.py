"""Classifies bursts as a stream: threads cut the crops that are needed, and the model takes batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from data_prep.common.cores import usable_cores
from data_prep.common.throughput import Throughput
from data_prep.detection.detections import Doubt
from data_prep.imaging.images import VIEW_VERSION
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.video import frames_of, is_video, sampled_frames
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from trainer.inference.deciding import Due
from trainer.inference.decisions import Scores, blank_among
from trainer.inference.features import crop_key
from trainer.inference.observation import Observation
from trainer.inference.predictor import Predictor
from trainer.inference.views import View, is_whole_clip, telling_frames, views_of

_FILES_FOR_EACH_IN_A_BATCH = 16
_BATCHES_CUT_AT_ONCE = 4
_FEWEST_FILES = 32


def versions_of(observation: Observation, folder: Path) -> list[str]:
    """Return the keys under which work on a file is found: its picture's, its bytes', and its name, size and time.

    Work is kept under the first. Progress files and runs from before the catalogue have the others.
    """
    path, identity = folder / observation.file, observation.identity
    size_and_time = stamp(path).removeprefix(f"{path}:").split(":")[:2]
    return [identity.view, identity.content, ":".join([observation.file, *size_and_time])]


@dataclass(frozen=True)
class Classifying:
    """Gives a folder's files their logits. What the cache or the run holds is not computed again."""

    folder: Path
    model: Predictor
    cache: DiskCache
    throughput: Throughput

    def stream(
        self, bursts: Iterable[list[Observation]], due_in: Callable[[list[Observation]], list[Due]]
    ) -> Generator[list[Observation], None, None]:
        """Yield each burst, in order, once none of its views is due."""
        decoders = ThreadPoolExecutor(usable_cores())
        try:
            for chunk in _chunks(bursts, _FILES_FOR_EACH_IN_A_BATCH * self.model.batch_size):
                for observation in (observation for burst in chunk for observation in burst):
                    self._begin(observation)
                unsettled = chunk
                while waiting := [(burst, due) for burst in unsettled if (due := due_in(burst))]:
                    self._classify([own for _, due in waiting for own in due if not self._recall(own)], decoders)
                    unsettled = [burst for burst, _ in waiting]
                yield from chunk
        finally:
            decoders.shutdown(cancel_futures=True)
            if self.model.halves:
                self.model.halves.save()

    def _begin(self, observation: Observation) -> None:
        if observation.shown and not observation.error:
            known = next(filter(None, map(self.cache.get, self._keys(observation))), None)
            unseen = np.full((len(observation.shown), len(self.model.classes)), np.nan)
            observation.logits = np.array(known[1] if known else unseen, dtype=np.float32)

    def _recall(self, due: Due) -> bool:
        """Give a file these logits if the run has their features, and return whether it has.

        Those of a whole clip are of the frame that told most to an earlier head.
        """
        halves, keys = self.model.halves, _crop_keys(due)
        if not (halves and all(key in halves.store for key in keys)) or _is_whole_clip(due.observation):
            return False
        due.observation.logits[due.places] = halves.head(halves.store.get(keys))
        return True

    def _classify(self, waiting: Sequence[Due], decoders: ThreadPoolExecutor) -> None:
        # A GPU works while the next files are cut. On a CPU, threads would lose more by waiting for each other.
        size = max(_FEWEST_FILES, _BATCHES_CUT_AT_ONCE * self.model.batch_size)
        parts = [waiting[start : start + size] for start in range(0, len(waiting), size)]
        begun = None
        for part, following in zip(parts, [*parts[1:], []], strict=False):
            with self.throughput.timing():
                views = list(begun or decoders.map(self._views, part))
            begun = None if self.model.is_on_cpu else decoders.map(self._views, following)
            outputs = self._outputs([view for own in views for view in own])
            for due, own in zip(part, views, strict=True):
                if own:
                    self._keep(due, np.stack(list(islice(outputs, len(own)))))

    def _views(self, due: Due) -> list[View]:
        observation = due.observation
        path = self.folder / observation.file
        try:
            # The detector's failure is put down to the clip if the clip is to blame.
            if is_video(path.name) and observation.detected.doubt == Doubt.FAILED:
                deque(frames_of(path, sampled_frames(path)), maxlen=0)
            return views_of(path, due.boxes, self.model.preprocessing, beside=observation.shown)
        except UnreadableImageError as error:
            observation.error, observation.logits = str(error), observation.logits[:0]
            return []

    def _outputs(self, views: list[View]) -> Iterator[Scores]:
        """Yield each view's features if they are kept, and otherwise its logits."""
        model = self.model
        for start in range(0, len(views), model.batch_size):
            batch = views[start : start + model.batch_size]
            with self.throughput.timing(len(batch)):
                if model.halves:
                    rows = model.halves.features_of(batch)
                else:
                    rows = model.logits(np.stack([view.pixels for view in batch]))
            yield from rows

    def _keep(self, due: Due, outputs: Scores) -> None:
        observation, halves = due.observation, self.model.halves
        logits = halves.head(outputs) if halves else outputs
        if _is_whole_clip(observation):
            telling = telling_frames(logits, blank_among(self.model.classes))
            logits, outputs = (own[telling].mean(axis=0, keepdims=True) for own in (logits, outputs))
        observation.logits[due.places] = logits
        observation.newly_classified += len(logits)
        self.cache.put(self._keys(observation)[0], [observation.time, observation.logits.tolist()])
        if halves:
            halves.store.put(_crop_keys(due), outputs)

    def _keys(self, observation: Observation) -> list[str]:
        places = [box and (*box.rect, *[box.frame] * bool(box.frame)) for box in observation.shown]
        shown = "every sampled frame" if _is_whole_clip(observation) else places
        versions = versions_of(observation, self.folder)
        return [fingerprint(self.model.identity, VIEW_VERSION, version, shown) for version in versions]


def _chunks(bursts: Iterable[list[Observation]], files: int) -> Iterator[list[list[Observation]]]:
    chunk, count = [], 0
    for burst in bursts:
        chunk.append(burst)
        count += len(burst)
        if count >= max(files, _FEWEST_FILES):
            yield chunk
            chunk, count = [], 0
    yield chunk


def _crop_keys(due: Due) -> list[str]:
    return [crop_key(due.observation.identity.content, box) for box in due.boxes]


def _is_whole_clip(observation: Observation) -> bool:
    return is_whole_clip(observation.file, observation.shown)
