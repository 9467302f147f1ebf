"""Settles a recipe's defaults, which gives the settings that a run is made with."""

import re
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.io.text import read_json
from trainer.config import section as when
from trainer.config.data_section import SplitSection
from trainer.config.own_code import OWN_CODE_KEYS
from trainer.config.recipe import ModelSection, Recipe, TrainSection
from trainer.config.section import Case, Keys, Unless

_CONVOLUTIONAL = re.compile(r"(tf_|se|wide_)?(resnet\d|resnext|efficientnet|mobilenetv[234]|convnext|regnet[xy])")
"""timm's families of convolutional networks that can be divided into blocks."""
_FOR_A_STUDENT_TOO = {"train.batch_size", "train.augment", "train.other_cameras", "train.checkpoint_every_steps"}
TUNING_KEYS = {
    *("model.blocks", "model.lora_rank", "train.epochs", "train.max_steps", "train.lr", "train.weight_decay"),
    *("train.warmup", "train.label_smoothing", "train.patch_dropout", "train.views", *_FOR_A_STUDENT_TOO),
    *OWN_CODE_KEYS,
}
_UNUSED_BY = {
    "probe": TUNING_KEYS,
    "lora": set(),
    "last-blocks": {"model.lora_rank"},
    "full": {"model.lora_rank", "model.blocks"},
}
VARYING = {
    f"{name}.{key}": mark.cases
    for name, section in (("data.split", SplitSection), ("model", ModelSection), ("train", TrainSection))
    for key, field in section.model_fields.items()
    for mark in field.metadata
    if isinstance(mark, Unless)
}


class Settings(Recipe):
    """A recipe with every default settled. None is left only where it means that a thing is not used."""

    def unused_keys(self) -> dict[str, str]:
        """Return the keys that this way of learning has no use for, each with the key that makes it so."""
        unused = dict.fromkeys(_UNUSED_BY[self.model.tune], f"model.tune: {self.model.tune}")
        if self.train.labels == "clean":
            unused["train.rare_species"] = "train.labels: clean"
        if self.train.labels == "clean" or self.train.teacher:
            unused["model.namer"] = "train.teacher" if self.train.teacher else "train.labels: clean"
        elif self.data.species and self.model.tune == "probe":
            unused |= dict.fromkeys(["train.align", "train.align_to"], "data.species")
        return unused

    def used_keys(self) -> Keys:
        """Return the keys that decide the weights."""
        unused = self.unused_keys()
        return {key: value for key, value in self.training_keys().items() if value is not None and key not in unused}

    def ignored_in(self, recipe: Recipe) -> list[str]:
        """Return the keys that a recipe gives, and that neither this run nor its student would use."""
        used_later = _FOR_A_STUDENT_TOO if self.distill.student else set()
        return sorted((recipe.given_keys() & self.unused_keys().keys()) - used_later)

    def refuse_to_ignore(self, recipe: Recipe, begun: "Settings | None") -> None:
        """Raise a UserError if a key would be ignored, unless the run has `begun` training with it ignored."""
        values = self.by_key()
        known = [key for key in begun.unused_keys() if begun.by_key()[key] == values[key]] if begun else []
        ignored = [key for key in self.ignored_in(recipe) if key not in known]
        if ignored:
            raise UserError(
                f"{', '.join(ignored)} would be ignored, because this run has `{self.unused_keys()[ignored[0]]}`. "
                f"Change that, or remove what is ignored from the recipe or with `--set {ignored[0]}=`."
            )

    def of_the_student(self, teacher: Path) -> Recipe:
        """Return the recipe of this run's student. The teacher's way of tuning would not suit it."""
        # The teacher is shown the student's views, so both must cut them alike.
        model = self.model.model_dump(include={"crop", "margin", "stretch", "pool_boxes", "pool_bursts", "second_look"})
        model |= {"backbone": self.distill.student, "size": self.distill.size}
        shared = {"labels", "boxless", "seed", "refit", *(key.removeprefix("train.") for key in _FOR_A_STUDENT_TOO)}
        shared |= {"rare_species"} if self.train.labels == "all" else set()
        train = self.train.model_dump(include=shared) | {"teacher": teacher}
        train |= self.distill.model_dump(include={"epochs", "max_steps", "lr"})
        sections = {"model": model, "train": train, "distill": None, "evaluate": self.evaluate.floor()}
        return Recipe.model_validate(self.content_with(sections | {"name": f"{self.name} student"}))


def with_defaults(recipe: Recipe, on_gpu: bool = False) -> Settings:
    """Settle the defaults that depend on the device and on the method. docs/figures.md says which were measured."""
    given = recipe.given_keys()
    facts = {
        when.GPU: on_gpu,
        when.CONVOLUTIONAL: _is_convolutional(recipe.model.backbone),
        when.SIGLIP: "siglip" in recipe.model.backbone.lower(),
        when.STUDENT: recipe.train.teacher is not None,
        when.CLEAN_LABELS: recipe.train.labels == "clean",
        when.SPECIES: recipe.data.species is not None,
        when.FOLDS: recipe.has_folds,
        when.ALIGN_TO: "train.align_to" in given,
        when.OTHER_CAMERAS: "train.other_cameras" in given and recipe.train.other_cameras > 0,
    }

    def settled(key: str) -> object:
        holding = Case().union(*(case for case, holds in facts.items() if holds))
        values = [value for case, value in VARYING[key].items() if case <= holding and key not in given]
        return values[0] if values else recipe.by_key()[key]

    tune = settled("model.tune")
    facts |= {when.LAST_BLOCKS: tune == "last-blocks", when.FULL: tune == "full"}
    # Tuning, a student and training on photos alone all choose their model at validation sites.
    needs_validation = tune != "probe" or recipe.distill.student or facts[when.STUDENT] or facts[when.CLEAN_LABELS]
    facts[when.CARDS] = recipe.data.are_cards and not needs_validation
    return Settings.checked(recipe.content_with({key: settled(key) for key in VARYING}))


def _is_convolutional(backbone: str) -> bool:
    family, _, name = backbone.partition(":")
    if name.startswith("local-dir:"):
        config = Path(name.removeprefix("local-dir:"), "config.json")
        name = str(read_json(config).get("architecture")) if config.is_file() else ""
    return family == "timm" and bool(_CONVOLUTIONAL.match(name.rpartition("/")[2]))
