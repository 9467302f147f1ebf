"""Says how far some cards and each queue have come, and how well the model's decisions were checked."""

from typing import NamedTuple

from data_prep.catalogue.answer import AUDIT, CHECK, SCORE
from trainer.finishing.checking import Check
from trainer.review.advice import Advice
from trainer.review.queues import FEWEST_USABLE, PEOPLE, Progress


class LeftOut(NamedTuple):
    """What a review does not ask about."""

    with_people: int
    """The undecided bursts that are hidden for showing people."""
    unreadable: int
    waiting: int
    """The frames that have yet to be processed."""


def how_it_stands(progress: Progress, advice: Advice | None, left_out: LeftOut, is_learning: bool) -> str:
    """Return a few sentences about the cards as a whole."""
    if left_out.waiting:
        sample = (
            f"About {_counted(progress.needed, 'more answer')} will finish" if progress.left else "You have finished"
        )
        return f"{sample} this sample. The other {left_out.waiting:,} frames come once they have been processed."
    if progress.left:
        return f"About {_counted(progress.needed, 'more answer')} will finish these cards."
    if is_learning:
        return "Learning from the last answers."
    answered = f", with {_counted(progress.answered, 'answer')}" if progress.answered else ": no burst needs an answer"
    sentences = [f"These cards are finished{answered}."]
    if advice:
        sentences += _checked(advice.plan.named, "named {}")
        sentences += _checked(advice.plan.blank, "called {} blank")
    if left_out.with_people:
        sentences.append(
            f"The People queue has {_counted(left_out.with_people, 'burst')} that may also show an animal."
        )
    if left_out.unreadable:
        sentences.append(
            f"{_counted(left_out.unreadable, 'file')} cannot be read or answered. Copy each from its card again."
        )
    return " ".join(sentences)


def how_a_queue_stands(queue: str, progress: Progress) -> str:
    """Return what one of the other queues still needs, or what has come of it."""
    if queue in (SCORE, AUDIT):
        purpose, unit = ("score", "answer") if queue == SCORE else ("audit", "visit")
        usable = _counted(progress.answered, f"usable {unit}")
        if progress.needed:
            return f"The {purpose} needs {_counted(progress.needed, f'more {unit}')}."
        if progress.answered < FEWEST_USABLE[queue]:
            return (
                f"Nothing is left to ask, and the {purpose} has only {usable} of the "
                f"{FEWEST_USABLE[queue]} that it needs. Cannot tell does not count. More cards would give more."
            )
        if not progress.left:
            return f"The {purpose} has all that these cards can give: {usable}."
        return f"The {purpose} has enough: {usable}."
    if progress.left:
        return f"{_counted(progress.left, 'burst')} {'without an answer' if queue == PEOPLE else 'left'}."
    return "The model doubts no label." if queue == CHECK else "Nothing is waiting here."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _checked(check: Check, deed: str) -> list[str]:
    if not (check.decided and len(check.sample)):
        return []
    share, low, high = (f"{100 * value:.0f}" for value in check.precision())
    right = len(check.sample) - len(check.mistakes)
    return [
        f"The model {deed.format(_counted(check.decided, 'burst'))}. In a random check it was right for "
        f"{right} of {len(check.sample)}, or {share}% (95% interval {low} to {high}).",
        *(["That was too few, so you were asked about its least sure bursts."] if check.has_failed else []),
    ]
