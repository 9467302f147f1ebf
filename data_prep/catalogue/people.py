"""Which pictures show a person, and so mark their bursts."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.database import AMONG, Catalogue, listed

_DETECTOR, _LABELS = "detector", "labels"


@dataclass(frozen=True)
class People:
    """Where people are."""

    found: frozenset[str]
    """The pictures in which a detector or a label found one, whatever was answered."""
    marked: frozenset[str]
    """The pictures of every burst in which one is found or answered."""


def record_bursts(catalogue: Catalogue, pictures: Iterable[tuple[str, Hashable]]) -> None:
    """Note each picture's burst. None is forgotten, so a mark outlasts the deletion of the frame that caused it."""
    members = defaultdict(list)
    for picture, burst in pictures:
        members[burst].append(picture)
    rows = ((picture, burst[0]) for burst in members.values() if len(burst) > 1 for picture in burst)
    catalogue.write("INSERT OR IGNORE INTO bursts VALUES (?, ?)", rows)


def record_detected_people(catalogue: Catalogue, pictures: Iterable[str]) -> None:
    """Note where a detector found a person. Only an answer takes that back, since another detector may miss them."""
    catalogue.write("INSERT OR IGNORE INTO people VALUES (?, ?)", ((own, _DETECTOR) for own in pictures))


def record_labelled_people(catalogue: Catalogue, people: Collection[str], others: Iterable[str]) -> None:
    """Note the pictures whose labels name a person, and those whose labels no longer do."""
    corrected = listed(picture for picture in others if picture not in people)
    with catalogue.transaction() as database:
        database.execute(f"DELETE FROM people WHERE evidence = ? AND picture {AMONG}", (_LABELS, corrected))
        database.executemany("INSERT OR IGNORE INTO people VALUES (?, ?)", ((own, _LABELS) for own in people))


def find_people(answers: Answers) -> People:
    """Return the marks that stand. The answer `no person` outweighs a detector or a label, but no other answer."""
    found = {picture for (picture,) in answers.catalogue.rows("SELECT picture FROM people")}
    return People(frozenset(found), _marked(answers, found, answers.with_a_person))


def marked_among(answers: Answers, pictures: Collection[str]) -> frozenset[str]:
    """Return those of these pictures that are marked, in a time that does not grow with the catalogue."""
    near = with_their_bursts(answers.catalogue, pictures)
    rows = answers.catalogue.rows(f"SELECT picture FROM people WHERE picture {AMONG}", listed(near))
    return _marked(answers, {picture for (picture,) in rows}, near & answers.with_a_person).intersection(pictures)


def with_their_bursts(catalogue: Catalogue, pictures: Collection[str]) -> set[str]:
    """Return these pictures, and all that share a burst with one."""
    query = f"SELECT picture FROM bursts WHERE burst IN (SELECT burst FROM bursts WHERE picture {AMONG})"
    return {*pictures, *(picture for (picture,) in catalogue.rows(query, listed(pictures)))}


def _marked(answers: Answers, found: set[str], answered: set[str]) -> frozenset[str]:
    undenied = with_their_bursts(answers.catalogue, found - answers.without_a_person) - answers.without_a_person
    return frozenset(undenied | with_their_bursts(answers.catalogue, answered))
