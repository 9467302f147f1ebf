"""Reserved labels, and one spelling for each class."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

BLANK = "blank"
PERSON = "person"
VEHICLE = "vehicle"
SEPARATOR = "|"
"""Joins the labels of a frame with several species, where a table has one cell for them."""

_BLANKS = {BLANK, "empty", "nothing", "no animal", "false trigger"}
_PEOPLE = {PERSON, "people", "human", "humans", "homo sapiens"}
_VEHICLES = {VEHICLE, "vehicles", "car", "truck", "motorcycle"}
_UNKNOWNS = {"", "unknown", "unidentified", "unidentifiable", "unclassified", "unlabelled", "unlabeled"}


def label_key(label: str) -> str:
    """What `Red Fox`, `red fox` and `red_fox` have in common."""
    return " ".join(unicodedata.normalize("NFC", label).replace("_", " ").split()).casefold()


def parse_label(text: str) -> str | None:
    """A label as a source wrote it, tidied. None if it says that the content is not known."""
    key = label_key(text)
    if key in _UNKNOWNS:
        return None
    return BLANK if key in _BLANKS else " ".join(text.replace(SEPARATOR, "/").split())


def is_person(label: str) -> bool:
    return label_key(label) in _PEOPLE


def is_vehicle(label: str) -> bool:
    return label_key(label) in _VEHICLES


def is_animal(label: str) -> bool:
    return label != BLANK and not is_person(label) and not is_vehicle(label)


def common_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to the most frequent spelling of its class."""
    counts = Counter(labels)
    chosen: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        chosen.setdefault(label_key(label), label)
    return {label: chosen[label_key(label)] for label in counts}
