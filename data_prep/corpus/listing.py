"""Gather a recipe's sources into one list of records under their classes. No image is opened."""

import dataclasses
import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from data_prep.catalogue.answers import Answers
from data_prep.common.caveats import caveat
from data_prep.common.errors import SourceAbsentError
from data_prep.corpus.absent import StoredFrames
from data_prep.corpus.bursts import with_bursts
from data_prep.corpus.caps import Caps
from data_prep.corpus.classes import LabelRules, classes_of, to_classes
from data_prep.corpus.people import without_people_by_place
from data_prep.corpus.sites import SiteNames
from data_prep.corpus.species import listed_species
from data_prep.detection.detections import Doubt, UnpairedError
from data_prep.imaging.video import can_read_videos, is_video
from data_prep.io.user_files import is_file, is_folder
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.records import Domain, Record, SkipReason
from data_prep.schema.taxonomy import Taxon, lowest_rank, scientific_name
from data_prep.sources.boxes import with_detections
from data_prep.sources.gbif import match_names
from data_prep.sources.readers import read_labels
from data_prep.sources.source import Listing, Source
from data_prep.sources.taxonomy_files import read_taxonomy

ABSENT = "absent"
"""The format of a source that is not on this machine."""


@dataclass(frozen=True)
class CorpusPlan:
    """The recipe's `data` section, but for the split."""

    field: Sequence[Source]
    clean: Sequence[Source] = ()
    labels: LabelRules = dataclasses.field(default_factory=LabelRules)
    caps: Caps = dataclasses.field(default_factory=Caps)
    taxonomy: Path | None = None
    gbif: str | None = None
    species: Path | Sequence[str] = ()
    answers: Answers | None = None
    """Those of the run's catalogue, which is told of every file."""
    stored: StoredFrames = dataclasses.field(default_factory=StoredFrames)
    reads_videos: bool = True

    def named_sources(self) -> dict[str, tuple[Domain, Source]]:
        of_domain: dict[Domain, Sequence[Source]] = {"field": self.field, "clean": self.clean}
        return {
            f"{domain}-{number}": (domain, source)
            for domain, sources in of_domain.items()
            for number, source in enumerate(sources, start=1)
        }


@dataclass(frozen=True)
class Listed:
    """What a recipe's sources list, before any image is opened."""

    records: list[Record]
    """Every image that the sources list. Those to be left out have a `skip`."""
    taxa: dict[str, Taxon]
    ties: dict[str, str]
    species: list[str]
    """The classes that the recipe lists by name."""
    answered: dict[str, str | None]
    """The class that each label of the answers from review stands for."""
    label_folders: frozenset[str]
    """The `label_key` of each label that the sources give, after which a folder may be named."""


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Pause the garbage collector. Records form no cycles, and searching millions of them is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def read_sources(plan: CorpusPlan) -> list[Listing]:
    """Read each source's labels, and join its detections to them."""
    listings = []
    for name, (domain, source) in plan.named_sources().items():
        if source.online:
            continue
        source = replace(source, people=tuple(plan.labels.people))
        listing = _listing(source, may_be_absent=name in plan.stored.sources)
        records = _with_videos(listing.records) if plan.reads_videos and domain == "field" else listing.records
        if source.detections and records:
            records = _with_boxes(records, source, may_be_unpaired=name in plan.stored.sources)
        for place, record in enumerate(records):  # in place, since a copy would double the memory
            # Only field frames are split by site.
            site, split = (record.site, source.split or record.split) if domain == "field" else (None, None)
            records[place] = record._replace(source=name, domain=domain, site=site, split=split)
        listings.append(replace(listing, records=records))
    return listings


@_without_cycle_collection()
def list_corpus(plan: CorpusPlan, listings: list[Listing], cache: Path) -> Listed:
    """Merge the listings from `read_sources`, and apply the label rules and caps. It uses the listings up."""
    records, stated, sites = [], dict[str, Taxon](), SiteNames()
    for name, (_, source) in plan.named_sources().items():
        if source.online:
            continue
        listing = listings.pop(0)
        records += sites.apart(listing.records, name, source.corpus)
        for label, taxon in listing.taxa.items():
            stated[label_key(label)] = taxon | stated.get(label_key(label), {})
    del listing
    folders = frozenset(label_key(label) for labels in {record.labels for record in records} for label in labels)
    from_file = read_taxonomy(plan.taxonomy) if plan.taxonomy else {}
    look_up = partial(_look_up, from_file=from_file, gbif=plan.gbif, cache=cache)
    records, taxa = to_classes(records, stated, plan.labels, look_up)
    species = listed_species(plan.species)
    said = {label for answer in plan.answers or () for label in answer.labels}
    known = {label for labels in {record.labels for record in records} for label in labels}
    classes = classes_of([*species, *sorted(said)], known, plan.labels)
    new = {name: species.get(label, {}) for label, name in reversed(classes.items()) if name and is_animal(name)}
    taxa = {label_key(name): taxon for name, taxon in look_up(new).items() if taxon} | taxa
    names = sorted(set(filter(None, map(classes.get, species))))
    return Listed(with_bursts(without_people_by_place(records), folders), taxa, sites.ties, names, classes, folders)


def _listing(source: Source, may_be_absent: bool) -> Listing:
    """Read a source's labels. One whose frames the shards hold may have gone, and then lists nothing."""
    if not may_be_absent:
        return read_labels(source)
    if all(is_file(path) or is_folder(path) for path in (source.images, source.detections) if path):
        with suppress(SourceAbsentError):
            return read_labels(source)
    return Listing(ABSENT, [])


def _with_boxes(records: list[Record], source: Source, may_be_unpaired: bool) -> list[Record]:
    """Join a source's detections. If every folder has been renamed, the catalogue may still have their boxes."""
    assert source.detections
    try:
        return with_detections(records, source.detections, source.detection_threshold, source.people)
    except UnpairedError as error:
        if not may_be_unpaired:
            raise
        caveat(str(error))
        return [record if record.boxes else record._replace(doubt=Doubt.NOT_LISTED) for record in records]


def _with_videos(records: list[Record]) -> list[Record]:
    """Take back the readers' skipping of the clips that are on disk."""
    clips = [
        place
        for place, own in enumerate(records)
        if own.skip == SkipReason.VIDEO and is_video(own.file) and not own.url
    ]
    if clips and not can_read_videos():
        caveat(f"{len(clips)} video(s) are skipped. To use them, run `pip install av`.")
        return records
    for place in clips:
        records[place] = records[place]._replace(skip=None)
    return records


def _look_up(
    known: Mapping[str, Taxon], from_file: Mapping[str, Taxon], gbif: str | None, cache: Path
) -> dict[str, Taxon]:
    """Find each label's taxon: in the recipe's file, then in the source, and then at GBIF."""
    taxa = {
        label: from_file.get(label_key(label)) or from_file.get(label_key(scientific_name(taxon))) or taxon
        for label, taxon in known.items()
    }
    if gbif:
        questions = {
            label: scientific_name(taxon) or label.replace("_", " ").capitalize()
            for label, taxon in taxa.items()
            if is_animal(label) and not {"kingdom", "family" if "genus" in taxon else lowest_rank(taxon)} <= set(taxon)
        }
        answers = match_names(questions.values(), gbif, cache)
        taxa |= {
            label: answers[name] | taxa[label]
            for label, name in questions.items()
            if answers[name].get("kingdom") == "Animalia"
        }
    return taxa
