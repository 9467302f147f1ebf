"""The Lightning callbacks. They count steps from the start of the run, not of this process."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import lightning
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from data_prep.common.errors import UserError
from data_prep.common.throughput import Throughput
from trainer.config.settings import Settings
from trainer.data.batches import outputs_in_turn
from trainer.data.datasets import ViewDataset
from trainer.data.forward import ForwardPass
from trainer.evaluation.judging import answers
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules
from trainer.runtime.stopping import Stopped
from trainer.schema.training import Point
from trainer.training.checkpoints import Checkpoint
from trainer.training.module import TuningModule, trainable
from trainer.training.own_parts import OwnParts

BASELINE_IS_RIGHT = "baseline_is_right"
"""A column of the validation rows. It is NaN where the baseline lacks the class."""
_VALIDATIONS = 3
_ACCURACY, _GAIN = "val/accuracy", "val/field_gain"


class StopTrainingError(Exception):
    """Ends `Trainer.fit` early. Lightning would take Stopped for Ctrl-C, and exit with 1."""


@dataclass(frozen=True)
class ValidationSet:
    """The validation samples behind the curve."""

    dataset: ViewDataset
    rows: pd.DataFrame
    rules: Rules


class Curves(lightning.Callback):
    """Records each step's loss, validates three times, and stops all ranks together on a signal."""

    def __init__(
        self,
        history: list[Point],
        validation: ValidationSet | None,
        forward: ForwardPass,
        report: Callable[[Point], None],
        stops_within_a_step: bool,
    ) -> None:
        self._stops_within_a_step = stops_within_a_step and forward.group.size == 1
        self.history = history
        self.ended_a_step = False
        """Whether the latest pass did."""
        self._validation, self._group, self._report = validation, forward.group, report
        self._machine = replace(forward.machine, loader_workers=0)  # starting more would take longer than they save
        self._losses: list[Tensor] = []

    def catch_up(self, module: TuningModule) -> None:
        """Report the steps of earlier processes. The last may have been stopped before its validation."""
        for point in self.history:
            self._validate_and_report(module, point)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._losses.append(outputs["loss"])
        self.ended_a_step = len(self._losses) == module.schedule.accumulation
        # Within a step no rank waits for its device or for the others. The weights are still those of the step before.
        must_stop = self._stops_within_a_step and self._group.was_signalled
        if self.ended_a_step:
            # Each loss is already divided by the accumulation.
            own, self._losses = sum(torch.stack(self._losses).tolist()) / self._group.size, []
            loss, signals = self._group.totals([own, self._group.was_signalled])
            if not math.isfinite(loss):
                remedy = "Lower train.lr, and use a new --out"
                remedy += ", or set machine.precision=fp32" * (self._machine.precision == "fp16")
                raise UserError(f"Training diverged at step {len(self.history) + 1}. {remedy}.")
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            self.history.append(point := {"step": module.global_step, "train/loss": loss, "train/lr": rate})
            if not signals or not self._is_due(module, point):  # or the next process reports it, with its validation
                self._validate_and_report(module, point)
            must_stop = bool(signals) or (self._group.size == 1 and self._group.was_signalled)
        if must_stop:
            raise StopTrainingError

    @property
    def has_just_validated(self) -> bool:
        return self.ended_a_step and _ACCURACY in self.history[-1]

    def _is_due(self, module: TuningModule, point: Point) -> bool:
        step, steps = point["step"], module.schedule.steps
        is_a_third = step * _VALIDATIONS // steps > (step - 1) * _VALIDATIONS // steps
        return is_a_third and self._validation is not None and _ACCURACY not in point

    def _validate_and_report(self, module: TuningModule, point: Point) -> None:
        if self._validation and self._is_due(module, point):
            point.update(self._validate(module.eval(), self._validation))
            module.train()
        self._report(point)

    def _validate(self, module: TuningModule, validation: ValidationSet) -> Point:
        model, dataset, rows = module.model, validation.dataset, validation.rows
        outputs = outputs_in_turn(partial(model, from_block=dataset.from_block), dataset, self._machine, self._group)
        try:
            logits = torch.cat(list(outputs)).float().numpy()
        except Stopped:
            raise StopTrainingError from None
        predictions = answers(rows, logits, Decider(model.head.classes, validation.rules))["prediction"]
        rows = rows.loc[predictions.index]
        labels = rows["image_label"]
        is_right = (predictions == labels).astype(float)
        scores = {_ACCURACY: is_right}
        if BASELINE_IS_RIGHT in rows and rows[BASELINE_IS_RIGHT].notna().any():
            scores[_GAIN] = is_right - rows[BASELINE_IS_RIGHT]
        return {name: float(of_rows.groupby(labels).mean().mean()) for name, of_rows in scores.items()}


class Checkpoints(lightning.Callback):
    """Saves after the steps that are due, and when training is stopped."""

    def __init__(self, curves: Curves, settings: Settings, own: OwnParts, write: Callable[[Checkpoint], None]) -> None:
        self._curves, self._settings, self._own, self._write = curves, settings, own, write
        self._saved_at, self._saved_step = time.monotonic(), len(curves.history)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        step, every = module.global_step, self._settings.train.checkpoint_every_steps
        by_steps = step == module.schedule.steps or (every and step % every == 0)
        by_time = time.monotonic() - self._saved_at > 60 * self._settings.machine.checkpoint_minutes
        if self._curves.ended_a_step and (by_steps or by_time):
            self._save(trainer, module)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.should_stop:
            self._save(trainer, module)

    def on_exception(self, trainer: lightning.Trainer, module: Any, exception: BaseException) -> None:
        if isinstance(exception, StopTrainingError):
            self._save(trainer, module)

    def _save(self, trainer: lightning.Trainer, module: TuningModule) -> None:
        if len(history := self._curves.history) > self._saved_step or trainer.should_stop:
            weights = {name: parameter.detach() for name, parameter in trainable(module.model).items()}
            optimizer, scaler = trainer.optimizers[0].state_dict(), trainer.precision_plugin.state_dict() or None
            micro_batch, own = module.schedule.micro_batch, self._own.state()
            self._write(
                Checkpoint(len(history), weights, optimizer, history, micro_batch, scaler, own, trainer.should_stop)
            )
            self._saved_at, self._saved_step = time.monotonic(), len(history)


class Speedometer(lightning.Callback):
    """Times the passes and the waits between them, and shows the progress. It comes last."""

    def __init__(self, curves: Curves, bar: tqdm, throughput: Throughput) -> None:
        self._curves, self._bar, self._throughput = curves, bar, throughput
        self._began_at = self._ended_at = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._began_at = time.perf_counter()

    def on_train_batch_end(self, _: lightning.Trainer, module: Any, *__: Any) -> None:
        now, speed = time.perf_counter(), self._throughput
        if self._ended_at and not self._curves.has_just_validated:  # the first pass starts workers, and compiles
            speed.add(self._began_at - self._ended_at)
            speed.add(now - self._began_at, module.schedule.micro_batch * module.schedule.ranks)
        self._ended_at = now
        if self._curves.ended_a_step:
            rates = f", {speed.images_per_second:,.1f} images/s, {speed.waiting_share:.0%} waiting" * bool(speed.images)
            self._bar.set_postfix_str(f"loss {self._curves.history[-1]['train/loss']:.3f}{rates}", refresh=False)
            self._bar.update()
