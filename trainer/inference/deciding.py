"""Decides a burst. Testing, selection, the training curve, `predict`, review and bundles all get their answers here."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from data_prep.detection.detections import Doubt
from data_prep.schema.labels import BLANK, PERSON, is_group
from data_prep.schema.records import Box
from trainer.inference.choosing import chosen, is_unseen, pool_chosen
from trainer.inference.decisions import (
    DETECTOR,
    LABEL,
    REVIEW,
    ROLLED_UP,
    UNDECIDED,
    Decision,
    Rules,
    Scores,
    blank_among,
    softmax,
)
from trainer.inference.observation import Observation, Reviewed, Verdict
from trainer.inference.pooling import NO_GROUP, Pooled, Views, weights_of

_LEAST_FOR_A_BLANK = 0.5


class Reason(StrEnum):
    """Why a frame goes to review, besides a doubt about its boxes."""

    UNREADABLE = "the image cannot be read"
    WHOLE_FRAME = "a whole frame, and the model knows crops"
    REPEATED = "a box that recurs at one place"
    MISSED_ANIMAL = "the detector may have missed an animal"
    REJECTED_BOX = "a likely box was under the detection threshold"
    NO_THRESHOLDS = "the model has no thresholds"
    NO_THRESHOLD = "its likeliest class has no threshold"
    NOT_LISTED = "its likeliest species is not in the list"
    UNLIKELY = "no species is likely enough"
    ROLLED_UP = "only its genus, family or order is likely enough"
    SECOND_SPECIES = "it may be a second species in its burst"
    NOT_A_PERSON = "the detector mistook something for a person"
    TAKEN_BACK = "its answer was taken back"
    RARE = "it may be a rare species"
    ONLY_RECORD = "it would be its species' only record at this site"
    UNFAMILIAR = "it may be a new species"
    LIKE_A_PERSON = "it looks like the bursts of people"


_STANDING = {Reason.UNREADABLE, Reason.WHOLE_FRAME, Reason.REPEATED, Reason.REJECTED_BOX, Reason.NOT_A_PERSON, *Doubt}


def is_standing(reason: str) -> bool:
    """Return whether a reason for review is about the file or its boxes, so that no learning removes it."""
    return reason in _STANDING


class Decider(NamedTuple):
    """All that deciding needs to know of a model."""

    classes: Sequence[str]
    rules: Rules
    trained_on_crops: bool = False


class Due(NamedTuple):
    """The views of one file that the classifier has yet to see."""

    observation: Observation
    places: list[int]

    @property
    def boxes(self) -> list[Box | None]:
        shown = self.observation.shown
        return [shown[place] for place in self.places]


def views_due(burst: Sequence[Observation], model: Decider | None) -> list[Due]:
    """Return the views whose logits are NaN, and are needed next to decide a burst. Without a model, all are."""
    files = [observation for observation in burst if len(observation.logits)]
    is_due = is_unseen(np.concatenate([file.logits for file in files])) if files else np.zeros(0, bool)
    if not is_due.any():
        return []
    if model and model.rules.pools_bursts:
        is_due &= chosen(_views(files, model), blank_among(model.classes))
    of_files = np.split(is_due, np.cumsum([len(file.logits) for file in files]))
    return [Due(file, np.flatnonzero(own).tolist()) for file, own in zip(files, of_files, strict=False) if own.any()]


def decide(burst: Sequence[Observation], model: Decider | None) -> None:
    """Give each file of one burst its decisions: from its chosen boxes' logits, then any ruling, then people's answers.

    Without a model, each file keeps the verdict that it has, which is how review weighs a new answer.
    """
    if model:
        _judge(burst, model)
    for observation in burst:
        observation.guess = _with_ruling(observation)
        _take_answer(observation, burst)

    is_occupied = any(map(_is_occupied, burst))
    person_in_burst = any(observation.shows_person or observation.person_in_burst for observation in burst)
    last_answer = max((observation.answer.number for observation in burst if observation.answer), default=0)
    for observation in burst:
        observation.person_in_burst, observation.last_answer = person_in_burst, last_answer
        # The burst is on record, so nothing is lost if this frame did show its animal too.
        if is_occupied and observation.review_reason == Reason.MISSED_ANIMAL:
            observation.decisions = (Decision(BLANK, DETECTOR, observation.detected.confidence),)
            observation.review_reason = ""


def overrules(species: Sequence[str], shown: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether the model holds a file to show a species that neither the file shown for it nor its answer has."""
    return bool(shown) and not set(species) <= {*shown, *labels}


def _judge(burst: Sequence[Observation], model: Decider) -> None:
    seen = [observation for observation in burst if len(observation.logits)]
    for observation in burst:
        if not len(observation.logits):
            observation.verdict = _without_the_classifier(observation)
    if not seen:
        return
    views = _views(seen, model)
    blank = blank_among(model.classes)
    pooled, is_chosen = pool_chosen(views, model.rules, blank)
    probabilities = model.rules.probabilities(pooled.logits)
    decisions = model.rules.decide(probabilities)
    has_an_animal = (pooled.species[views.is_boxed] != NO_GROUP).any()
    stop = 0
    for observation in seen:
        rows = slice(stop, stop := stop + len(observation.logits))
        if observation.gets_second_look and blank is not None and not is_chosen[rows].any() and has_an_animal:
            observation.verdict = _without_the_classifier(observation)
            continue
        own = Pooled._make(column[rows] for column in pooled)
        observation.probabilities = probabilities[rows]
        species = {model.classes[number] for number in own.species.tolist() if number != NO_GROUP}
        checked, reasons = _checked(observation, decisions[rows], own, model)
        logits = own.logits if model.rules.pools_bursts else views.logits[rows]
        observation.verdict = Verdict(
            checked,
            next(filter(None, reasons), ""),
            *_prediction(logits, views.confidences[rows], model),
            species=tuple(sorted(name for name in species if not is_group(name))),
            doubted=tuple(place for place, reason in enumerate(reasons) if _is_of_one_box(reason, reasons)),
        )


def _is_of_one_box(reason: str, reasons: Sequence[str]) -> bool:
    return reason in (Reason.SECOND_SPECIES, Reason.REPEATED) or (bool(reason) and not all(reasons))


def _views(seen: Sequence[Observation], model: Decider) -> Views:
    shown = [(place, box) for place, observation in enumerate(seen) for box in observation.shown]
    is_empty = np.array([seen[place].gets_second_look for place, _ in shown])
    logits = np.concatenate([observation.logits for observation in seen], dtype=float)
    if model.rules.second_look:
        logits[is_empty] = model.rules.second_look.logits(logits[is_empty], blank_among(model.classes))
    frames = [(place, box.frame if box else 0) for place, box in shown]
    return Views(
        logits,
        np.cumsum([0, *(frame != earlier for earlier, frame in pairwise(frames))]),
        np.array([1.0 if box is None or box.confidence is None else box.confidence for _, box in shown]),
        np.array([box is not None for _, box in shown]),
        is_empty,
    )


def _prediction(logits: Scores, confidences: Scores, model: Decider) -> tuple[str, float]:
    """Return a frame's likeliest class, and its probability without the temperature."""
    probabilities = softmax(logits if model.rules.pools_boxes else logits[:1])
    if len(probabilities) > 1:
        weights = weights_of(probabilities, confidences, blank_among(model.classes))
        probabilities = np.average(probabilities, 0, weights)[None]
    return model.classes[int(probabilities.argmax())], float(probabilities.max())


def _without_the_classifier(observation: Observation) -> Verdict:
    if observation.error:
        return Verdict((UNDECIDED,), Reason.UNREADABLE)
    detected = observation.detected
    reason = _doubt_about_the_detector(observation)
    decision = UNDECIDED if reason else Decision(str(detected.answer), DETECTOR, detected.confidence)
    return Verdict((decision,), reason, str(detected.answer), detected.confidence)


def _doubt_about_the_detector(observation: Observation) -> str:
    detected = observation.detected
    lost_a_likely_box = detected.answer == BLANK and (detected.confidence or 0.0) < _LEAST_FOR_A_BLANK
    return detected.doubt or (Reason.REJECTED_BOX if lost_a_likely_box else "")


def _checked(
    observation: Observation, decisions: Sequence[Decision], pooled: Pooled, model: Decider
) -> tuple[tuple[Decision, ...], list[str]]:
    """Return the decisions that stand for a frame's views, and any reason for a person to look at each."""
    detected = observation.detected
    doubt = _doubt_about_the_detector(observation)
    if not (doubt or detected.boxes or detected.answer) and model.trained_on_crops:
        doubt = Reason.WHOLE_FRAME
    if doubt:
        return (UNDECIDED,) * len(decisions), [doubt]
    if observation.gets_second_look:
        decision, reason = _second_look(observation, model)
        return (decision,), [reason]

    checked, reasons = [], []
    for place, (decision, box) in enumerate(zip(decisions, observation.shown, strict=True)):
        is_doubtful_second = pooled.is_second[place] and (pooled.lacks_evidence[place] or decision.level != LABEL)
        if box in observation.repeated and decision.name != BLANK:
            decision, reason = UNDECIDED, Reason.REPEATED
        elif is_doubtful_second:
            decision, reason = UNDECIDED, Reason.SECOND_SPECIES
        elif decision.level in ROLLED_UP:
            # A table states the level of its first decision alone, and without that a taxon would pass for a species.
            decision, reason = decision if decision == decisions[0] else UNDECIDED, Reason.ROLLED_UP
        else:
            reason = _why_undecided(pooled.logits[place], model.rules) if decision.level == REVIEW else ""
        checked.append(decision)
        reasons.append(reason)
    return tuple(checked), reasons


def _second_look(observation: Observation, model: Decider) -> tuple[Decision, str]:
    """Decide blank or review. The species' thresholds were fitted on crops, so none is named."""
    look, blank = model.rules.second_look, blank_among(model.classes)
    assert look
    if look.trusts_detector:
        return Decision(BLANK, DETECTOR, observation.detected.confidence), ""
    if blank is not None and look.threshold is not None and observation.probabilities[0, blank] >= look.threshold:
        return Decision(BLANK, DETECTOR, float(observation.probabilities[0, blank])), ""
    return UNDECIDED, Reason.MISSED_ANIMAL


def _why_undecided(logits: Scores, rules: Rules) -> Reason:
    likeliest = int(logits.argmax())
    if not rules.options:
        return Reason.NO_THRESHOLDS
    if likeliest in rules.absent:
        return Reason.NOT_LISTED
    return Reason.NO_THRESHOLD if rules.options[likeliest].threshold is None else Reason.UNLIKELY


def _with_ruling(observation: Observation) -> Verdict:
    verdict, ruling, boxes = observation.verdict, observation.ruling, observation.detected.boxes
    if ruling is None or is_standing(verdict.review_reason):
        return verdict
    level = DETECTOR if ruling.label == BLANK and not boxes else LABEL
    decision = UNDECIDED if ruling.review_reason else Decision(ruling.label, level, ruling.confidence)
    decisions = (decision,) * max(len(boxes), 1)
    return Verdict(decisions, ruling.review_reason, ruling.label, ruling.confidence, verdict.species)


def _take_answer(observation: Observation, burst: Sequence[Observation]) -> None:
    guess, answer = observation.guess, observation.answer
    observation.decisions, observation.review_reason = guess.decisions, guess.review_reason
    observation.is_reviewed, observation.shows_person = False, observation.detected.shows_person
    if answer is None:
        return
    observation.shows_person = PERSON in answer.labels or (observation.shows_person and not answer.denies_a_person)
    if answer.labels and not _is_another_species(observation, answer, burst):
        animals_first = sorted(answer.labels, key=lambda label: label == PERSON)
        observation.decisions = tuple(Decision(label, LABEL, 1.0) for label in animals_first)
        observation.review_reason, observation.is_reviewed = "", True
    elif answer.denies_a_person and observation.detected.answer == PERSON:
        observation.decisions, observation.review_reason = (UNDECIDED,), Reason.NOT_A_PERSON


def _is_another_species(observation: Observation, answer: Reviewed, burst: Sequence[Observation]) -> bool:
    """Return whether its answer was given for another file, which the model holds to be something else."""
    shown = next((other for other in burst if answer.inferred_from and other.picture == answer.inferred_from), None)
    return shown is not None and overrules(observation.verdict.species, shown.verdict.species, answer.labels)


def _is_occupied(observation: Observation) -> bool:
    """Return whether a person, the detector or the classifier has found something that set the camera off."""
    was_found = (
        observation.is_reviewed or observation.detected.boxes or observation.detected.answer not in (None, BLANK)
    )
    return bool(was_found) and any(decision.name != BLANK for decision in observation.decisions)
