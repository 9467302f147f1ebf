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
UNKNOWN = "unknown"
"""The answer of a person who looked, and could not tell."""
NO_PERSON = "no person"
"""Part of an answer that takes back a mistaken mark of a person."""
SEPARATOR = "|"
"""Joins the labels of a frame with several species, where a table has one cell for them."""

_BLANKS = {BLANK, "empty", "nothing", "no animal", "no animals", "misfire", "false trigger", "false triggers"}
_BLANKS |= {"vacío", "vacía", "vazio", "vide", "leer"}
_PEOPLE_ANYWHERE = (
    r"people|persons?|humans?|homo|h\W*sapiens|hikers?|pedestrians?|(bi)?cyclists?|researchers?|tourists?|poachers?"
    r"|gente|human[oa]s?|personas?|pessoas?|humaine?s?|personnes?|mensch(en)?|personen|persone|uman[oi]|menneske|människa"
    r"|ihminen|człowiek|ludzie|člověk|lidé|человек|люди|manusia|人物|охотник"
    r"|staff|field ?(worker|assistant)s?|fisher?m[ae]n|(dog ?walk|mountain ?bik)ers?"
    r"|hunters?(?!'|s? (hartebeest|antelope|cisticola|sunbird))"
    r"|turistas?|ciclistas?|investigador(es)?|pesquisador(es)?|promeneurs?|(spazier|fuss)gänger"
)
_PEOPLE_ALONE = (
    r"(field |park |research |game )?(hunter|ranger|staff|worker|crew|team|technician|scout|warden|visitor|volunteer)s?"
    r"|(dog ?)?(walker|runner|jogger|skier|rider|biker|herder|farmer|villager)s?"
    r"|horse(back)? riders?|boys?|girls?|kids?|bicycles?"
    r"|(wo)?m[ae]n|child(ren)?|camera ?trappers?"
    r"|(camera )?(set ?up|pick ?up|maintenance|service)( ?pick ?up| crew| team)?|camera check"
    r"|hombres?|mujer(es)?|cazador(es)?|homem|homme|chasseurs?|randonneurs?|jäger|wanderer|uomo|mens(en)?|人|人間|人类|ヒト|사람"
)
"""Words that are also parts of animals' names, as in Hunter's hartebeest, and so count only alone."""
_PEOPLE = re.compile(rf"(?<![^\W\d])({_PEOPLE_ANYWHERE})(?![^\W\d])")
_ONLY_PEOPLE = re.compile(rf"\W*({_PEOPLE_ALONE})[\W\d]*")
_PARTS = re.compile(r"[,;/&+():]| - | (?:and|with) ")
_NEGATED = rf"\b(?:no|not|non|without|sin|sem|sans|ohne|keine?)[ _-]?(?:an? )?(?:{_PEOPLE_ANYWHERE})\b"
_NO_PEOPLE = re.compile(_NEGATED)
_NO_PEOPLE_AT_THE_END = re.compile(rf"[ ,;:(\[_-]*{_NEGATED}(?: present| visible| seen)?[ )\]]*$", re.IGNORECASE)
_LISTING = re.compile(r"(?:^|(?<=\|))\s*(?:[\[{]|c?\((?=['\"]))([^|\[\]{}]*)[\]})]\s*(?=$|\|)")
_QUOTED = re.compile(r"(['\"])((?:\\.|(?!\1)[^\\])*)\1")
_VEHICLES = {VEHICLE, "vehicles", "car", "cars", "truck", "motorcycle", "motorbike", "official vehicle", "atv"}
_UNKNOWNS = {
    *("", "unknown", "unidentified", "unidentifiable", "unclassified", "unclassifiable", "unlabelled", "unlabeled"),
    *("animal", "unknown animal", "unknown species", "no cv result", "review", "none", "-", "?"),
    *("undefined", "undetermined", "indeterminate", "unid", "unk", "unsure", "not sure", "can't tell", "cannot tell"),
    *("not classified", "not identified", "not identifiable", "unidentified animal", "unidentified species"),
    *("desconocido", "no identificado", "indeterminado", "inconnu", "indéterminé", "unbekannt", "unbestimmt"),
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
    text = _NO_PEOPLE_AT_THE_END.sub("", text) if len(text) < 200 else text  # `deer (no human)` is a deer
    key = label_key(text)
    if key in _UNKNOWNS:
        return None
    return BLANK if key in _BLANKS or _words(text) in _BLANKS else tidy(text.replace(SEPARATOR, "/"))


@lru_cache(maxsize=2**16)
def is_person(label: str, words: tuple[str, ...] = ()) -> bool:
    """Return whether a label names a person, as `Human-Pedestrian` and `dog and hiker` do, or has one of `words`."""
    key = _NO_PEOPLE.sub("", _words(label))
    if any(re.search(rf"(?<![^\W\d]){re.escape(_words(word))}(?![^\W\d])", key) for word in words if word.strip()):
        return True
    return bool(_PEOPLE.search(key)) or any(map(_ONLY_PEOPLE.fullmatch, _PARTS.split(key)))


def unlisted(cell: str) -> str:
    """Return a cell in which a list that Python, JSON or R wrote, such as `['elk', 'wolf']`, is joined by `|`."""

    def joined(listing: re.Match[str]) -> str:
        quoted = [match[2] for match in _QUOTED.finditer(listing[1])] if listing[1].lstrip()[:1] in "'\"" else []
        names = [re.sub(r"\\(u[0-9a-f]{4}|.)", _unescaped, name) for name in quoted] or listing[1].split(",")
        return SEPARATOR.join(name.strip() for name in names)

    return _LISTING.sub(joined, cell)


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else escape[1]


def denies_a_person(label: str) -> bool:
    """Return whether a label says that nobody is there, as `no person` and `deer (not a human)` do."""
    return bool(_NO_PEOPLE_AT_THE_END.search(label))


def is_group(name: str) -> bool:
    """Return whether a class is a group of look-alike frames that has no name yet."""
    return bool(re.fullmatch(r"group \d+", name.strip().lower()))


def _words(label: str) -> str:
    """Return a label's key with its words apart, as for `FalseTrigger`, `Dog-walker` or R's `No.animal`."""
    return label_key(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w)[.-]+(?=\w)", " ", label))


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
