"""The forward pass from crops to features. Whatever scores a model on shards comes through here."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from data_prep.common.cores import usable_cores
from data_prep.common.progress import progress
from data_prep.imaging.images import Crop, Pixels, model_view
from data_prep.shards.reading import Shards
from trainer.models.classifier import Encoder
from trainer.models.feature_cache import cached_features, encoder_digest
from trainer.models.saved import load_model
from trainer.runtime.machine import Machine


def encode(encoder: Encoder, crops: Iterable[Crop], machine: Machine) -> Iterator[Tensor]:
    """Yield batches of features, in order, computed in fp32."""
    encoder.to(machine.device).eval()
    upcoming = iter(crops)
    with ThreadPoolExecutor(usable_cores()) as pool:

        def begin_batch() -> Iterator[Pixels]:
            return pool.map(model_view, islice(upcoming, machine.micro_batch), repeat(encoder.preprocessing))

        decoding = begin_batch()
        while batch := list(decoding):
            decoding = begin_batch()  # while the device works on this one
            with torch.no_grad():
                features = encoder(torch.from_numpy(np.stack(batch)).to(machine.device))
            yield features.cpu()


def features_of(
    encoder: Encoder, shards: Shards, rows: pd.DataFrame, machine: Machine, description: str, cache: Path | None = None
) -> Tensor:
    """Return the features of these samples, through the cache if one is given."""

    def compute(new: pd.DataFrame) -> Tensor:
        return torch.cat(list(encode(encoder, progress(description, shards.crops(new)), machine)))

    return cached_features(cache / f"{encoder_digest(encoder)}-fp32", rows, compute) if cache else compute(rows)


@torch.no_grad()
def logits_of(
    model: Path, shards: Shards, rows: pd.DataFrame, machine: Machine, description: str, cache: Path | None = None
) -> NDArray[np.float32]:
    """Return a saved model's logits for these samples."""
    classifier = load_model(model).classifier
    return classifier.head(features_of(classifier.encoder, shards, rows, machine, description, cache)).numpy()
