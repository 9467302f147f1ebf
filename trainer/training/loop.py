"""Run Lightning over the steps that remain, on one process or several."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.precision import MixedPrecision, Precision
from lightning.pytorch.strategies import DDPStrategy

from data_prep.common.errors import UserError
from data_prep.common.throughput import Throughput
from trainer.config.recipe import TrainSection
from trainer.data.datasets import PLAIN, ViewDataset
from trainer.data.sampler import SampleOrder
from trainer.models.classifier import Classifier
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.runtime.stopping import Stopped
from trainer.schema.training import Point
from trainer.training.callbacks import (
    Checkpoints,
    CurveLogger,
    Curves,
    Saving,
    Speedometer,
    StopTrainingError,
    ValidationSet,
)
from trainer.training.checkpoints import Checkpoint
from trainer.training.micro_batch import choose_micro_batch
from trainer.training.module import UNLABELLED, Schedule, TuningModule, total_steps, train_dataloader, trainable
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class TrainingPlan:
    """What a model learns from, and how."""

    dataset: ViewDataset
    labels: Sequence[str]
    groups: Sequence[str]
    """Of samples that are stored together."""
    settings: TrainSection
    validation: ValidationSet | None
    """None once the validation samples are among those that are learned."""
    teacher: Teacher | None = None
    """With one, a label may be empty."""


@dataclass(frozen=True)
class Recording:
    """Where rank 0 sends the checkpoints, the curves and the timings."""

    saving: Saving
    report: Callable[[Point], None] = lambda _: None
    throughput: Throughput = field(default_factory=Throughput)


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
    recording: Recording | None = None,
) -> list[Point]:
    """Train `model` in place, from `saved` if there is one. Returns the curves of the whole run.

    Every rank calls it. It raises Stopped on all of them, after saving, once `group.note_signal` is called on any.
    """
    module = _module(model, plan, machine, group, saved)
    curves = Curves(saved.history if saved else [], plan.validation, machine, group)
    schedule, logger = module.schedule, CurveLogger(recording.report) if recording else CurveLogger()
    try:
        with ExitStack() as stack, machine.advising_on_memory(schedule.micro_batch, is_training=True):
            curves.catch_up(module, logger)
            if schedule.first_step < schedule.steps:
                callbacks: list[lightning.Callback] = [curves]
                if recording:
                    speedometer = Speedometer(curves, schedule.steps, recording.throughput)
                    callbacks += [Checkpoints(curves, recording.saving), stack.enter_context(closing(speedometer))]
                stack.enter_context(_quiet_lightning())
                order = SampleOrder(plan.groups, plan.settings.seed)
                batches = train_dataloader(plan.dataset, _targets(model, plan), order, schedule, machine)
                _trainer(machine, group, schedule, callbacks, logger, saved).fit(module.train(), batches)
    except StopTrainingError:
        raise Stopped from None
    model.to(machine.device).eval()  # Lightning leaves it on the CPU
    return curves.history


def _module(
    model: Classifier, plan: TrainingPlan, machine: Machine, group: ProcessGroup, saved: Checkpoint | None
) -> TuningModule:
    settings, dataset = plan.settings, plan.dataset
    model.encoder.backbone.recomputes = machine.wanted.gradient_checkpointing
    forward = partial(model, from_block=dataset.from_block, patch_dropout=settings.patch_dropout)
    share, steps = settings.batch_size // group.size, total_steps(settings, len(plan.labels))
    fitting = choose_micro_batch(model, lambda: dataset[0, PLAIN], forward, share, machine, saved)
    micro_batch = min(group.gathered(fitting))
    schedule = Schedule(saved.step if saved else 0, steps, settings.batch_size, micro_batch, group.rank, group.size)
    compiles = machine.compiles_for((steps - schedule.first_step) * share)
    module = TuningModule(model, _targets(model, plan), dataset.from_block, settings, schedule, plan.teacher, compiles)
    if saved:
        with torch.no_grad():
            for name, parameter in trainable(model).items():
                parameter.copy_(saved.weights[name])
        module.optimizer_state = saved.optimizer
    return module


def _targets(model: Classifier, plan: TrainingPlan) -> list[int]:
    number_of = {label: number for number, label in enumerate(model.head.classes)} | {"": UNLABELLED}
    return [number_of[label] for label in plan.labels]


def _trainer(
    machine: Machine,
    group: ProcessGroup,
    schedule: Schedule,
    callbacks: list[lightning.Callback],
    logger: CurveLogger,
    saved: Checkpoint | None,
) -> lightning.Trainer:
    # Looking for unused parameters also keeps DDP from regrouping gradients after its first step, which would
    # change the order of their sums, and so the weights, at each resume. No buffer changes, so none is sent.
    ddp = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
    trainer = lightning.Trainer(
        accelerator=machine.device.type,
        devices=[machine.device.index] if machine.device.index is not None else 1,
        num_nodes=group.size,
        strategy=ddp if group.size > 1 else "auto",
        plugins=[_GroupEnvironment(group), _precision_plugin(machine, saved)],
        use_distributed_sampler=False,
        max_epochs=1,
        accumulate_grad_batches=schedule.accumulation,
        callbacks=callbacks,
        logger=logger,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning's handler saves nothing, exits with 0, and hangs when only some ranks get the signal.
    connector: Any = trainer._signal_connector
    connector.register_signal_handlers = lambda: None
    return trainer


def _precision_plugin(machine: Machine, saved: Checkpoint | None) -> Precision:
    kind = machine.device.type
    if machine.precision != "fp16":
        return MixedPrecision("bf16-mixed", kind) if machine.precision == "bf16" else Precision()
    # From torch's own scale of 65,536, a short run would lose its first steps to overflows.
    plugin = MixedPrecision("16-mixed", kind, torch.amp.GradScaler(kind, init_scale=2.0**11))
    if saved and saved.loss_scaler:
        plugin.load_state_dict(saved.loss_scaler)
    return plugin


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
                ".*logging interval",
                ".*`broadcast_buffers` is deprecated",
            ):
                warnings.filterwarnings("ignore", hint)
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
