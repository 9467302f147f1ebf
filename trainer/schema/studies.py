"""The types of comparison.json, ablation.json and probe.json."""

from typing import TypedDict

from trainer.schema.results import Counts, Interval, Paired


class ComparedRun(Paired):
    """One run against the reference run."""

    closure: Interval | None
    field_gain: Interval | None
    clean_change: Interval | None
    gap_reduction: Interval | None
    validation: float | None
    location: str
    wandb_id: str | None
    keys: dict[str, object]
    """Its values of the recipe keys in which the runs differ."""


class Comparison(TypedDict):
    """The content of comparison.json."""

    format_version: int
    test_set_id: str
    gap_classes: list[str]
    sites: int
    reference: str
    runs: dict[str, ComparedRun]
    verdict: str
    caveats: list[str]


class AblationStep(TypedDict):
    """One step's figures, with its gains on the step before and on the baseline."""

    step: str
    description: str
    shipped: str | None
    clean: Interval | None
    field: Interval | None
    field_boxed: Interval | None
    field_own_boxes: Interval | None
    field_detector_boxes: Interval | None
    rare_f1: Interval | None
    """The mean F1 of the rare species."""
    step_gain: Interval | None
    field_gain: Interval | None
    closure: Interval | None


class Ablation(TypedDict):
    """The content of ablation.json."""

    format_version: int
    test_set_id: str
    gap_classes: list[str]
    counts: Counts
    caveats: list[str]
    steps: list[AblationStep]


class SeededAccuracy(Interval):
    """The mean accuracy over the seeds, and their standard deviation."""

    seed_deviation: float


class BackboneFacts(TypedDict):
    """What a backbone costs to run, and what it was pretrained on."""

    parameters: int
    input_px: int
    images_per_second: float
    pretraining: str


class RankedBackbone(BackboneFacts):
    """A backbone's accuracy with each amount of labels."""

    accuracy: dict[str, SeededAccuracy]
    behind_the_winner: Interval


class Upset(TypedDict):
    """The backbone that beats the overall winner in a category, and its lead."""

    backbone: str
    by: Interval


class Category(TypedDict):
    """The backbones' accuracies and ranks on one taxon, light or collection."""

    frames: int
    accuracy: dict[str, float]
    rank: dict[str, int]
    winner_loses_to: Upset | None


class Ranking(TypedDict):
    """The content of probe.json. The backbones go from the best to the worst."""

    format_version: int
    seeds: int
    frames: int
    sites: int
    classes: list[str]
    winner: str
    backbones: dict[str, RankedBackbone]
    categories: dict[str, Category]
    caveats: list[str]


RANKING_VERSION = 1
