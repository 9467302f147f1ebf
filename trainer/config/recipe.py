"""The one typed recipe. Validating it has no side effects. docs/recipes.md describes each key."""

import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from data_prep.common.errors import UserError, did_you_mean
from data_prep.imaging.images import STORED_MARGIN
from data_prep.io.buckets import BUCKET_URL, local_cache
from data_prep.schema.labels import label_key
from data_prep.shards.local_copies import CacheLimits
from data_prep.sources.dialects import BOX_ROLES, ROLES

BACKBONE_FAMILIES = ("open_clip", "timm", "transformers")
PRECISION = 0.95
BUILTIN = "builtin:"
"""Starts the name of a taxonomy that ships with fieldtune."""
SYNTHETIC_SOURCES = {"synthetic:field": "field/labels.json", "synthetic:clean": "clean"}
"""Source paths that stand for the demo's corpus, and where in it they lead."""
ONLINE = "online:inaturalist"
"""The source path that stands for photos from iNaturalist."""

_OF_ONLINE = {"per_class", "licences", "api"}
_CHANGE_NO_WEIGHT = ("train.checkpoint_every_steps", "train.final")

Share = Annotated[float, Field(gt=0, lt=1)]
InputSize = Annotated[int, Field(ge=16, le=1024)]
Level = Annotated[float, Field(ge=0)]
Spread = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Address = Annotated[str, Field(pattern=r"^(?i)https?://.")]
BucketUrl = Annotated[str, Field(pattern=BUCKET_URL)]
_ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given or ())
Names = Annotated[tuple[str, ...], _ONE_OR_MORE]
"""One name, or a list of them."""
Tune = Literal["probe", "lora", "last-blocks", "full"]
Prompts = Literal["taxonomic", "common"]
Licence = Literal["cc0", "cc-by", "cc-by-sa", "cc-by-nd", "cc-by-nc", "cc-by-nc-sa", "cc-by-nc-nd"]
Precision = Literal["fp32", "bf16", "fp16"]


Keys = dict[str, Any]
"""Values by dotted recipe key, such as `train.epochs`."""


def _names_its_library(backbone: str) -> str:
    family, _, name = backbone.partition(":")
    if family not in BACKBONE_FAMILIES or not name:
        raise ValueError(
            f"'{backbone}' must start with open_clip:, timm: or transformers:, as in timm:resnet18.a1_in1k"
        )
    return backbone


Backbone = Annotated[str, AfterValidator(_names_its_library)]


def check_detector(detector: str) -> str:
    """Return a detector's name, or raise a ValueError if it names no known kind."""
    family, _, name = detector.partition(":")
    if family != "megadetector" and not (family in ("onnx", "transformers") and name):
        raise ValueError(
            f"'{detector}' is not a detector. Write megadetector, megadetector:MODEL, onnx:FILE or transformers:NAME"
        )
    return detector


def check_precision(precision: float | None) -> None:
    """Raise a UserError unless a precision is a share from 0.5 to below 1."""
    if precision is not None and not 0.5 <= precision < 1:
        raise UserError(f"The precision is {precision}. Give a share from 0.5 to below 1, such as 0.95.")


class Section(BaseModel):
    """The base of every section. It is frozen, refuses unknown keys, and takes a null as left out."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {did_you_mean(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


class SourceSection(Section):
    """One entry of `data.field` or `data.clean`."""

    path: Path
    format: str | None = None
    images: Annotated[Address | Path, Field(union_mode="left_to_right")] | None = None
    detections: Path | None = None
    detector: Annotated[str, AfterValidator(check_detector)] | None = None
    detection_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    site_pattern: str | None = None
    columns: dict[str, Names] = Field(default_factory=dict)
    join: Path | None = None
    day_first: bool | None = None
    split: Literal["train", "val", "test"] | None = None
    corpus: str | None = None
    credit: str | None = None
    per_class: Annotated[int, Field(ge=1, le=200)] | None = None
    licences: Annotated[Annotated[tuple[Licence, ...], Field(min_length=1)], _ONE_OR_MORE] | None = None
    api: Address | None = None

    @property
    def is_online(self) -> bool:
        return str(self.path) == ONLINE

    @model_validator(mode="after")
    def _has_keys_of_its_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys() - {"path"}
        if str(self.path).startswith("online:") and not self.is_online:
            raise ValueError(f"'{self.path}' is not a source. Photos can be fetched from {ONLINE}")
        if self.is_online and (others := given - _OF_ONLINE - {"detector", "detection_threshold", "credit"}):
            raise ValueError(f"`{min(others)}` is for a labels file, and not for {ONLINE}. Remove it")
        if not self.is_online and (others := given & _OF_ONLINE):
            raise ValueError(f"`{min(others)}` is only for `path: {ONLINE}`. Remove it; data.caps thins other sources")
        return self

    @field_validator("site_pattern")
    @classmethod
    def _has_one_site(cls, pattern: str) -> str:
        if max(pattern.count("{site}"), pattern.count("{label}")) != 1 or pattern.count("*") > 8:
            raise ValueError("it needs {site} exactly once, as in '*/{site}/*' or '{site}/{label}/*', and few stars")
        if others := set(re.findall(r"\{.*?\}", pattern)) - {"{site}", "{label}"}:
            raise ValueError(f"{min(others)} means nothing here. Use {{site}}, {{label}} and *")
        return pattern

    @field_validator("columns")
    @classmethod
    def _has_known_roles(cls, columns: dict[str, Any]) -> dict[str, Any]:
        for role in columns:
            if role not in ROLES:
                raise ValueError(
                    f"'{role}' is not a role; write role: column, as in label: Species. {did_you_mean(role, ROLES)}"
                )
        if 0 < len(columns.keys() & BOX_ROLES) < len(BOX_ROLES):
            raise ValueError(f"a box needs all of {', '.join(BOX_ROLES)}. Name the others too")
        return columns


class LabelsSection(Section):
    """`data.labels`: how labels become classes."""

    rename: dict[str, str] = Field(default_factory=dict)
    merge: dict[str, Names] = Field(default_factory=dict)
    drop: Names = ()
    people: Names = ()
    min_images: PositiveInt = 1
    above_species: Literal["unlabel", "keep"] = "unlabel"
    machine_made: Literal["unlabel", "keep"] = "unlabel"

    @model_validator(mode="after")
    def _gives_each_label_one_fate(self) -> Self:
        fates: dict[str, str] = {}
        for old, new in [*self.rename.items(), *((old, new) for new, olds in self.merge.items() for old in olds)]:
            if fates.setdefault(label_key(old), new) != new:
                raise ValueError(f"'{old}' becomes both '{fates[label_key(old)]}' and '{new}'. Keep one rule for it")
        return self


class CapsSection(Section):
    """`data.caps`: the most images to keep."""

    per_class: PositiveInt | None = None
    per_site: PositiveInt | None = None
    per_burst: PositiveInt | None = None


class SplitSection(Section):
    """`data.split`: which sites train, validate and test."""

    seed: Seed = 0
    val: Share = 0.15
    test: Share = 0.25
    by: Literal["site", "random"] = "site"
    val_sites: tuple[str, ...] = ()
    test_sites: tuple[str, ...] = ()
    earlier: Path | None = None
    folds: Annotated[int, Field(ge=3, le=50)] | None = None
    fold: PositiveInt | None = None

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError("`fold` picks one of `folds`, counting from 1. Set folds, or lower fold")
        if self.folds and (self.val_sites or self.test_sites or self.earlier):
            raise ValueError(
                "with `folds` every site is tested in turn. Remove it, or val_sites, test_sites and earlier"
            )
        if self.val + (1 / self.folds if self.folds else self.test) >= 1:
            raise ValueError("val and test leave nothing to train on. Make them add up to less than 1")
        if self.by == "random" and (self.val_sites or self.test_sites or self.earlier):
            raise ValueError("a random split ignores sites. Remove `by: random`, or val_sites, test_sites and earlier")
        return self


class DataSection(Section):
    """`data`: the sources, and how they are labelled and split."""

    field: tuple[SourceSection, ...]
    clean: tuple[SourceSection, ...] = ()
    labels: LabelsSection = LabelsSection()
    caps: CapsSection = CapsSection()
    species: (
        Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | Path, Field(union_mode="left_to_right")] | None
    ) = None
    taxonomy: Path | None = None
    gbif: Annotated[bool | Address, Field(union_mode="left_to_right")] = False
    store: Annotated[BucketUrl | Path, Field(union_mode="left_to_right")] | None = None
    videos: Literal["use", "skip"] | None = None
    missing: Literal["keep", "stop", "skip"] = "keep"
    split: SplitSection = SplitSection()

    @field_validator("field", "clean", mode="before")
    @classmethod
    def _as_list_of_sources(cls, given: Any) -> Any:
        sources = given if isinstance(given, list | tuple) else [given]
        return [{"path": source} if isinstance(source, str | Path) else source for source in sources]

    @model_validator(mode="after")
    def _has_field_data(self) -> Self:
        if not self.field:
            raise ValueError("`field` is empty. List at least one source, such as {path: labels.json, images: images}")
        if any(source.is_online for source in self.field) or sum(source.is_online for source in self.clean) > 1:
            raise ValueError(f"{ONLINE} gives clean photos. List it once, under `clean`")
        if any(source.split or source.corpus for source in self.clean):
            raise ValueError("`split` and `corpus` are about sites, which clean photos lack. Remove them from `clean`")
        return self


class ModelSection(Section):
    """`model`: the backbone, and which of its weights are tuned."""

    backbone: Backbone
    namer: Backbone | None = None
    weights: Path | None = None
    mean: tuple[Level, Level, Level] | None = None
    std: tuple[Spread, Spread, Spread] | None = None
    crop: Literal["square", "box"] | None = None
    margin: Annotated[float, Field(ge=1, le=STORED_MARGIN)] | None = None
    tune: Tune | None = None
    blocks: PositiveInt | None = None
    lora_rank: PositiveInt = 8
    size: InputSize | None = None
    stretch: bool = True
    """New runs default to false. Stored runs' fingerprints leave out the value here, so it must not change."""
    prompts: Prompts | Literal["auto"] | None = None
    pool_boxes: bool | None = None
    pool_bursts: bool | None = None
    second_look: bool | None = None

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _has_three_channels(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple) or len(given) != 3:
            raise ValueError("give three numbers, for red, green and blue, as in [0.5, 0.5, 0.5]")
        return given

    @field_validator("mean", "std")
    @classmethod
    def _is_for_pixels_up_to_one(cls, levels: tuple[float, float, float]) -> tuple[float, float, float]:
        if max(levels) > 1:
            raise ValueError("pixels run from 0 to 1 here, so divide these numbers by 255")
        return levels

    @model_validator(mode="after")
    def _weights_are_for_timm(self) -> Self:
        if self.weights and not self.backbone.startswith("timm:"):
            raise ValueError("`weights` are for a timm architecture. Name it, as in backbone: timm:tf_efficientnetv2_m")
        return self


class TrainSection(Section):
    """`train`: what is learned from, and the optimiser's settings."""

    labels: Literal["all", "clean"] = "all"
    boxless: Literal["skip", "learn"] = "skip"
    align: bool | None = None
    align_to: Literal["backgrounds", "crops"] | None = None
    use_names: bool | None = None
    refit: bool | None = None
    final: bool = False
    seed: Seed = 0
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    lr: Annotated[float, Field(gt=0)] | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.1
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.1
    patch_dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    augment: Literal["field", "framing", "none"] = "field"
    """New runs with field labels default to `framing`. Like that of `model.stretch`, the value here must not change."""
    other_cameras: Annotated[float, Field(ge=0, le=1)] | None = None
    views: NonNegativeInt | None = None
    init_from: Path | None = None
    teacher: Path | None = None
    checkpoint_every_steps: PositiveInt | None = None


class DistillSection(Section):
    """`distill`: a smaller model that learns from the run's own."""

    student: Backbone | None = None
    size: InputSize | None = None
    epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    lr: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _names_the_student(self) -> Self:
        if not self.student and self.model_dump(exclude_defaults=True):
            raise ValueError("name the `student`, as in timm:resnet18.a1_in1k, or remove the other keys")
        return self


class DecideSection(Section):
    """`decide`: which answers are given without review."""

    precision: Annotated[float, Field(ge=0.5, lt=1)] | None = None
    """None stands for PRECISION, so that naming even that figure calibrates a run which was stored without it."""
    species: Names = ()
    blanks: Literal["calibrated", "detector"] = "calibrated"


class ExternalSection(Section):
    """One entry of `evaluate.others`: another model to score on the same images."""

    name: Annotated[str, Field(pattern=r"^\w[\w .+-]{0,60}$")]
    file: Path | None = None
    backbone: Backbone | None = None
    vlm: str | None = None
    url: Address | None = None
    questions: Annotated[tuple[Literal["closed", "open"], ...], _ONE_OR_MORE] = ("closed", "open")
    rename: dict[str, str] = Field(default_factory=dict)
    api_key_variable: str | None = None
    timeout: Annotated[float, Field(gt=0)] = 120
    max_tokens: PositiveInt = 48
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high"] | None = None
    connections: Annotated[int, Field(ge=1, le=256)] = 1

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(given is not None for given in (self.file, self.backbone, self.vlm)) != 1:
            raise ValueError("give exactly one of `file`, `backbone` and `vlm`")
        if bool(self.vlm) != bool(self.url):
            raise ValueError("`vlm` and `url` go together, as in {vlm: 'gemma3:4b', url: 'http://localhost:11434/v1'}")
        return self

    def reasoning(self) -> dict[str, str]:
        """Return the part of a request that says how much to think. It is empty unless the recipe says."""
        return {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}

    def tables(self) -> dict[str, str | None]:
        """Return the name of each of its predictions tables, and for a VLM, the question."""
        return {f"{self.name} ({question})": question for question in self.questions} if self.vlm else {self.name: None}


class Floor(TypedDict):
    """The fewest test images, and sites, with which a class is scored."""

    min_images: int
    min_sites: int


class EvaluateSection(Section):
    """`evaluate`: which classes and which other models are scored."""

    min_images: PositiveInt = 10
    min_sites: PositiveInt = 3
    others: tuple[ExternalSection, ...] = ()
    checklist: Annotated[Literal["gbif"] | Address | Path, Field(union_mode="left_to_right")] | None = None

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = ["tuned", "baseline", *(external.name.casefold() for external in self.others)]
        if len(set(names)) < len(names):
            raise ValueError("each of `others` needs a name of its own, and not `tuned` or `baseline`. Rename one")
        return self

    def floor(self) -> Floor:
        return {"min_images": self.min_images, "min_sites": self.min_sites}

    def open_tables(self) -> list[str]:
        return [name for external in self.others for name, question in external.tables().items() if question == "open"]

    def other_tables(self) -> list[str]:
        return [name for external in self.others for name in external.tables()]


class WandbSection(Section):
    """`wandb`: where the run is logged."""

    project: str = "fieldtune"
    entity: str | None = None
    group: str | None = None
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    upload_weights: bool = False


class MachineSection(Section):
    """`machine`: whatever may change when a run resumes. None of it makes a stage run again."""

    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | None = None
    nodes: PositiveInt | None = None
    workers: NonNegativeInt | None = None
    precision: Literal["auto", Precision] = "auto"
    micro_batch: PositiveInt | None = None
    gradient_checkpointing: bool = False
    compile: bool | None = None
    checkpoint_minutes: Annotated[float, Field(gt=0)] = 5
    scheduler: str | None = None
    cache: Path | None = None
    cache_gb: Annotated[float, Field(ge=0)] = 20
    downloads: Path | None = None
    connections: Annotated[int, Field(ge=1, le=256)] = 8

    def shard_cache(self) -> CacheLimits:
        """Return where copies of a bucket's shards are kept, and how much room they get."""
        return CacheLimits((self.cache or local_cache()) / "shards", int(self.cache_gb * 1e9))


class Recipe(Section):
    """A whole recipe."""

    name: str
    data: DataSection
    model: ModelSection
    train: TrainSection = TrainSection()
    distill: DistillSection = DistillSection()
    decide: DecideSection = DecideSection()
    evaluate: EvaluateSection = EvaluateSection()
    wandb: WandbSection = WandbSection()
    machine: MachineSection = MachineSection()

    @field_validator("name")
    @classmethod
    def _can_name_a_folder(cls, name: str) -> str:
        if not name.strip(".") or any(character in name for character in '/\\:*?"<>|'):
            raise ValueError(f"'{name}' cannot name the run's folder. Use letters, digits, spaces, dots and dashes")
        return name

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.train.labels == "clean" and not self.data.clean:
            raise ValueError("`train.labels: clean` needs clean photos. Add data.clean, or use `all`")
        if self.train.align and not self.data.clean:
            raise ValueError(
                "train.align moves clean photos' features toward the field's. Add data.clean, or remove it"
            )
        if self.model.namer and not self.data.species:
            raise ValueError("model.namer names frames from a list of species. Add data.species, or remove it")
        if self.train.views and self.model.tune == "full":
            raise ValueError("train.views caches frozen layers, and `tune: full` has none. Remove train.views")
        if self.train.teacher and (self.train.views or self.model.tune == "probe"):
            raise ValueError("a teacher needs training steps on fresh views. Remove train.views and `tune: probe`")
        if (self.distill.student or self.train.teacher) and self.data.split.folds and not self.data.split.fold:
            raise ValueError("a student needs its teacher's one split. Remove data.split.folds, or set data.split.fold")
        return self

    @property
    def is_synthetic(self) -> bool:
        return any(str(source.path) in SYNTHETIC_SOURCES for source in (*self.data.field, *self.data.clean))

    @property
    def is_a_runs_student(self) -> bool:
        """Whether `of_the_student` made it."""
        return self.train.teacher is not None and self.train.teacher.name == "model" and self.name.endswith(" student")

    def training_keys(self, exclude_defaults: bool = False) -> Keys:
        """Return the keys that decide the weights, as `section.key`."""
        sections = self.model_dump(mode="json", include={"model", "train"}, exclude_defaults=exclude_defaults)
        keys = {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}
        return {key: value for key, value in keys.items() if key not in _CHANGE_NO_WEIGHT}

    def data_keys(self) -> Keys:
        keys: Keys = {}
        for name, value in self.data.model_dump(mode="json", exclude={"store", "missing"}).items():
            inner = value if isinstance(value, dict) else {"": value}
            keys |= {f"data.{name}.{key}".rstrip("."): item for key, item in inner.items()}
        return keys

    def keys_left_out(self) -> Keys:
        """Return the training keys that the recipe does not give."""
        given = {f"model.{key}" for key in self.model.model_fields_set}
        given |= {f"train.{key}" for key in self.train.model_fields_set}
        return {key: value for key, value in self.training_keys().items() if key not in given}

    def reporting_keys(self) -> Keys:
        """Return the keys that change the results and where they go, but not the model."""
        return self.model_dump(mode="json", include={"name", "decide", "evaluate", "wandb"}, exclude_defaults=True)

    def of_the_student(self, teacher: Path) -> "Recipe":
        """Return the recipe of this one's student.

        The teacher's way of tuning would not suit it, so it takes only what is learned from, and the batch size.
        """
        distill, content = self.distill, self.model_dump(exclude_unset=True, exclude={"distill"})
        model = {"backbone": distill.student, "size": distill.size, "stretch": self.model.stretch}
        model |= self.model.model_dump(include={"crop", "margin"})  # the teacher is shown the student's views
        # A teacher that was stored before one of these keys existed does without it, and so must its student.
        model |= {key: bool(getattr(self.model, key)) for key in ("pool_boxes", "pool_bursts", "second_look")}
        train = self.train.model_dump(
            include={"labels", "boxless", "seed", "augment", "batch_size", "checkpoint_every_steps"}
        )
        train |= {"refit": bool(self.train.refit), "other_cameras": self.train.other_cameras or 0.0}
        train |= distill.model_dump(include={"epochs", "max_steps", "lr"}) | {"teacher": teacher}
        own = {"name": f"{self.name} student", "model": model, "train": train, "evaluate": self.evaluate.floor()}
        return Recipe.model_validate(content | own)

    def with_keys(self, keys: Mapping[str, Any]) -> "Recipe":
        """Return a copy with these dotted keys set. Those that were left out stay left out."""
        return Recipe.model_validate(self.content_with(keys))

    def content_with(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        content = self.model_dump(exclude_unset=True)
        for dotted, value in keys.items():
            *sections, key = dotted.split(".")
            reduce(lambda node, section: node.setdefault(section, {}), sections, content)[key] = value
        return content
