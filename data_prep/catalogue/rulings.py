"""What review has made of each picture, with all that it had learned from the answers."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from data_prep.catalogue.database import AMONG, Catalogue, listed

ANY_MODEL = ""
"""The `model` of a ruling on finished cards. A random check has confirmed it, so a new model does not replace it."""


class Asked(NamedTuple):
    """What is asked of some cards' decisions."""

    precision: float
    species: tuple[str, ...]
    """Those of the region, if not all."""


class StoredRuling(NamedTuple):
    """A row of the table."""

    picture: str
    label: str
    confidence: float | None
    """None for a frame that is blank only because nothing was found in it."""
    reason: str
    """Why it needs a person, if it does."""
    box: str
    """The picture's likeliest box, if it had one."""
    aim: str
    """A hash of all that was asked."""
    model: str


def record_rulings(catalogue: Catalogue, rulings: Iterable[StoredRuling]) -> None:
    """Store these in place of their pictures' earlier ones."""
    catalogue.write("REPLACE INTO rulings VALUES (?, ?, ?, ?, ?, ?, ?)", rulings)


def rulings_on(catalogue: Catalogue, pictures: Iterable[str], aim: str, model: str) -> list[StoredRuling]:
    """Return the rulings on these pictures that hold for this aim and this model."""
    query = f"SELECT * FROM rulings WHERE aim = ? AND model IN (?, ?) AND picture {AMONG}"
    return list(map(StoredRuling._make, catalogue.rows(query, aim, model, ANY_MODEL, listed(pictures))))


def record_asked(catalogue: Catalogue, table: Path, asked: Asked) -> None:
    """Note what `predict` was asked for when it wrote a table."""
    catalogue.set_note(_note_about(table), json.dumps(asked))


def asked_of(catalogue: Catalogue, table: Path) -> Asked | None:
    """Return what `record_asked` noted."""
    note = catalogue.note(_note_about(table))
    if note is None:
        return None
    precision, species = json.loads(note)
    return Asked(precision, tuple(species))


def _note_about(table: Path) -> str:
    return f"asked of {table.resolve().as_uri()}"
