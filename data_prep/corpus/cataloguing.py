"""Brings a corpus and its run's catalogue into agreement on files, sites and boxes."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from data_prep.catalogue.database import Catalogue
from data_prep.catalogue.files import Boxed, Entry, boxes_known, record_own_files, with_outdated_boxes
from data_prep.catalogue.sites import first_names, meet_sites, site_spellings
from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.corpus.sites import at_sites
from data_prep.detection.detections import Doubt, joined
from data_prep.schema.labels import SEPARATOR, label_key
from data_prep.schema.paths import as_text
from data_prep.schema.records import REVIEWED, Record, SkipReason, boxes_as_text, download_name, ranked

_OUTDATED = "its detections are another picture's"


def in_known_spellings(records: Sequence[Record], catalogue: Catalogue) -> list[Record]:
    """Spell each site as the catalogue first met it."""
    spellings = site_spellings(catalogue)
    names = {site: spellings.get(label_key(site), site) for site in {record.site for record in records} if site}
    return at_sites(records, names)


def with_known_boxes(records: Sequence[Record], catalogue: Catalogue, detections: Mapping[str, str]) -> list[Record]:
    """Join boxes to pictures, where a detections file goes by names that have changed.

    `detections` has a hash of the file of each source that has one.
    """
    unsure = (Doubt.NOT_LISTED, Doubt.PAIRING)
    known = boxes_known(catalogue, (record.picture for record in records if record.doubt in unsure))
    result = [
        joined(record._replace(boxes=()), known[record.picture])
        if record.doubt in unsure and record.picture in known
        else record
        for record in records
    ]
    for source, digest in detections.items():
        own = (record for record in result if record.source == source and record.picture)
        files = [Boxed(one.file, one.picture, one.time or "", boxes_as_text(ranked(one.boxes))) for one in own]
        outdated = with_outdated_boxes(catalogue, digest, files)
        if outdated:
            caveat(
                f"{len(outdated)} image(s) have replaced those that the detections of {source} were made for "
                f"({name_some(sorted(outdated), 3)}), and are left out. Run the detector on them."
            )
            result = [
                record._replace(skip=_OUTDATED, detected_person=False)
                if record.source == source and record.file in outdated
                else record
                for record in result
            ]
    return result


def record_corpus(
    records: Sequence[Record], catalogue: Catalogue, cards: Collection[str], detections: Mapping[str, str]
) -> None:
    """Tell the catalogue of these files and their sites. `cards` names the sources that have no labels file."""

    def entries() -> Iterator[Entry]:
        for record in records:
            if record.picture and record.skip not in (_OUTDATED, SkipReason.WAITING):
                yield _entry(record, record.source not in cards, detections.get(record.source, ""))

    with catalogue.transaction():
        meet_sites(catalogue, {record.picture: record.site for record in records if record.site and _is_own(record)})
        record_own_files(catalogue, entries)


def under_present_names(records: Sequence[Record], catalogue: Catalogue) -> list[Record]:
    """Give the frames that the run has kept of a renamed site that site's present name."""
    present = {record.site for record in records if _is_own(record)}
    firsts = first_names(catalogue)
    former = {record.site for record in records if record.site} - present
    # A season's site has no frame of its own here, and goes by the last of its names.
    now = {first: site for sites in (former, present) for site, first in firsts.items() if site in sites}
    now |= {site: site for site in present if site}
    return at_sites(records, {site: now.get(firsts.get(site, site), site) for site in former})


def _is_own(record: Record) -> bool:
    """Return whether a record is a field frame that is on disk, and is no copy."""
    is_read = bool(record.picture) and not record.stored and record.source != REVIEWED
    return is_read and record.domain == "field" and record.skip in (None, SkipReason.PERSON)


def _entry(record: Record, has_labels_file: bool, detections: str) -> Entry:
    return Entry(
        folder=as_text(str(record.root)),
        file=record.file,
        content=record.content,
        source=record.source,
        picture=record.picture,
        site=record.site or "",
        time=record.time or "",
        burst=record.burst,
        boxes=boxes_as_text(ranked(record.boxes)),
        detector_answer=record.detector_answer or "",
        detector_confidence=record.detector_confidence,
        doubt=str(record.doubt),
        detections=detections,
        name=download_name(record.url) if record.url else "",
        listed=SEPARATOR.join(record.labels),
        is_stated=has_labels_file and _is_own(record),
        is_in_the_run=_is_own(record),
    )
