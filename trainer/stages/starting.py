"""Takes a recipe as far as the first step of tuning, and leaves whatever its run's folder holds as it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from data_prep.common.errors import UserError
from trainer.config.recipe import Recipe
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.data.samples import labelled_samples, training_samples
from trainer.models.classifier import Classifier, Head
from trainer.models.loading import load_backbone
from trainer.models.saved import SavedModel
from trainer.runs.record import RunRecord
from trainer.runs.resolving import resolve
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine
from trainer.stages.backbone_choice import probe_both
from trainer.stages.preparation import data_beside
from trainer.stages.training import Training
from trainer.training.loop import TrainingPlan


@dataclass(frozen=True)
class Start:
    """What the first round of tuning would be given."""

    plan: TrainingPlan
    data: DataModule
    classes: list[str]
    head: Callable[[], Head]
    """Fits the head that tuning starts from."""
    description: Callable[[Classifier], SavedModel]
    """Adds all that is stored beside the weights."""

    def frames_of(self, split: str) -> pd.DataFrame:
        """Return a split's field samples of the classes that are learned."""
        rows = labelled_samples(self.data.forward.shards, [split], self.plan.settings.train)
        is_scored = rows["domain"] == ("clean" if self.plan.settings.train.labels == "clean" else "field")
        return rows[is_scored & rows["label"].isin(self.classes)]


@contextmanager
def starting_point(recipe: Recipe, run: RunFolder) -> Iterator[Start]:
    """Claim the run, and yield the start of its first round. With folds, that is the first fold's."""
    if recipe.train.teacher:
        raise UserError("Only `fieldtune run` can train with a teacher. Remove train.teacher.")
    # Each of a Trainer's processes comes here, at the same time.
    with run.claimed(waits=True):
        settings = resolve(recipe.of_one_split(), run.stored()).with_keys({"train.views": 0, "train.refit": False})
        data = data_beside(settings, run, run.cache / "shards")
        cache = settings.machine.cache or run.kept_features
        forward = ForwardPass(data.shards(settings), Machine.detect(settings.machine), cache)
        # Listed species that have no label could not be tuned, so they are not classes here.
        record = RunRecord(settings, {}, str(data.location), taxonomy=data.taxa, id="own trainer")
        if settings.model.alternative:
            record = replace(record, backbone_scores=probe_both(record, forward, run))
        settings = record.with_chosen_backbone(settings)
        # A probe has no tuner to plan with, though here its head can be trained.
        tuned = settings.with_keys({"model.tune": "lora"}) if settings.model.tune == "probe" else settings
        training = Training(replace(record, settings=tuned), load_backbone(settings.model), forward, run)
        tuner, rows = training.candidates.tuner, training_samples(forward.shards, settings.train)
        assert tuner
        classes = sorted(set(rows["label"]))
        plan = tuner.plan(settings, classes, rows, rows)
        yield Start(plan, tuner.data, classes, partial(tuner.start.fit, rows), training.description("probe", classes))
