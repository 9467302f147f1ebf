"""Crops in, features out. Scoring a run and `predict` both come through here."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from data_prep.images import Crop, model_view
from trainer.machine import Machine
from trainer.models.classifier import Encoder


def encode(encoder: Encoder, crops: Iterable[Crop], machine: Machine) -> Iterator[Tensor]:
    """Batches of features, in order, computed in fp32."""
    encoder.to(machine.device).eval()
    views = (model_view(crop, encoder.preprocessing) for crop in crops)
    while batch := list(islice(views, machine.micro_batch)):
        with torch.no_grad():
            features = encoder(torch.from_numpy(np.stack(batch)).to(machine.device))
        yield features.cpu()
