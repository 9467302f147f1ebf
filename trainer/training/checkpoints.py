"""The training state on disk: trainable weights only, written atomically, and loadable with `weights_only=True`."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from data_prep.errors import UserError
from data_prep.progress import log
from data_prep.storage import atomic, check_format_version

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    step: int
    weights: dict[str, Tensor]
    optimizer: dict[str, Any]
    history: list[dict[str, float]]


def save_checkpoint(checkpoint: Checkpoint, newest: Path, older: Path) -> None:
    with atomic(newest) as partial:
        torch.save({"format_version": FORMAT_VERSION} | vars(checkpoint), partial)
        if newest.exists():
            newest.replace(older)


def load_checkpoint(newest: Path, older: Path) -> Checkpoint | None:
    present = [path for path in (newest, older) if path.exists()]
    for path in present:
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
        except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
            log.warning("%s is damaged; trying the checkpoint before it.", path)
            continue
        check_format_version(path, content.pop("format_version", None), FORMAT_VERSION)
        if path != newest:
            newest.unlink(missing_ok=True)  # or the next save would keep it in place of the sound one
        return Checkpoint(**content)
    if present:
        raise UserError(f"No checkpoint in {newest.parent} can be read. Restore one, or delete them to start again.")
    return None
