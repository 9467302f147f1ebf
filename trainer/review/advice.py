"""Plans a review from the answers so far, and tells the catalogue what has been decided."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_prep.catalogue.answer import Answer
from data_prep.catalogue.rulings import ANY_MODEL, Asked, StoredRuling, record_rulings, rulings_on
from data_prep.schema.labels import BLANK, PERSON, SEPARATOR, UNKNOWN
from trainer.finishing.cards import Answered, Cards, Flags, Values
from trainer.finishing.holding import Aim
from trainer.finishing.planning import Plan, make_plan
from trainer.inference.deciding import Reason
from trainer.inference.decisions import REVIEW
from trainer.inference.features import place_of
from trainer.inference.species import absent_classes
from trainer.project.memory import Memory
from trainer.review.bursts import Burst

_TYPICAL = "typical of many bursts"
_BURSTS_IN_A_TRANSACTION = 500
"""Few, since an answer must wait for its turn to be saved."""
_SHARE_OF_THE_STRONGEST = 0.5
"""A frame of an empty burst shows the animal if its own movement is this strong."""


@dataclass(frozen=True)
class Advice:
    """A plan, in terms of the bursts' numbers."""

    plan: Plan
    numbers: Sequence[int]
    row_of: Mapping[int, int]
    is_checked: Flags
    closed: Collection[int]
    """The bursts that it neither asks about nor decides."""
    last_answer: int
    """The number of the last answer that it has learned from."""

    def covers(self, number: int) -> bool:
        return number in self.row_of and (number not in self.closed or self.follows_its_burst(number))

    def follows_its_burst(self, number: int) -> bool:
        return number in self.row_of and bool(self.plan.follows[self.row_of[number]])

    def has_learned_from(self, answer: Answer) -> bool:
        return answer.number <= self.last_answer

    def still_needed(self, unanswered: int) -> int:
        """Return about how many answers will finish the cards, now that this many of the questions are left."""
        planned = len(self.plan.questions)
        return min(math.ceil(unanswered * self.plan.left / planned), unanswered) if planned else unanswered

    @cached_property
    def questions(self) -> list[int]:
        return [self.numbers[row] for row in self.plan.questions.tolist()]

    @cached_property
    def drawn(self) -> set[int]:
        """The questions of the random check."""
        return {self.numbers[row] for row in self.plan.drawn.tolist()}

    @cached_property
    def doubted(self) -> list[int]:
        """The labelled bursts that the other labels take for something else, with the least likely label first."""
        beliefs = self.plan.beliefs
        truth, best = beliefs.truth[: len(self.numbers)], beliefs.best[: len(self.numbers)]
        rows = np.flatnonzero((truth >= 0) & (best != truth) & (beliefs.confidence[: len(truth)] > 0.5))
        return [self.numbers[row] for row in rows[np.argsort(beliefs.probabilities[rows, truth[rows]])].tolist()]

    @cached_property
    def calls(self) -> dict[int, tuple[str, float, str]]:
        """The label of each burst that it covers, with its probability and any reason for a person to look."""
        beliefs, chosen = self.plan.beliefs, self.plan.chosen
        labels, confidences = np.array(beliefs.classes)[chosen], beliefs.probabilities[np.arange(len(chosen)), chosen]
        calls = zip(labels.tolist(), confidences.tolist(), self.plan.reasons.tolist(), strict=True)
        return {number: call for number, call in zip(self.numbers, calls, strict=False) if self.covers(number)}

    def suggestion(self, number: int) -> str:
        beliefs = self.plan.beliefs
        knows_an_animal = len(beliefs.classes) > 1
        return beliefs.classes[self.plan.chosen[self.row_of[number]]] if knows_an_animal else ""

    def reason(self, number: int) -> str:
        """Return why a burst needs a person, if it does."""
        return str(self.plan.reasons[self.row_of[number]])

    def why(self, number: int) -> str:
        reason = self.reason(number)
        return _TYPICAL if reason == Reason.NO_THRESHOLDS else reason or "not labelled yet"


class Adviser:
    """Has a row of the cards for each of these `bursts`, by their numbers, and then one for each `earlier` label."""

    def __init__(
        self, cards: Cards, bursts: Mapping[int, Burst], earlier: Sequence[str], memory: Memory, asked: Asked
    ) -> None:
        self._cards, self._earlier, self._memory = cards, list(earlier), memory
        self._numbers, self._bursts = list(bursts), list(bursts.values())
        self.row_of = {number: row for row, number in enumerate(bursts)}
        self.unteachable: set[int] = set()
        """The bursts that the run's model has learned already, whose answers would flatter it."""
        classes, taxa = memory.classes, memory.run.record().taxonomy
        absent = absent_classes(asked.species, classes, taxa) if asked.species else ()
        self._aim = Aim(asked.precision, [classes[number] for number in absent])
        self._aim_name = memory.aim_of(asked)
        self._recorded = {row: ("", "", "") for row, burst in enumerate(self._bursts) if not burst.frame.listed}
        pictures = [burst.frame.picture for burst in self._bursts]
        stored = rulings_on(memory.catalogue, pictures, self._aim_name, ANY_MODEL)
        settled = {ruling.picture: REVIEW if ruling.reason else ruling.label for ruling in stored}
        self._settled = np.array([settled.get(picture, "") for picture in pictures] + [""] * len(earlier), dtype=object)

    def look(self, number: int) -> Values | None:
        return self._cards.looks[self.row_of[number]] if number in self.row_of else None

    def likeness_to(self, number: int) -> dict[int, float]:
        """Return how much each burst looks like one of them, as a cosine."""
        cosines = self._cards.looks[: len(self._numbers)] @ self._cards.looks[self.row_of[number]]
        return dict(zip(self._numbers, cosines.tolist(), strict=True))

    def advise(
        self, labels: Mapping[int, str], closed: Collection[int], checked: Collection[int], last_answer: int
    ) -> Advice:
        """Plan from some bursts' labels. The `closed` ones are not asked about, and the `checked` were random."""
        said = ["" if number in self.unteachable else labels.get(number, "") for number in self._numbers]
        taught = list(map(_lesson_in, said + self._earlier))
        is_open, is_checked = np.zeros((2, len(taught)), dtype=bool)
        is_open[: len(said)] = ~np.isin(self._numbers, [*labels, *closed])
        is_checked[: len(said)] = np.isin(self._numbers, list(checked)) & ~np.isin(said, ["", UNKNOWN])
        answered = Answered(np.array(taught, dtype=object), is_open, is_checked, self._settled)
        plan = make_plan(self._cards, answered, self._aim)
        return Advice(plan, self._numbers, self.row_of, is_checked, closed, last_answer)

    def record(self, advice: Advice) -> None:
        """Store the rulings that have changed, so that `predict` and every table follow them."""
        plan, memory = advice.plan, self._memory
        if not plan.has_learned:
            return
        labels = np.array(plan.beliefs.classes, dtype=object)[plan.chosen]
        confidences = plan.beliefs.probabilities[np.arange(len(labels)), plan.chosen].round(4).tolist()
        verdicts = np.where(plan.reasons == "", labels, REVIEW)
        is_on_record = advice.is_checked & (self._settled != "")
        is_settled = plan.is_finished | (verdicts == self._settled)
        self._settled = np.where(is_on_record, self._settled, np.where(is_settled, verdicts, ""))
        models = np.where(is_settled, ANY_MODEL, memory.model).tolist()
        gists = list(zip(labels.tolist(), map(str, plan.reasons), models, strict=True))
        changed = [row for row, gist in self._recorded.items() if gist != gists[row] and not is_on_record[row]]
        changed = [row for row in changed if advice.covers(self._numbers[row])]
        for start in range(0, len(changed), _BURSTS_IN_A_TRANSACTION):
            rows, rulings = changed[start : start + _BURSTS_IN_A_TRANSACTION], list[StoredRuling]()
            for row in rows:
                label, reason, model = gists[row]
                ruling = StoredRuling("", label, confidences[row], reason, "", self._aim_name, model)
                rulings += _rulings(self._bursts[row], ruling)
            record_rulings(memory.catalogue, rulings)
            self._recorded |= {row: gists[row] for row in rows}


def _lesson_in(label: str) -> str:
    """Return the one class that a label teaches. Whatever comes with a person is to be asked about as they are."""
    if PERSON in label.split(SEPARATOR):
        return PERSON
    return "" if label == UNKNOWN or SEPARATOR in label else label


def _rulings(burst: Burst, of_burst: StoredRuling) -> Iterator[StoredRuling]:
    """Yield the ruling on each frame. A frame that shows nothing is blank, whatever the rest of its burst shows."""
    for frame in burst.frames:
        ruling = of_burst._replace(picture=frame.picture, box=place_of(frame.boxes[0]) if frame.boxes else "")
        if frame.boxes or not frame.detector_answer:
            yield ruling
        elif burst.is_empty:
            has_moved = frame.motion >= _SHARE_OF_THE_STRONGEST * burst.frame.motion
            yield ruling if has_moved else ruling._replace(label=BLANK, confidence=None)
        elif frame.detector_answer == BLANK:
            yield ruling._replace(label=BLANK, confidence=None, reason="")
