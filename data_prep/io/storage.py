"""Atomic writes, fingerprints, and the check of a stored file's format version."""

import errno
import hashlib
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_prep.common.errors import UserError


def fingerprint(*parts: Any) -> str:
    """Return a short, stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """Return a short hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a sibling path to write a file or a folder at. It becomes `target` only if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        if partial.is_dir():
            remove(target)
        else:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # it names the hidden file, the source of a copy, or nothing
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
    finally:
        remove(partial)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Delete what a killed process left half-written. The caller must be the folder's only writer."""
    for partial in folder.glob(".*.partial"):
        remove(partial)


def keep_a_copy(path: Path) -> Path:
    """Copy a file to the first free `NAME.earlier-N` beside it, and return that."""
    copies = (path.with_suffix(f".earlier-{number}{path.suffix}") for number in itertools.count(1))
    copy = next(candidate for candidate in copies if not candidate.exists())
    copy_whole(path, copy)
    return copy


def copy_whole(original: Path, target: Path) -> None:
    """Copy a file or a folder atomically."""
    with atomic(target) as partial:
        (shutil.copytree if original.is_dir() else shutil.copyfile)(original, partial)


def write_text(target: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(target) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(target: Path, content: Any) -> None:
    """Write JSON atomically. NaN is refused, since it is not JSON."""
    write_text(target, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_format_version(path: Path | str, found: object, newest: int) -> None:
    """Raise a UserError if a stored file has no format version, or one that is too new."""
    if not isinstance(found, int):
        raise UserError(f"{path} has no format_version, so fieldtune did not write it. Check the path.")
    if found > newest:
        raise UserError(f"{path} has format_version {found}; this release reads up to {newest}. Upgrade fieldtune.")


def read_versioned_json(path: Path, newest: int) -> Any:
    """Return a JSON file that fieldtune wrote, unless its format is too new. The caller names its type."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from error
    check_format_version(path, content.get("format_version") if isinstance(content, dict) else None, newest)
    return content
