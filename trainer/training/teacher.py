"""Distillation (Hinton et al. 2015, arXiv 1503.02531).

The teacher is shown the student's own view of each sample, which matters most (Beyer et al. 2022, arXiv 2106.05237).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from data_prep.common.errors import UserError, name_some
from trainer.models.classifier import Classifier

_TEMPERATURE = 2.0


class Teacher:
    """A frozen model whose answers a student learns.

    It is not a module, so that it is in no checkpoint, is never put in training mode, and is not synchronised.
    """

    def __init__(self, model: Classifier, classes: Sequence[str], device: torch.device) -> None:
        if unknown := [label for label in classes if label not in model.head.classes]:
            raise UserError(
                f"The model in train.teacher has no class for {name_some(unknown)}. "
                "Train it on the same data, or leave those out with data.labels.drop."
            )
        self._model = model.to(device).eval()
        self._columns = [model.head.classes.index(label) for label in classes]

    def loss(self, logits: Tensor, pixels: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self._model(self._at_own_size(pixels))[:, self._columns]
        soft, target = (functional.log_softmax(scores / _TEMPERATURE, dim=1) for scores in (logits, wanted))
        return functional.kl_div(soft, target, reduction="batchmean", log_target=True) * _TEMPERATURE**2

    def _at_own_size(self, pixels: Tensor) -> Tensor:
        if pixels.shape[1] == (side := self._model.encoder.preprocessing.size):
            return pixels
        resized = functional.interpolate(pixels.permute(0, 3, 1, 2).float(), side, mode="bicubic", antialias=True)
        return resized.clamp(0, 255).permute(0, 2, 3, 1)
