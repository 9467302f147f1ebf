"""What happens between steps: validating, reporting, saving and stopping. Every rank takes the same turns."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import lightning
import pandas as pd
import torch

from data_prep.errors import UserError
from data_prep.pace import Pace
from data_prep.progress import progress
from trainer.evaluation.selection import balanced_accuracy
from trainer.evaluation.tables import predictions_table
from trainer.machine import Machine
from trainer.models.classifier import Classifier
from trainer.team import Team
from trainer.training.checkpoints import Checkpoint, Point
from trainer.training.feeds import Feed, embed
from trainer.training.module import TuningModule

_VALIDATIONS = 3
_ACCURACY = "val/accuracy"


class StopTrainingError(Exception):
    """Lightning would take Stopped for Ctrl-C, and exit with 1."""


@dataclass(frozen=True)
class Quiz:
    """The validation samples behind the curve."""

    feed: Feed
    rows: pd.DataFrame


@dataclass(frozen=True)
class Journal:
    """Where the leader records training. A follower's records nothing."""

    save: Callable[[Checkpoint], None] = lambda _: None
    report: Callable[[Point], None] = lambda _: None
    every_steps: int | None = None
    every_seconds: float = math.inf
    pace: Pace = field(default_factory=Pace)
    """Of this attempt's passes but the first, which starts the workers and compiles."""


class Supervisor(lightning.Callback):
    def __init__(
        self, module: TuningModule, history: list[Point], quiz: Quiz, machine: Machine, team: Team, journal: Journal
    ) -> None:
        self._module, self._history, self._quiz = module, history, quiz
        self._machine, self._team, self._journal = machine, team, journal
        self._optimizer: torch.optim.Optimizer | None = None
        self._loss, self._passes = 0.0, 0
        self._saved_at, self._saved_step = time.monotonic(), len(history)
        self._began_at, self._ended_at = 0.0, 0.0
        name = None if team.rank else "Training"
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
        schedule, journal = self._module.schedule, self._journal
        # The loss is already divided by the accumulation.
        loss, signals = self._team.totals([outputs["loss"].item() / schedule.ranks, self._team.was_signalled])
        if self._ended_at:  # reading the loss has waited for the device
            journal.pace.add(self._began_at - self._ended_at)
            journal.pace.add(time.perf_counter() - self._began_at, schedule.micro_batch * schedule.ranks)
        if not math.isfinite(loss):
            raise UserError(f"Training diverged at step {len(self._history) + 1}. Lower train.lr, and use a new --out.")
        self._loss, self._passes = self._loss + loss, self._passes + 1
        if self._passes == schedule.accumulation:
            step, rate = self._module.steps_done, trainer.optimizers[0].param_groups[0]["lr"]
            self._history.append({"step": step, "train/loss": self._loss, "train/lr": rate})
            self._bar.set_postfix_str(f"loss {self._loss:.3f}{_in_brief(journal.pace)}", refresh=False)
            self._bar.update()
            self._loss, self._passes = 0.0, 0
            self._complete(self._history[-1])
            by_steps = step == schedule.steps or (journal.every_steps and step % journal.every_steps == 0)
            if by_steps or time.monotonic() - self._saved_at > journal.every_seconds:
                self._save()
        if signals:  # in the middle of a step too: the weights are still those of the step before
            self._stop()
        self._ended_at = time.perf_counter()

    def _complete(self, point: Point) -> None:
        step, steps = point["step"], self._module.schedule.steps
        if step * _VALIDATIONS // steps > (step - 1) * _VALIDATIONS // steps and _ACCURACY not in point:
            self._module.eval()
            point[_ACCURACY] = self._validate()
            self._module.train()
        self._journal.report(point)

    def _validate(self) -> float:
        """The ranks take batches in turn, so that any number of them scores the same batches, once each."""
        model, team, size = self._module.model, self._team, self._machine.micro_batch
        items, own = self._quiz.feed.plain_items(), {}
        for turn in range(0, len(items), size * team.size):
            if team.totals([team.was_signalled])[0]:
                self._stop()
            if batch := items[(start := turn + size * team.rank) : start + size]:
                features = embed(model.encoder, self._quiz.feed, self._machine, None, batch)
                own[start] = model.head.probabilities(features)
        batches = {start: batch for part in team.gathered(own) for start, batch in part.items()}
        probabilities = torch.cat([batches[start] for start in sorted(batches)]).numpy()
        return balanced_accuracy(predictions_table(self._quiz.rows, probabilities, model.head.classes))

    def _save(self) -> None:
        if self._optimizer and len(self._history) > self._saved_step:
            weights = {name: parameter.detach() for name, parameter in trainable(self._module.model).items()}
            self._journal.save(Checkpoint(len(self._history), weights, self._optimizer.state_dict(), self._history))
            self._saved_at, self._saved_step = time.monotonic(), len(self._history)

    def _stop(self) -> None:
        self._save()
        raise StopTrainingError


def _in_brief(pace: Pace) -> str:
    return f", {pace.images_per_second:,.1f} images/s, {pace.waiting_share:.0%} waiting" if pace.images else ""


def trainable(model: Classifier) -> dict[str, torch.nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
