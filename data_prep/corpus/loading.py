"""Checks the images that a recipe lists, and gives a reason for each that is left out."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from data_prep.common.caveats import caveat
from data_prep.common.errors import SourceAbsentError, UserError
from data_prep.common.progress import log, progress
from data_prep.corpus.caps import capped
from data_prep.corpus.copies import without_copies
from data_prep.corpus.downloads import download
from data_prep.corpus.listing import CorpusPlan, Listed, list_corpus, read_sources
from data_prep.corpus.people import without_people_by_content
from data_prep.corpus.reviewed import with_answers
from data_prep.detection.detecting import CACHE_FILE, OpenDetector, detect
from data_prep.detection.detections import joined
from data_prep.imaging.digests import Digest, digest_images
from data_prep.imaging.duplicates import group_duplicates
from data_prep.imaging.media_files import DamagedImageError, MissingImageError, ReadFailedError, UnreadableImageError
from data_prep.imaging.video import is_video
from data_prep.io.disk_cache import open_cache
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.records import Record, Skipped, SkipReason
from data_prep.schema.taxonomy import Taxon
from data_prep.schema.times import has_clock, with_bursts
from data_prep.sources.inaturalist_api import list_photos

_PHOTO_LIST = "inaturalist.sqlite"


@dataclass(frozen=True)
class Workspace:
    """The folders and workers that loading a corpus may use."""

    cache: Path
    downloads: Path | None = None
    """Inside `cache` unless given."""
    workers: int = 1
    connections: int = 8
    fetch: bool = True
    """Without it, images that are not yet downloaded are taken on trust."""
    retry_failures: bool = True
    """Without it, an image that could not be downloaded or read before stays out."""
    may_start_downloading: bool = True
    """False where stored shards make it needless to fetch everything again."""
    open_detector: OpenDetector | None = None
    digests: Path | None = None
    """The file of the images' digests, which many runs may share. It is inside `cache` unless given."""

    @property
    def shared(self) -> Path:
        """Return the folder of downloads, which folds and ablations share although their caches differ."""
        return self.downloads or self.cache / "downloads"


@dataclass(frozen=True)
class Corpus:
    """The records that can be used, those that were skipped, and a fingerprint of the data."""

    records: list[Record]
    skipped: list[Skipped]
    fingerprint: str
    """Of the labels and the images' bytes. Where the files are, and their times, play no part."""
    taxa: dict[str, Taxon]
    ties: dict[str, str]
    contents: dict[str, str]
    """A digest of each image's bytes, by the record's name."""
    as_listed: list[Record]
    """The records before look-alike photos were grouped, from which the fingerprint was taken."""
    species: list[str] | None = None
    """The classes that need no labelled image. It is None unless the recipe lists some, or has cards."""

    def fingerprint_of(self, records: Iterable[Record]) -> str:
        """Return the fingerprint that it would have if it had listed these records."""
        return _fingerprint(records, self.skipped, self.contents)


def load_corpus(plan: CorpusPlan, workspace: Workspace) -> Corpus:
    """Read the sources, fetch and check their images, and run their detectors."""
    listings = read_sources(plan)
    is_of_cards = any(listing.format == "cards" for listing in listings)
    listed = list_corpus(plan, listings, workspace.cache)
    digests_file = workspace.digests or workspace.cache / "digests.sqlite"
    digests = partial(digest_images, cache_file=digests_file, workers=workspace.workers)
    records = listed.records + _online_photos(plan, listed, workspace)
    if plan.caps.per_burst:  # it needs the bursts, and only EXIF may have them
        untimed = [record for record in records if not (record.skip or record.url or record.sequence)]
        records = _with_exif_times(records, digests([record for record in untimed if record.domain == "field"]))
    wanted = without_copies(capped(records, plan.caps), digests)
    records = _downloaded(wanted, workspace)
    undelivered = {record.name for record, asked in zip(records, wanted, strict=True) if record.skip and not asked.skip}
    del wanted

    present = [record for record in records if not record.skip and (workspace.fetch or not record.url)]
    found = _with_earlier_read_errors(digests(present), workspace)
    records = [record.skipped(found.get(record.name, Digest("")).problem) for record in records]
    records = _with_exif_times(records, found)
    if workspace.fetch:
        records = _with_detectors_boxes(records, found, plan, workspace)
    if plan.corrections:
        records, copies = with_answers(records, found, plan.corrections, listed.answered)
        found |= (of_copies := digests(copies))
        records += [copy for copy in copies if not of_copies[copy.name].problem]
    records = without_people_by_content(records, found, digests)
    _check_every_source_has_images(records, {name for name in found if found[name].is_missing}, undelivered)

    kept = [record for record in records if not record.skip]
    if not (listed.species or is_of_cards or any(record.labels for record in kept)):
        log.warning("No usable image has a label, so nothing can be learned. `fieldtune inspect` shows why.")
    skipped = [Skipped.of(record, record.skip) for record in records if record.skip]
    photos = [record for record in kept if record.domain == "clean" and record.name in found]
    others = [record for record in kept if record.domain == "field" or record.name not in found]
    grouped = group_duplicates(photos, [found[photo.name].look for photo in photos])
    contents = {name: digest.content for name, digest in found.items()}
    return Corpus(
        others + grouped,
        skipped,
        _fingerprint(kept, skipped, contents),
        listed.taxa,
        listed.ties,
        contents,
        kept,
        listed.species if listed.species or is_of_cards else None,
    )


def _fingerprint(records: Iterable[Record], skipped: list[Skipped], contents: dict[str, str]) -> str:
    summary = hashlib.sha256(repr([(item.source, item.file) for item in skipped]).encode())
    for record in records:
        summary.update(repr((record.stated(), contents.get(record.name, ""))).encode())
    return summary.hexdigest()[:20]


def _online_photos(plan: CorpusPlan, listed: Listed, workspace: Workspace) -> list[Record]:
    requests = {name: source.online for name, (_, source) in plan.named_sources().items() if source.online}
    if not (requests and workspace.fetch):
        return []
    if not (workspace.may_start_downloading or (path := workspace.shared / _PHOTO_LIST).exists()):
        raise SourceAbsentError(f"The list of iNaturalist's photos is not in {path}, and today's would be another.")
    labels = {
        label for record in listed.records if record.domain == "field" and not record.skip for label in record.labels
    }
    classes = {label: listed.taxa.get(label_key(label), {}) for label in {*labels, *listed.species} if is_animal(label)}
    return [
        record._replace(source=name)
        for name, request in requests.items()
        for record in list_photos(request, classes, workspace.shared / _PHOTO_LIST)
    ]


def _downloaded(records: list[Record], workspace: Workspace) -> list[Record]:
    if not (urls := [record.url for record in records if record.url and not record.skip]):
        return records
    folder, failed = workspace.shared, {}
    if not (workspace.may_start_downloading or folder.exists()):
        raise SourceAbsentError(f"The images have not been downloaded to {folder}.")
    if workspace.fetch:
        cache = workspace.cache / "failed-downloads.sqlite"
        failed = download(urls, folder, workspace.connections, cache, workspace.retry_failures)
    return [
        record._replace(root=folder).skipped(failed.get(record.url)) if record.url else record for record in records
    ]


def _with_detectors_boxes(
    records: list[Record], found: dict[str, Digest], plan: CorpusPlan, workspace: Workspace
) -> list[Record]:
    """For the images that neither their labels nor a detections file speak for."""
    sources = {name: source for name, (_, source) in plan.named_sources().items() if source.detector}
    due = [
        place
        for place, record in enumerate(records)
        if record.source in sources and not (record.skip or record.boxes or record.detector_answer)
    ]
    if not due:
        return records
    path, records = workspace.shared / CACHE_FILE, list(records)
    if not (workspace.may_start_downloading or path.exists()):  # another machine's rounding would change the data
        raise SourceAbsentError(f"The detector's boxes are not in {path}. To detect again, delete the run's shards.")
    assert workspace.open_detector, "whoever names a detector brings the means to run it"
    detectors = {name: workspace.open_detector(name) for name in {str(source.detector) for source in sources.values()}}
    with open_cache(path, waits=True) as cache:
        for name, source in sources.items():
            places = [place for place in due if records[place].source == name]
            images = ((records[place].path, found[records[place].name].content) for place in places)
            results = detect(
                detectors[str(source.detector)], images, source.detection_threshold, cache, _unless_damaged
            )
            for place, detected in zip(progress("Detecting", places), results, strict=True):
                reason = SkipReason.PERSON if detected.shows_person else None
                records[place] = joined(records[place], detected).skipped(reason)
    return records


def _unless_damaged(path: Path, error: UnreadableImageError) -> None:
    """Stop at a file that was there when it was checked. Going on without its boxes would change the data."""
    if isinstance(error, MissingImageError | ReadFailedError) or not (
        isinstance(error, DamagedImageError) or is_video(path.name)
    ):
        raise UserError(f"{path} is {error} now. Check the disk, and run the same command again: its work is kept.")


def _with_exif_times(records: list[Record], found: dict[str, Digest]) -> list[Record]:
    def timed(record: Record) -> Record:
        if has_clock(record.time) or not (digest := found.get(record.name)) or not digest.time:
            return record
        return record._replace(time=digest.time)

    return with_bursts(list(map(timed, records)))


def _with_earlier_read_errors(found: dict[str, Digest], workspace: Workspace) -> dict[str, Digest]:
    """Keep out the images that a fault kept out when training began, or the data would change under it."""
    failing = {name: digest.problem for name, digest in found.items() if digest.may_pass}
    if not failing and not (workspace.cache / "unreadable.sqlite").exists():
        return found
    with open_cache(path := workspace.cache / "unreadable.sqlite") as cache:
        recovered = {name: problem for name, problem in cache.items().items() if name in found and name not in failing}
        for name, problem in failing.items():
            cache.put(name, problem)
        if workspace.retry_failures:
            for name in recovered:
                cache.delete(name)
            return found
    if recovered:
        caveat(
            f"{len(recovered)} image(s) could not be read when this run began, and stay out so that its data do not "
            f"change. To train again with them, delete {path}."
        )
    return found | {name: Digest("", problem=problem) for name, problem in recovered.items()}


def _check_every_source_has_images(records: list[Record], missing: set[str], undelivered: set[str]) -> None:
    """`missing` names the records whose file is not on disk, and `undelivered` those whose download failed."""
    usable = {record.source for record in records if not record.skip}
    if not (lost := [record for record in records if record.source not in usable]):
        return
    lost = [record for record in lost if record.source == lost[0].source]
    # One that was looked for says more than any number that a policy left out.
    sought = [record for record in lost if record.name in missing or record.name in undelivered]
    reason, _ = Counter(record.skip for record in sought or lost).most_common(1)[0]
    example = next(record for record in lost if record.skip == reason)
    remedy = f"The first is {example.file}. `fieldtune inspect` shows what a recipe's policies leave out."
    if sought:
        place = example.url.partition("?")[0] if example.url else example.path
        remedy = f"The first should be at {place}. If not, set the source's `images` to where its paths start."
    kind = SourceAbsentError if example.name in missing else UserError
    raise kind(f"No image of the source {example.source} can be used (most often: {reason}). {remedy}")
