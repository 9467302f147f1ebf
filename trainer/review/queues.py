"""What each queue of a review holds, and how far it has come."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from data_prep.catalogue.answer import AUDIT, CHECK, DOUBTFUL, SCORE, TEACH
from data_prep.common.errors import UserError
from data_prep.schema.labels import BLANK, UNKNOWN
from trainer.data.samples import draw_of
from trainer.data.tested import FEWEST_SCORED
from trainer.review.advice import Advice
from trainer.review.answer_book import AnswerBook
from trainer.review.bursts import Burst
from trainer.survey.audit import FEWEST_VISITS

NEXT, ANSWERED, PEOPLE = "next", "answered", "people"
RANDOM_QUEUES = (SCORE, AUDIT)
_WANTED_TO_SCORE = {"test": 100, "val": 60}
"""The random answers that give a usable score, and usable thresholds."""
_WANTED_TO_AUDIT = 200
FEWEST_USABLE = {SCORE: FEWEST_SCORED, AUDIT: FEWEST_VISITS}


class Progress(NamedTuple):
    """How far a queue has come."""

    answered: int
    """In a random sample, only what can be used: no Cannot tell, and for the audit, whole visits."""
    left: int
    needed: int
    """About how many more answers are advised."""


class Queues:
    """The stream of all questions, the filters on it, and the random samples."""

    def __init__(
        self, bursts: Sequence[Burst], book: AnswerBook, never_asked: Collection[int], is_season: bool
    ) -> None:
        self._bursts, self._book = bursts, book
        self.names = (NEXT, *((DOUBTFUL, AUDIT) if is_season else (TEACH, SCORE, CHECK)), ANSWERED, PEOPLE)
        self.advice: Advice | None = None
        self.holds_sites_back = any(burst.split in _WANTED_TO_SCORE for burst in bursts)
        # The order depends on nothing that the model says, so every head of it is a random sample.
        seed = book.memory.recipe.data.split.seed
        present = (number for number, burst in enumerate(bursts) if burst.frame.name)
        shuffled = sorted(present, key=lambda number: draw_of(bursts[number].lot, seed))
        unlabelled = [number for number in shuffled if not bursts[number].frame.listed]
        shown = [number for number in unlabelled if number not in book.with_people]
        held_out = [[number for number in shown if bursts[number].split == split] for split in _WANTED_TO_SCORE]
        audited = (number for number in shown if bursts[number].audit_place is not None)
        teachable = (number for number in shown if bursts[number].frame.detector_answer in ("", BLANK))
        self._members = {
            TEACH: [number for number in teachable if bursts[number].split == "train"],
            SCORE: _interleaved(held_out, _WANTED_TO_SCORE.values()) if self.holds_sites_back else shown,
            DOUBTFUL: [number for number in unlabelled if bursts[number].review_reason and number not in never_asked],
            AUDIT: sorted(audited, key=lambda number: (bursts[number].audit_place, number)),
        }
        self._sets = {queue: set(members) for queue, members in self._members.items()}
        self._units: dict[str, tuple[int, list[list[int]]]] = {}
        self._listed = Counter(burst.split for burst in bursts if burst.frame.listed)

    def add(self, number: int, parted_from: int) -> None:
        """Put a burst beside the one that it was parted from. No model has judged it, so it needs a person."""
        for queue, members in self._members.items():
            if parted_from in self._sets[queue]:
                members.insert(members.index(parted_from) + 1, number)
            elif queue == DOUBTFUL:
                members.append(number)
            else:
                continue
            self._sets[queue].add(number)

    def waiting(self, queue: str, with_people: bool = False) -> Iterator[int]:
        """Return the bursts of a queue in their order. Those with people come only if they are asked for."""
        if queue not in self.names:
            raise UserError(f"There is no queue '{queue}' here. The choices are: {', '.join(self.names)}.")
        hidden = set() if with_people or queue == PEOPLE else self._book.with_people
        return (number for number in self._waiting(queue) if number not in hidden)

    def progress(self, queue: str) -> Progress:
        answers, with_people = self._book.of_burst, self._book.with_people
        if queue == ANSWERED:
            return Progress(len(answers), 0, 0)
        if queue == PEOPLE:
            return Progress(len(with_people & answers.keys()), len(with_people - answers.keys()), 0)
        if queue in RANDOM_QUEUES:
            return self._progress_of_a_sample(queue)
        left = sum(1 for _ in self.waiting(queue))
        if queue == NEXT:
            return Progress(len(answers), left, self.advice.still_needed(left) if self.advice else left)
        return Progress(sum(answer.queue == queue for answer in answers.values()), left, 0)

    def undecided_with_people(self) -> set[int]:
        return set(filter(self.is_undecided, self._book.with_people))

    def is_undecided(self, number: int) -> bool:
        """Return whether the run's model left a burst for review, and nothing has settled it."""
        is_settled = number in self._book.of_burst or bool(self.advice and self.advice.covers(number))
        return number in self._sets[DOUBTFUL] and not is_settled

    def _progress_of_a_sample(self, queue: str) -> Progress:
        members, answers = self._members[queue], self._book.of_burst

        def is_usable(number: int) -> bool:
            return answers[number].labels != (UNKNOWN,)

        if queue == SCORE and self.holds_sites_back:
            done = [number for number in answers if number in self._sets[SCORE] and self._is_done(SCORE, number)]
            have = Counter(self._bursts[number].split for number in done if is_usable(number))
            left = Counter(self._bursts[number].split for number in members)
            left -= Counter(self._bursts[number].split for number in done)
            wanted = Counter({split: most - self._listed[split] for split, most in _WANTED_TO_SCORE.items()})
            return Progress(have.total(), left.total(), ((wanted - have) & left).total())
        units = self._units_of(queue)
        # Answers further down the order are not yet part of the sample.
        head = list(takewhile(lambda unit: all(number in answers for number in unit), units))
        usable = sum(all(map(is_usable, unit)) for unit in head)
        wanted_more = max((_WANTED_TO_AUDIT if queue == AUDIT else _WANTED_TO_SCORE["test"]) - usable, 0)
        following = units[len(head) : len(head) + wanted_more]
        needed = sum(any(number not in answers for number in unit) for unit in following)
        return Progress(usable, len(units) - len(head), needed)

    def _units_of(self, queue: str) -> list[list[int]]:
        """Return what a sample counts, in order: each visit's bursts for the audit, and else each burst alone."""
        members = self._members[queue]
        if self._units.get(queue, (None, []))[0] != len(members):
            unit_of = (lambda number: self._bursts[number].audit_place) if queue == AUDIT else None
            self._units[queue] = len(members), [list(unit) for _, unit in groupby(members, unit_of)]
        return self._units[queue][1]

    def _waiting(self, queue: str) -> Iterable[int]:
        answers, advice = self._book.of_burst, self.advice
        if queue == ANSWERED:
            return reversed(list(answers))
        if queue == PEOPLE:
            undecided = self.undecided_with_people()
            return sorted(
                self._book.with_people, key=lambda number: (number not in undecided, number in answers, number)
            )
        if queue == CHECK:
            return filter(self._is_still_doubted, advice.doubted if advice else ())
        return (number for number in self._in_order(queue) if not self._is_done(queue, number))

    def _in_order(self, queue: str) -> Iterable[int]:
        advice = self.advice
        if advice is None or queue in RANDOM_QUEUES:
            return self._members[DOUBTFUL if queue == NEXT else queue]
        if queue == TEACH:
            first = filter((self._sets[TEACH] - advice.drawn).__contains__, advice.questions)
            return dict.fromkeys(chain(first, self._members[TEACH]))
        unplanned = (number for number in self._members[DOUBTFUL] if not advice.covers(number))
        if queue == NEXT:
            return chain(advice.questions, unplanned)
        is_doubtful = advice.reason if advice.plan.has_learned else self._sets[DOUBTFUL].__contains__
        return chain(filter(is_doubtful, advice.questions), unplanned)

    def _is_done(self, queue: str, number: int) -> bool:
        if queue == SCORE and self.holds_sites_back:
            return self._book.was_asked_in(SCORE, number)
        return number in self._book.of_burst

    def _is_still_doubted(self, number: int) -> bool:
        answer = self._book.of_burst.get(number)
        return not answer or (answer.queue != CHECK and bool(self.advice and self.advice.has_learned_from(answer)))


def _interleaved(lists: Sequence[Sequence[int]], weights: Iterable[int]) -> list[int]:
    """Merge lists, taking from each in proportion to its weight."""
    turns = (
        (place / weight, number) for own, weight in zip(lists, weights, strict=True) for place, number in enumerate(own)
    )
    return [number for _, number in sorted(turns)]
