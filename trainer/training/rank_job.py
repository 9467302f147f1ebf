"""The job with which the other ranks join the training steps. They need the shards, but no backbone or run folder."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_prep.io.folders import Location
from trainer.augment.camera import Shot
from trainer.config.recipe import Recipe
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

    recipe: Recipe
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

    def __call__(self, group: ProcessGroup) -> None:
        recipe, machine = self.recipe, self.machine.on_this_rank()
        device = machine.device
        model, *teachers = (Classifier(about.received(group, device), head).to(device) for about, head in self.models)
        teacher = Teacher(teachers[0], model.head.classes, device) if teachers else None
        with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
            cache = self.cache if self.cache.is_dir() else Path(scratch)
            data = DataModule(
                model.encoder, recipe, ForwardPass(shards_on_this_rank(self.shards, machine), machine, cache)
            )
            rows = self.validation
            validation = None if rows is None else ValidationSet(data.dataset(rows), rows, self.rules)
            dataset = data.dataset(self.training, True, self.shots)
            Tuning(model, recipe.model, recipe.train.seed)
            plan = TrainingPlan.of(dataset, self.training, recipe.train, validation, teacher)
            fit(model, plan, machine, group, self.saved)
