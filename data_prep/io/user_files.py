"""Open what users bring: inside a zip or not, and within limits.

A path may lead into a zip, as in `export.zip/media/a.jpg`. Nothing is ever unpacked, so a member's name cannot
choose a place to write to.
"""

import errno
import os
import stat
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from data_prep.common.errors import UserError

MOST_LABEL_BYTES = 16 * 10**9
MOST_FOLDER_DEPTH = 64
MOST_EXPANSION = 500
"""Real tables shrink by up to 100 times, and zip bombs by 1,000."""
HARMLESS_BYTES = 10**7
_CLUTTER = (
    *(".", "~$", "__macosx", "system volume information", "lost+found", "network trash folder", "temporary items"),
    *("$recycle", "recycler", "#recycle", "@recycle", "#snapshot", "@recently-snapshot", "~snapshot"),
    *("@eadir", "@__thumb", "@transcode"),
)
"""How the names begin of hidden files, and of the bins, snapshots and thumbnails of systems and network drives."""
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError)


def portable(file: str) -> str:
    """Return a path with forward slashes, and without a leading `./`."""
    return file.strip().replace("\\", "/").removeprefix("./")


def is_file(path: Path) -> bool:
    """Return whether this is a file, on disk or inside a zip."""
    if inside := _inside_zip(path):
        return inside.name in inside.members
    return os.path.isfile(path)  # noqa: PTH113, since Path.is_file raises on a name that is too long


def is_folder(path: Path) -> bool:
    """Return whether this is a folder. A zip counts as one."""
    if inside := _inside_zip(path):
        return any(name.startswith(inside.name + "/") for name in inside.members)
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


def children(folder: Path) -> list[Path]:
    """List what a folder or a zip holds directly, without hidden files."""
    if _inside_zip(folder / "any"):
        return [folder / name for name in sorted({file.partition("/")[0] for file in walk(folder)})]
    return sorted(path for path in folder.iterdir() if not _is_clutter(path.name))


def walk(folder: Path, on_fault: Callable[[str, str], None] = lambda *_: None) -> list[str]:
    """List the files at any depth, relative to `folder`, in order. Each comes once, whatever links lead to it.

    Hidden ones, such as macOS's `._a.JPG`, are left out. `on_fault` is given each place that cannot be listed, and why.
    """
    if inside := _inside_zip(folder / "any"):
        start = inside.name.removesuffix("any")
        names = (name.removeprefix(start) for name in inside.members if name.startswith(start))
        return sorted(name for name in names if not any(map(_is_clutter, name.split("/"))))
    found, visited, waiting = [], set(), deque([""])
    while waiting:
        if (prefix := waiting.popleft()).count("/") > MOST_FOLDER_DEPTH:
            raise UserError(f"{folder} has folders more than {MOST_FOLDER_DEPTH} deep. Check that it is the right one.")
        if (real := (folder / prefix).resolve()) in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(real), key=lambda entry: entry.name)
        except OSError as error:
            on_fault(prefix or "./", error.strerror or "it cannot be listed")
            continue
        for entry in (entry for entry in entries if not _is_clutter(entry.name)):
            if not entry.is_symlink():
                waiting.appendleft(f"{prefix}{entry.name}/") if entry.is_dir() else found.append(prefix + entry.name)
            elif os.path.isdir(entry):  # noqa: PTH112
                waiting.append(f"{prefix}{entry.name}/")  # last, so that a folder goes by its own name
            else:
                found.append(prefix + entry.name)
                if not os.path.exists(entry):  # noqa: PTH110
                    on_fault(prefix + entry.name, "it is a link that leads nowhere")
    return sorted(found)


def size_of(path: Path) -> int | None:
    """Return a file's size in bytes, on disk or in a zip, or None if there is no such file."""
    try:
        return path.stat().st_size
    except OSError:
        inside = _inside_zip(path)
        return member.file_size if inside and (member := inside.members.get(inside.name)) else None


def stamp(path: Path) -> str:
    """Return text that changes when the file does. It is empty if there is no such file."""
    try:
        if inside := _inside_zip(path):
            member = inside.members[inside.name]
            return f"{path}:{member.file_size}:{member.CRC}"
        status = path.stat()
    except (KeyError, OSError, ValueError):
        return ""
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@contextmanager
def open_binary(path: Path, most_bytes: int) -> Iterator[IO[bytes]]:
    """Open a file, on disk or inside a zip. Whatever is wrong with it comes as an OSError."""
    if inside := _inside_zip(path):
        if (member := inside.members.get(inside.name)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file in the zip")
        _check_size(member.file_size, most_bytes)
        try:
            with inside.archive.open(member) as file:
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


def check_zip(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse a zip that has a password, or that would unpack to far more than its size."""
    members = archive.infolist()
    if any(member.flag_bits & 1 for member in members):
        raise UserError(f"{path} has a password. Unpack it, and give the folder.")
    packed = min(sum(member.compress_size for member in members), getattr(archive, "start_dir", MOST_LABEL_BYTES))
    sizes = [(member.file_size, member.compress_size) for member in members]
    for size, compressed in [*sizes, (sum(size for size, _ in sizes), packed)]:
        if size > max(HARMLESS_BYTES, MOST_EXPANSION * compressed):
            raise UserError(
                f"{path} unpacks to more than {MOST_EXPANSION} times its size, which no real export does. "
                "If you trust it, unpack it and give what it holds."
            )


def _is_clutter(name: str) -> bool:
    return name.casefold().startswith(_CLUTTER)


def _check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise OSError(errno.EFBIG, f"it has {size / 1e6:,.0f} MB, and the limit is {most_bytes / 1e6:,.0f} MB")


class _InZip(NamedTuple):
    archive: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]
    name: str


@lru_cache(maxsize=8)
def _open_zip(path: Path, *_version: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    try:
        archive = zipfile.ZipFile(path)
    except (*_ZIP_FAULTS, NotImplementedError, OSError, ValueError) as error:
        raise UserError(f"{path} cannot be opened as a zip ({error}). Copy or export it again.") from error
    check_zip(path, archive)
    named = ((portable(member.filename), member) for member in archive.infolist())
    return archive, {name: member for name, member in named if not name.endswith("/") and not name.startswith("/")}


def _inside_zip(path: Path) -> _InZip | None:
    if ".zip" not in str(path).lower():
        return None
    for parent in reversed(path.parents):
        if parent.suffix.lower() == ".zip" and parent.is_file():
            status = parent.stat()
            # A forked process must not share its parent's place in the file.
            archive, members = _open_zip(parent, status.st_size, status.st_mtime_ns, os.getpid())
            return _InZip(archive, members, path.relative_to(parent).as_posix())
    return None
