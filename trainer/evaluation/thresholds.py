"""Fit a temperature and thresholds to answers on frames that the model giving them had not learned.

Temperature scaling: Guo et al. 2017, arXiv 1706.04599.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import poisson

from data_prep.schema.labels import BLANK, label_key
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Index
from trainer.config.recipe import Recipe
from trainer.evaluation.evidence import Evidence
from trainer.inference.choosing import chosen, is_unseen, pool_chosen
from trainer.inference.decisions import LABEL, ROLLED_UP, Option, Rules, Scores, SecondLook, blank_among, log_softmax
from trainer.inference.species import absent_classes

LEAST_ANSWERS = 5
_BY_CHANCE = 0.1
_LEAST_THRESHOLD = 0.5
"""So that two names of one rank cannot both pass."""


def unfitted_rules(recipe: Recipe, shards: Index, learned: Collection[str]) -> Rules:
    """Return the rules of a model that has `learned` these classes from labels, before any threshold is fitted.

    A zero-shot model has learned none: its prompt for blanks is no match for the detector.
    """
    model = recipe.model
    look = second_look_for(shards.index, learned) if model.second_look and recipe.train.labels == "all" else None
    return Rules(second_look=look, pools_boxes=model.pool_boxes, pools_bursts=model.pool_bursts)


def second_look_for(index: pd.DataFrame, classes: Collection[str]) -> SecondLook | None:
    """Return how a model with these classes is to judge frames in which the detector found nothing.

    The detector's answer stands if no such frame is labelled, or if there are blanks and the model cannot name one.
    """
    frames = index.query("split != 'test' and not background and domain == 'field' and image_label != ''")
    empty = frames[frames["detector_answer"] == BLANK]
    if empty.empty or ((frames["image_label"] == BLANK).any() and BLANK not in classes):
        return None
    is_blank = empty.loc[empty["split"] == "train", "image_label"] == BLANK
    return SecondLook(round(float(np.log((is_blank.sum() + 1) / ((~is_blank).sum() + 1))), 4))


def rules_for(
    recipe: Recipe, evidence: Evidence, classes: Sequence[str], taxa: Mapping[str, Taxon], own: Rules
) -> Rules:
    """Fit the rules for the recipe's precision and list of species."""
    look = own.second_look and replace(own.second_look, trusts_detector=recipe.decide.blanks == "detector")
    rules = fit_rules(evidence, classes, taxa, recipe.decide.precision, replace(own.unfitted(), second_look=look))
    return rules.without(absent_classes(recipe.decide.species, classes, taxa)) if recipe.decide.species else rules


def fit_rules(
    evidence: Evidence,
    classes: Sequence[str],
    taxonomy: Mapping[str, Taxon],
    precision: float,
    own: Rules | None = None,
) -> Rules:
    """Fit a temperature, and thresholds for the classes, each coarser taxon and any second look.

    Each coarser name is fitted on the images that the finer ones leave, since those are all that it will get.
    What is not fitted is taken from the model's `own` rules.
    """
    blank, is_left, bursts = blank_among(classes), ~evidence.is_empty, evidence.bursts
    of_animals = evidence.is_boxed[is_left & (evidence.labels != blank)]
    if 2 * of_animals.sum() > len(of_animals):  # a model that knows crops leaves whole frames to review anyway
        is_left &= evidence.is_boxed
    is_seen = is_left & ~is_unseen(evidence.logits)
    for positions, views in evidence.each_burst() if own and own.pools_bursts else ():
        is_seen[positions] &= chosen(views, blank)
    temperature = fit_temperature(evidence.logits[is_seen], evidence.labels[is_seen], bursts[is_seen])
    rules = replace(own or Rules(), precision=precision, temperature=temperature)
    logits, lacks_evidence = _pooled(evidence, rules, blank)
    probabilities, look = rules.probabilities(logits), rules.second_look
    if look and blank is not None:
        # The empty frames of an animal's burst need no threshold.
        occupied = bursts[evidence.is_boxed & (logits.argmax(axis=1) != blank)]
        rows = evidence.is_empty & ~np.isin(bursts, occupied)
        threshold = fit_threshold(probabilities[rows, blank], evidence.labels[rows] == blank, precision, bursts[rows])
        look = replace(look, threshold=threshold)

    is_left &= ~lacks_evidence
    of_classes = _class_thresholds(probabilities[is_left], evidence.labels[is_left], precision, bursts[is_left])
    options = []
    for option in _options(classes, taxonomy):
        share, is_right = probabilities[:, option.members].sum(axis=1), np.isin(evidence.labels, option.members)
        if option.level == LABEL:
            threshold = of_classes[option.members[0]]
        else:
            threshold = fit_threshold(share[is_left], is_right[is_left], precision, bursts[is_left])
        options.append(replace(option, threshold=threshold))
        if threshold is not None:
            is_left &= share < threshold
    return replace(rules, options=tuple(options), second_look=look)


def _class_thresholds(
    probabilities: Scores, labels: NDArray[np.integer], precision: float, bursts: NDArray[np.integer]
) -> list[float | None]:
    """Return one threshold for all the classes, raised for any whose own errors demand it. A rare class gets none."""
    best, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    numbers = range(probabilities.shape[1])
    is_common = np.array([len(set(bursts[labels == number])) >= LEAST_ANSWERS for number in numbers])
    rows = is_common[best]
    shared = fit_threshold(confidence[rows], (best == labels)[rows], precision, bursts[rows])
    thresholds: list[float | None] = [None for _ in numbers]
    if shared is None:
        return thresholds
    for number in np.flatnonzero(is_common):
        rows = (best == number) & (confidence >= shared)
        weights = _weights(bursts[rows])
        raised = raised_for_its_errors(confidence[rows], labels[rows] == number, (1 - precision) * weights, weights)
        thresholds[number] = max(shared, raised) if raised <= 1 and (best == number).any() else None
    return thresholds


def raised_for_its_errors(
    confidence: Scores, is_right: NDArray[np.bool_], expected: Scores, weights: Scores | float = 1.0
) -> float:
    """Return the threshold that one class needs: 0, unless it has more errors than chance would add to the `expected`.

    It is then just above the first error too many, or over 1 if that leaves too few answers to go by.
    """
    order = np.argsort(-confidence, kind="stable")
    errors, allowed = (~is_right * weights)[order].cumsum(), expected[order].cumsum()
    if not len(order) or poisson.sf(np.ceil(errors[-1] - 1e-9) - 1, allowed[-1]) >= _BY_CHANCE:
        return 0.0
    borne_out = np.flatnonzero(errors <= allowed + 1e-9)
    if not len(borne_out) or borne_out[-1] + 1 < LEAST_ANSWERS:
        return np.inf
    return float(np.nextafter(confidence[order[borne_out[-1] + 1]], 2))


def _pooled(evidence: Evidence, rules: Rules, blank: int | None) -> tuple[Scores, NDArray[np.bool_]]:
    """Return the logits that each row is decided by, and whether it goes to review whatever they are."""
    logits, lacks_evidence = evidence.logits.astype(float), np.zeros(len(evidence.labels), dtype=bool)
    if rules.second_look:
        logits[evidence.is_empty] = rules.second_look.logits(logits[evidence.is_empty], blank)
    for rows, views in replace(evidence, logits=logits).each_burst():
        if len(rows) > 1:
            pooled, _ = pool_chosen(views, rules, blank)
            logits[rows], lacks_evidence[rows] = pooled.logits, pooled.lacks_evidence
    return logits, lacks_evidence


def fit_temperature(logits: Scores, labels: NDArray[np.integer], bursts: NDArray[np.integer]) -> float:
    """Return the temperature with the least cross-entropy. Each burst counts once."""
    logits, weights, labels = logits[labels >= 0].astype(float), _weights(bursts[labels >= 0]), labels[labels >= 0]
    if not len(labels):
        return 1.0
    doubt = 1 / (weights.sum() + 2)  # as in Platt scaling: a few bursts without a mistake do not prove certainty

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / np.exp(log_temperature))
        own, any_class = logs[np.arange(len(labels)), labels], logs.mean(axis=1, where=np.isfinite(logs))
        return float(-np.average((1 - doubt) * own + doubt * any_class, weights=weights))

    return round(float(np.exp(minimize_scalar(loss, bounds=(-3, 4), method="bounded").x)), 4)


def fit_threshold(
    confidence: Scores, is_right: NDArray[np.bool_], precision: float, bursts: NDArray[np.integer]
) -> float | None:
    """Return the lowest threshold at which answers reach the precision, by both count and mean confidence.

    The count alone is met by luck when a class has few images, and the confidence alone trusts one temperature for all.
    Each burst counts once.
    """
    order = np.argsort(-confidence, kind="stable")
    order = order[confidence[order] > _LEAST_THRESHOLD]
    falling, weights = confidence[order], _weights(bursts[order])
    following, answers = np.append(falling[1:], 0.0)[: len(order)], weights.cumsum().round(9)
    right = np.minimum((is_right[order] * weights).cumsum(), (falling * weights).cumsum()).round(9)
    cuts = np.flatnonzero((right / answers >= precision) & (answers >= LEAST_ANSWERS) & (following < falling))
    if not len(cuts):
        return None
    last, first_refused = falling[cuts[-1]], following[cuts[-1]]
    return float(min(last, max(precision, (last + first_refused) / 2)))


def _weights(bursts: NDArray[np.integer]) -> NDArray[np.float64]:
    _, burst, frames = np.unique(bursts, return_inverse=True, return_counts=True)
    return np.asarray(1 / frames[burst])


def _options(classes: Sequence[str], taxonomy: Mapping[str, Taxon]) -> list[Option]:
    """Each class; then each taxon that holds more of them than a finer one does."""
    options: dict[tuple[int, ...], Option] = {
        (number,): Option(label, LABEL, (number,)) for number, label in enumerate(classes)
    }
    for rank in ROLLED_UP:
        members = defaultdict(list)
        for number, label in enumerate(classes):
            if name := taxonomy.get(label_key(label), {}).get(rank):
                members[name].append(number)
        for name, numbers in members.items():
            options.setdefault(tuple(numbers), Option(name, rank, tuple(numbers)))
    return list(options.values())
