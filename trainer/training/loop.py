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

from data_prep.common.errors import UserError
from trainer.config.recipe import TrainSection
from trainer.data.datasets import ViewDataset
from trainer.data.sampler import SampleOrder
from trainer.models.classifier import Classifier
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.runtime.stopping import Stopped
from trainer.schema.training import Point
from trainer.training.callbacks import StepCallback, StopTrainingError, TrainingLogger, ValidationSet, trainable
from trainer.training.checkpoints import Checkpoint
from trainer.training.module import UNLABELLED, Schedule, TuningModule, total_steps, train_dataloader
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class TrainingPlan:
    """What a model learns from, and how."""

    dataset: ViewDataset
    labels: Sequence[str]
    shards: Sequence[str]
    settings: TrainSection
    validation: ValidationSet | None
    """None once the validation samples are among those that are learned."""
    teacher: Teacher | None = None
    """With one, a label may be empty."""

    @classmethod
    def of(
        cls,
        dataset: ViewDataset,
        rows: pd.DataFrame,
        settings: TrainSection,
        validation: ValidationSet | None,
        teacher: Teacher | None = None,
    ) -> "TrainingPlan":
        return cls(dataset, list(rows["label"]), list(rows["shard"]), settings, validation, teacher)


def check_batch_divides(batch_size: int, ranks: int) -> None:
    """Raise a UserError unless the ranks can share a batch evenly."""
    if batch_size % ranks:
        fitting = [str(count) for count in range(1, 2 * ranks) if batch_size % count == 0]
        raise UserError(
            f"train.batch_size is {batch_size}, which {ranks} processes cannot share evenly. "
            f"Use {' or '.join(fitting[-2:])} processes, or, for a new run, a batch that is a multiple of {ranks}."
        )


def fit(
    model: Classifier,
    plan: TrainingPlan,
    machine: Machine,
    group: ProcessGroup,
    saved: Checkpoint | None,
    logger: TrainingLogger,
) -> list[Point]:
    """Train `model` in place, from `saved` if there is one. Returns the curves of the whole run.

    Every rank calls it. It raises Stopped on all of them, after saving, once `group.note_signal` is called on any.
    """
    settings = plan.settings
    assert settings.batch_size, "defaults are filled in before training"
    micro_batch = machine.micro_batch_for(settings.batch_size // group.size)
    steps = total_steps(settings, len(plan.labels))
    schedule = Schedule(saved.step if saved else 0, steps, settings.batch_size, micro_batch, group.rank, group.size)
    number_of = {label: number for number, label in enumerate(model.head.classes)} | {"": UNLABELLED}
    targets = [number_of[label] for label in plan.labels]
    model.encoder.backbone.recomputes = machine.gradient_checkpointing
    compiles = machine.compiles_for((steps - schedule.first_step) * schedule.share)
    module = TuningModule(model, targets, plan.dataset.from_block, settings, schedule, plan.teacher, compiles)
    if saved:
        with torch.no_grad():
            for name, parameter in trainable(model).items():
                parameter.copy_(saved.weights[name])
        module.optimizer_state = saved.optimizer

    history = saved.history if saved else []
    callback = StepCallback(module, history, plan.validation, replace(machine, loader_workers=0), group, logger)
    try:
        callback.catch_up()
        if schedule.first_step < steps:
            with _quiet_lightning():
                order = SampleOrder(plan.shards, settings.seed)
                batches = train_dataloader(plan.dataset, targets, order, schedule, machine)
                _trainer(machine, group, schedule, callback).fit(module.train(), batches)
    except StopTrainingError:
        raise Stopped from None
    finally:
        callback.close()
    if group.was_signalled and group.rank == 0:  # after the last step's check
        raise Stopped
    model.to(machine.device).eval()  # Lightning leaves it on the CPU
    return history


def _trainer(machine: Machine, group: ProcessGroup, schedule: Schedule, callback: StepCallback) -> lightning.Trainer:
    # Looking for unused parameters also keeps DDP from regrouping gradients after its first step, which would
    # change the order of their sums, and so the weights, at each resume.
    ddp = DDPStrategy(find_unused_parameters=True)
    trainer = lightning.Trainer(
        accelerator=machine.device.type,
        devices=[machine.device.index] if machine.device.index is not None else 1,
        num_nodes=group.size,
        strategy=ddp if group.size > 1 else "auto",
        plugins=[_GroupEnvironment(group)],
        use_distributed_sampler=False,
        precision="bf16-mixed" if machine.bf16 else "32-true",
        max_epochs=1,
        accumulate_grad_batches=schedule.accumulation,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning's handler saves nothing, exits with 0, and hangs when only some ranks get the signal.
    connector: Any = trainer._signal_connector
    connector.register_signal_handlers = lambda: None
    return trainer


class _GroupEnvironment(LightningEnvironment):
    """Each process is shown to Lightning as a node with one device, whoever started it and whichever GPUs it sees."""

    def __init__(self, group: ProcessGroup) -> None:
        super().__init__()
        self._group = group

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def node_rank(self) -> int:
        return self._group.rank

    def local_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """Leave the launcher's variables in place, for the next fold."""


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
