"""Says how far some cards are from being finished, and how well the model's decisions were checked."""

from trainer.finishing.checking import Check
from trainer.review.advice import Advice
from trainer.review.queues import Progress


def how_it_stands(progress: Progress, advice: Advice | None, with_people: int, is_learning: bool, waiting: int) -> str:
    """Return a few sentences.

    `with_people` is the number of undecided bursts that are hidden for showing people, and `waiting` that of the
    frames which this review lacks.
    """
    if waiting:
        sample = f"About {progress.needed} more answer(s) will finish" if progress.left else "You have finished"
        return f"{sample} this sample. The other {waiting:,} frames come once `fieldtune run` has processed them."
    if progress.left:
        return f"About {progress.needed} more answer(s) will finish these cards."
    if is_learning:
        return "Learning from the last answers."
    answered = f", with {progress.answered:,} burst(s) answered" if progress.answered else ": no burst needs an answer"
    sentences = [f"These cards are finished{answered}."]
    if advice:
        sentences += _checked(advice.plan.named, "named {:,} burst(s)")
        sentences += _checked(advice.plan.blank, "called {:,} burst(s) blank")
    if with_people:
        sentences.append(f"{with_people} burst(s) with people are still undecided, in the People queue.")
    return " ".join(sentences)


def _checked(check: Check, deed: str) -> list[str]:
    if not (check.decided and len(check.sample)):
        return []
    share, low, high = (f"{100 * value:.0f}" for value in check.precision())
    right = len(check.sample) - len(check.mistakes)
    return [
        f"The model {deed.format(check.decided)}. In a random check it was right for "
        f"{right} of {len(check.sample)}, or {share}% (95% interval {low} to {high}).",
        *(["That is less than was asked for, so its least sure decisions went to you."] if check.has_failed else []),
    ]
