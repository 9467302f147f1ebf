"""One review: it asks the questions, saves the answers, and learns from them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from data_prep.catalogue.answer import AUDIT, CHECK, DOUBTFUL, SAMPLE, SCORE, TEACH, Answer
from data_prep.catalogue.files import frames_waiting
from data_prep.common.errors import UserError
from data_prep.schema.details import Details
from data_prep.schema.labels import SEPARATOR, is_group
from trainer.inference.deciding import Reason
from trainer.project.memory import Memory
from trainer.review.advice import Adviser
from trainer.review.answer_book import AnswerBook, Said, label_of
from trainer.review.bursts import Burst, Frame, burst_of
from trainer.review.likeness import by_likeness
from trainer.review.queues import ANSWERED, NEXT, PEOPLE, RANDOM_QUEUES, Progress, Queues
from trainer.review.species_keys import animals_among, keys_of, lasting_species
from trainer.review.standing import LeftOut, how_a_queue_stands, how_it_stands

PAGE = 24
RANDOM = (SAMPLE, SCORE, AUDIT)
"""The queues of answers that were asked for at random, and without a suggestion."""
_SECONDS_WORTH_WAITING, _BURSTS_WORTH_WAITING = 0.5, 5000
"""Beyond either, a page does not wait for the last answers to be learned."""


class Question(NamedTuple):
    """A burst, as a queue asks about it."""

    number: int
    suggestion: str
    why: str


class Session:
    """One review of a run's own bursts, or of a season's. Any thread may call it."""

    def __init__(
        self,
        bursts: list[Burst],
        memory: Memory,
        adviser: Adviser | None,
        reviewer: str,
        is_season: bool,
        unreadable: int = 0,
    ) -> None:
        self.bursts, self.book, self.is_season = bursts, AnswerBook(bursts, memory, reviewer), is_season
        self.on_answers: Callable[[], object] = lambda: None
        """Called when answers have been saved."""
        self.frames_waiting = 0 if is_season else frames_waiting(memory.catalogue)
        self._unreadable, self._lasting_species = unreadable, lasting_species(memory)
        self._adviser, self._seconds_to_learn = adviser, 0.0
        self.turn, self._learning = threading.RLock(), threading.Lock()
        self._shown_at_random: set[int] = set()
        self._listed = {number: burst.frame.listed for number, burst in enumerate(bursts) if burst.frame.listed}
        trusts_detector = memory.recipe.decide.blanks == "detector"
        self._never_asked = {
            number
            for number, burst in enumerate(bursts)
            if not burst.frame.name or (trusts_detector and burst.is_empty)
        }
        self.queues = Queues(bursts, self.book, self._never_asked, is_season)
        self.learn()

    def learn(self) -> None:
        """Fit to any new answers, plan the questions anew, and store what is now decided."""
        with self._learning:
            started = time.monotonic()
            with self.turn:
                self.book.refresh()
                if self._adviser is None or (self.queues.advice and not self._has_more_to_learn):
                    return
                answers, last = dict(self.book.of_burst), self.book.last_number
                closed = self._never_asked | self.book.with_people
            labels = {number: SEPARATOR.join(self.book.memory.classes_in(answer)) for number, answer in answers.items()}
            checked = [number for number, answer in answers.items() if answer.queue in RANDOM]
            advice = self._adviser.advise(self._listed | labels, closed, checked, last)
            if self.queues.advice or advice.plan.is_finished:  # a mere look at some cards changes no table
                self._adviser.record(advice)
            self.queues.advice = advice
            self._seconds_to_learn = time.monotonic() - started

    @property
    def _has_more_to_learn(self) -> bool:
        return bool(self.queues.advice and self.queues.advice.last_answer != self.book.last_number)

    def species(self) -> list[str]:
        """Return the animals that can be chosen: those listed, and then those that people have added."""
        with self.turn:
            added = (label for answer in self.book.answers for label in answer.labels)
            return animals_among([*self._lasting_species, *added])

    def keys(self) -> list[str]:
        """Return the species of the keys 1 to 9."""
        return keys_of(self.species(), self.book.memory.catalogue)

    def likeness_to(self, number: int | None) -> dict[int, float]:
        """Return how much each burst looks like this one."""
        if self._adviser is None or number is None or self._adviser.look(number) is None:
            raise UserError("The model has not looked at that burst by itself, so it cannot find others like it.")
        return self._adviser.likeness_to(number)

    def waiting(self, queue: str, with_people: bool = False) -> Iterator[Question]:
        """Return the bursts of a queue in their order. Those with people come only if they are asked for."""
        self.book.refresh()
        return (self.question(queue, number) for number in self.queues.waiting(queue, with_people))

    def page(self, queue: str, skip: int, with_people: bool) -> list[Question]:
        """Return the next page of a queue, with bursts that look alike side by side. No random one can be skipped."""
        is_quick = self._seconds_to_learn < _SECONDS_WORTH_WAITING and len(self.bursts) < _BURSTS_WORTH_WAITING
        if is_quick or not self.progress(NEXT).left:
            self.learn()
        skip = 0 if queue in RANDOM_QUEUES else skip
        with self.turn:
            # Near the end, the first half of a page often settles the second.
            length = PAGE // 2 if queue == NEXT and self.progress(NEXT).needed < 4 * PAGE else PAGE
            asked = list(islice(self.waiting(queue, with_people), skip, skip + length))
        if self._adviser is None or queue not in (NEXT, TEACH, DOUBTFUL):
            return asked
        looks = [self._adviser.look(question.number) for question in asked]
        return [asked[place] for place in by_likeness([question.suggestion for question in asked], looks)]

    def progress(self, queue: str) -> Progress:
        with self.turn:
            return self.queues.progress(queue)

    def standing(self, queue: str = NEXT) -> str:
        """Return how far these cards are from being finished, or how far another queue has come, in words."""
        with self.turn:
            if queue != NEXT:
                return how_a_queue_stands(queue, self.queues.progress(queue))
            left_out = LeftOut(len(self.queues.undecided_with_people()), self._unreadable, self.frames_waiting)
            return how_it_stands(self.queues.progress(NEXT), self.queues.advice, left_out, self._has_more_to_learn)

    def answer(
        self,
        queue: str,
        names: Mapping[int, Sequence[str]],
        seen: Mapping[int, str],
        details: Mapping[int, Mapping[str, Details]] | None = None,
    ) -> list[Answer]:
        """Save the names for each burst, and return other people's answers that this replaces.

        `seen` has the label that each burst had when it was shown. A burst keeps its `details` unless it is given some.
        """
        details = details or {}
        for number in names:
            if not (frame := self.bursts[number].frame).is_on_disk():
                raise UserError(f"{frame.path} is missing or replaced, so the answer was not saved. Put the card back.")
        with self.turn:
            known, given = self.species(), []
            sampled = set(islice(self.queues.waiting(queue, True), 2 * PAGE)) if queue in RANDOM_QUEUES else set()
            for number, own in names.items():
                burst, label = self.bursts[number], label_of(own, known, self.book.memory.people)
                counts_for = queue if queue == CHECK or number in sampled else self.queue_of(number)
                others = [frame for frame in burst.frames if frame != burst.frame]
                given.append(
                    Said([burst.frame, *others], label, counts_for, details.get(number, {}), number in details)
                )
            replaced = self.book.save(given, seen)
        self.on_answers()
        return replaced

    def part(self, number: int, frame: Frame) -> int:
        """Make a question of its own of one file of a burst, or of the others if it is the one that is shown."""
        with self.turn:
            burst = self.bursts[number]
            others = [own for own in burst.frames if own != frame]
            if not others:
                raise UserError("This burst has only one file.")
            burst.frames, parted = ([frame], others) if frame == burst.frame else (others, [frame])
            new = self.book.add(replace(burst_of(parted), split=burst.split), number)
            self.queues.add(new, number)
            return new

    def queue_of(self, number: int) -> str:
        """Return the queue that an answer counts for, unless it is for the head of Score or Audit."""
        earlier = self.book.of_burst.get(number)
        if earlier and earlier.queue in RANDOM:
            return earlier.queue
        if not earlier and self._is_drawn(number):
            return SAMPLE
        return DOUBTFUL if self.is_season else CHECK if self.bursts[number].frame.listed else TEACH

    def question(self, queue: str, number: int) -> Question:
        burst, advice, answer = self.bursts[number], self.queues.advice, self.book.of_burst.get(number)
        if queue == PEOPLE:
            is_undecided = self.queues.is_undecided(number)
            return Question(number, "", "a person was found in its burst" + (": undecided" if is_undecided else ""))
        if queue in RANDOM_QUEUES:
            return Question(number, "", "a random sample")
        if queue == ANSWERED and answer:
            by = f" by {answer.reviewer}" if answer.reviewer else ""
            return Question(number, "", f"answered in {answer.queue.capitalize()}{by}")
        if self._is_drawn(number) and not answer:
            self._shown_at_random.add(number)  # the plan may have changed by the time that it is answered
            return Question(number, "", "a random check")
        suggestion, why = burst.frame.suggestion, burst.review_reason or "not labelled yet"
        if advice and advice.covers(number):
            suggestion, why = advice.suggestion(number) or suggestion, advice.why(number)
        if why == Reason.REPEATED:
            return Question(number, "", f"{why}: blank if it is no animal")
        if queue == CHECK:
            why = f"labelled {self.book.label(number) or burst.frame.listed}, and the model disagrees"
        if is_group(suggestion):
            return Question(number, "", f"{why}, of look-alike {suggestion}")
        return Question(number, suggestion, why)

    def _is_drawn(self, number: int) -> bool:
        return number in self._shown_at_random or bool(self.queues.advice and number in self.queues.advice.drawn)
