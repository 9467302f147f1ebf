"""Describe a corpus, without needing its images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from data_prep.corpus.caps import capped
from data_prep.corpus.listing import CorpusPlan, list_corpus, read_sources
from data_prep.corpus.people import without_bursts_of_people
from data_prep.io.user_files import is_file
from data_prep.schema.labels import common_spellings
from data_prep.schema.records import count_reasons


class CorpusSummary(TypedDict):
    """What `inspect` says of a corpus."""

    format: str
    columns: list[dict[str, list[str]]]
    """For each source, the columns that play each role. It is empty for one that is not a table."""
    images: int
    sites: int
    usable_sites: int
    """Sites with an image that is not skipped."""
    classes: dict[str, int]
    """Images by label, as the sources list them."""
    sites_by_class: dict[str, int]
    classes_by_site: dict[str, dict[str, int]]
    learned: dict[str, int]
    """Images by class, once the policies and the recipe have been applied."""
    long_tail: list[str]
    skipped: dict[str, int]
    sequences: int
    boxes: int
    boxed_images: int
    unlabelled_images: int
    images_with_several_classes: int
    images_with_burst_labels: int
    images_with_machine_labels: int
    images_without_site: int
    images_with_a_split: int
    images_to_download: int
    images_on_disk: int


def inspect_corpus(plan: CorpusPlan, cache: Path, min_images: int, min_sites: int) -> CorpusSummary:
    """Count a corpus's images, sites and classes, and what a run would skip."""
    listings = read_sources(plan)
    formats = ", ".join(dict.fromkeys(listing.format for listing in listings))
    columns = [listing.columns for listing in listings]
    as_given = [record for listing in listings for record in listing.records]
    spellings = common_spellings(label for record in as_given for label in record.labels)
    as_given = [record.renamed(spellings) for record in as_given]
    records = capped(without_bursts_of_people(list_corpus(plan, listings, cache).records), plan.caps)

    local = [record for record in records if not (record.skip or record.url)]
    found = {record.name for record in local if is_file(record.path)}
    if found:  # with none, the labels have come without their images
        records = [item if item.url or item.name in found else item.skipped("missing") for item in records]
    kept = [record for record in records if not record.skip]
    listed = _by_site([(given.labels, record.site) for given, record in zip(as_given, records, strict=True)])
    learned = _by_site([(record.labels, record.site) for record in kept])
    return {
        "format": formats,
        "columns": columns,
        "images": len(records),
        "sites": len({record.site for record in records} - {None}),
        "usable_sites": len({record.site for record in kept} - {None}),
        "classes": {label: sites.total() for label, sites in listed.items()},
        "sites_by_class": {label: len(sites.keys() - {""}) for label, sites in listed.items()},
        "classes_by_site": _transposed(listed),
        "learned": {label: sites.total() for label, sites in learned.items()},
        "long_tail": [
            label
            for label, sites in learned.items()
            if sites.total() < min_images or 0 < len(sites.keys() - {""}) < min_sites
        ],
        "skipped": count_reasons(record.skip for record in records if record.skip),
        "sequences": len({(record.site, record.sequence) for record in records if record.sequence}),
        "boxes": sum(len(record.boxes) for record in as_given),
        "boxed_images": sum(bool(record.boxes) for record in as_given),
        "unlabelled_images": sum(not (record.labels or record.shows_person) for record in as_given),
        "images_with_several_classes": sum(len(record.labels) > 1 for record in as_given),
        "images_with_burst_labels": sum(record.label_level == "sequence" for record in as_given),
        "images_with_machine_labels": sum(record.by_machine for record in as_given),
        "images_without_site": sum(record.site is None and record.domain == "field" for record in as_given),
        "images_with_a_split": sum(bool(record.split) for record in as_given),
        "images_to_download": sum(bool(record.url) for record in kept),
        "images_on_disk": len(found),
    }


def _by_site(images: Sequence[tuple[tuple[str, ...], str | None]]) -> dict[str, Counter[str]]:
    """Each class's images at each site, the commonest class first."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for labels, site in images:
        for label in labels:
            counts[label][site or ""] += 1
    return dict(sorted(counts.items(), key=lambda item: (-item[1].total(), item[0])))


def _transposed(by_class: dict[str, Counter[str]]) -> dict[str, dict[str, int]]:
    by_site: dict[str, dict[str, int]] = defaultdict(dict)
    for label, sites in by_class.items():
        for site in sites.keys() - {""}:
            by_site[site][label] = sites[site]
    return dict(sorted(by_site.items()))
