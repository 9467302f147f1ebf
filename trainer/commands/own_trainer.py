"""`fieldtune.training`: the module and the data module of `run`, made from a recipe for a Trainer of the user's own."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from data_prep.common.errors import UserError
from data_prep.io.folders import Location
from trainer.data.datasets import PLAIN, Item
from trainer.data.sampler import SampleOrder
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.loading import load_backbone
from trainer.models.saved import save_model
from trainer.models.tuning import Tuning
from trainer.runs.locating import Overrides, locate_run
from trainer.stages.starting import Start, starting_point
from trainer.training.data import TuningData, targets_of
from trainer.training.module import Schedule, TuningModule, total_steps
from trainer.training.own_parts import OwnParts


class FieldModule(TuningModule):
    """A recipe's model, with its loss, optimizer and schedule. It starts from the probe, as tuning does in `run`.

    Args:
        recipe: A YAML file, a built-in recipe's name, or a run's folder.
        overrides: Keys of the recipe to override.
        out: The run's folder, which keeps the shards and the features. By default it is checkpoints/NAME.
    """

    def __init__(self, recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> None:
        with starting_point(*locate_run(recipe, overrides, out)) as start:
            settings, head = start.plan.settings, start.head()
            model = Classifier(start.data.encoder.cpu(), head)
        Tuning(model, settings.model, settings.train.seed)
        model.encoder.backbone.recomputes = settings.machine.gradient_checkpointing
        targets, loss = targets_of(start.plan.rows, head.classes), OwnParts.of(settings.train).loss
        super().__init__(model, targets, None, settings.train, _schedule(start), loss=loss, lifts=start.plan.lifts)
        self._model_keys, self._about = settings.model, start.description
        self._tally = torch.zeros(2, len(self.classes))
        """Each class's crops that were named rightly, and all its crops."""
        # A checkpoint can hold no Path.
        keys = {key: str(value) if isinstance(value, Path) else value for key, value in (overrides or {}).items()}
        self.save_hyperparameters({"recipe": str(recipe), "overrides": keys, "out": out and str(out)}, logger=False)
        self.train()

    def on_train_start(self) -> None:
        """Fit the schedule to the Trainer's steps. If those have no end, it keeps the recipe's."""
        trainer, planned = self.trainer, self.trainer.estimated_stepping_batches
        steps = int(planned) if 0 < planned < math.inf else self.schedule.steps
        size = self.schedule.micro_batch
        batch_size = size * trainer.accumulate_grad_batches * trainer.world_size
        self.schedule = Schedule(0, steps, batch_size, size, trainer.global_rank, trainer.world_size)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> Tensor:
        loss = super().training_step(batch, batch_index)
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], _: int) -> None:
        pixels, targets = batch
        is_right = self(pixels).argmax(dim=1) == targets
        counts = [own.bincount(minlength=len(self.classes)) for own in (targets[is_right], targets)]
        self._tally += torch.stack(counts).cpu()

    def on_validation_epoch_end(self) -> None:
        self._log_accuracy("validation/accuracy")

    def test_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_test_epoch_end(self) -> None:
        self._log_accuracy("test/accuracy")

    def save(self, folder: Location) -> None:
        """Write the model as it is now to a new folder, for `fieldtune.load_model`, `predict` and `embed`."""
        if Path(folder).exists():
            raise UserError(f"{folder} exists already, and is left as it is. Give a new folder.")
        # Adapters are merged in a copy, so that training can go on.
        encoder = Encoder(load_backbone(self._model_keys).backbone, self.model.encoder.preprocessing)
        merged = Classifier(encoder, Head.of(self.model.head.linear()))
        tuning = Tuning(merged, self._model_keys, seed=0)
        merged.load_state_dict(self.model.state_dict())
        tuning.finish()
        save_model(self._about(merged), Path(folder))

    def _log_accuracy(self, name: str) -> None:
        right, crops = self.trainer.strategy.reduce(self._tally.to(self.device), reduce_op="sum")
        self.log(name, (right / crops)[crops > 0].mean(), prog_bar=True, sync_dist=True)
        self._tally = torch.zeros_like(self._tally)


class FieldDataModule(TuningData):
    """A recipe's crops, split by site. A batch is uint8 pixels, as (batch, side, side, RGB), and classes' numbers.

    It takes the same arguments as `FieldModule`, and writes the shards if need be.
    """

    def __init__(self, recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> None:
        with starting_point(*locate_run(recipe, overrides, out)) as start:
            plan, data = start.plan, start.data
            views = data.dataset(plan.rows, plan.settings.train, plan.shots)
            scored = {split: start.frames_of(split) for split in ("val", "test")}
        super().__init__(
            views, plan.rows, start.classes, plan.settings.train.seed, _schedule(start), data.forward.machine
        )
        self._scored = {split: (data.dataset(rows), targets_of(rows, self.classes)) for split, rows in scored.items()}

    def train_dataloader(self) -> DataLoader:
        """Return one epoch, whose order and views follow from the Trainer's count of epochs."""
        return self._loader(self._views, self._targets, _Epoch(self._order, self), self._schedule.micro_batch)

    def val_dataloader(self) -> DataLoader:
        """Return the labelled crops of the validation sites."""
        return self._plain_loader("val")

    def test_dataloader(self) -> DataLoader:
        """Return the labelled crops of the test sites."""
        return self._plain_loader("test")

    def _plain_loader(self, split: str) -> DataLoader:
        views, targets = self._scored[split]
        items = [(position, PLAIN) for position in range(len(views))]
        return self._loader(views, targets, items, self._schedule.micro_batch)


class _Epoch:
    """A sampler of the Trainer's current epoch. Without a Trainer, each pass is the next epoch."""

    def __init__(self, order: SampleOrder, data: FieldDataModule) -> None:
        self._order, self._data, self._passes = order, data, 0

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Item]:
        epoch = self._data.trainer.current_epoch if self._data.trainer else self._passes
        self._passes += 1
        yield from ((int(position), epoch) for position in self._order.epoch(epoch))


def _schedule(start: Start) -> Schedule:
    train = start.plan.settings.train
    return Schedule(0, total_steps(train, len(start.plan.rows)), train.batch_size, train.batch_size)
