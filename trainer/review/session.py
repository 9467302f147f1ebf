"""The queues of one review: what each holds, how far each has come, and the answers to them."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import NamedTuple

from data_prep.catalogue.answer import AUDIT, CHECK, DOUBTFUL, SCORE, TEACH, Answer
from data_prep.common.errors import UserError
from data_prep.io.storage import fingerprint
from data_prep.schema.labels import BLANK, SEPARATOR, UNKNOWN, is_animal, is_group
from trainer.inference.deciding import Reason
from trainer.project.memory import Memory
from trainer.review.advice import Advice, Adviser
from trainer.review.answer_book import AnswerBook, Said, label_of
from trainer.review.asking import by_likeness
from trainer.review.bursts import Burst, Frame, burst_of

ANSWERED, PEOPLE = "answered", "people"
RANDOM_QUEUES = (SCORE, AUDIT)
PAGE = 24
_WANTED = {"test": 100, "val": 60}
"""The random answers that give a usable score, and usable thresholds."""
_WANTED_TO_TEACH, _WANTED_TO_AUDIT = 60, 200


class Question(NamedTuple):
    """A burst, as a queue asks about it."""

    number: int
    suggestion: str
    why: str


class Progress(NamedTuple):
    """How far a queue has come."""

    answered: int
    left: int
    needed: int
    """How many more answers are advised."""


class Session:
    """One review of a run's own bursts, or of a season's. Any thread may call it."""

    def __init__(self, bursts: list[Burst], memory: Memory, adviser: Adviser, reviewer: str, is_season: bool) -> None:
        self.bursts, self.book, self.is_season = bursts, AnswerBook(bursts, memory, reviewer), is_season
        self.queues = (*((DOUBTFUL, AUDIT) if is_season else (TEACH, SCORE, CHECK)), ANSWERED, PEOPLE)
        self._adviser, self._advice, self._learned_from = adviser, Advice(), dict[int, str]()
        self._turn, self._learning = threading.RLock(), threading.Lock()
        # The order depends on nothing that the model says, so every head of it is a random sample.
        order = {number: burst.frame.burst for number, burst in enumerate(bursts) if burst.frame.name}
        shuffled = sorted(order, key=lambda number: fingerprint(order[number]))
        hidden = self.book.with_people
        unlabelled = [number for number in shuffled if not (bursts[number].frame.listed or number in hidden)]
        held_out = [[number for number in unlabelled if bursts[number].split == split] for split in _WANTED]
        places = ((burst.audit_place, number) for number, burst in enumerate(bursts) if number not in hidden)
        self._members = {
            TEACH: [n for n in unlabelled if bursts[n].split == "train" and not bursts[n].frame.suggestion],
            SCORE: _interleaved(held_out, _WANTED.values()),
            DOUBTFUL: sorted(
                (number for number in shuffled if bursts[number].review_reason),
                key=lambda number: (bursts[number].frame.suggestion == BLANK, bursts[number].frame.suggestion),
            ),
            AUDIT: [number for _, number in sorted(pair for pair in places if pair[0] is not None)],
        }
        self._listed = Counter(burst.split for burst in bursts if burst.frame.listed)
        self._sets = {queue: set(members) for queue, members in self._members.items()}

    def learn(self) -> None:
        """Fit to the answers so far, and put the queues in their new order."""
        with self._learning:
            with self._turn:
                self.book.refresh()
                answers = {number: answer.label for number, answer in self.book.of_burst.items()}
                classes = {n: SEPARATOR.join(self.book.memory.classes_in(own)) for n, own in self.book.of_burst.items()}
            listed = {number: burst.frame.listed for number, burst in enumerate(self.bursts) if burst.frame.listed}
            self._advice, self._learned_from = self._adviser.advise(listed | classes), answers

    @property
    def unlearned(self) -> int:
        """The number of answers that the suggestions do not yet take into account."""
        with self._turn:
            return sum(
                answer.label != self._learned_from.get(number) and self.bursts[number].split not in _WANTED
                for number, answer in self.book.of_burst.items()
            )

    def species(self) -> list[str]:
        """Return the animals that can be chosen: those listed, and then those that people have added."""
        with self._turn:
            added = (label for answer in self.book.answers for label in answer.labels)
            names = dict.fromkeys(chain(self.book.memory.classes, added))
            return [name for name in names if is_animal(name) and name != UNKNOWN and not is_group(name)]

    def waiting(self, queue: str, with_people: bool = False) -> Iterator[Question]:
        """Return the bursts of a queue in their order. Those with people come only if they are asked for."""
        if queue not in self.queues:
            raise UserError(f"There is no queue '{queue}' here. The choices are: {', '.join(self.queues)}.")
        self.book.refresh()
        hidden = set() if with_people or queue == PEOPLE else self.book.with_people
        return (self.question(queue, number) for number in self._waiting(queue) if number not in hidden)

    def questions(self, queue: str, count: int, skip: int = 0, with_people: bool = False) -> list[Question]:
        """Return the next bursts of a queue. None of a random sample can be skipped."""
        skip = 0 if queue in RANDOM_QUEUES else skip
        with self._turn:
            return list(islice(self.waiting(queue, with_people), skip, skip + count))

    def page(self, queue: str, skip: int, with_people: bool) -> list[Question]:
        """Return the next page of a queue, with bursts that look alike side by side."""
        if queue in (TEACH, DOUBTFUL) and self.unlearned and not set(self._advice.questions) - set(self.book.of_burst):
            self.learn()  # its chosen questions have run out
        asked = self.questions(queue, PAGE, skip, with_people)
        if queue not in (TEACH, DOUBTFUL):
            return asked
        order = by_likeness([own.suggestion for own in asked], [self._advice.looks.get(own.number) for own in asked])
        return [asked[place] for place in order]

    def progress(self, queue: str) -> Progress:
        with self._turn:
            answers = self.book.of_burst
            if queue == PEOPLE:
                done = len(self.book.with_people & answers.keys())
                return Progress(done, len(self.book.with_people) - done, 0)
            if queue in (ANSWERED, CHECK):
                done = sum(queue in (ANSWERED, answer.queue) for answer in answers.values())
                return Progress(done, sum(1 for _ in self._waiting(queue)) if queue == CHECK else 0, 0)
            done_ones = [number for number in answers if number in self._sets[queue] and self._is_done(queue, number)]
            if queue == AUDIT:  # answers further down the order are not yet part of the sample
                done_ones = list(takewhile(answers.__contains__, self._members[AUDIT]))
            done, left = len(done_ones), len(self._sets[queue]) - len(done_ones)
            if queue == SCORE:
                have = Counter(self.bursts[number].split for number in done_ones)
                exist = Counter(self.bursts[number].split for number in self._members[SCORE])
                needed = sum(
                    max(min(most - self._listed[name], exist[name]) - have[name], 0) for name, most in _WANTED.items()
                )
            else:
                wanted = {TEACH: _WANTED_TO_TEACH - self._listed["train"], AUDIT: _WANTED_TO_AUDIT}.get(
                    queue, done + left
                )
                needed = min(max(wanted - done, 0), left)
            return Progress(done, left, needed)

    def answer(self, queue: str, names: Mapping[int, Sequence[str]], seen: Mapping[int, str]) -> list[Answer]:
        """Save the names for each burst, and return other people's answers that this replaces.

        `seen` has the label that each burst had when it was shown.
        """
        for number in names:
            if not (frame := self.bursts[number].frame).is_on_disk():
                raise UserError(f"{frame.path} is missing or replaced, so the answer was not saved. Put the card back.")
        with self._turn:
            known, given = self.species(), []
            window = self.questions(queue, 2 * PAGE, with_people=True) if queue in RANDOM_QUEUES else []
            sampled = {asked.number for asked in window}
            for number, own in names.items():
                burst, label = self.bursts[number], label_of(own, known, self.book.memory.people)
                counts_for = CHECK if queue == CHECK else self.queue_of(number, queue, sampled)
                others = [frame for frame in burst.frames if frame != burst.frame]
                given.append(Said([burst.frame, *others], label, counts_for))
            return self.book.save(given, seen)

    def part(self, number: int, frame: Frame) -> int:
        """Make a question of its own of one file of a burst, or of the others if it is the one that is shown."""
        with self._turn:
            burst = self.bursts[number]
            others = [own for own in burst.frames if own != frame]
            if not others:
                raise UserError("This burst has only one file.")
            burst.frames, parted = ([frame], others) if frame == burst.frame else (others, [frame])
            new = self.book.add(replace(burst_of(parted, {}), split=burst.split), number)
            for queue, members in self._members.items():
                if number in self._sets[queue]:
                    members.insert(members.index(number) + 1, new)
                    self._sets[queue].add(new)
            return new

    def queue_of(self, number: int, asked_in: str, sampled: set[int]) -> str:
        """Return the queue that an answer counts for. Only one of the `sampled` bursts is part of a random sample."""
        if number in sampled:
            return asked_in
        if number in self.book.of_burst and self.book.of_burst[number].queue in RANDOM_QUEUES:
            return self.book.of_burst[number].queue
        return DOUBTFUL if DOUBTFUL in self.queues else CHECK if self.bursts[number].frame.listed else TEACH

    def _is_done(self, queue: str, number: int) -> bool:
        return self.book.was_asked_in(queue, number) if queue == SCORE else number in self.book.of_burst

    def _waiting(self, queue: str) -> Iterator[int]:
        advice, answers = self._advice, self.book.of_burst
        if queue == ANSWERED:
            return reversed(list(answers))
        if queue == PEOPLE:
            return iter(sorted(self.book.with_people, key=lambda number: (number in answers, number)))
        if queue == CHECK:
            return (number for number in advice.doubted if self._is_still_doubted(number))
        first = [] if queue in RANDOM_QUEUES else [number for number in advice.questions if number in self._sets[queue]]
        rest = (number for number in self._members[queue] if queue in RANDOM_QUEUES or number not in advice.questions)
        return (number for number in chain(first, rest) if not self._is_done(queue, number))

    def _is_still_doubted(self, number: int) -> bool:
        answer = self.book.of_burst.get(number)
        return not answer or (answer.queue != CHECK and answer.label == self._learned_from.get(number))

    def question(self, queue: str, number: int) -> Question:
        burst = self.bursts[number]
        if queue == PEOPLE:
            return Question(number, "", "a person was found in its burst")
        if queue in RANDOM_QUEUES:
            return Question(number, "", "a random sample")
        if queue == ANSWERED and (answer := self.book.of_burst.get(number)):
            by = f" by {answer.reviewer}" if answer.reviewer else ""
            return Question(number, "", f"answered in {answer.queue.capitalize()}{by}")
        suggestion = self._advice.suggestions.get(number, burst.frame.suggestion)
        why = burst.review_reason or self._advice.questions.get(number, "not labelled yet")
        if burst.review_reason == Reason.REPEATED:
            return Question(number, "", f"{Reason.REPEATED}: blank if it is no animal")
        if queue == CHECK:
            why = f"labelled {self.book.label(number) or burst.frame.listed}, and the model disagrees"
        if is_group(suggestion):
            return Question(number, "", f"{why}, of look-alike {suggestion}")
        return Question(number, suggestion, why)


def _interleaved(lists: Sequence[Sequence[int]], weights: Iterable[int]) -> list[int]:
    """Merge lists, taking from each in proportion to its weight."""
    turns = (
        (place / weight, number) for own, weight in zip(lists, weights, strict=True) for place, number in enumerate(own)
    )
    return [number for _, number in sorted(turns)]
