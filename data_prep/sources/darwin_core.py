"""The reader of Darwin Core: a GBIF download, or a publisher's pair of occurrence and media tables."""

import re
from collections.abc import Iterator
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.io.tables import TABLE_SUFFIXES, Row, Table, column_key
from data_prep.io.user_files import children, is_folder, portable
from data_prep.io.web import is_url
from data_prep.schema.labels import parse_label
from data_prep.schema.records import Record, frame_labels
from data_prep.schema.taxonomy import RANKS, Taxon, make_taxon, scientific_name
from data_prep.schema.times import iso_times
from data_prep.sources.cells import media_reason
from data_prep.sources.locating import located
from data_prep.sources.source import Listing, Source

OCCURRENCES = re.compile(r"(dwc_)?occurrences?\.\w+", re.IGNORECASE)
_MEDIA = re.compile(r"(dwc_)?(multimedia|audubon|audiovisual|media|images?)\.\w+", re.IGNORECASE)
_KEYS = ("gbifID", "occurrenceID", "coreid", "id")
_OCCURRENCE = (
    *("basisOfRecord", *RANKS, "specificEpithet", "scientificName", "taxonRank", "vernacularName"),
    *("locationID", "eventID", "license", "rightsHolder", "associatedMedia"),
)
_ADDRESS, _TYPE = ("accessURI", "ac:accessURI", "identifier"), ("type", "dc:type", "format", "dc:format")
_LICENCE, _CREDIT = ("license", "dcterms:rights", "rights"), ("creator", "dc:creator", "rightsHolder")
_TIME = ("CreateDate", "xmp:CreateDate", "created")
_MEDIUM = (*_ADDRESS, *_TYPE, *_LICENCE, *_CREDIT, *_TIME)


def read_darwin_core(source: Source) -> Listing:
    """Read each image, with the taxon of its occurrence."""
    folder = source.path if is_folder(source.path) else source.path.parent
    is_table = source.path.suffix.lower() in TABLE_SUFFIXES
    given = source.path if is_table and _open(source.path).first_of("basisOfRecord", "scientificName") else None
    if not (core_path := given or _find(folder, OCCURRENCES)):
        raise UserError(f"{folder} has no occurrence table, such as occurrence.txt. Give the whole archive.")
    media_path = source.path if is_table and not given else _find(folder, _MEDIA)
    core, media = _open(core_path), media_path and _open(media_path)
    shared = next((key for key in _KEYS if core.has(key) and (not media or media.has(key))), None)
    core_key = shared or core.first_of("id") or "occurrenceID"
    occurrences = {row[core_key]: row for _, row in core.rows([core_key], _OCCURRENCE)}
    if not media and not core.has("associatedMedia"):
        raise UserError(
            f"{core_path} has no table of images beside it, such as multimedia.txt. "
            "At GBIF, choose the Darwin Core Archive download, not the simple one."
        )
    pairs = list(_joined(media, shared or "coreid", occurrences) if media else _associated(occurrences))
    texts = [_first(medium, _TIME) for _, medium in pairs]
    times = iso_times(texts, source.day_first, core_path, lambda number: f"occurrence {pairs[number][0]}")

    records, taxa = [], {}
    for (key, medium), time in zip(pairs, times, strict=True):
        occurrence = occurrences[key]
        taxon, basis = _taxon(occurrence), column_key(occurrence["basisOfRecord"])
        is_specimen = basis.endswith("specimen") or basis.startswith("material")
        label = None if is_specimen else parse_label(scientific_name(taxon) or occurrence["scientificName"])
        taxa[label or ""] = taxon
        address = portable(_first(medium, _ADDRESS))
        reason = "specimen" if is_specimen else media_reason(_first(medium, _TYPE))
        records.append(
            Record(
                address or f"{key} (no address)",
                folder,
                labels=frame_labels([label]),
                label_level="sequence" if basis == "machineobservation" else "image",
                site=occurrence["locationID"] or None,
                sequence=occurrence["eventID"] or None,
                observation=occurrence["eventID"] if basis == "machineobservation" and occurrence["eventID"] else key,
                time=time,
                url=address if is_url(address) else None,
                licence=_first(medium, _LICENCE) or occurrence["license"] or None,
                credit=_first(medium, _CREDIT) or occurrence["rightsHolder"] or None,
                skip=reason or (None if address else "no address"),
            )
        )
    return Listing("darwin-core", located(records, source), taxa)


def _open(path: Path) -> Table:
    # GBIF does not quote, so a remark that opens with a quotation mark would swallow the rows after it.
    return Table(path, (*_KEYS, *_OCCURRENCE, *_MEDIUM), quoted_tabs=False)


def _find(folder: Path, name: re.Pattern[str]) -> Path | None:
    tables = (path for path in children(folder) if path.suffix.lower() in TABLE_SUFFIXES)
    return next((path for path in tables if name.fullmatch(path.name)), None)


def _joined(media: Table, key: str, occurrences: dict[str, Row]) -> Iterator[tuple[str, Row]]:
    for line, row in media.rows([key], _MEDIUM):
        if row[key] not in occurrences:
            raise UserError(
                f"{media.path}, line {line}: no occurrence has the {key} '{row[key]}'. "
                "Use the tables of one download, and do not let a spreadsheet round their ids."
            )
        yield row[key], row


def _associated(occurrences: dict[str, Row]) -> Iterator[tuple[str, Row]]:
    for key, occurrence in occurrences.items():
        for address in filter(str.strip, occurrence["associatedMedia"].split("|")):
            yield key, dict.fromkeys(_MEDIUM, "") | {"identifier": address}


def _taxon(row: Row) -> Taxon:
    """GBIF's `species` is the accepted name. `scientificName` may be a synonym or a subspecies, with its author."""
    names = row | {"species": row["species"] or row["specificEpithet"], "common_name": row["vernacularName"]}
    return make_taxon(names, "" if row["species"] else row["scientificName"], row["taxonRank"])


def _first(row: Row, names: tuple[str, ...]) -> str:
    return next((row[name] for name in names if row[name]), "")
