"""Finds a site or a label in an image's path."""

import re
from collections.abc import Iterable
from functools import lru_cache

from data_prep.schema.labels import label_key
from data_prep.schema.names import is_card_folder

_DEEPEST_CAMERA = 4
_PERIOD = re.compile(
    r"(?i)((spring|summer|autumn|fall|winter|season|year)\W*_?)?((19|20)\d\d([\W_]?\d\d?){0,2}([\W_]*(spring|summer|autumn|fall|winter))?)|season[\W_]*\d+"
)


@lru_cache(maxsize=64)
def path_expression(pattern: str) -> re.Pattern[str]:
    """Compile a `site_pattern` to a regular expression.

    `*/{site}/*` finds `cam 4` in `deer/cam 4/2024/a.jpg`. A star stops at a slash, unless it ends the pattern.
    """
    expression = re.escape(re.sub(r"\*+", "*", pattern.replace("\\", "/"))).replace(r"\*", "[^/]*?")
    for name in ("site", "label"):
        expression = expression.replace(rf"\{{{name}\}}", f"(?P<{name}>[^/]+?)")
    return re.compile(expression + (".*" if pattern.endswith("*") else ""))


def site_of(file: str, folder: str, pattern: str | None = None) -> str:
    """Return the site of a file on a card: what the pattern gives, or else its top folder.

    `folder` is the name of the one that the path starts in. It is the site where that is a single camera's card.
    """
    if pattern:
        return match["site"] if (match := path_expression(pattern).fullmatch(file)) else ""
    top, is_nested, _ = file.partition("/")
    return top if is_nested and not is_card_folder(top) else folder


def camera_folder(file: str, labels: frozenset[str] = frozenset()) -> str:
    """Return the part of a path that tells a site's cameras apart: without a card's own folders, or a label's."""
    return _camera_folder(file.rpartition("/")[0], labels)


@lru_cache(maxsize=2**12)
def _camera_folder(folder: str, labels: frozenset[str]) -> str:
    return "/".join(part for part in folder.split("/") if not is_card_folder(part) and label_key(part) not in labels)


def as_text(name: str) -> str:
    """Escape a file name from a card in another encoding, so that it can be stored."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def camera_pattern(files: Iterable[str]) -> str | None:
    """Return a `site_pattern` if the cameras lie below folders for seasons, or below one folder that holds them all."""
    folders = {tuple(file.split("/")[:-1]) for file in files}
    for depth in range(_DEEPEST_CAMERA):
        names = {parts[depth] if len(parts) > depth else "DCIM" for parts in folders}
        if any(map(is_card_folder, names)) and depth:
            return None
        if len(names) > 1 and not all(map(_PERIOD.fullmatch, names)):
            return "*/" * depth + "{site}/*" if depth else None
    return None
