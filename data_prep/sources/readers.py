"""The table of readers, with one for each format, and the function that calls them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from data_prep.common.errors import SourceAbsentError, UserError, did_you_mean, name_some
from data_prep.common.progress import log
from data_prep.imaging.media_files import VIDEO_SUFFIXES, suffix_of
from data_prep.io.user_files import is_file, is_folder
from data_prep.schema.labels import common_spellings, is_person
from data_prep.schema.paths import as_text, path_expression
from data_prep.schema.records import Record, SkipReason, frame_labels
from data_prep.sources.box_folders import read_voc, read_yolo
from data_prep.sources.camtrap_dp import read_camtrap_dp
from data_prep.sources.coco import read_coco
from data_prep.sources.darwin_core import read_darwin_core
from data_prep.sources.dialects import DIALECTS
from data_prep.sources.folders import read_cards, read_folders
from data_prep.sources.formats import detect_format, unwrapped
from data_prep.sources.source import Listing, Source
from data_prep.sources.table import read_rows
from data_prep.sources.wildlife_insights import read_wildlife_insights

READERS: dict[str, Callable[[Source], Listing]] = {
    "coco": read_coco,
    "inaturalist-json": read_coco,
    "camtrap-dp": read_camtrap_dp,
    "wildlife-insights": read_wildlife_insights,
    "darwin-core": read_darwin_core,
    "folders": read_folders,
    "cards": read_cards,
    "yolo": read_yolo,
    "voc": read_voc,
    **{name: partial(read_rows, dialect=dialect) for name, dialect in DIALECTS.items()},
}


def read_labels(source: Source) -> Listing:
    """Return a record for each distinct image, in order of name. The images themselves need not be there."""
    if not (is_file(source.path) or is_folder(source.path)):
        raise SourceAbsentError(
            f"{source.path} does not exist. Give the path of a labels file, or of a folder per label."
        )
    if source.format and source.format not in READERS:
        raise UserError(f"'{source.format}' is not a labels format. {did_you_mean(source.format, READERS)}")
    source = unwrapped(source)
    name = source.format or detect_format(source)
    if (source.columns or source.join) and name not in DIALECTS:
        key = "columns" if source.columns else "join"
        raise UserError(f"`{key}` is for a single table, and {source.path} is read as {name}. Remove it.")
    listing = READERS[name](source)
    if not (records := listing.records):
        raise UserError(f"{source.path} lists no images. Check that it is the right file.")
    if listing.columns:
        log.info("The columns of %s are read as: %s.", source.path, describe_columns(listing.columns))
    if source.site_pattern:
        records = _with_sites_from_paths(records, source.site_pattern)
    # A query may hold a secret, and the name is stored in the shards.
    queried = {record.file for record in records if record.url and "?" in record.file}
    if queried and len({file.partition("?")[0] for file in queried}) == len(queried):
        records = [record._replace(file=record.file.partition("?")[0]) if record.url else record for record in records]

    sites = common_spellings(record.site for record in records if record.site)
    of_file: dict[str, Record] = {}
    for record in records:
        if record.site and sites[record.site] != record.site:  # or one camera could land in two splits
            record = record._replace(site=sites[record.site])
        if suffix_of(record.file) in VIDEO_SUFFIXES or suffix_of(record.alias or "") in VIDEO_SUFFIXES:
            record = record._replace(skip=record.skip or SkipReason.VIDEO)
        if not (record.file.isascii() and (record.site or "").isascii()):
            record = _as_text(record)
        if (earlier := of_file.get(record.file)) and earlier.site != record.site and _is_a_persons(earlier, record):
            record = record._replace(file=f"{record.site}/{record.file}")  # exports hide people behind one placeholder
        if (earlier := of_file.setdefault(record.file, record)) is not record:
            of_file[record.file] = _merged(earlier, record, source)
    return replace(listing, records=[of_file[file] for file in sorted(of_file)])


def describe_columns(columns: Mapping[str, Sequence[str]]) -> str:
    """Return which column plays which role, in a line."""
    return "; ".join(f"{role} from {name_some(names, 12)}" for role, names in columns.items())


def _as_text(record: Record) -> Record:
    """Skip an image whose name is in another encoding than the system's, since it could not be stored."""
    file, site = (text and as_text(text) for text in (record.file, record.site))
    if (file, site) == (record.file, record.site):
        return record
    return record._replace(file=str(file), site=site, skip="its name is not valid text: rename it")


def _is_a_persons(*records: Record) -> bool:
    return all(record.site and (record.shows_person or any(map(is_person, record.labels))) for record in records)


def _with_sites_from_paths(records: list[Record], pattern: str) -> list[Record]:
    expression = path_expression(pattern)
    if "site" not in expression.groupindex:
        return records
    matches = (expression.fullmatch(record.file) for record in records)
    placed = [record._replace(site=match and match["site"]) for record, match in zip(records, matches, strict=True)]
    if not any(record.site for record in placed):
        raise UserError(f"The site_pattern '{pattern}' fits no image. Make it fit paths like '{records[0].file}'.")
    return placed


def _merged(first: Record, second: Record, source: Source) -> Record:
    """Two rows about one image, as for two species."""
    if first.site and second.site and first.site != second.site:
        raise UserError(
            f"{source.path} lists {first.file} at two sites, '{first.site}' and '{second.site}'. "
            "Correct one, or give each image's whole path."
        )
    both = [first, second]
    trusted = [record for record in both if not record.by_machine] or both
    labels = frame_labels(label for record in trusted for label in record.labels)
    boxes = (box for record in both for box in record.boxes if box.label is None or box.label in labels)
    return trusted[0]._replace(
        labels=labels,
        boxes=tuple(dict.fromkeys(boxes)),
        site=first.site or second.site,
        time=first.time or second.time,
        shows_person=any(record.shows_person or any(map(is_person, record.labels)) for record in both),
        lost_a_box=first.lost_a_box or second.lost_a_box,
        skip=first.skip or second.skip,
    )
