"""The types of model.json, bundle.json and head.json."""

from typing import Any, Literal, NotRequired, TypedDict

from data_prep.imaging.images import StoredPreprocessing
from data_prep.schema.taxonomy import Taxon
from trainer.schema.results import Automation, Counts, Figures, Interval

BackboneConfig = dict[str, Any]
"""JSON whose keys belong to the backbone's library. With the weights, it is enough to rebuild the network."""
Splits = Literal["train", "train+val", "train+val+test"]


class StoredOption(TypedDict):
    """A name that may be given, the numbers of its classes, and the probability that they must reach together."""

    name: str
    level: str
    members: list[int]
    threshold: float | None


class StoredSecondLook(TypedDict):
    """How frames in which the detector found nothing are judged."""

    blank_log_odds: float
    threshold: float | None
    trusts_detector: bool


class StoredRules(TypedDict):
    """How logits become decisions."""

    precision: float | None
    temperature: float
    options: list[StoredOption]
    absent: list[int]
    second_look: NotRequired[StoredSecondLook]
    pools_boxes: NotRequired[bool]
    pools_bursts: NotRequired[bool]


class StoredBackbone(TypedDict):
    """The backbone's name in the recipe, and its architecture."""

    name: str
    config: BackboneConfig


class ClassifierFacts(TypedDict):
    """What a classifier takes and what it answers, whichever runtime holds its weights."""

    format_version: int
    classes: list[str]
    taxonomy: dict[str, Taxon]
    preprocessing: StoredPreprocessing
    trained_on_crops: bool


class ModelDescription(ClassifierFacts):
    """The content of model.json."""

    seen_sites: list[str]
    backbone: StoredBackbone
    decisions: StoredRules | None
    learned_from: Splits
    precision: Literal["auto", "fp32"]
    """What `predict` computes in."""
    weights_digest: str | None


class OnnxResults(TypedDict):
    """An ONNX file's own scores at the test sites."""

    baseline: Figures
    tuned: Figures
    field_gain: Interval | None
    closure: Interval | None
    gap_classes: list[str]
    counts: Counts
    test_set_id: str
    decisions: Automation | None


class OnnxModel(TypedDict):
    """One form of a bundle's weights."""

    file: str
    files: dict[str, str]
    """The digest of each file that it needs."""
    bytes: int
    decisions: StoredRules
    validation_accuracy: float | None
    agreement: float | None
    """The share of test images on which it gives torch's top class. Both are None if the shards were gone."""
    results: OnnxResults
    method: NotRequired[str]
    """How it was quantised."""


class BundledDetector(TypedDict):
    """The detector that a bundle carries."""

    name: str
    file: str
    digest: str
    threshold: float
    licence: str


class BundleDescription(ClassifierFacts):
    """The content of bundle.json."""

    name: str
    models: dict[str, OnnxModel]
    int8_trials: dict[str, float | None]
    """What each method cost in validation accuracy, or None if it failed."""
    detector: NotRequired[BundledDetector]
    cross_validated: NotRequired[bool]
    """Whether the scores are those of the folds' models, and not of these files."""


class HubDescription(ClassifierFacts):
    """The content of head.json."""

    name: str
    library: str
    temperature: float
    """Divide the logits by it for calibrated probabilities."""
