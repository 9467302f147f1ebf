"""Classify a folder as a stream: threads read ahead, and the model takes batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from data_prep.common.cores import usable_cores
from data_prep.common.throughput import Throughput
from data_prep.detection.detections import Doubt
from data_prep.imaging.images import VIEW_VERSION, Pixels, Preprocessing
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.video import frames_of, is_video, sampled_frames
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from trainer.inference.decisions import Scores, blank_among
from trainer.inference.features import crop_key
from trainer.inference.observation import Observation
from trainer.inference.predictor import Predictor
from trainer.inference.views import is_whole_clip, telling_frames, views_of

_CHUNK = 32


def versions_of(observation: Observation, folder: Path) -> list[str]:
    """Return the keys under which work on a file is found: its picture's, its bytes', and its name, size and time.

    Work is kept under the first. Progress files and runs from before the catalogue have the others.
    """
    path, identity = folder / observation.file, observation.identity
    size_and_time = stamp(path).removeprefix(f"{path}:").split(":")[:2]
    return [identity.view, identity.content, ":".join([observation.file, *size_and_time])]


def classified(
    found: Iterable[Observation], folder: Path, model: Predictor, cache: DiskCache, throughput: Throughput
) -> Generator[Observation, None, None]:
    """Yield each file with its logits, in order. What the cache holds is not read again.

    The next chunk is read and decoded while the model works on this one, unless the model is on the CPU, where its
    threads would lose more by waiting for each other than the overlap gains. Only the small views are held.
    """
    upcoming, decoders = iter(found), ThreadPoolExecutor(usable_cores())

    def begin_chunk() -> tuple[list[Observation], dict[str, Observation], Iterable[list[Pixels]]]:
        chunk = list(islice(upcoming, max(_CHUNK, 2 * model.batch_size)))
        new = {}
        for observation in (observation for observation in chunk if not observation.error):
            keys = _keys(observation, folder, model)
            known = next(filter(None, map(cache.get, keys)), None)
            if known:
                observation.logits = np.array(known[1], dtype=np.float32)
            elif not _recall(observation, model):
                new[keys[0]] = observation
            observation.was_classified_before = new.get(keys[0]) is not observation
        decode = partial(decoders.map, partial(_views, folder, model.preprocessing), new.values())
        return chunk, new, _when_asked(decode) if model.is_on_cpu else decode()

    try:
        chunk, new, decoding = begin_chunk()
        while chunk:
            with throughput.timing():
                views = list(decoding)
            following = begin_chunk()
            outputs = _outputs([view for own in views for view in own], model, throughput)
            for (key, observation), own in zip(new.items(), views, strict=True):
                if own:
                    _keep(observation, np.stack(list(islice(outputs, len(own)))), model)
                if not observation.error:  # a card that was pulled out may be put back
                    cache.put(key, [observation.time, observation.logits.tolist()])
            yield from chunk
            chunk, new, decoding = following
    finally:
        decoders.shutdown(cancel_futures=True)
        if model.halves:
            model.halves.store.save()


def _crop_keys(observation: Observation) -> list[str]:
    return [crop_key(observation.identity.content, box) for box in observation.shown]


def _recall(observation: Observation, model: Predictor) -> bool:
    """Give a file its logits if the run has the features of all its crops, and return whether it has.

    Those of a whole clip are of the frame that told most to an earlier head.
    """
    halves, keys = model.halves, _crop_keys(observation)
    if not (halves and keys and all(key in halves.store for key in keys)) or _is_whole_clip(observation):
        return False
    observation.logits = halves.head(halves.store.get(keys))
    return True


def _keep(observation: Observation, outputs: Scores, model: Predictor) -> None:
    observation.logits = model.halves.head(outputs) if model.halves else outputs
    if _is_whole_clip(observation):
        telling = telling_frames(observation.logits, blank_among(model.classes))
        observation.logits = observation.logits[telling].mean(axis=0, keepdims=True)
        outputs = outputs[telling].mean(axis=0, keepdims=True)
    if model.halves:
        model.halves.store.put(_crop_keys(observation), outputs)


def _is_whole_clip(observation: Observation) -> bool:
    return is_whole_clip(observation.file, observation.shown)


def _keys(observation: Observation, folder: Path, model: Predictor) -> list[str]:
    places = [box and (*box.rect, *[box.frame] * bool(box.frame)) for box in observation.shown]
    shown, versions = "every sampled frame" if _is_whole_clip(observation) else places, versions_of(observation, folder)
    return [fingerprint(model.identity, VIEW_VERSION, version, shown) for version in versions]


def _when_asked(start: Callable[[], Iterable[list[Pixels]]]) -> Iterator[list[Pixels]]:
    yield from start()


def _outputs(views: list[Pixels], model: Predictor, throughput: Throughput) -> Iterator[Scores]:
    """Yield each view's features if they are kept, and otherwise its logits."""
    compute = model.halves.encode if model.halves else model.logits
    for start in range(0, len(views), model.batch_size):
        batch = np.stack(views[start : start + model.batch_size])
        with throughput.timing(len(batch)):
            rows = compute(batch)
        yield from rows


def _views(folder: Path, preprocessing: Preprocessing, observation: Observation) -> list[Pixels]:
    path, boxes = folder / observation.file, observation.shown
    try:
        # The detector's failure is put down to the clip if the clip is to blame.
        if is_video(path.name) and observation.detected.doubt == Doubt.FAILED:
            deque(frames_of(path, sampled_frames(path)), maxlen=0)
        return views_of(path, boxes, preprocessing)
    except UnreadableImageError as error:
        observation.error = str(error)
        return []
