"""Finds the code that a recipe names as `module:name`. Only `imported` runs any of it."""

import inspect
import pkgutil
import re
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator

from data_prep.common.errors import UserError
from data_prep.io.storage import fingerprint
from data_prep.io.text import read_text

OWN_CODE_KEYS = ("train.loss", "train.transform", "train.callbacks")
_REFERENCE = re.compile(r"(?P<folder>.*[/\\])?(?P<module>[\w.]+?)(\.py)?:(?P<name>[\w.]+)")


class _Source(NamedTuple):
    folder: Path
    """The one to import from."""
    file: Path


def _parts_of(reference: str) -> re.Match[str]:
    if parts := _REFERENCE.fullmatch(reference):
        return parts
    raise ValueError(f"'{reference}' must name a module and something in it, as in my_parts:focal_loss")


OwnCode = Annotated[str, AfterValidator(lambda reference: _parts_of(reference).string)]


def without_folder(reference: str) -> str:
    """Return `module:name` alone, which is the same on every machine."""
    parts = _parts_of(reference)
    return f"{parts['module']}:{parts['name']}"


def anchored(reference: str, base: Path) -> str:
    """Put the module's folder in front, if it is found from the recipe's folder. A stored run then finds it too."""
    parts = _REFERENCE.fullmatch(reference)
    folder = parts and (base / (parts["folder"] or "")).resolve()
    is_there = parts and folder and _file_in(folder, parts["module"])
    return f"{folder}/{without_folder(reference)}" if is_there else reference


def digest_of(reference: str) -> str | None:
    """Return a hash of the lines of a module of the user's own, if this machine has it."""
    source = _source_of(reference)
    return fingerprint(read_text(source.file).splitlines()) if source else None


def _source_of(reference: str) -> _Source | None:
    """Return where a module of the user's own is. An installed library is not one."""
    parts = _parts_of(reference)
    on_the_path = [folder for folder in sys.path if not folder.startswith((sys.prefix, sys.base_prefix))]
    for folder in map(Path, [parts["folder"] or ".", ".", *on_the_path]):
        if file := _file_in(folder.resolve(), parts["module"]):
            return _Source(folder.resolve(), file)
    return None


def imported(reference: str, key: str) -> Any:
    """Return what a reference names. A class, or a function without parameters, is called for it."""
    name = without_folder(reference)
    if source := _source_of(reference):
        _put_first(*source, module=name.partition(":")[0])
    try:
        found = pkgutil.resolve_name(name)
        is_a_maker = inspect.isclass(found) or (inspect.isfunction(found) and not inspect.signature(found).parameters)
        return found() if is_a_maker else found
    except Exception as error:  # the user's module may raise anything
        raise UserError(
            f"{key}: {name} cannot be loaded ({type(error).__name__}: {error}). Its module must be beside the recipe, "
            "in the working folder or installed, and a class must need no arguments."
        ) from error


def _file_in(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)


def _put_first(folder: Path, file: Path, module: str) -> None:
    """Make the next import of a module read this file, even if another recipe had a module of the same name."""
    loaded = getattr(sys.modules.get(module), "__file__", None)
    if loaded and Path(loaded).resolve() == file.resolve():
        return
    sys.modules.pop(module, None)
    sys.path.insert(0, str(folder))
