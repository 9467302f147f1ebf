"""Gather a recipe's sources into one list of usable records, and account for every image that is left out."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from data_prep.detections import with_detections
from data_prep.digests import digest_files
from data_prep.duplicates import group_duplicates
from data_prep.errors import UserError
from data_prep.labels import VEHICLE, common_spellings, is_person, is_vehicle
from data_prep.records import Box, Domain, Record, Skipped
from data_prep.sources import Source, read_labels


@dataclass(frozen=True)
class Corpus:
    records: list[Record]
    skipped: list[Skipped]
    fingerprint: str
    """Of the labels and the images' bytes. Where the files are, and their times, play no part."""


def load_corpus(
    field: Sequence[Source], clean: Sequence[Source], digest_cache: Path | None = None, workers: int = 1
) -> Corpus:
    listed = _read_sources(field, "field") + _read_sources(clean, "clean")
    spellings = common_spellings(label for record in listed for label in record.labels)
    names = {label: VEHICLE if is_vehicle(label) else spelling for label, spelling in spellings.items()}
    listed = [record.renamed(names) for record in listed]

    kept, skipped = [], []
    digests = digest_files(listed, digest_cache, workers)
    for record, digest in zip(listed, digests, strict=True):
        if reason := digest.problem or _policy_reason(record):
            skipped.append(Skipped.of(record, reason))
        else:
            kept.append((record, digest))
    _check_every_source_has_images(listed, {record.source for record, _ in kept}, skipped)

    summary = hashlib.sha256(repr([(item.source, item.file) for item in skipped]).encode())
    for record, digest in kept:
        summary.update(repr((_stated(record), digest.content)).encode())
    photos = [(record, digest) for record, digest in kept if record.domain == "clean"]
    records = [record for record, _ in kept if record.domain == "field"]
    records += group_duplicates([record for record, _ in photos], [digest.look for _, digest in photos])
    return Corpus(records, skipped, summary.hexdigest()[:20])


def _stated(item: Record | Box) -> dict[str, object]:
    """The fields that are not at their defaults, so that a release which adds one changes no fingerprint."""
    stated = {field.name: value for field in fields(item) if (value := getattr(item, field.name)) != field.default}
    stated.pop("root", None)
    if isinstance(item, Record):
        stated["boxes"] = [_stated(box) for box in item.boxes]
    return stated


def _read_sources(sources: Sequence[Source], domain: Domain) -> list[Record]:
    gathered = []
    for number, source in enumerate(sources, start=1):
        _, records = read_labels(source)
        if source.detections:
            records = with_detections(records, source.detections, source.detection_threshold)
        if source.site_pattern:
            records = [replace(record, site=_site_in_path(record.file, source.site_pattern)) for record in records]
        records.sort(key=lambda record: record.file)
        gathered += [replace(record, source=f"{domain}-{number}", domain=domain) for record in records]
    return gathered


def _site_in_path(file: str, pattern: str) -> str | None:
    """`*/{site}/*` finds `cam 4` in `deer/cam 4/2024/a.jpg`. A star stops at a slash, unless it ends the pattern."""
    expression = re.escape(pattern).replace(r"\{site\}", "([^/]+?)").replace(r"\*", "[^/]*?")
    match = re.fullmatch(expression + (".*" if pattern.endswith("*") else ""), file)
    return match[1] if match else None


def _policy_reason(record: Record) -> str | None:
    if record.shows_person or any(is_person(label) for label in record.labels):
        return "shows a person"
    if record.domain == "clean" and len(record.labels) != 1:
        return "a clean photo needs exactly one label"
    return None


def _check_every_source_has_images(listed: list[Record], usable: set[str], skipped: list[Skipped]) -> None:
    for record in listed:
        if record.source not in usable:
            reason, _ = Counter(item.reason for item in skipped if item.source == record.source).most_common(1)[0]
            raise UserError(
                f"No image of the source {record.source} can be used (most often: {reason}). The first should be at "
                f"{record.path}. If they are elsewhere, set the source's `images` to where its paths start."
            )
