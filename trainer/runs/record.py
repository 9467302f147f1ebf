"""A run's recipe.yaml: its settings, and what else it was made from."""

from dataclasses import dataclass, field, fields, replace
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Self

import yaml

from data_prep.common.errors import UserError, name_some
from data_prep.io.storage import check_format_version, write_text
from data_prep.io.text import read_text
from data_prep.schema.taxonomy import Taxon
from trainer.config.recipe import Recipe
from trainer.config.recipe_files import parse_yaml
from trainer.config.section import Keys
from trainer.config.settings import Settings
from trainer.runs import migration

FORMAT_VERSION = 2
_LIBRARIES = ("fieldtune", "torch", "lightning", "timm", "open_clip_torch", "transformers", "albumentations", "pillow")


@cache
def _versions() -> dict[str, str]:
    return {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}


@dataclass(frozen=True)
class RunRecord:
    """All that a run was made from."""

    settings: Settings
    defaults: Keys
    """The keys that the recipe left out, and what they came to."""
    shards: str
    """Relative to the run's folder; or, in a store, an absolute path or a URL."""
    data_fingerprint: str = ""
    samples_fingerprint: str = ""
    """Of the data without their names, dates and credits, which no model learns from."""
    training: Keys = field(default_factory=dict)
    """The settings that decide the weights. They are here too, so that an edit of the file counts as a change."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The digest of each local file or folder that training starts from, by its key."""
    species: list[str] | None = None
    """The classes that need no labelled image, in a run that learns from few labels."""
    taxonomy: dict[str, Taxon] = field(default_factory=dict)
    """Kept here so that training can resume without the sources."""
    caveats: list[str] = field(default_factory=list)
    """What reading the sources warned of."""
    id: str = ""
    """Stands for these data and this training in stages.json."""
    code: dict[str, str] = field(default_factory=dict)
    """The digest of each module of the user's own that training imports."""
    backbone_scores: dict[str, float] = field(default_factory=dict)
    """The probes' accuracies by cross-validation, for `backbone` and for `alternative`."""
    backbone_revision: str | None = None
    backbone_digest: str | None = None
    """None until training begins."""
    wandb_id: str | None = None
    versions: dict[str, str] = field(default_factory=_versions)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls._parse(read_text(path), path)

    @classmethod
    @lru_cache(maxsize=16)
    def _parse(cls, text: str, path: Path) -> Self:
        content = parse_yaml(text, str(path), yaml.CSafeLoader)  # we wrote this file, so YAML's own types are right
        version = content.pop("format_version", None) if isinstance(content, dict) else None
        check_format_version(path, version, FORMAT_VERSION)
        if "versions" not in (content.get("provenance") or ()):
            raise UserError(f"{path} is cut short or damaged. Restore it, or start the run again with another --out.")
        provenance = content.pop("provenance")
        if version == 1:
            return cls(**migration.record(content, provenance, path))
        return cls(Settings.checked(content, str(path)), **provenance)

    def write(self, path: Path) -> None:
        provenance = {own.name: getattr(self, own.name) for own in fields(self) if own.name != "settings"}
        content = {"format_version": FORMAT_VERSION} | self.settings.model_dump(mode="json", exclude_none=True)
        text = yaml.dump(
            content | {"provenance": provenance}, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True
        )
        write_text(path, "# Written by fieldtune. `fieldtune run THIS_FOLDER` carries on from here.\n" + text)

    def recipe(self) -> Recipe:
        """Return the recipe without its defaults, so that an override of `tune`, say, brings its own."""
        values = self.settings.by_key()
        left_out = [key for key, default in self.defaults.items() if values[key] == default]
        of_one_command = ["data.missing", "machine.devices", "machine.nodes", "machine.scheduler"]
        return Recipe.checked(self.settings.content_with(dict.fromkeys(left_out + of_one_command)))

    def with_chosen_backbone(self, settings: Settings) -> Settings:
        """Return settings whose `backbone` is the one that the run has chosen. The other is then the `alternative`."""
        model, scores = settings.model, self.backbone_scores
        if scores and scores["alternative"] > scores["backbone"]:
            return settings.with_keys({"model.backbone": model.alternative, "model.alternative": model.backbone})
        return settings

    def continuing(self, stored: Self) -> Self:
        """Return this record for a training that goes on, under the backbone and the W&B run that it began with."""
        is_same_data = (stored.data_fingerprint, stored.taxonomy) == (self.data_fingerprint, self.taxonomy)
        return replace(
            self,
            id=stored.id if is_same_data else self.id,
            code=stored.code | self.code,
            backbone_scores=stored.backbone_scores,
            backbone_revision=stored.backbone_revision,
            backbone_digest=stored.backbone_digest,
            versions=stored.versions,
            wandb_id=stored.wandb_id if stored.settings.wandb == self.settings.wandb else None,
        )

    def has_the_samples_of(self, data_fingerprint: str, samples_fingerprint: str) -> bool:
        is_like = bool(samples_fingerprint) and samples_fingerprint == self.samples_fingerprint
        return is_like or data_fingerprint == self.data_fingerprint

    def changes_in(self, asked: Self, uses_names: bool) -> list[str]:
        """Return, in words, all that would teach the other's model something else. Names come from the taxonomy."""
        changes = []
        is_same_data = self.has_the_samples_of(asked.data_fingerprint, asked.samples_fingerprint)
        if not is_same_data or self.species != asked.species:
            keys = differing(self.settings.data_keys(), asked.settings.data_keys())
            changes.append(f"the data ({name_some(keys) or 'its labels, answers, boxes or images'})")
        keys = differing(self.training, asked.training)
        if "model.tune" in keys:  # the rest follows from it
            keys = ["model.tune"]
        changes += [f"{key} ({self.training.get(key)} to {asked.training.get(key)})" for key in keys]
        if any(digest != asked.inputs.get(key) for key, digest in self.inputs.items()):
            changes.append("the weights that training starts from")
        changes += [
            f"the code of {name}" for name, digest in self.code.items() if asked.code.get(name, digest) != digest
        ]
        if uses_names and self.taxonomy != asked.taxonomy:
            changes.append("the taxonomy")
        return changes


def differing(before: Keys, after: Keys) -> list[str]:
    """Return the keys whose values differ."""
    return [key for key in before | after if before.get(key) != after.get(key)]
