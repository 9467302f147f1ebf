"""Opens users' text files, in any usual encoding, compressed or not."""

import bz2
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.user_files import HARMLESS_BYTES, MOST_EXPANSION, MOST_LABEL_BYTES, open_labels, stamp

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1250", "cp1251", "cp1252", "cp932")
_LEAST_CONFIDENCE = 0.0025
"""chardet is never sure of a table. Below this, it has found no language in it."""


def suffix_within(path: Path) -> str:
    """Return a file's suffix in lower case, or for `a.csv.gz`, `.csv`."""
    return (Path(path.stem) if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


@contextmanager
def open_text(path: Path, most_bytes: int = MOST_LABEL_BYTES) -> Iterator[IO[str]]:
    """Open a text file, with line ends left as they are."""
    encoding = _encoding(path, most_bytes, stamp(path))
    with _decompressed(path, most_bytes) as file, io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            yield text
        except UnicodeError as error:
            raise UserError(f"{path} is not text in a usual encoding ({error}). Save it again, as UTF-8.") from error


def read_text(path: Path, most_bytes: int = MOST_LABEL_BYTES) -> str:
    """Return all of a text file."""
    with open_text(path, most_bytes) as file:
        return file.read()


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Parse a JSON file, or raise a UserError that says where it is wrong."""
    try:
        return json.loads(read_text(path), object_hook=object_hook)
    except ValueError as error:
        raise UserError(
            f"{path} is not valid JSON: {error}. If the file was cut short, copy or export it again."
        ) from error
    except RecursionError as error:
        raise UserError(f"{path} is nested more deeply than any real file. Check that it is the right one.") from error


@lru_cache(maxsize=64)
def _encoding(path: Path, most_bytes: int, _version: str) -> str:
    import chardet

    with _decompressed(path, most_bytes) as file:
        content = file.read()
    guess = chardet.detect(content, max_bytes=most_bytes, include_encodings=_ENCODINGS, compat_names=False)
    encoding = guess["encoding"] or "utf-8"
    if encoding.startswith("cp"):
        if guess["confidence"] < _LEAST_CONFIDENCE:
            raise UserError(f"{path} is not UTF-8, and its encoding cannot be told. Save it again, as UTF-8.")
        log.warning("%s is not UTF-8, and is read as %s. If its names look wrong, save it as UTF-8.", path, encoding)
    return encoding


@contextmanager
def _decompressed(path: Path, most_bytes: int) -> Iterator[IO[bytes]]:
    with open_labels(path, most_bytes) as file:
        if not (decompressor := _DECOMPRESSORS.get(path.suffix.lower())):
            yield file
            return
        try:
            _check_expansion(path, most_bytes, stamp(path))
            with decompressor(file) as inner:
                yield inner
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise UserError(f"{path} cannot be decompressed ({error}). Copy or export it again.") from error


@lru_cache(maxsize=64)
def _check_expansion(path: Path, most_bytes: int, _version: str) -> None:
    with open_labels(path, most_bytes) as file:
        limit = min(max(MOST_EXPANSION * file.seek(0, io.SEEK_END), HARMLESS_BYTES), most_bytes)
        file.seek(0)
        with _DECOMPRESSORS[path.suffix.lower()](file) as inner:
            if inner.seek(limit + 1) > limit:
                raise UserError(f"{path} unpacks to over {limit / 1e6:,.0f} MB. If you trust it, unpack it yourself.")
