"""The types of results.json. Accuracies are shares from 0 to 1, and docs/measure.md explains each figure."""

from typing import Literal, NotRequired, TypedDict

from trainer.schema.training import TrainingFacts

FORMAT_VERSION = 1
TRUST_BAR = 0.8
"""The recall and precision that a species needs."""


class Interval(TypedDict):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float
    estimable: NotRequired[bool]
    """False if it rests on one site. `low` and `high` are then the ends of what is possible."""


Figures = dict[str, Interval | None]
"""Figures by name. One that could not be measured is None."""


class Finding(Interval):
    """A difference on all the test sites, and again on two disjoint samples of them."""

    samples: list[Interval | None]
    holds: bool | None
    """Whether both samples show it. None if the interval includes zero."""


class Counts(TypedDict):
    """The size of the test set."""

    field_images: int
    field_sites: int
    field_bursts: NotRequired[int]
    field_events: NotRequired[int]
    field_boxed: int | None
    clean_images: int
    clean_observations: int
    several_species: int
    unlabelled: int


class ClassScores(TypedDict):
    """One class's test images, and each model's recall on the `field` and `clean` ones and on its `events`."""

    field_images: int
    clean_images: int
    field_sites: int
    tuned: Figures
    baseline: NotRequired[Figures]


class Scores(TypedDict):
    """The gap before and after tuning."""

    format_version: int
    test_set_id: str
    gap_classes: list[str]
    left_out: dict[str, str]
    """Why each other class is not a gap class."""
    counts: Counts
    baseline: Figures
    tuned: Figures
    field_gain: Interval | None
    field_all_gain: Interval | None
    clean_change: Interval | None
    gap_reduction: Interval | None
    closure: Interval | None
    reasons: dict[str, str]
    """Why each figure that is None could not be measured."""
    caveats: list[str]
    several_species: dict[str, float | None]
    per_class: dict[str, ClassScores]


class Checking(TypedDict):
    """What `predict` does with the test frames that it takes for one species."""

    to_review: float
    review_reason: str | None
    """The commonest."""
    precision: Interval | None
    """Of those that it decides."""


class Trust(TypedDict):
    """Whether one species' records can be used without checking them."""

    recall: Interval | None
    precision: Interval | None
    verdict: Literal["good", "poor", "unproven"]
    taken_for: str | None
    really: str | None
    why_unproven: str | None
    checking: Checking | None


class Group(TypedDict):
    """The score on a subset of the field frames."""

    frames: int
    sites: int
    classes: int
    field: Interval
    """The mean recall of all its species."""
    top1: NotRequired[Interval]
    gap: Finding | None
    against_the_rest: Finding | None
    share_of_gap: NotRequired[Interval | None]


class RankScores(TypedDict):
    """The scores when an answer need only be right at one taxonomic rank."""

    classes: int
    clean: Interval | None
    field: Interval
    gap: Finding | None


class Breakdown(TypedDict, total=False):
    """Where one model fails, over all species. Each gap is over the gap classes. It is empty without an animal."""

    gap: Finding | None
    ranks: dict[str, RankScores]
    classes: dict[str, Finding | None]
    groups: dict[str, dict[str, Group]]
    legible: Group | None
    sites: dict[str, dict[str, float]]


class Calibration(TypedDict):
    """How well confidence matches accuracy. `error` is the expected calibration error."""

    error: float
    overconfidence: Interval
    bins: list[dict[str, float]]


class CensusScores(TypedDict):
    """How a survey made from a model's answers differs from one made from the labels."""

    added: list[str]
    missed: list[str]
    added_at_a_site: int
    missed_at_a_site: int
    present_at_a_site: int
    untimed_frames: int
    counts_bursts: NotRequired[bool]
    """Whether no frame has a time, so that each burst was taken for a visit."""
    is_of_decisions: NotRequired[bool]
    """Whether it counts decisions, as `summarise` does. If not, it counts predictions."""
    events_to_review: NotRequired[int]
    species: dict[str, dict[str, dict[str, float | None] | None]]
    """Each species' `detections` and `occupancy`, each as `true`, `predicted` and `error`."""


class Paired(TypedDict):
    """One model's figures, and under `difference`, each of them minus a reference model's."""

    clean: Interval | None
    field: Interval | None
    gap: Finding | None
    difference: dict[str, Finding | Interval | None]
    gaps_differ_p: float | None


class ExternalScores(Paired):
    """Another model against the tuned one."""

    answers: dict[str, dict[str, int]] | None
    """For a language model, how many answers were of each kind, in each domain."""


class Analysis(Scores):
    """The scores, and what lies behind them, by model."""

    trust: dict[str, Trust]
    where: dict[str, Breakdown]
    calibration: dict[str, dict[str, Calibration | None]]
    census: dict[str, CensusScores | None]
    against_tuned: dict[str, ExternalScores]


class TableResults(Analysis):
    """What `score` returns. Nothing was selected, since there was no training."""

    selected: None
    candidates: dict[str, float]


class DecidedName(TypedDict):
    """How often one name was given without review, and how often it was right."""

    name: str
    level: str
    threshold: float | None
    images: int
    precision: Interval | None


class Automation(TypedDict):
    """What a model's decisions come to at the test sites."""

    precision_asked: float
    temperature: float
    images: int
    precision: Interval | None
    species_precision: Interval | None
    blank_precision: Interval | None
    empty_in_bursts: int
    """Frames decided blank in an animal's burst whose other frames were not. No precision counts them."""
    automated: Interval | None
    rolled_up: Interval | None
    review_reasons: dict[str, int]
    top1_of_the_others: Interval | None
    """The share of right predictions without the `empty_in_bursts`, whose labels may be only their bursts'."""
    calibration_error: float
    names: list[DecidedName]


class RareScores(TypedDict):
    """The gap of the rare species that have test frames, before and after tuning."""

    species: list[str]
    frames: int
    baseline: Figures
    tuned: Figures
    field_gain: Interval | None
    closure: Interval | None


class Results(Analysis, TrainingFacts):
    """The content of results.json."""

    name: str
    split_by: Literal["site", "random"]
    decisions: Automation | None
    """None for a model without thresholds."""
    rare: RareScores | None


class Unscored(TypedDict):
    """The content of results.json while the test sites have too few labels for a score."""

    format_version: int
    name: str
    baseline: None
    tuned: None
    field_gain: None
    closure: None
    classes: dict[str, list[str]]
    learned_from: dict[str, int]
    """The labelled bursts of each class."""
    caveats: list[str]
