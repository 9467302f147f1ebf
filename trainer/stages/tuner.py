"""Runs one round of training steps for a run: on every rank, from its checkpoint, and with its curves reported."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from data_prep.common.progress import log
from data_prep.common.throughput import Throughput
from data_prep.io.storage import write_json
from trainer.augment.camera import Shot
from trainer.config.recipe import Recipe, TrainSection
from trainer.data.cameras import describe_shots, fit_cameras
from trainer.data.data_module import DataModule
from trainer.data.samples import at_most
from trainer.inference.decisions import Rules
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.heads import with_new_classes
from trainer.models.saved import SavedModel
from trainer.models.sending import Architecture, send_weights
from trainer.models.tuning import Tuning
from trainer.runs.run_folder import RunFolder
from trainer.schema.training import Point
from trainer.training.callbacks import Saving, ValidationSet
from trainer.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainer.training.loop import Recording, TrainingPlan, fit
from trainer.training.module import total_steps
from trainer.training.rank_job import TrainingJob
from trainer.training.teacher import Teacher

_SAMPLES_FOR_A_NEW_CLASS = 50
_REFIT_SHARE = 1 / 3
"""Of the steps that a whole training on the same samples would take."""


@dataclass
class Tuner:
    """Tunes one encoder in place, round after round."""

    recipe: Recipe
    run: RunFolder
    encoder: Encoder
    data: DataModule
    teacher: SavedModel | None = None
    report: Callable[[Point], None] = lambda _: None
    rules: Rules = field(default_factory=Rules)
    """By which the validation curve is decided."""
    history: list[Point] = field(default_factory=list)
    """The curves of all the rounds, whose steps are numbered as one series."""
    throughput: Throughput = field(default_factory=Throughput)

    def tune(self, head: Head, rows: pd.DataFrame, validation: pd.DataFrame | None) -> Tuning:
        """Take the recipe's steps, and return the weights before and after them."""
        if not any(path.exists() for path in self.run.checkpoints):
            for stale in (*self.run.refit_checkpoints, *self.run.final_checkpoints):
                stale.unlink(missing_ok=True)
        if self._shots:
            write_json(self.run.camera, describe_shots(self._shots))
        return self._fit(self.recipe, head, rows, validation, self.run.checkpoints)

    def refit(
        self, head: Head, known: pd.DataFrame, new: pd.DataFrame, share: float, checkpoints: tuple[Path, Path]
    ) -> Head:
        """Go on tuning for a third as long, with `new` samples counted twice, and keep this share of the change.

        Return the head, which is another one if the new samples bring new classes.
        """
        rows = pd.concat([known, new, new.assign(key=new["key"] + "-again")], ignore_index=True)
        if not set(new["label"]) <= set(head.classes):
            some = at_most(new, _SAMPLES_FOR_A_NEW_CLASS, per=["label"])
            features = self.data.tuned_features(some, "Reading features")
            head = with_new_classes(head, features, list(some["label"]))
        settings = self.recipe.train
        # Another seed gives other views, unless they are cached and would all have to be made again.
        seed = settings.seed if settings.views else (settings.seed + 1) % 2**32
        recipe = self.recipe.with_keys({"train.seed": seed, "train.max_steps": refit_steps(settings, len(rows))})
        self._fit(recipe, head, rows, None, checkpoints).blend(share)
        return head

    @cached_property
    def _shots(self) -> list[Shot]:
        settings, shards = self.recipe.train, self.data.forward.shards
        return fit_cameras(shards, self.encoder.preprocessing, settings) if settings.augment == "field" else []

    def _fit(
        self,
        recipe: Recipe,
        head: Head,
        rows: pd.DataFrame,
        validation: pd.DataFrame | None,
        checkpoints: tuple[Path, Path],
    ) -> Tuning:
        data, forward, earlier = self.data, self.data.forward, len(self.history)
        machine, group = forward.machine, forward.group
        models = [Classifier(self.encoder, head.to(machine.device))]
        models += [self.teacher.classifier] if self.teacher else []
        plan = TrainingPlan.of(
            data.dataset(rows, True, self._shots, recipe.train),
            rows,
            recipe.train,
            None if validation is None else ValidationSet(data.dataset(validation), validation, self.rules),
            Teacher(models[1], head.classes, machine.device) if self.teacher else None,
        )
        if saved := load_checkpoint(*checkpoints):
            log.info("Resuming from step %d of %d.", saved.step, total_steps(recipe.train, len(rows)))

        def renumbered(point: Point) -> Point:
            return point | {"step": earlier + point["step"]}

        def save(checkpoint: Checkpoint) -> None:
            save_checkpoint(checkpoint, *checkpoints)
            self.run.push_soon(*checkpoints)

        saving = Saving(save, recipe.train.checkpoint_every_steps, 60 * recipe.machine.checkpoint_minutes)
        recording = Recording(saving, lambda point: self.report(renumbered(point)), self.throughput)
        parts = [(Architecture.of(model.encoder), copy.deepcopy(model.head).cpu()) for model in models]
        job = TrainingJob(
            recipe,
            machine,
            forward.shards.folder,
            forward.cache,
            parts,
            rows,
            validation,
            self.rules,
            self._shots,
            saved,
        )
        with group.together(job, on_gpu=machine.device.type == "cuda"):
            for model in models:
                send_weights(model.encoder, group, machine.device)
            tuning = Tuning(models[0], recipe.model, recipe.train.seed)
            history = fit(models[0], plan, machine, group, saved, recording)
        self.history += map(renumbered, history)
        tuning.finish()
        return tuning


def refit_steps(settings: TrainSection, samples: int) -> int:
    """Return the number of optimizer steps in a refit on this many samples."""
    return max(round(total_steps(settings, samples) * _REFIT_SHARE), 1)
