"""The one typed recipe. Each key has its default and its description, from which docs/keys.md is made."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from data_prep.common.errors import UserError
from data_prep.imaging.images import STORED_MARGIN, VIEW_MARGIN
from data_prep.io.buckets import local_cache
from data_prep.shards.local_copies import CacheLimits
from trainer.config import section as when
from trainer.config.data_section import SYNTHETIC_SOURCES, DataSection
from trainer.config.own_code import OwnCode
from trainer.config.section import FIRST_THAT_FITS, ONE_OR_MORE, Address, Keys, Names, Section, Seed, Unless

BACKBONE_FAMILIES = ("open_clip", "timm", "transformers")
InputSize = Annotated[int, Field(ge=16, le=1024)]
Level = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Tune = Literal["probe", "lora", "last-blocks", "full"]
Prompts = Literal["taxonomic", "common"]
Precision = Literal["fp32", "bf16", "fp16"]


def _names_its_library(backbone: str) -> str:
    family, _, name = backbone.partition(":")
    if family not in BACKBONE_FAMILIES or not name:
        raise ValueError(
            f"'{backbone}' must start with open_clip:, timm: or transformers:, as in timm:resnet18.a1_in1k"
        )
    return backbone


Backbone = Annotated[str, AfterValidator(_names_its_library)]


def check_precision(precision: float | None) -> None:
    """Raise a UserError unless a precision is a share from 0.5 to below 1."""
    if precision is not None and not 0.5 <= precision < 1:
        raise UserError(f"The precision is {precision}. Give a share from 0.5 to below 1, such as 0.95.")


class ModelSection(Section):
    """The backbone, and which of its weights are tuned. A change to a key that the run uses trains it again."""

    backbone: Backbone
    """[The pretrained network](recipes.md#backbones) to start from."""
    alternative: Backbone | None = None
    """A second backbone. The run [probes both](recipes.md#two-backbones), and goes on with the better."""
    namer: Backbone | None = None
    """A model that [names the unlabelled frames](review.md#a-first-model-without-labels), if not the backbone."""
    weights: Path | None = None
    """[A file of weights](recipes.md#starting-from-a-trap-trained-classifier) for a `timm:` architecture."""
    mean: tuple[Level, Level, Level] | None = None
    """The mean red, green and blue of pixels that run from 0 to 1, in place of the backbone's own."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """Their standard deviations, in place of the backbone's own."""
    crop: Literal["square", "box"] = "square"
    """`square` cuts a square around the box. `box` cuts the box's own shape, and squashes it to a square."""
    margin: Annotated[float, Field(ge=1, le=STORED_MARGIN)] = VIEW_MARGIN
    """The crop's side divided by the box's side, from 1 to 1.6."""
    tune: Annotated[
        Tune,
        Unless(
            {when.STUDENT: "full", when.CLEAN_LABELS: "probe", when.SPECIES: "probe", when.CONVOLUTIONAL: "last-blocks"}
        ),
    ] = "lora"
    """[Which weights are trained](recipes.md#ways-to-tune)."""
    blocks: Annotated[PositiveInt | None, Unless({when.LAST_BLOCKS: 4})] = None
    """Only this many of the backbone's last blocks, or groups of layers, are tuned."""
    lora_rank: PositiveInt = 8
    """The size of the additions that `lora` trains."""
    size: InputSize | None = None
    """The side of the model's input in pixels, in place of the backbone's own, which is taken up to 448."""
    stretch: bool = False
    """Whether to stretch each crop's contrast, which is never done for the baseline."""
    prompts: Prompts | Literal["auto"] = "auto"
    """Whether a text tower is given [`taxonomic` or `common` names](recipes.md#names-for-a-text-tower)."""
    pool_boxes: bool = True
    """Whether all of a frame's boxes give its `prediction`, or only the first."""
    pool_bursts: bool = True
    """Whether the other frames of its burst help to give a frame's `prediction`."""
    second_look: bool = True
    """Whether the classifier [also sees frames in which the detector found nothing](predict.md#the-second-look)."""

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
        if self.alternative and (self.weights or self.mean or self.std):
            raise ValueError("`weights`, `mean` and `std` suit only one backbone. Remove them, or `alternative`")
        return self


_LEARNING_RATES = {
    when.STUDENT: 5e-4,
    when.CONVOLUTIONAL | when.LAST_BLOCKS: 3e-4,
    when.CONVOLUTIONAL | when.FULL: 1e-4,
    when.LAST_BLOCKS: 1e-4,
    when.FULL: 2e-5,
}
# A student has more to learn, and its teacher's answers keep it from overfitting.
_EPOCHS = {when.STUDENT | when.GPU: 30, when.STUDENT: 8, when.GPU: 10, when.CONVOLUTIONAL: 5}


class TrainSection(Section):
    """What is learned from, and how. The defaults for a GPU are conventional values, and have not been measured."""

    labels: Literal["all", "clean"] = "all"
    """With `clean`, no species is learned from a field frame. Blank frames may still serve as backgrounds."""
    boxless: Literal["skip", "learn"] = "skip"
    """Whether to `skip` or `learn` from [frames that may lack their animal](data.md#labels)."""
    align: Annotated[bool, Unless({when.CLEAN_LABELS: True, when.ALIGN_TO: True})] = False
    """Whether the probe also learns from [aligned clean photos](recipes.md#alignment)."""
    align_to: Literal["backgrounds", "crops"] = "backgrounds"
    """Whether to [align](recipes.md#alignment) to `backgrounds` or `crops`."""
    rare_species: Literal["camera", "photos", "none"] = "camera"
    """What stands in for [a rare species'](camera.md#rare-species) frames: the `camera`'s views, `photos` or `none`."""
    use_names: bool = True
    """Whether a text tower's zero-shot scores help the probe. If not, tuning starts from the zero-shot head."""
    refit: bool = True
    """Whether the chosen model [also learns from the validation sites](measure.md#the-refit)."""
    final: Annotated[bool, Unless({when.FOLDS: True})] = False
    """Whether to fit [`final/`](measure.md#the-final-model) too, which learns from every site."""
    seed: Seed = 0
    """The random seed for the order of samples, augmentation and dropout."""
    epochs: Annotated[PositiveInt, Unless(_EPOCHS)] = 3
    """The number of passes through the training images."""
    max_steps: PositiveInt | None = None
    """The number of steps, or updates of the weights, in place of `epochs`."""
    batch_size: Annotated[PositiveInt, Unless({when.GPU: 64})] = 16
    """The number of samples in each step."""
    lr: Annotated[PositiveFloat, Unless(_LEARNING_RATES)] = 7e-4
    """The peak learning rate of the optimiser, AdamW. The head's is always 1e-3."""
    weight_decay: Level = 0.05
    """How strongly the trained weights are pulled toward zero."""
    warmup: Fraction = 0.1
    """The share of the steps in which the rate rises, before it falls to zero along a cosine curve."""
    label_smoothing: Fraction = 0.1
    """How far each label is softened toward the class frequencies, within a balanced softmax loss."""
    patch_dropout: Annotated[Fraction, Unless({when.GPU: 0.0, when.SIGLIP: 0.0})] = 0.6
    """The share of a plain ViT's image patches that is left out of each view, or augmented crop."""
    augment: Annotated[
        Literal["field", "framing", "none"], Unless({when.CLEAN_LABELS: "field", when.OTHER_CAMERAS: "field"})
    ] = "framing"
    """`framing` moves, flips and brightens each crop. `field` adds [the camera model](camera.md). `none` is off."""
    other_cameras: Annotated[float, Field(ge=0, le=1)] = 0.5
    """With `augment: field`, the share of field crops' views that look like another camera's, or like night."""
    views: Annotated[NonNegativeInt, Unless({when.STUDENT: 0, when.GPU: 0, when.LAST_BLOCKS: 2})] = 0
    """This many views of each crop go through the frozen layers once, and are cached. With 0, every view is new."""
    loss: OwnCode | None = None
    """[Your own loss](guides/your-own-training.md), as `module:name`, in place of balanced softmax."""
    transform: OwnCode | None = None
    """Your own transform of each view, as `module:name`. It comes after `augment`."""
    callbacks: Annotated[tuple[OwnCode, ...], ONE_OR_MORE] = ()
    """Your own Lightning callbacks, each as `module:name`."""
    init_from: Path | None = None
    """An earlier run whose backbone to start from. Set `data.split.earlier` too, to keep its test sites unseen."""
    teacher: Path | None = None
    """A finished run that the model [learns from](export.md#a-small-student), as its student."""
    checkpoint_every_steps: PositiveInt | None = None
    """The steps between checkpoints, in addition to `machine.checkpoint_minutes`."""


class DistillSection(Section):
    """A smaller model that learns from the run's own. What you leave out has the default of a student."""

    student: Backbone | None = None
    """A small backbone that `run` goes on to [train from the tuned model](export.md#a-small-student)."""
    size: InputSize | None = None
    """The student's `model.size`."""
    epochs: PositiveInt | None = None
    """The student's `train.epochs`."""
    max_steps: PositiveInt | None = None
    """The student's `train.max_steps`."""
    lr: PositiveFloat | None = None
    """The student's `train.lr`."""

    @model_validator(mode="after")
    def _names_the_student(self) -> Self:
        if not self.student and self.model_dump(exclude_defaults=True):
            raise ValueError("name the `student`, as in timm:resnet18.a1_in1k, or remove the other keys")
        return self


class DecideSection(Section):
    """Which answers are given without review. These keys, and all that follow, never make a run train again."""

    precision: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """The share of each name's [decisions](predict.md#decisions) that should be right."""
    species: Names = ()
    """The species that your region has, if not all of the model's."""
    blanks: Literal["calibrated", "detector"] = "calibrated"
    """`detector` decides `blank` wherever the detector found nothing, [without a check](predict.md#the-second-look)."""


class ExternalSection(Section):
    """Each entry of `evaluate.others` needs a `name`, and exactly one of `file`, `backbone` and `vlm`."""

    name: Annotated[str, Field(pattern=r"^\w[\w .+-]{0,60}$")]
    """The model's name in the report, and the name of its table."""
    file: Path | None = None
    """A file of the model's answers."""
    backbone: Backbone | None = None
    """A backbone with a text tower."""
    vlm: str | None = None
    """The name, on its server, of a chat model that can look at images."""
    url: Address | None = None
    """The server's address, ending in `/v1`."""
    questions: Annotated[tuple[Literal["closed", "open"], ...], ONE_OR_MORE] = ("closed", "open")
    """[Which questions](comparing.md#a-backbone-or-a-vlm) the VLM is asked."""
    rename: dict[str, str] = Field(default={})
    """The model's names for your classes, as in `{eurasian badger: badger}`."""
    api_key_variable: str | None = None
    """The name of the environment variable that holds the server's key."""
    timeout: PositiveFloat = 120
    """The seconds to wait for an answer."""
    max_tokens: PositiveInt = 48
    """The greatest length of an answer. A VLM that thinks aloud spends these on its thinking first."""
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high"] | None = None
    """How much the VLM thinks first: `none`, `minimal`, `low`, `medium` or `high`. Left out, its server decides."""
    connections: Annotated[int, Field(ge=1, le=256)] = 1
    """The number of requests at once."""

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
    """Which classes and which other models are scored."""

    min_images: PositiveInt = 10
    """The fewest test images that a [gap class](measure.md#gap-classes) needs."""
    min_sites: PositiveInt = 3
    """The fewest test sites that it needs."""
    others: tuple[ExternalSection, ...] = ()
    """[Other models](comparing.md#other-models) to score, each with [these keys](#another-model)."""
    checklist: Annotated[Literal["gbif"] | Address | Path, FIRST_THAT_FITS] | None = None
    """The list against which a VLM's scientific names are checked: `gbif`, a copy of GBIF's API, or a file."""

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
    """Where the run is logged in [Weights & Biases](comparing.md#weights--biases), an optional service."""

    project: str = "fieldtune"
    """The project under which the run is logged."""
    entity: str | None = None
    """The account, if not your own."""
    group: str | None = None
    """The group, if not that of all the runs with the same test set."""
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    """Whether logging is `online`, `offline` or `disabled`. `auto` follows `WANDB_MODE`."""
    upload_weights: bool = False
    """Whether to upload the model's weights."""


class MachineSection(Section):
    """Whatever may change when a run resumes. These are settled on each machine, and make no stage run again."""

    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """The device: `cpu`, `cuda` (NVIDIA's GPU) or `mps` (Apple's). `auto` takes CUDA, or else `mps` for inference."""
    devices: PositiveInt | None = None
    """The number of [processes](cloud.md#several-devices) on each machine, if not 1 or what the launcher started."""
    nodes: PositiveInt | None = None
    """The number of machines, if not 1 or what the launcher started."""
    workers: NonNegativeInt | None = None
    """The threads that prepare data and the processes that load it. Otherwise one a core, and no loader on a CPU."""
    precision: Literal["auto", Precision] = "auto"
    """The number format for training and scores: `fp32`, `bf16`, `fp16`, or [the fastest](cloud.md#the-device)."""
    micro_batch: PositiveInt | None = None
    """The most samples in one pass. Otherwise 8, or on CUDA, what fits in training and 32 outside it."""
    gradient_checkpointing: bool = False
    """If true, training saves memory at the cost of one more forward pass. The result is the same."""
    compile: bool | None = None
    """Whether to use `torch.compile`, which a stop must wait for. Otherwise on CUDA, from 200,000 samples a device."""
    checkpoint_minutes: PositiveFloat = 5
    """The minutes between checkpoints, which save unfinished training."""
    scheduler: str | None = None
    """The address of [a Dask cluster](cloud.md#a-dask-cluster) for shards, detection and features."""
    cache: Path | None = None
    """A folder that keeps [views, features and copies of shards](runs.md#caches) for other runs."""
    cache_gb: Level = 20
    """The gigabytes allowed for local copies of a bucket's shards."""
    downloads: Path | None = None
    """Where downloaded images are kept, if not in the run's `cache/downloads`."""
    connections: Annotated[int, Field(ge=1, le=256)] = 8
    """How many images are fetched at once."""

    def shard_cache(self) -> CacheLimits:
        """Return where copies of a bucket's shards are kept, and how much room they get."""
        return CacheLimits((self.cache or local_cache()) / "shards", int(self.cache_gb * 1e9))


class Recipe(Section):
    """A recipe as it was given. A default that varies is right only in its `Settings`."""

    name: str
    """The name of the run, and of its folder `checkpoints/<name>`."""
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
        if self.model.alternative and (self.train.labels == "clean" or self.data.are_cards or self.data.species):
            raise ValueError("model.alternative is chosen by a labelled corpus of field frames. Remove it")
        if self.model.alternative and self.train.init_from:
            raise ValueError("train.init_from is a model of one backbone. Name that, and remove model.alternative")
        if self.model.namer and not self.data.species:
            raise ValueError("model.namer names frames from a list of species. Add data.species, or remove it")
        if self.train.views and self.model.tune == "full":
            raise ValueError("train.views caches frozen layers, and `tune: full` has none. Remove train.views")
        if self.train.teacher and (self.train.views or self.model.tune == "probe"):
            raise ValueError("a teacher needs training steps on fresh views. Remove train.views and `tune: probe`")
        if (self.distill.student or self.train.teacher) and self.has_folds:
            raise ValueError("a student needs its teacher's one split. Remove data.split.folds, or set data.split.fold")
        return self

    @property
    def is_synthetic(self) -> bool:
        return any(str(source.path) in SYNTHETIC_SOURCES for source in (*self.data.field, *self.data.clean))

    @property
    def has_folds(self) -> bool:
        """Whether it asks for a run for each fold."""
        return bool(self.data.split.folds and not self.data.split.fold)

    def of_one_split(self) -> Self:
        """Return the first fold's recipe, or without folds, this one."""
        return self.with_keys({"data.split.fold": 1}) if self.has_folds else self

    def data_keys(self) -> Keys:
        """Return the keys that decide the samples."""
        keys = {f"data.{key}": value for key, value in self.data.by_key().items()}
        return {key: value for key, value in keys.items() if key not in ("data.store", "data.missing")}

    def training_keys(self) -> Keys:
        """Return the keys that may decide the weights."""
        keys = {key: value for key, value in self.by_key().items() if key.startswith(("model.", "train."))}
        return {key: value for key, value in keys.items() if key not in ("train.checkpoint_every_steps", "train.final")}

    def reporting_keys(self) -> Keys:
        """Return the keys that change the results and where they go, but not the model."""
        return self.model_dump(mode="json", include={"name", "decide", "evaluate", "wandb"}, exclude_defaults=True)

    def given_keys(self) -> set[str]:
        return set(self.by_key(only_given=True))

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        """Return a copy with these dotted keys set. None leaves a key out."""
        return self.checked(self.content_with(keys))

    def content_with(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        content = self.model_dump(exclude_unset=True)
        for dotted, value in keys.items():
            *sections, key = dotted.split(".")
            reduce(lambda node, section: node.setdefault(section, {}), sections, content)[key] = value
        return content
