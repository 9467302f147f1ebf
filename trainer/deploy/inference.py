"""Crops in, class probabilities out. Scoring a run and `predict` both come through here."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from data_prep.images import Crop, model_view
from trainer.machine import Machine
from trainer.models.classifier import Classifier


def classify(model: Classifier, crops: Iterable[Crop], machine: Machine) -> Iterator[NDArray[np.float32]]:
    """Each crop's probabilities, in order, computed in fp32."""
    model.to(machine.device).eval()
    views = (model_view(crop, model.encoder.preprocessing) for crop in crops)
    while batch := list(islice(views, machine.micro_batch)):
        with torch.no_grad():
            logits = model(torch.from_numpy(np.stack(batch)).to(machine.device))
        yield from logits.softmax(dim=1).cpu().numpy()
