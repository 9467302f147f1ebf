"""Run Lightning over the steps that remain: validate, log, save and stop, each between two optimizer steps."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from data_prep.progress import log, progress
from trainer.machine import Machine
from trainer.models.classifier import Classifier
from trainer.recipe import TrainSection
from trainer.stopping import Stopped, on_stop_signal
from trainer.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainer.training.feeds import Feed
from trainer.training.module import Schedule, TuningData, TuningModule, total_steps
from trainer.training.order import SampleOrder

Point = dict[str, float]
"""One step of the training curves."""

_SECONDS_BETWEEN_CHECKPOINTS = 300
_VALIDATIONS = 3


def fit(
    model: Classifier,
    feed: Feed,
    rows: pd.DataFrame,
    settings: TrainSection,
    machine: Machine,
    checkpoints: tuple[Path, Path],
    validate: Callable[[], float],
    report: Callable[[Point], None],
) -> list[Point]:
    """Train `model` in place, from the newest checkpoint if there is one. Returns the curves of the whole run."""
    assert settings.batch_size, "defaults are filled in before training"
    saved = load_checkpoint(*checkpoints)
    steps = total_steps(settings, len(rows))
    schedule = Schedule(
        saved.step if saved else 0, steps, settings.batch_size, machine.micro_batch_for(settings.batch_size)
    )
    number_of = {label: number for number, label in enumerate(model.head.classes)}
    targets = [number_of[label] for label in rows["label"]]
    module = TuningModule(model, targets, feed.from_block, settings, schedule)
    if saved:
        log.info("Resuming from step %d of %d.", saved.step, steps)
        with torch.no_grad():
            for name, parameter in _trainable(model).items():
                parameter.copy_(saved.weights[name])
        module.optimizer_state = saved.optimizer
    history = saved.history if saved else []
    if schedule.first_step == steps:
        return history

    supervisor = _Supervisor(module, history, checkpoints, settings.checkpoint_every_steps, validate, report)
    with _quiet_lightning(), supervisor.while_training:
        trainer = lightning.Trainer(
            accelerator=machine.device.type,
            devices=1,
            plugins=[LightningEnvironment()],  # one process, even inside a SLURM job
            precision="bf16-mixed" if machine.bf16 else "32-true",
            max_epochs=1,
            accumulate_grad_batches=schedule.accumulation,
            gradient_clip_val=1.0,
            callbacks=[supervisor],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        data = TuningData(feed, targets, SampleOrder(rows["shard"], settings.seed), schedule, machine)
        trainer.fit(module.train(), datamodule=data)
    if supervisor.stop_requested:
        raise Stopped
    model.to(machine.device).eval()  # Lightning leaves it on the CPU
    return history


class _Supervisor(lightning.Callback):
    """Validation comes before the step's checkpoint, so that a resumed run never skips or repeats one."""

    def __init__(
        self,
        module: TuningModule,
        history: list[Point],
        checkpoints: tuple[Path, Path],
        checkpoint_every_steps: int | None,
        validate: Callable[[], float],
        report: Callable[[Point], None],
    ) -> None:
        self.while_training = ExitStack()
        self.stop_requested = False
        self._module, self._history, self._checkpoints = module, history, checkpoints
        self._checkpoint_every_steps, self._validate, self._report = checkpoint_every_steps, validate, report
        self._losses: list[float] = []
        self._saved_at = time.monotonic()

    def on_train_start(self, *_: Any) -> None:
        schedule = self._module.schedule
        bar = progress("Training", total=schedule.steps, unit="step", done=schedule.first_step)
        self._bar = self.while_training.enter_context(bar)
        # This replaces Lightning's handler, which saves nothing and exits with 0.
        self._signals = self.while_training.enter_context(ExitStack())
        self._signals.enter_context(on_stop_signal(self._request_stop))

    def on_train_end(self, *_: Any) -> None:
        self._signals.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "_signals"):
            self._signals.close()

    def on_train_batch_end(self, trainer: lightning.Trainer, _: Any, outputs: Any, *__: Any) -> None:
        module = self._module
        self._losses.append(outputs["loss"].item())  # already divided by the accumulation
        if len(self._losses) < module.schedule.accumulation:
            return
        step, steps = module.steps_done, module.schedule.steps
        optimizer = trainer.optimizers[0]
        point = {"step": step, "train/loss": sum(self._losses), "train/lr": optimizer.param_groups[0]["lr"]}
        self._losses.clear()
        if step * _VALIDATIONS // steps > (step - 1) * _VALIDATIONS // steps:
            module.eval()
            point["val/accuracy"] = self._validate()
            module.train()
        self._history.append(point)
        self._report(point)
        self._bar.set_postfix(loss=f"{point['train/loss']:.3f}", refresh=False)
        self._bar.update()

        trainer.should_stop = self.stop_requested
        by_steps = self._checkpoint_every_steps and step % self._checkpoint_every_steps == 0
        by_time = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        if trainer.should_stop or by_steps or by_time or step == steps:
            weights = {name: parameter.detach() for name, parameter in _trainable(module.model).items()}
            save_checkpoint(Checkpoint(step, weights, optimizer.state_dict(), self._history), *self._checkpoints)
            self._saved_at = time.monotonic()

    def _request_stop(self) -> None:
        self.stop_requested = True


def _trainable(model: Classifier) -> dict[str, torch.nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and hints are about choices that the recipe has made on purpose."""
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for hint in (".*many workers", ".*in eval mode", ".*available but not used", ".*LeafSpec", ".*`srun`"):
                warnings.filterwarnings("ignore", hint)
            yield
    finally:
        logger.setLevel(level)
