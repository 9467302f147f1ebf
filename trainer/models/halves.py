"""Opens a saved model so that its crops' features are kept."""

from pathlib import Path

import numpy as np
import torch

from data_prep.imaging.images import Pixels
from data_prep.io.storage import fingerprint
from trainer.inference.decisions import Scores
from trainer.inference.features import FeatureStore, Halves
from trainer.models.classifier import Classifier
from trainer.models.loading import encoder_digest
from trainer.runtime.machine import Machine


def halves_of(classifier: Classifier, machine: Machine, cache: Path | None) -> Halves:
    """Return a model's halves on this machine. Its features are kept under `cache`, if there is one."""
    encoder = classifier.encoder.to(machine.device)
    weight, bias = (tensor.detach().cpu().numpy() for tensor in (classifier.head.weight, classifier.head.bias))
    folder = cache and cache / fingerprint(encoder_digest(encoder), machine.precision) / "crops"

    def encode(views: Pixels) -> Scores:
        return machine.output_of(encoder, torch.from_numpy(views)).numpy()

    def head(features: Scores) -> Scores:
        # Unlike a matrix product, this rounds a crop's logits the same in a batch of any size.
        return np.asarray(np.einsum("nd,cd->nc", features, weight) + bias)

    return Halves(encode, head, FeatureStore(folder))
