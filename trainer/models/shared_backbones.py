"""Stores a frozen backbone once in a run, however many of its models have it.

One model keeps its file. Each of the others keeps its own head, and a hard link to that file. So any folder can still
be copied or deleted alone.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from data_prep.common.errors import UserError
from data_prep.io.storage import atomic, file_digest, write_json
from trainer.models.backbone import write_weights
from trainer.models.description import read_description
from trainer.runs.run_folder import RunFolder
from trainer.runs.weights import DESCRIPTION, OWN_HEAD, SHARED_BACKBONE, WEIGHTS, shares_its_backbone

_OF_HEAD, _OF_BACKBONE = "head.", "backbone."
_DAMAGE = (OSError, SafetensorError, UserError, ValueError)


def read_weights(folder: Path) -> dict[str, Tensor]:
    """Return a model's weights, or raise a ValueError if they are not those that were saved."""
    if not shares_its_backbone(folder):
        if read_description(folder)["weights_digest"] not in (None, file_digest(folder / WEIGHTS)):
            raise ValueError(f"{WEIGHTS} is not the file that was saved")
        return load_file(folder / WEIGHTS)
    tensors = load_file(folder / SHARED_BACKBONE) | load_file(folder / OWN_HEAD)
    if _digests(tensors) != _stated_digests(folder):
        raise ValueError(f"{SHARED_BACKBONE} or {OWN_HEAD} is not the file that was saved")
    return tensors


def make_whole(folder: Path) -> None:
    """Give a model its one file of weights again."""
    if shares_its_backbone(folder):
        with atomic(folder / WEIGHTS) as partial:
            write_weights(read_weights(folder), partial)
            write_json(folder / DESCRIPTION, read_description(folder) | {"weights_digest": file_digest(partial)})
    for name in (OWN_HEAD, SHARED_BACKBONE):
        (folder / name).unlink(missing_ok=True)


def share_backbones(run: RunFolder) -> None:
    """Link the baselines, the folds and the earlier models to one copy of each backbone. Those that ship stay whole."""
    shipped, same_name = [run.model, run.final], defaultdict[str, list[Path]](list)
    for folder in filter(Path.exists, shipped):
        make_whole(folder)
    for home in [run, *run.folds()] if isinstance(run.location, Path) else []:  # a bucket has no links
        for folder in (model for own in (home, *home.earlier()) for model in (own.model, own.final, own.baseline)):
            with suppress(*_DAMAGE):
                description = read_description(folder)
                same_name[description["backbone"]["name"]] += [folder] if description["weights_digest"] else []
    for folders in (folders for folders in same_name.values() if len(folders) > 1):
        kept: dict[str, Path] = {}
        for folder in folders:
            with suppress(*_DAMAGE):  # it stays as it is, as it must on a disk without links
                _share(folder, kept, stays_whole=folder in shipped)


def _share(folder: Path, kept: dict[str, Path], stays_whole: bool) -> None:
    """Link a model to the file that is kept of its backbone. If there is none yet, its own file is that."""
    if shares_its_backbone(folder):
        digest, own = _stated_digests(folder)[_OF_BACKBONE], folder / SHARED_BACKBONE
        if digest in kept:
            _link(kept[digest], own)
        else:
            read_weights(folder)  # a damaged file must not take the place of sound ones
            kept[digest] = own
        return
    tensors = read_weights(folder)
    digests = _digests(tensors)
    head = {name: tensor.clone() for name, tensor in tensors.items() if name.startswith(_OF_HEAD)}
    del tensors  # Windows will not remove a file that is mapped
    original = kept.setdefault(digests[_OF_BACKBONE], folder / WEIGHTS)
    if original.name == WEIGHTS and _stored_digest(original.parent) == _stored_digest(folder):
        _link(original, folder / WEIGHTS)
    elif not stays_whole:
        _link(original, folder / SHARED_BACKBONE)
        with atomic(folder / OWN_HEAD) as partial:
            write_weights(head, partial, digests)
        (folder / WEIGHTS).unlink()


def _link(original: Path, link: Path) -> None:
    if not (link.exists() and link.samefile(original)):
        with atomic(link) as partial:
            os.link(original, partial)


def _stored_digest(folder: Path) -> str | None:
    return read_description(folder)["weights_digest"]


def _stated_digests(folder: Path) -> dict[str, str]:
    with safe_open(folder / OWN_HEAD, "pt") as file:
        return dict(file.metadata())


def _digests(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    digests = {_OF_BACKBONE: hashlib.sha256(), _OF_HEAD: hashlib.sha256()}
    for name, tensor in sorted(tensors.items()):
        digest = digests[_OF_HEAD if name.startswith(_OF_HEAD) else _OF_BACKBONE]
        digest.update(f"{name} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return {part: digest.hexdigest() for part, digest in digests.items()}
