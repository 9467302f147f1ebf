"""Finds the bursts that were called one species, by the model or by a person, and those that look like a given one."""

from collections.abc import Iterator
from datetime import date
from typing import Literal, NamedTuple

from pydantic import BaseModel

from data_prep.schema.labels import SEPARATOR, is_group
from trainer.review.session import PAGE, Question, Session

BROWSE = "browse"


class Filters(BaseModel):
    """What to show. Whatever is left out rules nothing out."""

    species: str | None = None
    by: Literal["model", "person"] | None = None
    site: str | None = None
    since: date | None = None
    until: date | None = None
    least: float = 0
    most: float = 100
    """The model's confidence, in percent. A person's answer counts as 100."""
    order: Literal["doubt", "time", "answered"] = "doubt"
    like: str | None = None
    """A picture. The bursts that look most like its own come first, and the undecided ones are shown too."""


class _Call(NamedTuple):
    """What one burst is called."""

    number: int
    label: str
    by: str
    """`model`, `person`, or nothing for a burst that is undecided."""
    confidence: float


def browse(session: Session, filters: Filters, skip: int, with_people: bool) -> tuple[list[Question], int]:
    """Return a page of the bursts that pass the filters, and how many do."""
    with session.turn:
        session.book.refresh()
        calls = _passing(session, filters, with_people)
        bursts, answers = session.bursts, session.book.of_burst
        if filters.like:
            likeness = session.likeness_to(session.book.number_of.get(filters.like))
            calls = sorted((call for call in calls if call.number in likeness), key=lambda call: -likeness[call.number])
        elif filters.order == "answered":
            calls.sort(key=lambda call: -answers[call.number].number if call.number in answers else 0)
        elif filters.order == "time":
            calls.sort(key=lambda call: (bursts[call.number].frame.site, bursts[call.number].frame.time))
        else:
            calls.sort(key=lambda call: call.confidence)
        return [_as_question(session, call) for call in calls[skip : skip + PAGE]], len(calls)


def _passing(session: Session, filters: Filters, with_people: bool) -> list[_Call]:
    first, last = (day.isoformat() if day else None for day in (filters.since, filters.until))
    hidden, passing = set() if with_people else session.book.with_people, []
    for call in _calls(session):
        frame = session.bursts[call.number].frame
        day = frame.time[:10]
        if (
            frame.name
            and call.number not in hidden
            and (call.by == filters.by if filters.by else call.by or filters.like)
            and (not filters.species or filters.species in call.label.split(SEPARATOR))
            and (not filters.site or frame.site == filters.site)
            and (not first or day >= first)
            and (not last or "" < day <= last)
            and filters.least <= round(100 * call.confidence) <= filters.most
        ):
            passing.append(call)
    return passing


def _calls(session: Session) -> Iterator[_Call]:
    """Yield every burst, but not the parts that go with another, nor one in the random check, whose guess is secret."""
    advice, answers, memory = session.queues.advice, session.book.of_burst, session.book.memory
    decided = advice.calls if advice and advice.plan.has_learned else {}
    drawn = advice.drawn if advice else set()
    for number, burst in enumerate(session.bursts):
        frame = burst.frame
        if number in answers:
            yield _Call(number, SEPARATOR.join(memory.classes_in(answers[number])), "person", 1.0)
        elif frame.listed:
            yield _Call(number, frame.listed, "person", 1.0)
        elif number not in drawn and not (advice and advice.follows_its_burst(number)):
            label, confidence, reason = decided.get(number) or (frame.suggestion, frame.confidence, burst.review_reason)
            yield _Call(number, "" if is_group(label) else label, "" if reason else "model", confidence)


def _as_question(session: Session, call: _Call) -> Question:
    frame, answer = session.bursts[call.number].frame, session.book.of_burst.get(call.number)
    if call.by == "person":
        who = f"by {answer.reviewer or 'a person'}" if answer else "in the labels"
    else:
        who = f"{'by the model' if call.by else 'undecided'}, {call.confidence:.0%} sure"
    return Question(call.number, call.label, " · ".join(filter(None, [who, frame.site, frame.time[:16]])))
