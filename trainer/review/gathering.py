"""Turns bursts into the arrays from which their cards are finished."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import compress, pairwise

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from data_prep.catalogue.files import Entry, files_of, own_files
from data_prep.schema.labels import SEPARATOR
from trainer.data.samples import draw_of
from trainer.finishing.cards import Cards, Rows, Values
from trainer.inference.choosing import best_few
from trainer.inference.deciding import is_standing
from trainer.inference.features import FeatureStore
from trainer.models.classifier import FEATURE_NORM
from trainer.models.logistic import Linear
from trainer.project.memory import Memory
from trainer.review.bursts import Burst, burst_of, frame_of
from trainer.review.looking import Sight

_COMPONENTS, _BURSTS_AT_ONCE = 128, 4000
_MOVEMENTS, _LISTED_OF_A_CLASS = 2, 1000


def sights_of(burst: Burst) -> list[Sight]:
    """Return the crops that say what a burst shows. It has none if the detector found only people or vehicles."""
    if burst.frame.listed:  # a corpus may be large, so its best crop stands for it
        shown = burst.frame
        if shown.boxes or not shown.detector_answer:
            return [Sight(shown, shown.boxes[0] if shown.boxes else None)]
        return []
    if burst.is_empty:
        moved = sorted((frame for frame in burst.frames if frame.moved), key=lambda frame: -frame.motion)
        return [Sight(frame, frame.moved) for frame in moved[:_MOVEMENTS]] or [Sight(burst.frame, None)]
    boxed = [Sight(frame, box) for frame in burst.frames for box in frame.boxes]
    return _best_of(boxed) or [Sight(frame, None) for frame in burst.frames if not frame.detector_answer]


def _best_of(boxed: Sequence[Sight]) -> list[Sight]:
    """Return the crops that `predict` classifies first. Of a card that was wiped, only the run's copies can serve."""
    boxed = [sight for sight in boxed if sight.frame.name] or boxed
    if not boxed:
        return []
    stills = [(sight.frame.picture, sight.box and sight.box.frame) for sight in boxed]
    frames = np.cumsum([0, *(still != earlier for earlier, still in pairwise(stills))])
    confidences = np.array([(sight.box and sight.box.confidence) or 1.0 for sight in boxed])
    return list(compress(boxed, best_few(frames, confidences)))


def without_too_many_listed(bursts: Sequence[Burst]) -> list[int]:
    """Return the numbers of the bursts to learn from: all, but a fair sample of a class with very many labels."""
    seen, kept = Counter[str](), []
    for number in sorted(range(len(bursts)), key=lambda number: bursts[number].frame.picture):
        label = bursts[number].frame.listed
        seen[label] += 1
        if not label or seen[label] <= _LISTED_OF_A_CLASS:
            kept.append(number)
    return sorted(kept)


def earlier_bursts(memory: Memory, left_out: Collection[str], with_listed: bool) -> tuple[list[Burst], list[str]]:
    """Return the bursts of other cards that have been answered, or perhaps listed with a label, and their labels."""
    answers = {answer.picture: answer for answer in memory.answers if answer.picture not in left_out}
    entries: dict[str, Entry] = {entry.picture: entry for entry in files_of(memory.catalogue, answers)}
    for entry in own_files(memory.catalogue) if with_listed else ():
        if entry.listed and entry.picture not in left_out:
            entries.setdefault(entry.picture, entry)
    together = defaultdict(list)
    for entry in entries.values():
        answer, frame = answers.get(entry.picture), frame_of(entry)
        if answer and answer.copy and (memory.run.home / answer.copy).exists():  # its card may have been wiped
            frame = frame._replace(folder=memory.run.home, name=answer.copy)
        label = SEPARATOR.join(memory.classes_in(answer)) if answer else entry.listed
        together[entry.folder, entry.site, frame.burst, label].append(frame)
    bursts = [burst_of(frames) for frames in together.values()]
    labels, kept = [label for *_, label in together], without_too_many_listed(bursts)
    return [bursts[number] for number in kept], [labels[number] for number in kept]


def cards_of(
    bursts: Sequence[Burst], store: FeatureStore, model: Linear | None, well_known: Collection[str], seed: int
) -> Cards:
    """Return a row for each of these bursts, which must all have a crop in the store."""
    draw = np.argsort(np.argsort([draw_of(burst.lot, seed) for burst in bursts], kind="stable"))
    sample = features_of([bursts[row] for row in np.argsort(draw)[:_BURSTS_AT_ONCE]], store)
    centre = sample.mean(axis=0)
    axes = randomized_svd(sample - centre, min(_COMPONENTS, *sample.shape), random_state=0)[2]
    looks, logits = [], []
    for start in range(0, len(bursts), _BURSTS_AT_ONCE):
        features = features_of(bursts[start : start + _BURSTS_AT_ONCE], store)
        looks.append(_of_unit_length((features - centre) @ axes.T))
        logits.append(model.logits(features) if model else features[:, :0])
    times = pd.to_datetime([burst.frame.time[:19] for burst in bursts], format="ISO8601", errors="coerce")
    return Cards(
        looks=np.concatenate(looks),
        classes=model.classes if model else [],
        logits=np.concatenate(logits),
        sites=pd.factorize(pd.Series([burst.frame.site for burst in bursts]))[0],
        minutes=((times - pd.Timestamp(0)) / pd.Timedelta(minutes=1)).to_numpy(),
        is_empty=np.array([burst.is_empty for burst in bursts]),
        motion=np.array([burst.frame.motion or np.nan for burst in bursts]),
        draw=draw,
        main=_main_parts(bursts),
        reasons=np.array([_reason_for(burst) for burst in bursts], dtype=object),
        species=[burst.frame.species for burst in bursts],
        well_known=well_known,
    )


def features_of(bursts: Sequence[Burst], store: FeatureStore) -> Values:
    """Return the mean of each burst's crops. A box counts for more the surer the detector is."""
    sights = [[sight for sight in sights_of(burst) if sight.key in store] for burst in bursts]
    crops = [sight for own in sights for sight in own]
    weights = np.array([(sight.box and sight.box.confidence) or 1.0 for sight in crops], dtype=np.float32)
    starts = np.cumsum([0, *map(len, sights[:-1])])
    sums = np.add.reduceat(store.get([sight.key for sight in crops]) * weights[:, None], starts)
    return FEATURE_NORM * _of_unit_length(sums)


def _of_unit_length(vectors: Values) -> Values:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))


def _main_parts(bursts: Sequence[Burst]) -> Rows:
    def boxed_frames(row: int) -> int:
        return sum(bool(frame.boxes) for frame in bursts[row].frames)

    by_size = sorted(range(len(bursts)), key=boxed_frames)
    largest = {(bursts[row].frame.folder, bursts[row].frame.burst): row for row in by_size}
    mains = (largest[burst.frame.folder, burst.frame.burst] for burst in bursts)
    return np.array(
        [row if bursts[row].frame.species == bursts[main].frame.species else main for row, main in enumerate(mains)]
    )


def _reason_for(burst: Burst) -> str:
    reasons = [frame.review_reason for frame in burst.frames if frame.review_reason]
    return next(filter(is_standing, reasons), burst.review_reason)
