"""The reader of Wildlife Insights exports."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

from data_prep.common.caveats import Faults, caveat
from data_prep.common.errors import UserError, name_some
from data_prep.io.tables import Row, Table, is_true
from data_prep.io.user_files import children, is_file, is_folder, portable
from data_prep.schema.labels import BLANK, label_key, parse_label
from data_prep.schema.records import Box, Record, Rect, frame_labels
from data_prep.schema.taxonomy import RANKS, Taxon, make_taxon, scientific_name
from data_prep.schema.times import iso_times
from data_prep.sources.cells import BoxFaults, rect_of
from data_prep.sources.locating import located
from data_prep.sources.places import Place, one_name_for_each_place
from data_prep.sources.source import Listing, Source

_NAMES = (*RANKS[2:], "common_name")
_IDENTIFICATION = ("is_blank", "identified_by", *_NAMES, "license")
_IMAGE = ("project_id", "location", "filename", "image_id", "sequence_id", "timestamp", "bounding_boxes")
_IMAGES_TABLE = re.compile(r"images.*\.(csv(\.gz)?|xlsx)", re.IGNORECASE)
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
    for path in _images_tables(source.path, folder, of_sequence, places):
        columns = (*_IMAGE, *_IDENTIFICATION)
        stamps = [(line, row["timestamp"]) for line, row in Table(path, columns).rows(["deployment_id"], ["timestamp"])]
        lines = [f"line {line}" for line, _ in stamps]
        times = iso_times([time for _, time in stamps], source.day_first, path, lines.__getitem__)
        boxes, bad_rows = BoxFaults(), Faults()
        for row, time, line in zip(_rows(path, ["deployment_id"], columns), times, lines, strict=True):
            deployment, for_burst = row["deployment_id"], of_sequence.get((row["deployment_id"], row["sequence_id"]))
            if not (row["location"] or row["filename"]):
                bad_rows.add(line, "it has neither `location` nor `filename`")
                continue
            if deployment not in places:
                unplaced.add(deployment)
            alias = f"{deployment}/{portable(row['filename'])}"
            rects = (boxes.read(line, partial(_rect, numbers)) for numbers in _BOX.findall(row["bounding_boxes"]))
            own_boxes = tuple(Box(rect, origin="detector") for rect in rects if rect)
            for identification in for_burst or [row]:
                label, taxon = _identified(identification["is_blank"], *(identification[name] for name in _NAMES))
                taxa.setdefault(label or "", taxon)
                record = Record(
                    _file(row, alias, line),
                    folder,
                    labels=frame_labels([label]),
                    label_level="sequence" if for_burst else "image",
                    boxes=own_boxes,
                    site=places.get(deployment) or deployment,
                    sequence=row["sequence_id"] or None,
                    time=time,
                    alias=alias,
                    licence=row["license"] or identification["license"] or None,
                    by_machine=label_key(identification["identified_by"]) == "computer vision",
                )
                records.append(record)
        bad_rows.report(path, "row(s) that cannot be used", "Correct them, or delete them.", is_fatal=not records)
        boxes.report(path)
    if unplaced:
        caveat(
            f"No deployments.csv in {folder} gives the place of {name_some(sorted(unplaced), 3)}, so each counts as a "
            "site of its own. If some share a place, that flatters the scores: add the file."
        )
    layouts = [
        lambda record: record.file.partition("/")[2],
        lambda record: record.file.rpartition("/")[2],
        lambda record: record.alias,
        lambda record: f"{record.site}/{record.alias.rpartition('/')[2]}",
        lambda record: record.alias.rpartition("/")[2],
    ]
    return Listing("wildlife-insights", located(records, source, layouts), taxa)


def _file(row: Row, alias: str, line: str) -> str:
    location = row["location"]
    if location.count("://") > 1:  # every hidden image of a person has the same placeholder
        return f"{row['deployment_id']}/{row['image_id'] or line} (hidden)"
    if location.startswith("gs://"):  # without its bucket, this is the path that `gsutil cp -r` gives the image
        return location.split("/", 3)[-1]
    # Newer exports link to a page behind a login, which is no use for downloading.
    return alias if not location or ("://" in location and row["filename"]) else portable(location)


def _rows(path: Path, required: list[str], optional: tuple[str, ...]) -> Iterator[Row]:
    return (row for _, row in Table(path, [*required, *optional]).rows(required, optional))


def _places(path: Path) -> dict[str, str]:
    rows = _rows(path, ["deployment_id"], ("placename", "latitude", "longitude")) if is_file(path) else ()
    places = {
        row["deployment_id"]: Place(
            row["placename"] or row["deployment_id"], bool(row["placename"]), row["latitude"], row["longitude"]
        )
        for row in rows
    }
    same = one_name_for_each_place(places.values(), path)
    return {deployment: same.get(place.name, place.name) for deployment, place in places.items()}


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


@lru_cache(maxsize=2**14)
def _identified(is_blank: str, *cells: str) -> tuple[str | None, Taxon]:
    names = dict(zip(_NAMES, cells, strict=True))
    taxon = make_taxon({key: name for key, name in names.items() if parse_label(name)})
    label = parse_label(names["common_name"] or scientific_name(taxon))
    # Some blanks say so only in their name.
    return (BLANK, {}) if is_true(is_blank) or label == BLANK else (label, taxon)


def _rect(numbers: str) -> Rect:
    try:
        top, left, bottom, right = map(float, numbers.split(","))
    except ValueError as error:
        raise ValueError("a detectionBox is not four numbers") from error
    return rect_of(left, top, right - left, bottom - top)
