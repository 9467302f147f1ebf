"""Turns users' text into names for files and folders."""

import re
from collections.abc import Iterable

_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_MOST_BYTES = 100


def safe_names(texts: Iterable[str]) -> dict[str, str]:
    """Return a different name for each text, which every system accepts and which leads to no other folder."""
    names, taken = {}, set()
    for text in sorted(set(texts)):
        allowed = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", text)
        stem = allowed.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore").strip(". ")
        name = stem = f"_{stem}" if not stem or _RESERVED.fullmatch(stem) else stem
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{stem} ({number})"
        names[text] = name
        taken.add(name.casefold())
    return names
