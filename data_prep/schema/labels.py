"""Reserved labels, and one spelling for each class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

BLANK = "blank"
PERSON = "person"
VEHICLE = "vehicle"
SEPARATOR = "|"
"""Joins the labels of a frame with several species, where a table has one cell for them."""

_BLANKS = {BLANK, "empty", "nothing", "no animal", "no animals", "false trigger", "misfire"}
_PEOPLE = re.compile(r"(?<!non[ -])\b(people|persons?|humans?|homo)\b")
_VEHICLES = {VEHICLE, "vehicles", "car", "truck", "motorcycle", "official vehicle", "atv"}
_UNKNOWNS = {
    *("", "unknown", "unidentified", "unidentifiable", "unclassified", "unclassifiable", "unlabelled", "unlabeled"),
    *("animal", "unknown animal", "unknown species", "no cv result", "none", "-", "?"),
}


@lru_cache(maxsize=2**16)
def label_key(label: str) -> str:
    """Return the one spelling of a label that `Red Fox`, `red fox` and `red_fox` share."""
    plain = unicodedata.normalize("NFKC", tidy(label)).replace("_", " ").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(plain.split()).casefold()


def tidy(text: str) -> str:
    """Return text with single spaces, and without invisible or control characters."""
    return "".join(filter(str.isprintable, " ".join(unicodedata.normalize("NFC", text).split()))).strip()


@lru_cache(maxsize=2**16)
def parse_label(text: str) -> str | None:
    """Return a source's label, tidied, or None if it says that the content is not known."""
    key = label_key(text)
    if key in _UNKNOWNS:
        return None
    return BLANK if key in _BLANKS else tidy(text.replace(SEPARATOR, "/"))


def is_person(label: str) -> bool:
    """Return whether a label names a person, as `Human-Pedestrian`, `Homo sapiens` and `dog and human` do."""
    return _PEOPLE.search(label_key(label)) is not None


def is_vehicle(label: str) -> bool:
    """Return whether a label names a vehicle."""
    return label_key(label) in _VEHICLES


def is_animal(label: str) -> bool:
    """Return whether a label names neither a blank, a person nor a vehicle."""
    return label != BLANK and not is_person(label) and not is_vehicle(label)


def common_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the most frequent spelling of its class."""
    counts = Counter(labels)
    chosen: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        chosen.setdefault(label_key(label), label)
    return {label: chosen[label_key(label)] for label in counts}


def has_one_label(cells: "pd.Series") -> "pd.Series":
    """Return whether each cell of a label column holds exactly one label."""
    return (cells != "") & ~cells.str.contains(SEPARATOR, regex=False)
