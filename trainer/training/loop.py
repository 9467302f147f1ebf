"""Run Lightning over the steps that remain, on one process or several."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.precision import MixedPrecision, Precision
from lightning.pytorch.strategies import DDPStrategy

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.common.throughput import Throughput
from trainer.augment.camera import Shot
from trainer.config.settings import Settings
from trainer.data.data_module import DataModule
from trainer.data.datasets import PLAIN
from trainer.data.forward import ForwardPass
from trainer.inference.decisions import Rules
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.tuning import Tuning
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.runtime.stopping import Stopped
from trainer.schema.training import Point
from trainer.training.callbacks import Checkpoints, Curves, Speedometer, StopTrainingError, ValidationSet
from trainer.training.checkpoints import Checkpoint
from trainer.training.data import TuningData, targets_of
from trainer.training.micro_batch import choose_micro_batch
from trainer.training.module import Schedule, TuningModule, total_steps, trainable
from trainer.training.own_parts import OwnParts
from trainer.training.teacher import Teacher


@dataclass(frozen=True)
class TrainingPlan:
    """What a model learns from, and how. Rank 0 sends it to the others."""

    settings: Settings
    rows: pd.DataFrame
    """With a teacher, a label may be empty."""
    validation: pd.DataFrame | None
    """None once the validation samples are among those that are learned."""
    rules: Rules
    shots: Sequence[Shot] = ()
    saved: Checkpoint | None = None
    lifts: Mapping[str, float] = field(default_factory=dict)
    """What the head adds to each rare species' logit."""


@dataclass(frozen=True)
class Recording:
    """Where rank 0 sends the checkpoints, the curves and the timings. The other ranks keep the defaults."""

    save: Callable[[Checkpoint], None] = lambda _: None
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


class TrainingLoop:
    """One rank's part in a plan. Making it runs the frozen blocks, if their output is to be cached."""

    def __init__(
        self, plan: TrainingPlan, data: DataModule, model: Classifier, teacher: Classifier | None = None
    ) -> None:
        self._plan, self._model, self._forward = plan, model, data.forward
        rows = plan.validation
        self._validation = None if rows is None else ValidationSet(data.dataset(rows), rows, plan.rules)
        self._teacher = Teacher(teacher, model.head.classes, data.forward.machine.device) if teacher else None
        self._dataset = data.dataset(plan.rows, plan.settings.train, plan.shots)
        self._own = OwnParts.of(plan.settings.train)

    def fit(self, recording: Recording) -> list[Point]:
        """Train the model in place, from the plan's checkpoint if it has one. Returns the curves of the whole run.

        Every rank calls it. It raises Stopped on all of them, after saving, once `group.note_signal` is called on any.
        """
        machine, saved, module = self._forward.machine, self._plan.saved, self._module()
        # The user's parts may have counted the passes of a step that a resumed run would take again.
        stops_within_a_step = not self._own.with_state
        history = saved.history if saved else []
        curves = Curves(history, self._validation, self._forward, recording.report, stops_within_a_step)
        try:
            with machine.advising_on_memory(module.schedule.micro_batch, is_training=True):
                curves.catch_up(module)
                if module.schedule.first_step < module.schedule.steps and not (saved and saved.is_last):
                    self._take_steps(module, curves, recording)
        except StopTrainingError:
            raise Stopped from None
        self._model.to(machine.device).eval()  # Lightning leaves it on the CPU
        return curves.history

    def _module(self) -> TuningModule:
        model, dataset, machine, group = self._model, self._dataset, self._forward.machine, self._forward.group
        train, saved = self._plan.settings.train, self._plan.saved
        model.encoder.backbone.recomputes = machine.wanted.gradient_checkpointing
        forward = partial(model, from_block=dataset.from_block, patch_dropout=train.patch_dropout)
        share, steps = train.batch_size // group.size, total_steps(train, len(dataset))
        fitting = choose_micro_batch(model, lambda: dataset[0, PLAIN], forward, share, machine, saved)
        micro_batch = min(group.gathered(fitting))
        schedule = Schedule(saved.step if saved else 0, steps, train.batch_size, micro_batch, group.rank, group.size)
        compiles = machine.compiles_for((steps - schedule.first_step) * share)
        targets, loss, lifts = targets_of(self._plan.rows, model.head.classes), self._own.loss, self._plan.lifts
        module = TuningModule(model, targets, dataset.from_block, train, schedule, self._teacher, compiles, loss, lifts)
        if saved:
            with torch.no_grad():
                for name, parameter in trainable(model).items():
                    parameter.copy_(saved.weights[name])
            module.optimizer_state = saved.optimizer
            self._own.restore(saved.own_state)
        return module

    def _take_steps(self, module: TuningModule, curves: Curves, recording: Recording) -> None:
        settings, schedule = self._plan.settings, module.schedule
        rows, machine = self._plan.rows, self._forward.machine
        data = TuningData(self._dataset, rows, module.classes, settings.train.seed, schedule, machine)
        description = "Training" if schedule.rank == 0 else None
        with progress(description, total=schedule.steps, unit="step", done=len(curves.history)) as bar:
            checkpoints = Checkpoints(curves, settings, self._own, recording.save)
            speedometer = Speedometer(curves, bar, recording.throughput)
            # The user's come first, so that a checkpoint holds what they made of its step.
            callbacks = [*self._own.callbacks, curves, checkpoints, speedometer]
            with _quiet_lightning():
                self._trainer(schedule, callbacks).fit(module.train(), datamodule=data)

    def _trainer(self, schedule: Schedule, callbacks: list[lightning.Callback]) -> lightning.Trainer:
        machine, group = self._forward.machine, self._forward.group
        # Looking for unused parameters also keeps DDP from regrouping gradients after its first step, which would
        # change the order of their sums, and so the weights, at each resume. No buffer changes, so none is sent.
        ddp = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
        trainer = lightning.Trainer(
            accelerator=machine.device.type,
            devices=[machine.device.index] if machine.device.index is not None else 1,
            num_nodes=group.size,
            strategy=ddp if group.size > 1 else "auto",
            plugins=[_GroupEnvironment(group), _precision_plugin(machine, self._plan.saved)],
            use_distributed_sampler=False,
            max_epochs=1,
            accumulate_grad_batches=schedule.accumulation,
            callbacks=callbacks,
            logger=False,
            enable_checkpointing=any(isinstance(own, ModelCheckpoint) for own in callbacks),
            enable_progress_bar=any(isinstance(own, ProgressBar) for own in callbacks),
            enable_model_summary=False,
        )
        # Lightning's handler saves nothing, exits with 0, and hangs when only some ranks get the signal.
        connector: Any = trainer._signal_connector
        connector.register_signal_handlers = lambda: None
        steps = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step
        steps.total.completed = schedule.first_step  # so that `global_step` counts on after a resume
        return trainer


def join_training(plan: TrainingPlan, heads: Sequence[Head], forward: ForwardPass, encoders: Sequence[Encoder]) -> None:
    """Take the steps on a rank other than 0. A second head and encoder are those of the teacher."""
    device = forward.machine.device
    models = [Classifier(encoder, head).to(device) for encoder, head in zip(encoders, heads, strict=True)]
    loop = TrainingLoop(plan, DataModule(encoders[0], plan.settings, forward), *models)
    Tuning(models[0], plan.settings.model, plan.settings.train.seed)
    loop.fit(Recording())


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
                ".*`broadcast_buffers` is deprecated",
            ):
                warnings.filterwarnings("ignore", hint)
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
