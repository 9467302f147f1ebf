"""The Lightning callback that validates, reports, saves and stops between steps, on every rank alike."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import lightning
import pandas as pd
import torch

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.common.throughput import Throughput
from trainer.data.datasets import ViewDataset, embed
from trainer.evaluation.selection import balanced_accuracy
from trainer.evaluation.tables import predictions_table
from trainer.models.classifier import Classifier
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.schema.training import Point
from trainer.training.checkpoints import Checkpoint
from trainer.training.module import TuningModule

_VALIDATIONS = 3
_ACCURACY = "val/accuracy"


class StopTrainingError(Exception):
    """Ends `Trainer.fit` early. Lightning would take Stopped for Ctrl-C, and exit with 1."""


@dataclass(frozen=True)
class ValidationSet:
    """The validation samples behind the curve."""

    dataset: ViewDataset
    rows: pd.DataFrame


@dataclass(frozen=True)
class TrainingLogger:
    """Where rank 0 sends checkpoints and curves. The defaults, which the other ranks use, record nothing."""

    save: Callable[[Checkpoint], None] = lambda _: None
    report: Callable[[Point], None] = lambda _: None
    every_steps: int | None = None
    every_seconds: float = math.inf
    throughput: Throughput = field(default_factory=Throughput)
    """Of this attempt's passes but the first, which starts the workers and compiles."""


class StepCallback(lightning.Callback):
    """Validates, reports and saves after optimizer steps, and stops all ranks together on a signal."""

    def __init__(
        self,
        module: TuningModule,
        history: list[Point],
        validation: ValidationSet | None,
        machine: Machine,
        group: ProcessGroup,
        logger: TrainingLogger,
    ) -> None:
        self._module, self._history, self._validation = module, history, validation
        self._machine, self._group, self._logger = machine, group, logger
        self._optimizer: torch.optim.Optimizer | None = None
        self._loss, self._passes = 0.0, 0
        self._saved_at, self._saved_step = time.monotonic(), len(history)
        self._began_at, self._ended_at = 0.0, 0.0
        name = None if group.rank else "Training"
        self._bar = progress(name, total=module.schedule.steps, unit="step", done=len(history))

    def close(self) -> None:
        self._bar.close()

    def catch_up(self) -> None:
        """Report the steps of earlier processes. The last may have been stopped before its validation."""
        for point in self._history:
            self._complete(point)

    def on_train_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        self._optimizer = trainer.optimizers[0]

    def on_train_batch_start(self, *_: Any) -> None:
        self._began_at = time.perf_counter()

    def on_train_batch_end(self, trainer: lightning.Trainer, _: Any, outputs: Any, *__: Any) -> None:
        schedule, logger = self._module.schedule, self._logger
        # The loss is already divided by the accumulation.
        loss, signals = self._group.totals([outputs["loss"].item() / schedule.ranks, self._group.was_signalled])
        if self._ended_at:  # reading the loss has waited for the device
            logger.throughput.add(self._began_at - self._ended_at)
            logger.throughput.add(time.perf_counter() - self._began_at, schedule.micro_batch * schedule.ranks)
        if not math.isfinite(loss):
            raise UserError(f"Training diverged at step {len(self._history) + 1}. Lower train.lr, and use a new --out.")
        self._loss, self._passes = self._loss + loss, self._passes + 1
        if self._passes == schedule.accumulation:
            step, rate = self._module.steps_done, trainer.optimizers[0].param_groups[0]["lr"]
            self._history.append({"step": step, "train/loss": self._loss, "train/lr": rate})
            self._bar.set_postfix_str(f"loss {self._loss:.3f}{_in_brief(logger.throughput)}", refresh=False)
            self._bar.update()
            self._loss, self._passes = 0.0, 0
            self._complete(self._history[-1])
            by_steps = step == schedule.steps or (logger.every_steps and step % logger.every_steps == 0)
            if by_steps or time.monotonic() - self._saved_at > logger.every_seconds:
                self._save()
        if signals:  # in the middle of a step too: the weights are still those of the step before
            self._stop()
        self._ended_at = time.perf_counter()

    def _complete(self, point: Point) -> None:
        step, steps = point["step"], self._module.schedule.steps
        is_due = step * _VALIDATIONS // steps > (step - 1) * _VALIDATIONS // steps
        if is_due and self._validation and _ACCURACY not in point:
            self._module.eval()
            point[_ACCURACY] = self._validate(self._validation)
            self._module.train()
        self._logger.report(point)

    def _validate(self, validation: ValidationSet) -> float:
        """Score the validation set. Ranks take batches in turn, so any number of them scores the same batches."""
        model, group, size = self._module.model, self._group, self._machine.micro_batch
        items, own = validation.dataset.plain_items(), {}
        for turn in range(0, len(items), size * group.size):
            if group.totals([group.was_signalled])[0]:
                self._stop()
            if batch := items[(start := turn + size * group.rank) : start + size]:
                features = embed(model.encoder, validation.dataset, self._machine, None, batch)
                own[start] = model.head.probabilities(features)
        batches = {start: batch for part in group.gathered(own) for start, batch in part.items()}
        probabilities = torch.cat([batches[start] for start in sorted(batches)]).numpy()
        return balanced_accuracy(predictions_table(validation.rows, probabilities, model.head.classes))

    def _save(self) -> None:
        if self._optimizer and len(self._history) > self._saved_step:
            weights = {name: parameter.detach() for name, parameter in trainable(self._module.model).items()}
            self._logger.save(Checkpoint(len(self._history), weights, self._optimizer.state_dict(), self._history))
            self._saved_at, self._saved_step = time.monotonic(), len(self._history)

    def _stop(self) -> None:
        self._save()
        raise StopTrainingError


def _in_brief(throughput: Throughput) -> str:
    return (
        f", {throughput.images_per_second:,.1f} images/s, {throughput.waiting_share:.0%} waiting"
        if throughput.images
        else ""
    )


def trainable(model: Classifier) -> dict[str, torch.nn.Parameter]:
    """Return the parameters that training changes, by name."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
