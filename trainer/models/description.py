"""The files of a saved model, for code that must not wait for torch."""

from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.io.storage import read_versioned_json
from trainer.runs import migration
from trainer.runs.weights import DESCRIPTION
from trainer.schema.model import ModelDescription

FORMAT_VERSION = 1
EVIDENCE = "validation.npz"


def model_folder(where: Path) -> Path:
    """Return the folder of a finished model, given that folder or its run's."""
    folder = next((folder for folder in (where, where / "model") if (folder / DESCRIPTION).is_file()), None)
    if folder is None:
        raise UserError(
            f"{where} holds no finished model. Give a run's folder, once `fieldtune run` has trained it. "
            "Earlier models are under its previous/."
        )
    return folder


def read_description(folder: Path) -> ModelDescription:
    """Return the content of model.json."""
    return migration.description(read_versioned_json(folder / DESCRIPTION, FORMAT_VERSION))
