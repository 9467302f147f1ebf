"""The training state on disk: trainable weights only, written atomically, and loadable with `weights_only=True`."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.storage import atomic, check_format_version
from trainer.schema.training import Point

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Checkpoint:
    """The trainable weights, the optimizer's state and the curves after one step."""

    step: int
    weights: dict[str, Tensor]
    optimizer: dict[str, Any]
    history: list[Point]
    micro_batch: int | None = None
    """Dropout depends on it, so a resumed run keeps it where it fits."""
    loss_scaler: dict[str, Any] | None = None
    """In fp16 only."""
    own_state: list[dict[str, Any]] = field(default_factory=list)
    """That of the user's callbacks and loss."""
    is_last: bool = False
    """Whether one of those callbacks ended the round here."""


def save_checkpoint(checkpoint: Checkpoint, newest: Path, older: Path) -> None:
    """Write the newest checkpoint, and keep the one before it."""
    with atomic(newest) as partial:
        try:
            with partial.open("wb") as file:
                torch.save({"format_version": FORMAT_VERSION} | vars(checkpoint), file)
        except RuntimeError as error:
            if isinstance(error.__context__, OSError):  # torch hides a full disk behind a complaint of its own
                raise error.__context__ from None
            raise
        if newest.exists():
            newest.replace(older)


def load_checkpoint(newest: Path, older: Path) -> Checkpoint | None:
    """Return the newest checkpoint that is whole, or None if there is none."""
    present = [path for path in (newest, older) if path.exists()]
    for path in present:
        if (content := _read(path)) is None:
            log.warning("%s is damaged; trying the checkpoint before it.", path)
            continue
        check_format_version(path, content.pop("format_version", None), FORMAT_VERSION)
        if path != newest:
            newest.unlink(missing_ok=True)  # or the next save would keep it in place of the sound one
        return Checkpoint(**content)
    if present:
        raise UserError(f"No checkpoint in {newest.parent} can be read. Restore one, or delete them to start again.")
    return None


def _read(path: Path) -> dict[str, Any] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch stores checksums, but loads a flipped bit without a word
                return None
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (MemoryError, PermissionError):
        raise
    except Exception:  # damage can surface as almost any kind
        return None
