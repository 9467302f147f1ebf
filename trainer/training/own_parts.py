"""The user's own loss and callbacks, and the state of theirs that a checkpoint keeps."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from data_prep.common.errors import UserError
from trainer.config.own_code import imported
from trainer.config.recipe import TrainSection
from trainer.data.own_transform import OwnTransform

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch's logits and the numbers of its classes, to the mean loss."""


@dataclass(frozen=True)
class OwnParts:
    """What `train.loss` and `train.callbacks` name."""

    loss: Loss | None
    callbacks: list[lightning.Callback]

    @classmethod
    def of(cls, settings: TrainSection) -> Self:
        loss = imported(settings.loss, "train.loss") if settings.loss else None
        if settings.loss and not callable(loss):
            raise UserError("train.loss must be a function or a torch module, which takes the logits and the targets.")
        named = [imported(reference, "train.callbacks") for reference in settings.callbacks]
        callbacks = [callback for own in named for callback in (own if isinstance(own, list | tuple) else [own])]
        if not all(isinstance(callback, lightning.Callback) for callback in callbacks):
            raise UserError("Each of train.callbacks must be a lightning.Callback, or a list of them.")
        return cls(loss, callbacks)

    @property
    def with_state(self) -> list[Any]:
        return [*self.callbacks, self.loss] if isinstance(self.loss, nn.Module) else [*self.callbacks]

    def state(self) -> list[dict[str, Any]]:
        """Return a copy of each part's state. One that a resumed run could not read is refused now."""
        if not self.with_state:
            return []
        stored = io.BytesIO()
        try:
            torch.save([part.state_dict() for part in self.with_state], stored)
            stored.seek(0)
            return list(torch.load(stored, map_location="cpu", weights_only=True))
        except (AttributeError, pickle.PickleError, TypeError) as error:
            raise UserError(
                "The state_dict of one of train.callbacks cannot be saved. Give it only tensors, and Python's own "
                "numbers, text, lists and dicts."
            ) from error

    def restore(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.with_state, states, strict=True):
            if state:
                part.load_state_dict(state)


def check_own_code(settings: TrainSection) -> None:
    """Raise a UserError, before any work, if what the recipe names cannot be used."""
    OwnParts.of(settings).state()
    if settings.transform:
        OwnTransform(settings.transform)(np.full((448, 448, 3), 128, np.uint8), [0])
