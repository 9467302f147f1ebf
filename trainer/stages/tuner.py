"""The learners that tune the backbone: on every rank, from their checkpoints, and with their curves reported."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd
from torch import Tensor

from data_prep.common.progress import log
from data_prep.common.throughput import Throughput
from data_prep.io.storage import write_json
from trainer.config.recipe import TrainSection
from trainer.config.settings import Settings
from trainer.data.cameras import describe_shots
from trainer.data.data_module import DataModule
from trainer.data.samples import at_most, first_bursts, selection_samples, with_unlabelled_frames
from trainer.evaluation.judging import answers
from trainer.evaluation.thresholds import unfitted_rules
from trainer.inference.deciding import Decider
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.heads import with_new_classes
from trainer.models.tuning import Tuning
from trainer.runs.run_folder import RunFolder
from trainer.schema.training import Point
from trainer.stages.learners import Learner
from trainer.training.callbacks import BASELINE_IS_RIGHT
from trainer.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainer.training.loop import Recording, TrainingLoop, TrainingPlan, join_training
from trainer.training.module import total_steps

_SAMPLES_FOR_A_NEW_CLASS, _CURVE_SAMPLES = 50, 600
_REFIT_SHARE = 1 / 3
"""Of the steps that a whole training on the same samples would take."""


@dataclass
class Tuner:
    """Tunes one encoder in place, round after round."""

    settings: Settings
    run: RunFolder
    data: DataModule
    start: Learner
    """Gives the head that tuning starts from."""
    baseline: Learner
    teacher: Classifier | None
    lifts: Callable[[pd.DataFrame], Mapping[str, float]] = lambda _: {}
    """Gives what the probe would add to each rare species' logit."""
    show: Callable[[Point], None] = lambda _: None
    history: list[Point] = field(default_factory=list)
    """The curves of all the rounds, whose steps are numbered as one series."""
    throughput: Throughput = field(default_factory=Throughput)
    weights: Tuning | None = None
    """Those before and after the last round."""
    _head: Head | None = None

    def tuned_head(self, rows: pd.DataFrame) -> Head:
        """Take the recipe's steps, unless that has been done. The head changes with `weights`."""
        if self._head is None:
            if not any(path.exists() for path in self.run.checkpoints):
                for stale in (*self.run.refit_checkpoints, *self.run.final_checkpoints):
                    stale.unlink(missing_ok=True)
            self._head = self.start.fit(rows)
            plan = self.plan(self.settings, self._head.classes, rows, self._with_unlabelled(rows))
            if plan.shots:
                write_json(self.run.camera, describe_shots(plan.shots))
            self._round(replace(plan, validation=self._curve_rows(rows)), self._head)
        return self._head

    def refit(self, head: Head, known: pd.DataFrame, new: pd.DataFrame) -> Head:
        """Go on for a third as long, with the `new` samples counted twice. New classes give another head."""
        rows = pd.concat([self._with_unlabelled(known), new, new.assign(key=new["key"] + "-again")], ignore_index=True)
        if not set(new["label"]) <= set(head.classes):
            some = at_most(new, _SAMPLES_FOR_A_NEW_CLASS, per=["label"])
            head = with_new_classes(head, self.data.tuned_features(some), list(some["label"]))
        log.info("Refitting with %d more samples.", len(new))
        train = self.settings.train
        # Another seed gives other views, unless they are cached and would all have to be made again.
        seed = train.seed if train.views else (train.seed + 1) % 2**32
        settings = self.settings.with_keys({"train.seed": seed, "train.max_steps": refit_steps(train, len(rows))})
        self._round(self.plan(settings, head.classes, pd.concat([known, new]), rows), head)
        return head

    def plan(self, settings: Settings, classes: list[str], labelled: pd.DataFrame, rows: pd.DataFrame) -> TrainingPlan:
        """Return the plan of a round on `rows`, which are the `labelled` samples with any repeats and others."""
        lifts, train = self.lifts(labelled), settings.train
        if lifts and train.rare_species == "camera" and train.augment == "framing":
            # Every species' photos meet the camera, or its look would come to mean a rare one.
            settings = settings.with_keys({"train.augment": "field", "train.other_cameras": 0})
        shots = self.data.shots() if settings.train.augment == "field" else []
        rules = unfitted_rules(settings, self.data.forward.shards, classes)
        return TrainingPlan(settings, rows, None, rules, shots, lifts=lifts)

    def _with_unlabelled(self, rows: pd.DataFrame) -> pd.DataFrame:
        return with_unlabelled_frames(rows, self.data.forward.shards) if self.teacher else rows

    def _curve_rows(self, learned: pd.DataFrame) -> pd.DataFrame | None:
        """Return the samples of the validation curve, with whether the baseline is right on each."""
        shards = self.data.forward.shards
        rows = selection_samples(shards, self.settings.train.labels, may_be_empty=True)
        if rows.empty:
            return None
        if self.settings.train.labels == "all":
            head = self.baseline.fit(learned)
            rules = unfitted_rules(self.settings, shards, head.classes if self.baseline.learns_from_labels else [])
            predictions = answers(rows, self.baseline.logits(head, rows), Decider(head.classes, rules))["prediction"]
            is_right = (predictions.reindex(rows.index) == rows["image_label"]).astype(float)
            rows = rows.assign(**{BASELINE_IS_RIGHT: is_right.where(rows["image_label"].isin(head.classes))})
        return first_bursts(rows, _CURVE_SAMPLES)

    def _round(self, plan: TrainingPlan, head: Head) -> None:
        forward, checkpoints, settings = self.data.forward, self._checkpoints(), plan.settings
        for frozen in (self.start, self.baseline):
            frozen.encoder().cpu()  # training needs the memory
        model = Classifier(self.data.encoder, head).to(forward.machine.device)
        models = [model, self.teacher] if self.teacher else [model]
        saved = load_checkpoint(*checkpoints)
        plan = replace(plan, saved=saved)
        loop = TrainingLoop(plan, self.data, model, self.teacher)
        if saved:
            log.info("Resuming from step %d of %d.", saved.step, total_steps(settings.train, len(plan.rows)))

        def renumbered(point: Point) -> Point:
            return point | {"step": len(self.history) + point["step"]}

        def save(checkpoint: Checkpoint) -> None:
            save_checkpoint(checkpoint, *checkpoints)
            self.run.push_soon(*checkpoints)

        heads = [copy.deepcopy(each.head).cpu() for each in models]
        with forward.with_other_ranks(partial(join_training, plan, heads), [each.encoder for each in models]):
            self.weights = Tuning(model, settings.model, settings.train.seed)
            points = loop.fit(Recording(save, lambda point: self.show(renumbered(point)), self.throughput))
        self.history += [renumbered(point) for point in points]
        self.weights.finish()

    def _checkpoints(self) -> tuple[Path, Path]:
        if self._head is None:  # it goes on from a finished model
            return self.run.final_checkpoints
        return self.run.refit_checkpoints if self.weights else self.run.checkpoints


@dataclass
class Blend(Learner):
    """Keeps this share of the way from the untuned weights to the tuned ones."""

    tuner: Tuner
    share: float

    def fit(self, rows: pd.DataFrame) -> Head:
        head = self.tuner.tuned_head(rows)
        self.encoder()
        return copy.deepcopy(head)

    def refit(self, head: Head, known: pd.DataFrame, new: pd.DataFrame) -> Head:
        self.encoder()
        head = self.tuner.refit(head, known, new)
        self.encoder()
        return head

    def encoder(self) -> Encoder:
        """Return the encoder that all the blends share, set to this one's weights."""
        if self.tuner.weights:
            self.tuner.weights.blend(self.share)
        return self.data.encoder

    def features(self, rows: pd.DataFrame) -> Tensor:
        self.encoder()
        return self.data.tuned_features(rows)


def refit_steps(settings: TrainSection, samples: int) -> int:
    """Return the number of optimizer steps in a refit on this many samples."""
    return max(round(total_steps(settings, samples) * _REFIT_SHARE), 1)
