"""Checks the images that a recipe lists, and gives a reason for each that is left out."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.sites import first_names, site_spellings
from data_prep.common.caveats import caveat
from data_prep.common.errors import SourceAbsentError, UserError
from data_prep.common.progress import log, progress
from data_prep.corpus.absent import with_absent_frames
from data_prep.corpus.bursts import with_bursts
from data_prep.corpus.caps import capped
from data_prep.corpus.cataloguing import in_known_spellings, record_corpus, under_present_names, with_known_boxes
from data_prep.corpus.copies import without_copies
from data_prep.corpus.downloads import download
from data_prep.corpus.listing import ABSENT, CorpusPlan, Listed, list_corpus, read_sources
from data_prep.corpus.people import record_people, without_marked
from data_prep.corpus.reviewed import kept_copies, warn_of_unused_answers, with_answers
from data_prep.detection.detecting import CACHE_FILE, Detecting, OpenDetector, Shot
from data_prep.detection.detections import detections_version, joined
from data_prep.imaging.digests import Digest, digest_images
from data_prep.imaging.duplicates import group_duplicates
from data_prep.imaging.media_files import DamagedImageError, MissingImageError, ReadFailedError, UnreadableImageError
from data_prep.imaging.video import is_video
from data_prep.io.disk_cache import open_cache
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.records import REVIEWED, Record, Skipped, SkipReason
from data_prep.schema.taxonomy import Taxon
from data_prep.schema.times import has_clock
from data_prep.sources.inaturalist_api import list_photos

_PHOTO_LIST = "inaturalist.sqlite"


@dataclass(frozen=True)
class Workspace:
    """The folders and workers that loading a corpus may use."""

    cache: Path
    downloads: Path
    """Folds and ablations share it, although their caches differ."""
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
    scheduler: str | None = None
    """The address of a Dask cluster for the detector."""
    admitted: Callable[[list[Record]], list[Record]] | None = None
    """May skip some bursts before any work is spent on them."""


@dataclass(frozen=True)
class Corpus:
    """The records that can be used, those that were skipped, and a fingerprint of the data."""

    records: list[Record]
    skipped: list[Skipped]
    fingerprint: str
    """Of the labels and the images' bytes. Where the files are, and their times, play no part."""
    taxa: dict[str, Taxon]
    ties: dict[str, str]
    species: list[str] | None = None
    """The classes that need no labelled image. It is None unless the recipe lists some, or has cards."""
    kin: dict[str, str] = field(default_factory=dict)
    """Sites that are or may be another's camera, under a new name or through a copied card."""
    lacks_a_source: bool = False
    """Whether stored crops stand in for a whole source."""


def load_corpus(plan: CorpusPlan, workspace: Workspace) -> Corpus:
    """Read the sources, fetch and check their images, run their detectors, and add what the catalogue knows."""
    assert plan.answers, "only listing can do without a catalogue"
    answers, catalogue = plan.answers, plan.answers.catalogue
    listings = read_sources(plan)
    sources = {name: source for name, (_, source) in plan.named_sources().items() if not source.online}
    formats = {name: listing.format for name, listing in zip(sources, listings, strict=True)}
    cards = [name for name in sources if formats[name] == "cards"]
    detections = {
        name: detections_version(source.detections)
        for name, source in sources.items()
        if source.detections and formats[name] != ABSENT
    }
    listed = list_corpus(plan, listings, workspace.cache)
    records, found, undelivered = _read(listed, plan, workspace)

    answers.recognise((record.content, record.picture) for record in records)
    records = _with_camera_times(records, found)
    records = with_known_boxes(in_known_spellings(records, catalogue), catalogue, detections)
    records, related_sites = without_copies(records, site_spellings(catalogue).values())
    records = _in_bursts(records, found, listed)
    if workspace.admitted:
        records = workspace.admitted(records)
    if workspace.fetch:
        records = _with_detectors_boxes(records, found, plan, workspace)
    record_people(records, answers)
    record_corpus(records, catalogue, cards, detections)

    unread = {name for name, digest in found.items() if digest.problem} | undelivered
    records = _with_kept_frames(records, unread, plan, answers)
    warn_of_unused_answers(answers, {record.picture for record in records})
    records = with_answers(without_marked(records, answers), answers, listed.answered)
    _check_every_source_has_images(records, {name for name in found if found[name].is_missing}, undelivered)

    kept = [record for record in records if not record.skip]
    if not (listed.species or cards or ABSENT in formats.values() or any(record.labels for record in kept)):
        log.warning("No usable image has a label, so nothing can be learned. `fieldtune inspect` shows why.")
    skipped = [Skipped.of(record, record.skip) for record in records if record.skip]
    return Corpus(
        _with_look_alikes_grouped(kept, found),
        skipped,
        _fingerprint(kept, skipped),
        listed.taxa,
        listed.ties,
        listed.species if listed.species or cards else None,
        related_sites | first_names(catalogue),
        ABSENT in formats.values(),
    )


def _read(listed: Listed, plan: CorpusPlan, workspace: Workspace) -> tuple[list[Record], dict[str, Digest], set[str]]:
    """Return the records with their pictures, the digest of each that was read, and those that failed to download."""
    digests_file = workspace.digests or workspace.cache / "digests.sqlite"
    digests = partial(digest_images, cache_file=digests_file, workers=workspace.workers)
    records = listed.records + _online_photos(plan, listed, workspace)
    if plan.caps.per_burst:  # it needs the bursts, and only EXIF may have them
        untimed = [record for record in records if not (record.skip or record.url or record.sequence)]
        found = digests([own for own in untimed if own.domain == "field"])
        records = _in_bursts(_with_camera_times(records, found), found, listed)
    wanted = capped(records, plan.caps)
    records = _downloaded(wanted, workspace)
    undelivered = {record.name for record, asked in zip(records, wanted, strict=True) if record.skip and not asked.skip}
    del wanted

    present = [record for record in records if not record.skip and (workspace.fetch or not record.url)]
    found = _with_earlier_read_errors(digests(present), workspace)
    # The frames of people are read too, for their copies and the times of their bursts.
    people = digests([record for record in records if record.skip is SkipReason.PERSON and not record.url])
    found |= {name: digest for name, digest in people.items() if not digest.problem}
    for place, record in enumerate(records):
        if record.name in found:
            digest = found[record.name]
            records[place] = record._replace(picture=digest.picture, content=digest.content).skipped(digest.problem)
    return records, found, undelivered


def _with_kept_frames(records: list[Record], unread: set[str], plan: CorpusPlan, answers: Answers) -> list[Record]:
    """Add the frames that no source has any longer: the shards' crops, or else the copies that review made."""
    copies = {copy.picture: copy for copy in kept_copies(answers)}
    records = with_absent_frames(records, unread, plan.stored, answers, plan.labels)
    # A copy that was cut before is cut from its file again, so that the data do not change.
    records = [record for record in records if not (record.source == REVIEWED and record.picture in copies)]
    present = {record.picture for record in records}
    records += [copy for copy in copies.values() if copy.picture not in present]
    return under_present_names(in_known_spellings(records, answers.catalogue), answers.catalogue)


def _with_look_alikes_grouped(records: list[Record], found: Mapping[str, Digest]) -> list[Record]:
    def was_looked_at(record: Record) -> bool:
        return record.domain == "clean" and record.name in found and not record.stored

    photos = list(filter(was_looked_at, records))
    grouped = group_duplicates(photos, [found[photo.name].look for photo in photos])
    return [record for record in records if not was_looked_at(record)] + grouped


def _fingerprint(records: Iterable[Record], skipped: list[Skipped]) -> str:
    summary = hashlib.sha256(repr([(item.source, item.file) for item in skipped]).encode())
    for record in records:
        summary.update(repr((record.stated(), record.stored.cut if record.stored else record.content)).encode())
    return summary.hexdigest()[:20]


def _online_photos(plan: CorpusPlan, listed: Listed, workspace: Workspace) -> list[Record]:
    online = [(name, source.online) for name, (_, source) in plan.named_sources().items() if source.online]
    if not (online and workspace.fetch):
        return []
    path = workspace.downloads / _PHOTO_LIST
    if not (workspace.may_start_downloading or path.exists()):
        raise SourceAbsentError(f"The list of iNaturalist's photos is not in {path}, and today's would be another.")
    labels = {
        label for record in listed.records if record.domain == "field" and not record.skip for label in record.labels
    }
    classes = {label: listed.taxa.get(label_key(label), {}) for label in {*labels, *listed.species} if is_animal(label)}
    [(name, request)] = online  # a recipe with two is refused
    return [photo._replace(source=name) for photo in list_photos(request, classes, path)]


def _downloaded(records: list[Record], workspace: Workspace) -> list[Record]:
    if not (urls := [record.url for record in records if record.url and not record.skip]):
        return records
    folder, failed = workspace.downloads, {}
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
    path, records = workspace.downloads / CACHE_FILE, list(records)
    if not (workspace.may_start_downloading or path.exists()):  # another machine's rounding would change the data
        raise SourceAbsentError(f"The detector's boxes are not in {path}. To detect again, delete the run's shards.")
    assert workspace.open_detector, "whoever names a detector brings the means to run it"
    detectors = {name: workspace.open_detector(name) for name in {str(source.detector) for source in sources.values()}}
    with open_cache(path, waits=True) as cache:
        for name, source in sources.items():
            bursts = _bursts_among([place for place in due if records[place].source == name], records)
            shots = ((_shot(records[place], found) for place in burst) for burst in bursts)
            detector = detectors[str(source.detector)]
            detecting = Detecting(detector, cache, progress, workspace.scheduler, on_unreadable=_unless_damaged)
            results = detecting.detect(shots, source.detection_threshold)
            for place, detected in zip(chain.from_iterable(bursts), results, strict=True):
                reason = SkipReason.PERSON if detected.shows_person else None
                records[place] = joined(records[place], detected).skipped(reason)
    return records


def _bursts_among(places: Iterable[int], records: Sequence[Record]) -> list[list[int]]:
    bursts = defaultdict(list)
    for place in sorted(places, key=lambda place: (records[place].time or "", records[place].file)):
        bursts[records[place].burst or records[place].name].append(place)
    return list(bursts.values())


def _shot(record: Record, found: Mapping[str, Digest]) -> Shot:
    return Shot(record.path, (found[record.name].view, found[record.name].content))


def _unless_damaged(path: Path, error: UnreadableImageError) -> None:
    """Stop at a file that was there when it was checked. Going on without its boxes would change the data."""
    if isinstance(error, MissingImageError | ReadFailedError) or not (
        isinstance(error, DamagedImageError) or is_video(path.name)
    ):
        raise UserError(f"{path} is {error} now. Check the disk, and run the same command again: its work is kept.")


def _with_camera_times(records: list[Record], found: dict[str, Digest]) -> list[Record]:
    def timed(record: Record) -> Record:
        if has_clock(record.time) or not (digest := found.get(record.name)) or not digest.time:
            return record
        return record._replace(time=digest.time)

    return list(map(timed, records))


def _in_bursts(records: list[Record], found: dict[str, Digest], listed: Listed) -> list[Record]:
    seconds = {digest.picture: digest.seconds for digest in found.values() if digest.seconds}
    return with_bursts(records, listed.label_folders, seconds)


def _with_earlier_read_errors(found: dict[str, Digest], workspace: Workspace) -> dict[str, Digest]:
    """Keep out the images that a fault kept out when training began, or the data would change under it."""
    failing = {name: digest.problem for name, digest in found.items() if digest.may_pass}
    path = workspace.cache / "unreadable.sqlite"
    if not failing and not path.exists():
        return found
    with open_cache(path) as cache:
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
