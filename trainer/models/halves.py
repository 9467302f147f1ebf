"""Opens a saved model so that its crops' features are kept."""

from pathlib import Path

import numpy as np
import torch

from data_prep.imaging.images import Pixels
from data_prep.io.storage import fingerprint
from trainer.inference.decisions import Scores
from trainer.inference.features import BY_DIGEST, FeatureStore, Halves
from trainer.models.classifier import Classifier
from trainer.models.loading import encoder_digest
from trainer.runtime.machine import Machine


def halves_of(classifier: Classifier, machine: Machine, cache: Path | None) -> Halves:
    """Return a model's halves on this machine. Its features are kept under `cache`, if there is one."""
    _, weight, bias = classifier.head.linear()
    folder = cache and cache / fingerprint(encoder_digest(classifier.encoder), machine.precision)
    outputs_of = machine.runner_of(classifier.encoder)

    def encode(views: Pixels) -> Scores:
        return torch.cat(list(outputs_of(torch.from_numpy(views).split(machine.micro_batch)))).numpy()

    def head(features: Scores) -> Scores:
        # Unlike a matrix product, this rounds a crop's logits the same in a batch of any size.
        return np.asarray(np.einsum("nd,cd->nc", features, weight) + bias)

    return Halves(encode, head, FeatureStore(folder and folder / "crops"), FeatureStore(folder and folder / BY_DIGEST))
