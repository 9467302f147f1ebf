"""Classify a folder as a stream: threads read ahead, and the model takes batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from data_prep.common.cores import usable_cores
from data_prep.common.throughput import Throughput
from data_prep.detection.detections import Doubt
from data_prep.imaging.crops import frame_numbers, open_frames
from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import VIEW_VERSION, Pixels, Preprocessing, cut_crop, model_view, open_header
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.imaging.video import clip_time, frames_of, is_video, sampled_frames, stills
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from trainer.inference.decisions import (
    Scores,
)
from trainer.inference.observation import Observation
from trainer.inference.predictor import Predictor

_CHUNK, _READERS = 32, 4


def version_of(folder: Path, file: str) -> str:
    """Return a file's name, size and time, which stay the same wherever the card is mounted or copied to."""
    return ":".join([file, *stamp(folder / file).removeprefix(f"{folder / file}:").split(":")[:2]])


def classified(
    found: Iterable[Observation], folder: Path, model: Predictor, cache: DiskCache, throughput: Throughput
) -> Generator[Observation, None, None]:
    """Yield each file with its logits, in order. What the cache holds is not read again.

    The next chunk is read while the model works on this one. It is decoded then too, unless the model is on the CPU,
    where its threads would lose more by waiting for each other than the overlap gains.
    """
    upcoming, disk, decoders = iter(found), ThreadPoolExecutor(_READERS), ThreadPoolExecutor(usable_cores())

    def begin_chunk() -> tuple[list[Observation], dict[str, Observation], Iterable[list[Pixels]]]:
        chunk = list(islice(upcoming, max(_CHUNK, 2 * model.batch_size)))
        new = {}
        for observation in chunk:
            places = [box and (*box.rect, *[box.frame] * bool(box.frame)) for box in observation.shown]
            key = fingerprint(model.identity, VIEW_VERSION, version_of(folder, observation.file), places)
            if known := cache.get(key):
                observation.time, observation.logits = known[0], np.array(known[1], dtype=np.float32)
                observation.time_source = known[2] if len(known) > 2 else "exif" * bool(known[0])
            else:
                new[key] = observation
        files = [disk.submit(_read, folder / observation.file, observation) for observation in new.values()]
        decode = partial(decoders.map, _views, new.values(), files, repeat(model.preprocessing))
        return chunk, new, _when_asked(decode) if model.is_on_cpu else decode()

    try:
        chunk, new, decoding = begin_chunk()
        while chunk:
            with throughput.timing():
                views = list(decoding)
            following = begin_chunk()
            logits = _logits([view for own in views for view in own], model, throughput)
            for (key, observation), own in zip(new.items(), views, strict=True):
                if own:
                    observation.logits = np.stack(list(islice(logits, len(own))))
                if not observation.error:  # a card that was pulled out may be put back
                    cache.put(key, [observation.time, observation.logits.tolist(), observation.time_source])
            yield from chunk
            chunk, new, decoding = following
    finally:
        for pool in (decoders, disk):
            pool.shutdown(cancel_futures=True)


def _when_asked(start: Callable[[], Iterable[list[Pixels]]]) -> Iterator[list[Pixels]]:
    yield from start()


def _logits(views: list[Pixels], model: Predictor, throughput: Throughput) -> Iterator[Scores]:
    for start in range(0, len(views), model.batch_size):
        batch = np.stack(views[start : start + model.batch_size])
        with throughput.timing(len(batch)):
            rows = model.logits(batch)
        yield from rows


def _read(path: Path, observation: Observation) -> dict[int, bytes]:
    if is_video(path.name):
        observation.time, observation.time_source = clip_time(path)
        # The detector's failure is put down to the clip if the clip is to blame.
        if observation.detected.doubt == Doubt.FAILED:
            deque(frames_of(path, sampled_frames(path)), maxlen=0)
    return stills(path, frame_numbers(observation.shown))


def _views(observation: Observation, read: Future[dict[int, bytes]], preprocessing: Preprocessing) -> list[Pixels]:
    try:
        frames = open_frames(contents := read.result(), boxes := observation.shown)
        if not is_video(observation.file):
            observation.time = exif_time(open_header(contents[0])) or ""
            observation.time_source = "exif" * bool(observation.time)
        crops = (cut_crop(frames[box.frame], box.rect) if box else cut_crop(frames[0], None) for box in boxes)
        return [model_view(crop, preprocessing) for crop in crops]
    except UnreadableImageError as error:
        observation.error = str(error)
        return []
