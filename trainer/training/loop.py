"""Run Lightning over the steps that remain, on one process or several."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from data_prep.errors import UserError
from trainer.machine import Machine
from trainer.models.classifier import Classifier
from trainer.recipe import TrainSection
from trainer.stopping import Stopped
from trainer.team import Team
from trainer.training.checkpoints import Checkpoint, Point
from trainer.training.feeds import Feed
from trainer.training.module import UNLABELLED, Schedule, TuningData, TuningModule, total_steps
from trainer.training.order import SampleOrder
from trainer.training.supervisor import Journal, Quiz, StopTrainingError, Supervisor, trainable
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class Course:
    """What a model learns from, and how."""

    feed: Feed
    labels: Sequence[str]
    shards: Sequence[str]
    settings: TrainSection
    quiz: Quiz
    teacher: Teacher | None = None
    """With one, a label may be empty."""

    @classmethod
    def of(
        cls, feed: Feed, rows: pd.DataFrame, settings: TrainSection, quiz: Quiz, teacher: Teacher | None = None
    ) -> "Course":
        return cls(feed, list(rows["label"]), list(rows["shard"]), settings, quiz, teacher)


def check_batch_divides(batch_size: int, ranks: int) -> None:
    if batch_size % ranks:
        fitting = [str(count) for count in range(1, 2 * ranks) if batch_size % count == 0]
        raise UserError(
            f"train.batch_size is {batch_size}, which {ranks} processes cannot share evenly. "
            f"Use {' or '.join(fitting[-2:])} processes, or, for a new run, a batch that is a multiple of {ranks}."
        )


def fit(
    model: Classifier, course: Course, machine: Machine, team: Team, saved: Checkpoint | None, journal: Journal
) -> list[Point]:
    """Train `model` in place, from `saved` if there is one. Returns the curves of the whole run.

    Every rank calls it. It raises Stopped on all of them, after saving, once `team.note_signal` is called on any.
    """
    settings = course.settings
    assert settings.batch_size, "defaults are filled in before training"
    micro_batch = machine.micro_batch_for(settings.batch_size // team.size)
    steps = total_steps(settings, len(course.labels))
    schedule = Schedule(saved.step if saved else 0, steps, settings.batch_size, micro_batch, team.rank, team.size)
    number_of = {label: number for number, label in enumerate(model.head.classes)} | {"": UNLABELLED}
    targets = [number_of[label] for label in course.labels]
    model.encoder.backbone.recomputes = machine.gradient_checkpointing
    compiles = machine.compiles_for((steps - schedule.first_step) * schedule.share)
    module = TuningModule(model, targets, course.feed.from_block, settings, schedule, course.teacher, compiles)
    if saved:
        with torch.no_grad():
            for name, parameter in trainable(model).items():
                parameter.copy_(saved.weights[name])
        module.optimizer_state = saved.optimizer

    history = saved.history if saved else []
    supervisor = Supervisor(module, history, course.quiz, replace(machine, loader_workers=0), team, journal)
    try:
        supervisor.catch_up()
        if schedule.first_step < steps:
            with _quiet_lightning():
                data = TuningData(course.feed, targets, SampleOrder(course.shards, settings.seed), schedule, machine)
                _trainer(machine, team, schedule, supervisor).fit(module.train(), datamodule=data)
    except StopTrainingError:
        raise Stopped from None
    finally:
        supervisor.close()
    if team.was_signalled and team.rank == 0:  # after the last step's check
        raise Stopped
    model.to(machine.device).eval()  # Lightning leaves it on the CPU
    return history


def _trainer(machine: Machine, team: Team, schedule: Schedule, supervisor: Supervisor) -> lightning.Trainer:
    # Looking for unused parameters also keeps DDP from regrouping gradients after its first step, which would
    # change the order of their sums, and so the weights, at each resume.
    ddp = DDPStrategy(find_unused_parameters=True)
    trainer = lightning.Trainer(
        accelerator=machine.device.type,
        devices=[machine.device.index] if machine.device.index is not None else 1,
        num_nodes=team.size,
        strategy=ddp if team.size > 1 else "auto",
        plugins=[_TeamEnvironment(team)],
        use_distributed_sampler=False,
        precision="bf16-mixed" if machine.bf16 else "32-true",
        max_epochs=1,
        accumulate_grad_batches=schedule.accumulation,
        callbacks=[supervisor],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning's handler saves nothing, exits with 0, and hangs when only some ranks get the signal.
    connector: Any = trainer._signal_connector
    connector.register_signal_handlers = lambda: None
    return trainer


class _TeamEnvironment(LightningEnvironment):
    """Each process is shown to Lightning as a node with one device, whoever started it and whichever GPUs it sees."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self._team = team

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def node_rank(self) -> int:
        return self._team.rank

    def local_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """The launcher's variables stay, for the next fold."""


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and hints are about choices that the recipe has made on purpose."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for hint in (
                ".*many workers",
                ".*persistent_workers",
                ".*in eval mode",
                ".*available but not used",
                ".*LeafSpec",
                ".*`srun`",
            ):
                warnings.filterwarnings("ignore", hint)
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
