"""The reader of Camtrap DP 1.x and 0.1.6: https://camtrap-dp.tdwg.org."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from data_prep.common.caveats import Faults, caveat
from data_prep.common.errors import UserError, name_some
from data_prep.io.tables import Row, Table, is_true, to_number
from data_prep.io.text import read_json
from data_prep.io.user_files import is_file, is_folder, portable
from data_prep.io.web import is_url
from data_prep.schema.bursts import instant
from data_prep.schema.labels import BLANK, PERSON, VEHICLE, is_person, parse_label
from data_prep.schema.records import Box, Record, SkipReason, frame_labels
from data_prep.schema.taxonomy import Taxon, make_taxon
from data_prep.schema.times import has_zone, iso_times
from data_prep.sources.cells import BoxFaults, media_reason, rect_in
from data_prep.sources.locating import located
from data_prep.sources.places import Place, one_name_for_each_place
from data_prep.sources.source import Listing, Source

_BOX = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
_DEPLOYMENT = ("locationID", "locationName", "latitude", "longitude")
_MEDIA = ("captureMethod", "sequenceID", "timestamp", "filePublic", "fileName", "fileMediatype")
_OBSERVATION = (
    *("mediaID", "sequenceID", "eventID", "eventStart", "eventEnd", "observationLevel", "scientificName"),
    *("classificationMethod", "classificationProbability", "cameraSetupType", "observationTags", "cameraSetup", *_BOX),
)
_LABEL_OF_TYPE = {"blank": BLANK, "human": PERSON, "vehicle": VEHICLE}


def read_camtrap_dp(source: Source) -> Listing:
    """Read a package's media, with their deployments and observations."""
    folder = source.path if is_folder(source.path) else source.path.parent
    package = _Package(folder, source.path if source.path.suffix == ".json" else folder / "datapackage.json")
    sites = _sites(list(package.rows("deployments", ["deploymentID"], _DEPLOYMENT)), source.path)
    media = list(package.rows("media", ["mediaID", "deploymentID", "filePath"], _MEDIA))
    observations = list(package.rows("observations", ["deploymentID", "observationType"], _OBSERVATION))
    events, own_of = [], defaultdict(list)
    for row in observations:
        if _is_for_event(row):
            events.append(row)
        else:
            own_of[row["mediaID"]].append(row)
    times, events_of = _join_events(media, events, source)

    records, boxes = [], BoxFaults()
    for row, time, covering in zip(media, times, events_of, strict=True):
        file = portable(row["filePath"]) or row["mediaID"]
        is_private = is_url(file) and row["filePublic"] and not is_true(row["filePublic"])
        frame = Record(
            file,
            folder,
            site=sites.get(row["deploymentID"]) or row["deploymentID"],
            sequence=row["sequenceID"] or next((event["eventID"] or None for event in covering), None),
            time=time,
            url=file if is_url(file) else None,
            alias=f"{row['deploymentID']}/{row['fileName']}" if row["fileName"] else None,
            licence=package.media_licence,
            credit=package.credit,
            skip=media_reason(row["fileMediatype"]) or (SkipReason.NOT_PUBLIC if is_private else None),
        )
        records.append(_observed(frame, own_of.get(row["mediaID"], []), covering, boxes))
    boxes.report(source.path)
    layouts = [lambda record: record.alias or "", lambda record: (record.alias or "").rpartition("/")[2]]
    # A private image that is on disk needs no download.
    records = [
        record._replace(skip=None) if record.skip is SkipReason.NOT_PUBLIC and not record.url else record
        for record in located(records, source, layouts)
    ]
    stated = package.taxa()
    names = {row["scientificName"] for row in observations}
    taxa = {label: stated.get(name) or make_taxon({}, name) for name in names if (label := parse_label(name))}
    return Listing("camtrap-dp", records, taxa)


class _Package:
    def __init__(self, folder: Path, descriptor: Path) -> None:
        self._folder = folder
        self._content = read_json(descriptor) if is_file(descriptor) else {}
        if not isinstance(self._content, dict):
            raise UserError(f"{descriptor} does not describe a Camtrap DP. Export the package again.")
        licence = next((item for item in self._list("licenses") if item.get("scope") == "media"), {})
        self.media_licence = str(licence.get("name") or licence.get("path") or "") or None
        holders = [item.get("title") for item in self._list("contributors") if item.get("role") == "rightsHolder"]
        self.credit = ", ".join(map(str, holders)) or str(self._content.get("rightsHolder") or "") or None

    def rows(self, name: str, required: list[str], optional: tuple[str, ...]) -> Iterator[Row]:
        stated = next((item.get("path") for item in self._list("resources") if item.get("name") == name), None)
        for part in stated if isinstance(stated, list) else [stated or f"{name}.csv"]:
            # The standard allows an address, and forbids a path that leaves the package.
            file = portable(str(part))
            is_inside = not (is_url(file) or file.startswith("/") or ".." in file.split("/"))
            path = self._folder / (file if is_inside else f"{name}.csv")
            path = next(filter(is_file, [path, path.with_name(f"{path.name}.gz")]), path)
            if not is_file(path):
                raise UserError(f"The Camtrap DP's {name} table is missing: it should be at {path}. Put it there.")
            for line, row in Table(path, [*required, *optional]).rows(required, optional):
                row["place"] = f"{path.name}, line {line}"
                yield row

    def taxa(self) -> dict[str, Taxon]:
        taxa = {}
        for item in self._list("taxonomic"):
            name, common = str(item.get("scientificName") or ""), item.get("vernacularNames")
            english = common.get("eng") or common.get("en") if isinstance(common, dict) else None
            taxa[name] = make_taxon(item | {"common_name": english}, name, str(item.get("taxonRank") or ""))
        return taxa

    def _list(self, key: str) -> list[dict[str, Any]]:
        items = self._content.get(key)
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _sites(deployments: list[Row], path: Path) -> dict[str, str]:
    """Return each deployment's site."""
    places = {
        row["deploymentID"]: Place(named or row["deploymentID"], bool(named), row["latitude"], row["longitude"])
        for row in deployments
        for named in [row["locationID"] or row["locationName"]]
    }
    if unplaced := [name for name, place in places.items() if not (place.is_a_site or place.latitude)]:
        caveat(
            f"{path} gives neither a location nor coordinates for {name_some(unplaced, 3)}, so each counts as a site "
            "of its own. If some share a place, that flatters the scores: give them one locationID."
        )
    same = one_name_for_each_place(places.values(), path)
    return {deployment: same.get(place.name, place.name) for deployment, place in places.items()}


def _is_for_event(row: Row) -> bool:
    level = row["observationLevel"].lower()
    return level == "event" if level else not row["mediaID"]


def _join_events(media: list[Row], events: list[Row], source: Source) -> tuple[list[str | None], list[list[Row]]]:
    """Each image's time, and the events that it is in: by `sequenceID` in 0.1.6, by deployment and time in 1.x."""
    by_time = [event for event in events if not event["sequenceID"] and event["eventStart"]]
    bounds = [text for event in by_time for text in (event["eventStart"], event["eventEnd"] or event["eventStart"])]
    places = [row["place"] for row in media] + [event["place"] for event in by_time for _ in range(2)]
    texts = [row["timestamp"] for row in media] + bounds
    parsed = iso_times(texts, source.day_first, source.path, places.__getitem__, bool(by_time))
    if by_time:
        parsed = _with_zones_alike(parsed, places, source.path)
    times, edges = parsed[: len(media)], parsed[len(media) :]
    of_sequence = defaultdict(list)
    for event in events:
        if event["sequenceID"]:
            of_sequence[event["deploymentID"], event["sequenceID"]].append(event)
    events_of = [list(of_sequence.get((row["deploymentID"], row["sequenceID"]), ())) for row in media]
    timelines = defaultdict(list)
    for number, (row, time) in enumerate(zip(media, times, strict=True)):
        if time:
            timelines[row["deploymentID"]].append((instant(time), number))
    for timeline in timelines.values():
        timeline.sort()
    spans = {}
    for event, start, end in zip(by_time, edges[::2], edges[1::2], strict=True):
        if start and end:
            timeline, first, last = timelines[event["deploymentID"]], instant(start), instant(end)
            spans[event["place"]] = last - first
            for _, number in timeline[bisect_left(timeline, (first, -1)) : bisect_right(timeline, (last, len(media)))]:
                events_of[number].append(event)
    for number, row in enumerate(media):
        # A time-lapse frame has an event of its own, which may fall inside that of a passing animal.
        if row["captureMethod"].replace(" ", "").lower() == "timelapse":
            own = [event for event in events_of[number] if spans.get(event["place"]) == 0]
            events_of[number] = own or events_of[number]
    if events and not any(events_of):
        caveat(f"No event in {source.path} covers any image. Check that their times or sequences agree.")
    return times, events_of


def _with_zones_alike(times: list[str | None], places: list[str], path: Path) -> list[str | None]:
    """Drop a few times that lack a zone where the rest have one, or the other way round. They cannot be compared."""
    kinds = Counter(has_zone(time) for time in times if time)
    if len(kinds) < 2:
        return times
    odd, is_usual = Faults(), kinds[True] >= kinds[False]
    for time, place in zip(times, places, strict=True):
        if time and has_zone(time) != is_usual:
            odd.add(
                place, "some times have a time zone and some have none, so events cannot be matched to their images"
            )
    remedy = "Export it again, or give every time its zone, as in 2024-05-31T18:30:00+02:00."
    odd.report(path, "time(s) unlike the rest", remedy, is_fatal=min(kinds.values()) > kinds.total() / 4)
    return [time if time and has_zone(time) == is_usual else None for time in times]


def _observed(frame: Record, own: list[Row], events: list[Row], faults: BoxFaults) -> Record:
    """Take one level of observations, since both describe the same animals: a person's first, then the image's."""
    # `unclassified` says only that nobody has looked.
    looked = [[row for row in rows if row["observationType"].lower() != "unclassified"] for rows in (own, events)]
    reviewed = [[row for row in rows if not _is_by_machine(row)] for rows in looked]
    chosen = next(filter(None, reviewed + looked), [])
    boxes = [box for row in chosen if (box := _box(row, faults, _label(row)))]
    if not boxes:  # a model's box says where an animal is, even if its name is not to be trusted
        boxes = [box for row in own if _is_by_machine(row) and row not in chosen and (box := _box(row, faults, None))]
    return frame._replace(
        labels=frame_labels(map(_label, chosen)),
        label_level="sequence" if chosen and _is_for_event(chosen[0]) else "image",
        boxes=tuple(boxes),
        by_machine=bool(chosen) and _is_by_machine(chosen[0]),
        shows_person=any(map(_shows_person, own + events)),
    )


def _shows_person(row: Row) -> bool:
    """Frames of a camera's set-up or calibration show the field staff."""
    return bool(row["cameraSetupType"]) or is_true(row["cameraSetup"]) or is_person(_label(row) or "")


def _is_by_machine(row: Row) -> bool:
    return row["classificationMethod"].lower() == "machine"


def _label(row: Row) -> str | None:
    # fieldtune writes a class without a taxon as a tag.
    tagged = re.search(r"(?:^|\|)\s*label:([^|]*)", row["observationTags"])
    named = parse_label(row["scientificName"]) or (parse_label(tagged[1]) if tagged else None)
    return _LABEL_OF_TYPE.get(row["observationType"].lower()) or named


def _box(row: Row, faults: BoxFaults, label: str | None) -> Box | None:
    if _is_for_event(row) or _label(row) == BLANK:
        return None
    if not (rect := faults.read(row["place"], partial(rect_in, row, _BOX))):
        return None
    origin = "detector" if _is_by_machine(row) else "labels"
    try:
        return Box(rect, label, to_number(row["classificationProbability"]), origin)
    except ValueError:
        return Box(rect, label, None, origin)
