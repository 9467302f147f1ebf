"""The names of a saved model's files of weights, and what stands for them."""

from pathlib import Path

from data_prep.io.storage import file_digest
from data_prep.io.text import read_json

WEIGHTS, DESCRIPTION = "model.safetensors", "model.json"
OWN_HEAD, SHARED_BACKBONE = "head.safetensors", "backbone.safetensors"
"""These take the place of the weights in a model whose backbone another model of its run has too."""


def shares_its_backbone(folder: Path) -> bool:
    """Return whether a model is stored as a head and a backbone."""
    return not (folder / WEIGHTS).exists() and (folder / OWN_HEAD).exists()


def digest_of_weights(folder: Path) -> str:
    """Return the digest of a model's weights as one file, however they are stored now."""
    if shares_its_backbone(folder):
        return str(read_json(folder / DESCRIPTION)["weights_digest"])
    return file_digest(folder / WEIGHTS)
