"""A run's model and shards, as review uses them."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.io.storage import fingerprint
from data_prep.shards.reading import Shards
from trainer.config.recipe import MachineSection
from trainer.data.forward import ForwardPass
from trainer.data.samples import labelled_samples, teaching_samples
from trainer.inference.deciding import Decider, Due, decide, views_due
from trainer.inference.decisions import LABEL
from trainer.inference.features import crop_key
from trainer.inference.observation import Observation
from trainer.inference.repeats import mark_repeats
from trainer.models.classifier import Head
from trainer.models.description import read_description
from trainer.models.head_cache import HeadCache
from trainer.models.logistic import Linear
from trainer.models.saved import load_model, machine_for
from trainer.project.memory import Memory
from trainer.review.bursts import Frame
from trainer.review.looking import Looker, Sight
from trainer.runs.migration import with_pictures
from trainer.stages.learners import pool_of

_UNREADABLE = re.compile("damaged|unreadable|not an image|empty file|too large|a video")


class RunModel:
    """The model that a run ships. Its shards may be gone."""

    def __init__(self, memory: Memory, wanted: MachineSection) -> None:
        run, record = memory.run, memory.run.record()
        self._memory, self._saved, self._training = memory, load_model(run.model), run.read_training()
        self.has_few_labels = self._training["learns_from_names"]
        machine = machine_for(self._saved, wanted)
        self._scratch = tempfile.TemporaryDirectory(prefix="fieldtune-")
        self._cache = memory.feature_cache_on(wanted) or Path(self._scratch.name)
        self.looker = Looker(self._saved.classifier, machine, self._cache)
        self._forward: ForwardPass | None = None
        self.index: pd.DataFrame | None = None
        """That of the shards, with each sample's picture."""
        if Shards.holds(run.shards_of(record), record.data_fingerprint):
            self._forward = ForwardPass(Shards(run.shards_of(record)), machine, self._cache)
            self.index = with_pictures(self._forward.shards.stored_index, memory.answers)

    def unreadable_files(self) -> int:
        """Return how many of the run's own files were left out for being damaged."""
        reasons = self._forward.shards.manifest["skipped_by_reason"] if self._forward else {}
        return sum(count for reason, count in reasons.items() if _UNREADABLE.search(reason))

    def look_at(self, sights: Sequence[Sight]) -> None:
        """Put the features of these crops in the looker's store, as far as they can be had."""
        if self._forward and self.index is not None:
            self.looker.take_from_shards(sights, self.index, self._forward)
        self.looker.look_at(sights)

    def judged(self, frames: Sequence[Frame]) -> list[Frame]:
        """Return the frames with what `predict` would make of those that have no label."""
        seen = {frame: _observation(frame, self._memory) for frame in frames if not frame.listed}
        mark_repeats(seen.values())
        bursts, frame_of, saved = defaultdict(list), {}, self._saved
        model = Decider(saved.classifier.head.classes, saved.rules, saved.trained_on_crops)
        for frame, observation in seen.items():
            observation.logits = np.full((len(observation.shown), len(model.classes)), np.nan)
            bursts[frame.burst].append(observation)
            frame_of[id(observation)] = frame
        while waiting := [due for burst in bursts.values() for due in views_due(burst, model)]:
            self._classify([(frame_of[id(due.observation)], due) for due in waiting])
        for burst in bursts.values():
            decide(burst, model)
        return [_with_verdict(frame, seen[frame]) if frame in seen else frame for frame in frames]

    def _classify(self, waiting: Sequence[tuple[Frame, Due]]) -> None:
        self.look_at([Sight(frame, box) for frame, due in waiting for box in due.boxes])
        halves = self.looker.halves
        for frame, due in waiting:
            keys, observation = [crop_key(frame.content, box) for box in due.boxes], due.observation
            if all(key in halves.store for key in keys):
                observation.logits[due.places] = halves.head(halves.store.get(keys))
            else:
                observation.error, observation.logits = "its crops cannot be had", observation.logits[:0]

    def calibrated(self) -> Linear:
        """Return the model's head, with its temperature."""
        classes, weight, bias = self._saved.classifier.head.linear()
        return Linear(classes, weight / self._saved.rules.temperature, bias / self._saved.rules.temperature)

    def with_thresholds(self) -> set[str]:
        options = self._saved.rules.options
        return {option.name for option in options if option.level == LABEL and option.threshold is not None}

    def learned_pictures(self) -> set[str]:
        if self.index is None:
            return set()
        is_learned = self.index["split"].isin(self._saved.learned_from.split("+")) & (self.index["image_label"] != "")
        return set(self.index.loc[is_learned, "picture"])

    def without_field_labels(self) -> Linear | None:
        """Return a head that knows only the species' names and the clean photos, if the run has either."""
        run, train, forward = self._memory.run, self._memory.recipe.train, self._forward
        if forward is None or not self.has_few_labels:
            return None
        photos = labelled_samples(forward.shards, ["train"], train).query("domain == 'clean'")
        has_namer = self._training["baseline_kind"] == "zero-shot" and train.use_names
        classes = sorted({*photos["label"], *(read_description(run.baseline)["classes"] if has_namer else ())})
        rows = teaching_samples(forward.shards, photos, without_labels=True)
        if len(classes) < 2 or len(rows) < 2:
            return None

        def fit() -> Head:
            namer = load_model(run.baseline).classifier if has_namer else None
            return Head.of(pool_of(rows, self._saved.classifier.encoder, namer, forward).fit(list(rows["label"])))

        identity = fingerprint(self._memory.model, run.record().id, forward.machine.precision)
        return HeadCache(self._cache / "heads").get(identity, classes, fit).linear()


def _observation(frame: Frame, memory: Memory) -> Observation:
    assert frame.detected
    answer = memory.reviewed(frame.picture)
    return Observation(frame.file, frame.detected, frame.picture, frame.site, frame.time, answer=answer)


def _with_verdict(frame: Frame, seen: Observation) -> Frame:
    return frame.with_verdict(seen.verdict)._replace(
        boxes=tuple(seen.boxes),
        suggestion=seen.verdict.prediction,
        review_reason=seen.review_reason,
        repeated_box=seen.repeated_box,
        is_judged=not seen.error,
    )
