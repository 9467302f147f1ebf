"""The types of training.json, speed.json and camera.json."""

from typing import Literal, NotRequired, TypedDict

Point = dict[str, float]
"""One step of the curves: `step`, `train/loss`, `train/lr` and, if validated, `val/accuracy` and `val/field_gain`."""
NAMER = "namer"
BLENDS = {"blend-50": 0.5, "blend-75": 0.75, "tuned": 1.0}
"""The tuned candidates, with their share of the way from the untuned weights to the tuned ones."""
BaselineKind = Literal["zero-shot", "clean-probe", "field-probe"]


class Choice(TypedDict):
    """The candidate that was shipped, and each candidate's balanced accuracy in validation."""

    selected: str
    candidates: dict[str, float]
    backbone_scores: NotRequired[dict[str, float]]
    """With `model.alternative`, its probe's accuracy by cross-validation, and that of the `backbone`."""


class LearningPoint(TypedDict):
    """A probe's balanced accuracy at unseen sites, and how much it learned from on average."""

    crops: int
    cameras: int
    accuracy: float


class LearningCurves(TypedDict):
    """A probe with a quarter, a half and all of each camera's `labels`, and of the `cameras`."""

    labels: list[LearningPoint]
    cameras: list[LearningPoint]


class TrainingFacts(Choice):
    """How a model came about. results.json repeats this."""

    selection_rule: str
    baseline_kind: BaselineKind
    classes: dict[str, list[str]]
    """Those of the `baseline`, and those of the `tuned` model."""
    training_samples: int
    test_sites_seen_before: list[str]
    """By a model that training started from, or learned from."""
    refit_samples: int
    """The labelled samples at the validation sites that the chosen model went on to learn from."""
    validation_sites_learned_before: int
    """How many of them a refitted model that training started from had learned."""
    folds: NotRequired[list[Choice]]
    learns_from_names: bool
    """Whether the model was made from few labels, with the species' names and the unlabelled frames."""
    rare_species: list[str]
    """Those with clean photos, and with few field bursts at the training sites of every fold."""
    learning_curves: LearningCurves | None


class TrainingOutcome(TrainingFacts):
    """The content of training.json."""

    format_version: int
    history: list[Point]
    caveats: list[str]


class Speed(TypedDict):
    """The content of speed.json. Both figures are None if an earlier attempt did all the work."""

    format_version: int
    images_per_second: float | None
    waiting_share: float | None
    device: NotRequired[str]
    precision: NotRequired[str]


class Camera(TypedDict):
    """The content of camera.json, in which each shot has the fields of `fieldtune.augment.Shot`."""

    format_version: int
    shots: list[dict[str, float | None]]


class Preview(Camera):
    """The content of preview.json. It adds each kind of photo's distance from real crops."""

    distances: dict[str, dict[str, float]]
