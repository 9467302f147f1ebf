"""Keeps track of the local files that training starts from: a backbone's, and earlier models'."""

from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.io.storage import copy_whole, file_digest, fingerprint
from trainer.config.own_code import OWN_CODE_KEYS, digest_of, without_folder
from trainer.config.recipe import Recipe
from trainer.config.section import Keys
from trainer.config.settings import Settings
from trainer.runs.weights import WEIGHTS, digest_of_weights, shares_its_backbone

_LOCAL = "local-dir:"
_BACKBONES = ("model.backbone", "model.alternative", "model.namer", "distill.student")
_MODELS = ("train.init_from", "train.teacher")
_WEIGHTS = "model.weights"
_IF_ABSENT = dict.fromkeys(_MODELS, "holds no finished model. Give an earlier run's folder")
_IF_ABSENT[_WEIGHTS] = "is not a file. Give the path of a .pt or .safetensors file"
_BACKBONE_FILES = (".json", ".safetensors", ".bin", ".pt", ".pth")


def local_inputs(recipe: Recipe) -> dict[str, Path]:
    """Return the local folders and files that the recipe names, by key."""
    given = recipe.by_key()
    paths = {key: Path(given[key].partition(_LOCAL)[2]) for key in _BACKBONES if _LOCAL in (given[key] or "")}
    paths |= {key: Path(given[key]) for key in (*_MODELS, _WEIGHTS) if given[key]}
    return {
        key: path / "model" if key in _MODELS and (path / "model").is_dir() else path for key, path in paths.items()
    }


def without_places(settings: Settings) -> Keys:
    """Return the keys that decide the weights, without the places of local files, which may move."""
    keys, paths = settings.used_keys(), local_inputs(settings)
    keys |= {key: " ".join(map(without_folder, references)) for key, references in _own_code(settings).items()}
    return keys | {key: f"{_library(keys[key])}(local)" for key in keys.keys() & paths.keys()}


def code_digests(settings: Settings) -> dict[str, str]:
    """Return a digest of each module of the user's own that training imports, and that this machine has."""
    digests = {without_folder(own): digest_of(own) for references in _own_code(settings).values() for own in references}
    return {name: digest for name, digest in digests.items() if digest}


def _own_code(settings: Settings) -> dict[str, list[str]]:
    used = {key: value for key, value in settings.used_keys().items() if key in OWN_CODE_KEYS and value}
    return {key: [value] if isinstance(value, str) else value for key, value in used.items()}


def input_digests(settings: Settings, own_model: Path | None = None) -> dict[str, str]:
    """Return a digest of each local input that the run uses, so that it is known by what it holds, wherever it is."""
    digests = {}
    for key, path in local_inputs(settings).items():
        if path == own_model:
            raise UserError(f"{key} is this run itself. Give the new run its own name or --out.")
        if key in _BACKBONES:
            own = [file_digest(file) for file in sorted(path.glob("*")) if file.suffix in _BACKBONE_FILES]
        elif key == _WEIGHTS and path.is_file():
            own = [file_digest(path)]
        elif key in _MODELS and ((path / WEIGHTS).is_file() or shares_its_backbone(path)):
            own = [digest_of_weights(path)]
        else:
            raise UserError(f"{key}: {path} {_IF_ABSENT[key]}.")
        if own and key in settings.used_keys():
            digests[key] = fingerprint(own)
    return digests


def keep_inputs(recipe: Recipe, copies: Path | None) -> None:
    """Copy the local inputs into a run in a bucket, which a machine without them may have to finish."""
    for key, path in local_inputs(recipe).items():
        if copies and not path.is_relative_to(copies.parent):
            for file in path.glob("[!.]*") if path.is_dir() else [path]:
                copy = copies / fingerprint(recipe.by_key()[key]) / file.name
                if file.is_file() and not (copy.exists() and file_digest(copy) == file_digest(file)):
                    copy_whole(file, copy)


def with_inputs_at_hand(settings: Settings, copies: Path | None) -> Settings:
    """Return the settings with the run's copies in place of the inputs that this machine lacks."""
    given, keys = settings.by_key(), {}
    for key, path in local_inputs(settings).items():
        if copies and not path.exists() and (copies / fingerprint(given[key])).is_dir():
            folder = copies / fingerprint(given[key])
            keys[key] = f"{_library(given[key])}{folder / path.name if key == _WEIGHTS else folder}"
    return settings.with_keys(keys)


def _library(name: str) -> str:
    """Return what comes before the path in a backbone's name, or nothing for a bare path."""
    return "".join(name.rpartition(_LOCAL)[:2])
