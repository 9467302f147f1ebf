"""What the leader sends to the other ranks. They need the shards, but no recipe, backbone or run folder."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from data_prep.errors import UserError
from data_prep.folders import Location
from data_prep.images import Preprocessing
from data_prep.shards import Shards
from trainer.augment.camera import Shot
from trainer.machine import Machine
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.loading import backbone_class
from trainer.models.tuning import Tuning, frozen_blocks
from trainer.preparation import cache_limits
from trainer.recipe import Recipe
from trainer.team import Team
from trainer.training.checkpoints import Checkpoint
from trainer.training.feeds import Feeder
from trainer.training.loop import Course, fit
from trainer.training.supervisor import Journal, Quiz
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class Packed:
    """A classifier as plain values, which any machine can unpack."""

    backbone_name: str
    config: dict[str, Any]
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
class FollowerJob:
    recipe: Recipe
    shards: Location
    cache: Path
    model: Packed
    teacher: Packed | None
    lessons: pd.DataFrame
    quiz: pd.DataFrame
    shots: Sequence[Shot]
    saved: Checkpoint | None

    def __call__(self, team: Team) -> None:
        with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
            try:
                model, course, machine = self._set_up(self.cache if self.cache.is_dir() else Path(scratch))
            except UserError as error:
                team.gathered(f"Rank {team.rank} cannot train: {error} Every machine must reach the shards.")
                return
            if not any(team.gathered(None)):
                fit(model, course, machine, team, self.saved, Journal())

    def _set_up(self, cache: Path) -> tuple[Classifier, Course, Machine]:
        recipe, machine = self.recipe, Machine.detect(self.recipe.machine)
        shards = Shards(self.shards, cache_limits(recipe))
        model = self.model.unpacked().to(machine.device)
        teacher = Teacher(self.teacher.unpacked(), model.head.classes, machine.device) if self.teacher else None
        frozen = frozen_blocks(model.encoder.backbone, recipe.model)
        feeder = Feeder(model.encoder, frozen, shards, recipe.train, machine, cache)
        quiz = Quiz(feeder.feed(self.quiz), self.quiz)
        course = Course.of(feeder.feed(self.lessons, True, self.shots), self.lessons, recipe.train, quiz, teacher)
        Tuning(model, recipe.model, recipe.train.seed)
        return model, course, machine
