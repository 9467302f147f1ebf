"""The types that a reader takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_prep.schema.records import Record
from data_prep.schema.taxonomy import Taxon


@dataclass(frozen=True)
class PhotoRequest:
    """Which photos of each class to fetch from iNaturalist."""

    per_class: int
    licences: Sequence[str]
    api: str | None


@dataclass(frozen=True)
class Source:
    """One labels file or folder, and how to read it. docs/keys.md describes the fields."""

    path: Path
    format: str | None = None
    images: Path | None = None
    base_url: str | None = None
    """The recipe's `images`, where that is an address."""
    detections: Path | None = None
    detection_threshold: float | None = None
    site_pattern: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    day_first: bool | None = None
    split: str | None = None
    corpus: str | None = None
    detector: str | None = None
    join: Path | None = None
    people: tuple[str, ...] = ()
    """The recipe's own words for a person."""
    online: PhotoRequest | None = None
    """In place of a labels file. Its photos are listed once the other sources have given the classes."""


@dataclass(frozen=True)
class Listing:
    """The records and taxa that a reader found."""

    format: str
    records: list[Record]
    """A reader may give an image several, one for each row."""
    taxa: dict[str, Taxon] = field(default_factory=dict)
    """By label."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """For a table, the columns that play each role."""
