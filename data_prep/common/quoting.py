"""Writes commands that can be pasted into this computer's terminal."""

import re
import shlex
import sys


def quoted(*words: object) -> str:
    """Return some words as a shell takes them. Both cmd and PowerShell take double quotes."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in map(str, words))
