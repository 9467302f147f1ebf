"""The job with which the other ranks join the training steps. They need the shards, but no backbone or run folder."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_prep.io.folders import Location
from trainer.augment.camera import Shot
from trainer.config.settings import Settings
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass, shards_on_this_rank
from trainer.inference.decisions import Rules
from trainer.models.classifier import Classifier, Head
from trainer.models.sending import Architecture
from trainer.models.tuning import Tuning
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.training.callbacks import ValidationSet
from trainer.training.checkpoints import Checkpoint
from trainer.training.loop import TrainingPlan, fit
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class TrainingJob:
    """All that another rank needs, but for the encoders' weights, which rank 0 then sends."""

    settings: Settings
    machine: Machine
    shards: Location
    cache: Path
    models: Sequence[tuple[Architecture, Head]]
    """The model to train, and its teacher if it has one."""
    training: pd.DataFrame
    validation: pd.DataFrame | None
    rules: Rules
    shots: Sequence[Shot]
    saved: Checkpoint | None

    def plan(self, data: DataModule, models: Sequence[Classifier]) -> TrainingPlan:
        """Return what the first of these models learns from. A second is its teacher."""
        rows, train = self.validation, self.settings.train
        validation = None if rows is None else ValidationSet(data.dataset(rows), rows, self.rules)
        teacher = Teacher(models[1], models[0].head.classes, data.forward.machine.device) if models[1:] else None
        dataset = data.dataset(self.training, True, self.shots, train)
        return TrainingPlan(
            dataset, list(self.training["label"]), list(self.training["group"]), train, validation, teacher
        )

    def __call__(self, group: ProcessGroup) -> None:
        machine = self.machine.on_this_rank()
        models = [
            Classifier(about.received(group, machine.device), head).to(machine.device) for about, head in self.models
        ]
        with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
            cache = self.cache if self.cache.is_dir() else Path(scratch)
            forward = ForwardPass(shards_on_this_rank(self.shards, machine), machine, cache)
            plan = self.plan(DataModule(models[0].encoder, self.settings, forward), models)
            Tuning(models[0], self.settings.model, self.settings.train.seed)
            fit(models[0], plan, machine, group, self.saved)
