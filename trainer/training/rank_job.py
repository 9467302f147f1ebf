"""The job that rank 0 sends to the other ranks. They need the shards, but no recipe, backbone or run folder."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from torch import Tensor

from data_prep.common.errors import UserError
from data_prep.imaging.images import Preprocessing
from data_prep.io.folders import Location
from data_prep.shards.reading import Shards
from trainer.augment.camera import Shot
from trainer.config.recipe import Recipe
from trainer.data.datasets import DataModule
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.loading import backbone_class
from trainer.models.tuning import Tuning, frozen_blocks
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.schema.model import BackboneConfig
from trainer.training.callbacks import TrainingLogger, ValidationSet
from trainer.training.checkpoints import Checkpoint
from trainer.training.loop import TrainingPlan, fit
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class Packed:
    """A classifier as plain values, which any machine can unpack."""

    backbone_name: str
    config: BackboneConfig
    weights: dict[str, Tensor]
    preprocessing: Preprocessing
    head: Head

    @classmethod
    def of(cls, backbone_name: str, model: Classifier) -> "Packed":
        backbone, head = model.encoder.backbone, copy.deepcopy(model.head).cpu()
        weights = {name: tensor.cpu() for name, tensor in backbone.weights().items()}
        return cls(backbone_name, backbone.config, weights, model.encoder.preprocessing, head)

    def unpacked(self) -> Classifier:
        backbone = backbone_class(self.backbone_name).restore(self.config, self.weights).eval().requires_grad_(False)
        return Classifier(Encoder(backbone, self.preprocessing), self.head)


@dataclass(frozen=True)
class RankJob:
    """All that another rank needs to join the training steps. Calling it does so."""

    recipe: Recipe
    shards: Location
    cache: Path
    model: Packed
    teacher: Packed | None
    training: pd.DataFrame
    validation: pd.DataFrame | None
    shots: Sequence[Shot]
    saved: Checkpoint | None

    def __call__(self, group: ProcessGroup) -> None:
        with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
            try:
                model, plan, machine = self._set_up(self.cache if self.cache.is_dir() else Path(scratch))
            except UserError as error:
                group.gathered(f"Rank {group.rank} cannot train: {error} Every machine must reach the shards.")
                return
            if not any(group.gathered(None)):
                fit(model, plan, machine, group, self.saved, TrainingLogger())

    def _set_up(self, cache: Path) -> tuple[Classifier, TrainingPlan, Machine]:
        recipe, machine = self.recipe, Machine.detect(self.recipe.machine)
        shards = Shards(self.shards, recipe.machine.shard_cache())
        model = self.model.unpacked().to(machine.device)
        teacher = Teacher(self.teacher.unpacked(), model.head.classes, machine.device) if self.teacher else None
        frozen = frozen_blocks(model.encoder.backbone, recipe.model)
        data = DataModule(model.encoder, frozen, shards, recipe.train, machine, cache)
        validation = None if self.validation is None else ValidationSet(data.dataset(self.validation), self.validation)
        plan = TrainingPlan.of(
            data.dataset(self.training, True, self.shots), self.training, recipe.train, validation, teacher
        )
        Tuning(model, recipe.model, recipe.train.seed)
        return model, plan, machine
