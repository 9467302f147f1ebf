"""Classify a folder as a stream: threads read ahead, the model takes batches, and each burst is decided as it ends."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice, repeat
from pathlib import Path

import numpy as np

from data_prep.cores import usable_cores
from data_prep.detections import Detected
from data_prep.exif import exif_time
from data_prep.images import (
    VIEW_VERSION,
    Pixels,
    Preprocessing,
    UnreadableImageError,
    cut_crop,
    model_view,
    open_frame,
    open_header,
    read_bytes,
)
from data_prep.ledger import Ledger
from data_prep.pace import Pace
from data_prep.records import Box, Rect, ranked
from data_prep.storage import fingerprint
from data_prep.user_files import stamp
from trainer.offline.decisions import REVIEW, Decision, Scores, averaged_over_bursts, burst_numbers, detectors_decision
from trainer.offline.predictor import Predictor, blank_among

_CHUNK, _READERS = 32, 4
_LONGEST_BURST = 100
"""A time-lapse camera's frames would otherwise be one burst."""


@dataclass
class Sighting:
    """One image. Its animals are its boxes, likeliest first, or the whole frame; none if the detector answered."""

    file: str
    detected: Detected
    time: str = ""
    error: str = ""
    logits: Scores = field(default_factory=lambda: np.zeros((0, 0)))
    burst: str = ""
    """The file that its burst starts with."""
    probabilities: Scores = field(default_factory=lambda: np.zeros((0, 0)))
    """Calibrated, and of the burst."""
    decisions: list[Decision] = field(default_factory=list)

    @property
    def boxes(self) -> list[Box]:
        return ranked(self.detected.boxes)

    @property
    def rects(self) -> list[Rect | None]:
        if self.detected.answer:
            return []
        return [box.rect for box in self.boxes] or [None]

    @property
    def needs_review(self) -> bool:
        return any(decision.level == REVIEW for decision in self.decisions)


def version_of(folder: Path, file: str) -> str:
    """Its name, size and time, which stay the same wherever the card is mounted or copied to."""
    return ":".join([file, *stamp(folder / file).removeprefix(f"{folder / file}:").split(":")[:2]])


def classified(
    found: Iterable[tuple[str, Detected]], folder: Path, model: Predictor, ledger: Ledger, pace: Pace
) -> Generator[Sighting, None, None]:
    """Each file with its logits, in order. What the ledger holds is not read again.

    The next chunk is read while the model works on this one. It is decoded then too, unless the model is on the CPU,
    where its threads would lose more by waiting for each other than the overlap gains.
    """
    upcoming, disk, decoders = iter(found), ThreadPoolExecutor(_READERS), ThreadPoolExecutor(usable_cores())

    def begin_chunk() -> tuple[list[Sighting], dict[str, Sighting], Iterable[list[Pixels]]]:
        chunk, new = [Sighting(*item) for item in islice(upcoming, max(_CHUNK, 2 * model.batch_size))], {}
        for sighting in chunk:
            key = fingerprint(model.identity, VIEW_VERSION, version_of(folder, sighting.file), sighting.rects)
            if known := ledger.get(key):
                sighting.time, sighting.logits = known[0], np.array(known[1], dtype=np.float32)
            else:
                new[key] = sighting
        files = [disk.submit(read_bytes, folder / sighting.file) for sighting in new.values()]
        decode = partial(decoders.map, _views, new.values(), files, repeat(model.preprocessing))
        return chunk, new, _when_asked(decode) if model.is_on_cpu else decode()

    try:
        chunk, new, decoding = begin_chunk()
        while chunk:
            with pace.timing():
                views = list(decoding)
            following = begin_chunk()
            logits = _logits([view for own in views for view in own], model, pace)
            for (key, sighting), own in zip(new.items(), views, strict=True):
                if own:
                    sighting.logits = np.stack(list(islice(logits, len(own))))
                if not sighting.error:  # a card that was pulled out may be put back
                    ledger.put(key, [sighting.time, sighting.logits.tolist()])
            yield from chunk
            chunk, new, decoding = following
    finally:
        for pool in (decoders, disk):
            pool.shutdown(cancel_futures=True)


def decided(sightings: Iterable[Sighting], model: Predictor, burst_seconds: float) -> Iterator[Sighting]:
    """A burst is neighbours in one folder that were taken at most `burst_seconds` apart."""
    burst: list[Sighting] = []
    for sighting in sightings:
        if burst and (len(burst) == _LONGEST_BURST or not _follows(burst, sighting, burst_seconds)):
            yield from _decide(burst, model)
            burst = []
        burst.append(sighting)
    yield from _decide(burst, model)


def _when_asked(start: Callable[[], Iterable[list[Pixels]]]) -> Iterator[list[Pixels]]:
    yield from start()


def _logits(views: list[Pixels], model: Predictor, pace: Pace) -> Iterator[Scores]:
    for start in range(0, len(views), model.batch_size):
        batch = np.stack(views[start : start + model.batch_size])
        with pace.timing(len(batch)):
            rows = model.logits(batch)
        yield from rows


def _views(sighting: Sighting, file: Future[bytes], preprocessing: Preprocessing) -> list[Pixels]:
    try:
        content = file.result()
        frame = open_frame(content, sighting.rects)
        sighting.time = exif_time(open_header(content)) or ""
        return [model_view(cut_crop(frame, rect), preprocessing) for rect in sighting.rects]
    except UnreadableImageError as error:
        sighting.error = str(error)
        return []


def _follows(burst: list[Sighting], sighting: Sighting, seconds: float) -> bool:
    if not seconds or burst[0].file.rpartition("/")[0] != sighting.file.rpartition("/")[0]:
        return False
    if sighting.error:  # it does not cut a burst in two
        return True
    before = next((earlier.time for earlier in reversed(burst) if not earlier.error), "")
    if not (before and sighting.time):
        return False
    return abs(datetime.fromisoformat(sighting.time) - datetime.fromisoformat(before)).total_seconds() <= seconds


def _decide(burst: list[Sighting], model: Predictor) -> list[Sighting]:
    rules, seen = model.rules, [sighting for sighting in burst if len(sighting.logits)]
    if seen:
        counts = [len(sighting.logits) for sighting in seen]
        boxes = np.repeat([len(sighting.detected.boxes) for sighting in seen], counts)
        logits = averaged_over_bursts(
            np.concatenate([sighting.logits for sighting in seen]),
            burst_numbers(np.zeros_like(boxes), boxes),
            rules.temperature,
            blank_among(model.classes),
        )
        for sighting, own in zip(seen, np.split(rules.probabilities(logits), np.cumsum(counts)[:-1]), strict=True):
            sighting.probabilities, sighting.decisions = own, rules.decide(own)
    for sighting in burst:
        sighting.burst = burst[0].file
        if sighting.error:
            sighting.decisions = [Decision(REVIEW, REVIEW)]
        elif answer := sighting.detected.answer:
            sighting.decisions = [detectors_decision(answer, sighting.detected.confidence or 0.0)]
    return burst
