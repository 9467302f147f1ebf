"""Finding and opening image and video files, and the reasons why one cannot be used."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from data_prep.common.caveats import Faults, caveat
from data_prep.common.errors import SourceAbsentError, UserError, name_some
from data_prep.io.user_files import is_folder, open_binary, walk

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"})
VIDEO_SUFFIXES = frozenset(
    {
        *(".avi", ".mp4", ".mov", ".m4v", ".mpg", ".mpeg", ".mkv", ".wmv", ".asf", ".mts", ".m2ts", ".webm", ".3gp"),
        *(".tlv", ".tls", ".h264", ".264", ".h265", ".hevc"),
    }
)
OTHER_IMAGE_SUFFIXES = frozenset(
    {
        *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".gif"),
        *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf"),
    }
)
"""Of images that cannot be read until they are converted."""
_SIDECAR_SUFFIXES = frozenset(
    {
        *(".csv", ".tsv", ".xlsx", ".xls", ".json", ".xml", ".yaml", ".yml", ".parquet", ".names", ".cache"),
        *(".txt", ".md", ".pdf", ".html", ".docx", ".log", ".ini", ".cfg"),
        *(".xmp", ".thm", ".db", ".ddb", ".tdb", ".sqlite"),
    }
)
"""Of tables, notes and thumbnails, which nobody takes for frames."""
MOST_IMAGE_BYTES = 500 * 10**6
_MOST_VIDEO_BYTES = 10**11


class UnreadableImageError(Exception):
    """An image cannot be used. The message is the reason that goes into the image's row."""


class MissingImageError(UnreadableImageError):
    """There is no such file."""

    def __str__(self) -> str:
        return "missing"


class ReadFailedError(UnreadableImageError):
    """The disk or the network gave an error, which says nothing of the image and may pass."""


class DamagedImageError(UnreadableImageError):
    """The file is an image, but it cannot be decoded to its end."""

    def __str__(self) -> str:
        return f"damaged: {self.__cause__}"


def find_images(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[str]:
    """List the image files at any depth, relative to `folder`, in order."""
    if not is_folder(folder):
        raise UserError(f"{folder} is not a folder. Give the folder that holds the images.")
    unlisted = Faults()
    files = walk(folder, unlisted.add)
    found = [file for file in files if suffix_of(file) in suffixes]
    remedy = "Any images there are left out. Plug the card in, or check the permissions."
    unlisted.report(folder, "folder(s) or link(s) that cannot be read", remedy, is_fatal=not found)
    if others := [file for file in files if suffix_of(file) in OTHER_IMAGE_SUFFIXES]:
        caveat(
            f"{folder} has {len(others)} image(s) of a type that is not read ({name_some(others, 3)}). "
            "Convert them to JPEG."
        )
    known = IMAGE_SUFFIXES | VIDEO_SUFFIXES | OTHER_IMAGE_SUFFIXES | _SIDECAR_SUFFIXES
    if unknown := [file for file in files if suffix_of(file) not in known]:
        caveat(
            f"{len(unknown)} file(s) in {folder} are left out, since they are of no type that is read "
            f"({name_some(unknown, 10)}). If they are frames or clips, convert them to JPEG or MP4."
        )
    if not found:
        raise SourceAbsentError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}). Check the path.")
    return found


def suffix_of(file: str) -> str:
    """Return a file name's suffix in lower case."""
    return file[file.rfind(".") :].lower()


def read_bytes(path: Path) -> bytes:
    """Return an image file's content, or raise UnreadableImageError."""
    with open_media(path, MOST_IMAGE_BYTES) as file:
        if not (content := file.read()):
            raise UnreadableImageError("empty file")
    return content


@contextmanager
def open_media(path: Path, most_bytes: int = _MOST_VIDEO_BYTES) -> Iterator[IO[bytes]]:
    """Open an image or a video. Whatever keeps it from being read comes as an UnreadableImageError."""
    try:
        with open_binary(path, most_bytes) as file:
            yield file
    except FileNotFoundError as error:
        raise MissingImageError from error
    except OSError as error:
        kind = UnreadableImageError if error.errno in (errno.EFBIG, errno.EINVAL) else ReadFailedError
        raise kind(f"unreadable: {error.strerror or error}") from error
