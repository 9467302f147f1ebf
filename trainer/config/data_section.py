"""The recipe's `data` section. Each key has its default and its description, from which docs/keys.md is made."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from data_prep.common.errors import did_you_mean
from data_prep.io.buckets import BUCKET_URL
from data_prep.schema.labels import label_key
from data_prep.sources.dialects import BOX_ROLES, ROLES
from trainer.config.section import CARDS, FIRST_THAT_FITS, ONE_OR_MORE, Address, Names, Section, Seed, Share, Unless

BUILTIN = "builtin:"
"""Starts the name of a taxonomy that ships with fieldtune."""
SYNTHETIC_SOURCES = {"synthetic:field": "field/labels.json", "synthetic:clean": "clean"}
"""Source paths that stand for the demo's corpus, and where in it they lead."""
ONLINE = "online:inaturalist"
"""The source path that stands for photos from iNaturalist."""

_OF_ONLINE = {"per_class", "licences", "api"}
BucketUrl = Annotated[str, Field(pattern=BUCKET_URL)]
Licence = Literal["cc0", "cc-by", "cc-by-sa", "cc-by-nd", "cc-by-nc", "cc-by-nc-sa", "cc-by-nc-nd"]


def check_detector(detector: str) -> str:
    """Return a detector's name, or raise a ValueError if it names no known kind."""
    family, _, name = detector.partition(":")
    if family != "megadetector" and not (family in ("onnx", "transformers") and name):
        raise ValueError(
            f"'{detector}' is not a detector. Write megadetector, megadetector:MODEL, onnx:FILE or transformers:NAME"
        )
    return detector


class SourceSection(Section):
    """Each entry of `data.field` or `data.clean` is a source."""

    path: Path
    """The labels file or folder, or [`online:inaturalist`](data.md#clean-photos-from-inaturalist)."""
    format: str | None = None
    """One of [the formats](data.md#formats), if it is not to be detected."""
    images: Annotated[Address | Path, FIRST_THAT_FITS] | None = None
    """The folder, zip or address at which the labels' paths start, if not the labels' folder or `images/` in it."""
    detections: Path | None = None
    """[A detector's JSON file](data.md#boxes) of boxes."""
    detector: Annotated[str, AfterValidator(check_detector)] | None = None
    """[A detector to run](data.md#boxes) on the images that have no boxes, such as `megadetector`."""
    detection_threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """The confidence below which boxes are ignored, if not the detector's usual one."""
    site_pattern: str | None = None
    """Where the site is in each image's path, as in `*/{site}/*`."""
    columns: dict[str, Names] = Field(default={})
    """Which column of a table plays which role, as in `{label: Art}`. The usual names are recognised."""
    join: Path | None = None
    """A second table, joined to the first on the id column that they share."""
    day_first: bool | None = None
    """Whether `03/05/2024` is in May, if that is not to be inferred."""
    split: Literal["train", "val", "test"] | None = None
    """The split of all the sites of this source."""
    corpus: str | None = None
    """Sources with the same `corpus` name share their site ids."""
    credit: str | None = None
    """Who made the data, and its licence, for the model card. It replaces what the labels file says."""
    per_class: Annotated[int, Field(ge=1, le=200)] = 100
    """For `online:inaturalist`, the most photos to fetch of a class, up to 200."""
    licences: Annotated[tuple[Licence, ...], Field(min_length=1), ONE_OR_MORE] = ("cc0", "cc-by")
    """For it too, the licences to accept. The others are `cc-by-` with `sa`, `nd`, `nc`, `nc-sa` or `nc-nd`."""
    api: Address | None = None
    """For it too, the address of another copy of iNaturalist's API."""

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
    """How labels become classes."""

    rename: dict[str, str] = Field(default={})
    """New names for labels, as `{old: new}`."""
    merge: dict[str, Names] = Field(default={})
    """Labels to join into one class, as `{new: [old, old]}`."""
    drop: Names = ()
    """Labels whose images are skipped."""
    people: Names = ()
    """More words that mark a label as [a person's](data.md#people)."""
    min_images: PositiveInt = 1
    """A class with fewer images than this is skipped."""
    above_species: Literal["unlabel", "keep"] = "unlabel"
    """Whether to `unlabel` or `keep` [broad labels such as `bird`](data.md#labels)."""
    machine_made: Literal["unlabel", "keep"] = "unlabel"
    """Whether to `unlabel` or `keep` [a model's unreviewed labels](data.md#labels)."""

    @model_validator(mode="after")
    def _gives_each_label_one_fate(self) -> Self:
        fates: dict[str, str] = {}
        for old, new in [*self.rename.items(), *((old, new) for new, olds in self.merge.items() for old in olds)]:
            if fates.setdefault(label_key(old), new) != new:
                raise ValueError(f"'{old}' becomes both '{fates[label_key(old)]}' and '{new}'. Keep one rule for it")
        return self


class CapsSection(Section):
    """The most images to keep."""

    per_class: PositiveInt | None = None
    """The most images to keep of each class."""
    per_site: PositiveInt | None = None
    """The most images to keep of each site."""
    per_burst: PositiveInt | None = None
    """The most images to keep of each burst."""


class SplitSection(Section):
    """Which sites train, validate and test."""

    seed: Seed = 0
    """The random seed of [the split](shards.md)."""
    val: Annotated[Share, Unless({CARDS: 0.0})] = 0.15
    """The share of the images for validation."""
    test: Annotated[Share, Unless({CARDS: 0.0})] = 0.25
    """The share of the images for testing. With 0, [cards are cross-validated](measure.md#without-test-sites)."""
    by: Literal["site", "random"] = "site"
    """Whether to split by `site` or at `random`."""
    val_sites: tuple[str, ...] = ()
    """The sites for validation, in place of a share."""
    test_sites: tuple[str, ...] = ()
    """The sites for testing, in place of a share."""
    earlier: Path | None = None
    """An earlier `split.csv`, whose sites stay where they are."""
    folds: Annotated[int, Field(ge=3, le=50)] | None = None
    """The number of folds for cross-validation, from 3 to 50, in place of `test`."""
    fold: PositiveInt | None = None
    """The only fold to run, counting from 1."""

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
    """The sources, and how they are labelled and split. [Bringing your data](data.md) explains these keys in full."""

    field: tuple[SourceSection, ...]
    """The [sources](#a-source) of camera-trap frames."""
    clean: tuple[SourceSection, ...] = ()
    """The sources of clean photos, which are ordinary photos of the same species."""
    labels: LabelsSection = LabelsSection()
    caps: CapsSection = CapsSection()
    species: Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | Path, FIRST_THAT_FITS] | None = None
    """The classes that [need no labelled image](review.md#a-first-model-without-labels), as a list or a file."""
    taxonomy: Path | None = None
    """A table, a SpeciesNet taxonomy file, or `builtin:` followed by a regional recipe's name."""
    gbif: Annotated[bool | Address, FIRST_THAT_FITS] = False
    """If true, GBIF completes the taxonomy. You can also give the address of another copy of its API."""
    store: Annotated[BucketUrl | Path, FIRST_THAT_FITS] | None = None
    """A folder or bucket URL in which runs share their shards, in place of each run's `data/`."""
    videos: Literal["use", "skip"] = "use"
    """Whether to `use` or `skip` videos."""
    missing: Literal["keep", "stop", "skip"] = "keep"
    """Whether to `keep` their crops, `skip` them or `stop` when [a run's images are gone](runs.md#running-again)."""
    split: SplitSection = SplitSection()

    @property
    def are_cards(self) -> bool:
        return all(source.format == "cards" for source in self.field)

    def named_sources(self) -> dict[str, SourceSection]:
        """Return the sources by the names that their records carry, such as `field-1`."""
        return {
            f"{domain}-{number}": source
            for domain, sources in (("field", self.field), ("clean", self.clean))
            for number, source in enumerate(sources, start=1)
        }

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
