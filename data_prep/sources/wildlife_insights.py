"""The reader of Wildlife Insights exports."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.io.tables import Row, Table, is_true
from data_prep.io.user_files import children, is_file, is_folder, portable
from data_prep.schema.labels import BLANK, label_key, parse_label
from data_prep.schema.records import Box, Record, clipped, frame_labels
from data_prep.schema.taxonomy import RANKS, Taxon, make_taxon, scientific_name
from data_prep.schema.times import iso_times
from data_prep.sources.locating import located
from data_prep.sources.source import Listing, Source

_IDENTIFICATION = ("is_blank", "identified_by", *RANKS[2:], "common_name", "license")
_IMAGE = ("project_id", "location", "filename", "image_id", "sequence_id", "timestamp", "bounding_boxes")
_IMAGES_TABLE = re.compile(r"images.*\.(csv|xlsx)", re.IGNORECASE)
_BOX = re.compile(r"detectionBox\W*?\[([^\]]*)\]")


def read_wildlife_insights(source: Source) -> Listing:
    """Read an export. Image projects label each image, and sequence projects label each burst."""
    folder = source.path if is_folder(source.path) else source.path.parent
    places = _places(folder / "deployments.csv")
    of_sequence = defaultdict(list)
    if is_file(folder / "sequences.csv"):
        for row in _rows(folder / "sequences.csv", ["deployment_id", "sequence_id"], _IDENTIFICATION):
            of_sequence[row["deployment_id"], row["sequence_id"]].append(row)

    records, taxa, unplaced = [], dict[str, Taxon](), set()
    labels_seen: dict[tuple[str, ...], str | None] = {}

    def label_of(row: Row) -> str | None:
        if (key := tuple(row[name] for name in _IDENTIFICATION)) not in labels_seen:
            label, taxon = _identified(row)
            labels_seen[key] = label
            taxa.setdefault(label or "", taxon)
        return labels_seen[key]

    for path in _images_tables(source.path, folder, of_sequence, places):
        columns = (*_IMAGE, *_IDENTIFICATION)
        times = iso_times(
            [row["timestamp"] for row in _rows(path, ["deployment_id"], ("timestamp",))], source.day_first, path
        )
        for row, time in zip(_rows(path, ["deployment_id"], columns), times, strict=True):
            deployment, for_burst = row["deployment_id"], of_sequence.get((row["deployment_id"], row["sequence_id"]))
            if not (row["location"] or row["filename"]):
                raise UserError(f"{path} has a row without `location` or `filename`. Fill it in, or delete the row.")
            if deployment not in places:
                unplaced.add(deployment)
            alias = f"{deployment}/{portable(row['filename'])}"
            records += [
                Record(
                    # Without its bucket, this is the path that `gsutil cp -r` gives the image.
                    row["location"].split("/", 3)[-1] if row["location"].startswith("gs://") else _link(row) or alias,
                    folder,
                    labels=frame_labels([label_of(identification)]),
                    label_level="sequence" if for_burst else "image",
                    boxes=_boxes(row, path),
                    site=places.get(deployment) or deployment,
                    sequence=row["sequence_id"] or None,
                    time=time,
                    alias=alias,
                    licence=row["license"] or identification["license"] or None,
                    by_machine=label_key(identification["identified_by"]) == "computer vision",
                )
                for identification in for_burst or [row]
            ]
    if unplaced:
        log.warning(
            "No deployments.csv in %s gives the place of %s, so each counts as a site of its own. "
            "If some share a place, that flatters the scores: add the file.",
            folder,
            name_some(sorted(unplaced), 3),
        )
    layouts = [
        lambda record: record.file.partition("/")[2],
        lambda record: record.file.rpartition("/")[2],
        lambda record: record.alias,
        lambda record: f"{record.site}/{record.alias.rpartition('/')[2]}",
        lambda record: record.alias.rpartition("/")[2],
    ]
    return Listing("wildlife-insights", located(records, source, layouts), taxa)


def _link(row: Row) -> str:
    """Newer exports link to a page behind a login, which is no use for downloading."""
    return "" if "://" in row["location"] and row["filename"] else portable(row["location"])


def _rows(path: Path, required: list[str], optional: tuple[str, ...]) -> Iterator[Row]:
    return (row for _, row in Table(path, [*required, *optional]).rows(required, optional))


def _places(path: Path) -> dict[str, str]:
    rows = _rows(path, ["deployment_id"], ("placename",)) if is_file(path) else ()
    return {row["deployment_id"]: row["placename"] for row in rows}


def _images_tables(
    given: Path, folder: Path, of_sequence: dict[tuple[str, str], list[Row]], places: dict[str, str]
) -> list[Path]:
    if given != folder and Table(given, _IMAGE).first_of("location", "filename"):
        return [given]
    if tables := [path for path in children(folder) if _IMAGES_TABLE.fullmatch(path.name)]:
        return tables
    sites = {places.get(deployment) or deployment for deployment, _ in of_sequence}
    held = f"It labels {len(of_sequence):,} sequences at {len(sites)} sites, but nothing says which images they are. "
    raise UserError(
        f"The Wildlife Insights export in {folder} lacks its images table (images.csv, or images_<project id>.csv). "
        f"{held if of_sequence else ''}Download the export again, and keep that file beside the others."
    )


def _identified(row: Row) -> tuple[str | None, Taxon]:
    taxon = make_taxon({name: row[name] for name in (*RANKS[2:], "common_name") if parse_label(row[name])})
    label = parse_label(row["common_name"] or scientific_name(taxon))
    # Some blanks say so only in their name.
    return (BLANK, {}) if is_true(row["is_blank"]) or label == BLANK else (label, taxon)


def _boxes(row: Row, path: Path) -> tuple[Box, ...]:
    try:
        corners = [map(float, numbers.split(",")) for numbers in _BOX.findall(row["bounding_boxes"])]
        rects = [clipped(left, top, right - left, bottom - top) for top, left, bottom, right in corners]
    except ValueError as error:
        raise UserError(f"{path}: a detectionBox of {row['filename']} is not four numbers. Correct it.") from error
    return tuple(Box(rect, origin="detector") for rect in rects if rect)
