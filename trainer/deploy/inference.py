"""Crops in, features out. Whatever scores a model on shards comes through here."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_prep.images import Crop, model_view
from data_prep.progress import progress
from data_prep.shards import Shards
from trainer.machine import Machine
from trainer.models.classifier import Encoder
from trainer.models.feature_cache import encoder_digest, remembered_features
from trainer.models.saved import load_model


def encode(encoder: Encoder, crops: Iterable[Crop], machine: Machine) -> Iterator[Tensor]:
    """Batches of features, in order, computed in fp32."""
    encoder.to(machine.device).eval()
    views = (model_view(crop, encoder.preprocessing) for crop in crops)
    while batch := list(islice(views, machine.micro_batch)):
        with torch.no_grad():
            features = encoder(torch.from_numpy(np.stack(batch)).to(machine.device))
        yield features.cpu()


def features_of(
    encoder: Encoder, shards: Shards, rows: pd.DataFrame, machine: Machine, description: str, cache: Path | None = None
) -> Tensor:
    def compute(new: pd.DataFrame) -> Tensor:
        return torch.cat(list(encode(encoder, progress(description, shards.crops(new)), machine)))

    return remembered_features(cache / f"{encoder_digest(encoder)}-fp32", rows, compute) if cache else compute(rows)


@torch.no_grad()
def logits_of(
    model: Path, shards: Shards, rows: pd.DataFrame, machine: Machine, description: str, cache: Path | None = None
) -> NDArray[np.float32]:
    classifier = load_model(model).classifier
    return classifier.head(features_of(classifier.encoder, shards, rows, machine, description, cache)).numpy()
