"""Open what users bring: in any usual encoding, inside a zip or not, and within limits.

A path may lead into a zip, as in `export.zip/media/a.jpg`. Nothing is ever unpacked, so a member's name cannot
choose a place to write to.
"""

import codecs
import errno
import io
import json
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from data_prep.common.errors import UserError

MOST_LABEL_BYTES = 16 * 10**9
MOST_FOLDER_DEPTH = 64
_MOST_EXPANSION = 500
"""Real tables shrink by up to 100 times, and zip bombs by 1,000."""
_HARMLESS_BYTES = 10**7
_CLUTTER = (".", "__MACOSX", "@eaDir", "$RECYCLE", "~$")
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


def portable(file: str) -> str:
    """Return a path with forward slashes, and without a leading `./`."""
    return file.strip().replace("\\", "/").removeprefix("./")


def is_file(path: Path) -> bool:
    """Return whether this is a file, on disk or inside a zip."""
    if inside := _inside_zip(path):
        return inside[1] in inside[0].members
    return os.path.isfile(path)  # noqa: PTH113, since Path.is_file raises on a name that is too long


def is_folder(path: Path) -> bool:
    """Return whether this is a folder. A zip counts as one."""
    if inside := _inside_zip(path):
        return any(name.startswith(inside[1] + "/") for name in inside[0].members)
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


def children(folder: Path) -> list[Path]:
    """List what a folder or a zip holds directly, without hidden files."""
    if _inside_zip(folder / "any"):
        return [folder / name for name in sorted({file.partition("/")[0] for file in walk(folder)})]
    return sorted(path for path in folder.iterdir() if not path.name.startswith(_CLUTTER))


def walk(folder: Path) -> list[str]:
    """List the files at any depth, relative to `folder`, in order.

    Hidden ones, such as macOS's `._a.JPG`, are left out.
    """
    if inside := _inside_zip(folder / "any"):
        start = inside[1].removesuffix("any")
        names = (name.removeprefix(start) for name in inside[0].members if name.startswith(start))
        return sorted(name for name in names if not any(part.startswith(_CLUTTER) for part in name.split("/")))
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if len(here.parts) - len(folder.parts) > MOST_FOLDER_DEPTH:
            raise UserError(f"{folder} has folders more than {MOST_FOLDER_DEPTH} deep. Check that it is the right one.")
        visited.add(here.resolve())
        folders[:] = sorted(
            name for name in folders if not name.startswith(_CLUTTER) and (here / name).resolve() not in visited
        )
        found += [(here / name).relative_to(folder).as_posix() for name in files if not name.startswith(_CLUTTER)]
    return sorted(found)


def stamp(path: Path) -> str:
    """Return text that changes when the file does. It is empty if there is no such file."""
    try:
        if inside := _inside_zip(path):
            member = inside[0].members[inside[1]]
            return f"{path}:{member.file_size}:{member.CRC}"
        status = path.stat()
    except (KeyError, OSError, ValueError):
        return ""
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@contextmanager
def open_binary(path: Path, most_bytes: int) -> Iterator[IO[bytes]]:
    """Open a file, on disk or inside a zip. Whatever is wrong with it comes as an OSError."""
    if inside := _inside_zip(path):
        if (member := inside[0].members.get(inside[1])) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file in the zip")
        _check_size(member.file_size, most_bytes)
        try:
            with inside[0].zip.open(member) as file:
                yield file
        except (*_ZIP_FAULTS, NotImplementedError) as error:
            raise OSError(errno.EIO, f"the zip is damaged or of an unusual kind ({error})") from error
        return
    if "\0" in str(path):
        raise FileNotFoundError(errno.ENOENT, "No such file")
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # a device or a pipe may never end
        raise OSError(errno.EINVAL, "it is not an ordinary file")
    _check_size(status.st_size, most_bytes)
    with path.open("rb") as file:
        yield file


@contextmanager
def open_labels(path: Path, most_bytes: int = MOST_LABEL_BYTES) -> Iterator[IO[bytes]]:
    """Open a labels file as bytes. Whatever is wrong with it comes as a UserError."""
    try:
        with open_binary(path, most_bytes) as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the file and its permissions.") from error


@contextmanager
def open_text(path: Path, most_bytes: int = MOST_LABEL_BYTES) -> Iterator[IO[str]]:
    """Open UTF-8, UTF-16 or Windows-1252 text, with line ends left as they are."""
    with open_labels(path, most_bytes) as file:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        errors = "windows-1252" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors, newline="") as text:
            yield text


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


def check_zip(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse a zip that has a password, or that would unpack to far more than its size."""
    members = archive.infolist()
    if any(member.flag_bits & 1 for member in members):
        raise UserError(f"{path} has a password. Unpack it, and give the folder.")
    packed = min(sum(member.compress_size for member in members), getattr(archive, "start_dir", MOST_LABEL_BYTES))
    sizes = [(member.file_size, member.compress_size) for member in members]
    for size, compressed in [*sizes, (sum(size for size, _ in sizes), packed)]:
        if size > max(_HARMLESS_BYTES, _MOST_EXPANSION * compressed):
            raise UserError(
                f"{path} unpacks to more than {_MOST_EXPANSION} times its size, which no real export does. "
                "If you trust it, unpack it and give what it holds."
            )


def _check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise OSError(errno.EFBIG, f"it has {size / 1e6:,.0f} MB, and the limit is {most_bytes / 1e6:,.0f} MB")


class _Archive:
    def __init__(self, path: Path) -> None:
        try:
            self.zip = zipfile.ZipFile(path)
        except (*_ZIP_FAULTS, NotImplementedError, OSError, ValueError) as error:
            raise UserError(f"{path} cannot be opened as a zip ({error}). Copy or export it again.") from error
        check_zip(path, self.zip)
        named = ((portable(member.filename), member) for member in self.zip.infolist())
        self.members = {name: member for name, member in named if not name.endswith("/") and not name.startswith("/")}


@lru_cache(maxsize=8)
def _archive(path: Path, *_version: int) -> _Archive:
    return _Archive(path)


def _inside_zip(path: Path) -> tuple[_Archive, str] | None:
    if ".zip" not in str(path).lower():
        return None
    for parent in reversed(path.parents):
        if parent.suffix.lower() == ".zip" and parent.is_file():
            status = parent.stat()
            # A forked process must not share its parent's place in the file.
            archive = _archive(parent, status.st_size, status.st_mtime_ns, os.getpid())
            return archive, path.relative_to(parent).as_posix()
    return None
