"""The one writer of Camtrap DP 1.0's media and observations, for `predict` and for `summarise`."""

import csv
import mimetypes
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.imaging.video import is_video
from data_prep.io.pairing import pair_paths
from data_prep.io.storage import atomic, fingerprint
from data_prep.io.text import open_text
from data_prep.io.user_files import is_file, portable
from data_prep.schema.details import AGES, NO_DETAILS, SEXES, Details
from data_prep.schema.labels import BLANK, UNKNOWN, is_person, is_vehicle, label_key
from data_prep.schema.records import Box
from data_prep.schema.taxonomy import Taxon, scientific_name
from trainer.inference.decisions import DETECTOR, LABEL, REVIEW, Decision
from trainer.inference.observation import Observation
from trainer.inference.outputs import ADDED_LATER
from trainer.inference.predictor import Predictor
from trainer.inference.rows import Write, table_writer

OBSERVATIONS, MEDIA = "observations.csv", "media.csv"
_BOX = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
OBSERVATION_COLUMNS = (
    *("observationID", "deploymentID", "mediaID", "eventID", "eventStart", "eventEnd", "observationLevel"),
    *("observationType", "cameraSetupType", "scientificName", "count", "lifeStage", "sex", "behavior", "individualID"),
    *("individualPositionRadius", "individualPositionAngle", "individualSpeed", *_BOX, "classificationMethod"),
    *("classifiedBy", "classificationTimestamp", "classificationProbability", "observationTags", "observationComments"),
)
MEDIA_COLUMNS = (
    *("mediaID", "deploymentID", "captureMethod", "timestamp", "filePath", "filePublic", "fileName", "fileMediatype"),
    *("exifData", "favorite", "mediaComments"),
)
NO_TIME_ZONE = "Camtrap DP needs a time zone, so the cameras' clocks were taken for UTC. Give --utc-offset."
SIGNATURE = "fieldtune: "
PERSON_IN_BURST = {"observationType": "human", "observationComments": "a person is in this burst"}
_ID = re.compile(r"-fieldtune-(?P<picture>[0-9a-f]+)-\d+$")
_OF_THE_MEDIUM = ("deploymentID", "mediaID", "eventID", "eventStart", "eventEnd", "observationLevel", "classifiedBy")


class Sighting(NamedTuple):
    """One row of the observations."""

    decision: Decision
    box: Box | None = None
    comment: str = ""
    details: Details = NO_DETAILS


@dataclass(frozen=True)
class Medium:
    """One file, and what was seen in it."""

    row: Mapping[str, Any]
    """Its row of the media."""
    picture: str
    burst: str
    sightings: Sequence[Sighting]
    """Empty if it could not be classified."""
    classified_by: str
    is_reviewed: bool
    has_person_in_burst: bool
    error: str = ""


def media_row(medium_id: str, deployment: str, file: str, time: datetime, utc_offset: float) -> dict[str, Any]:
    """Return a file's row of the media. `time` is by its camera's clock."""
    name = file.rpartition("/")[2]
    kind, known = "video" if is_video(name) else "image", mimetypes.guess_type(name)[0] or ""
    # The schema forbids two dots in a row and a leading tilde, so they are escaped as in a URL.
    if ".." in file or file.startswith("~"):
        file = quote(file, errors="replace").replace("..", "%2E%2E").replace("~", "%7E")
    return {
        "mediaID": medium_id,
        "deploymentID": deployment,
        "timestamp": zoned(time, utc_offset),
        "filePath": file,
        "filePublic": "false",
        "fileName": name,
        "fileMediatype": known if known.startswith(kind) else f"{kind}/{name.rpartition('.')[2].lower()}",
    }


def zoned(time: datetime, utc_offset: float) -> str:
    """Return a clock's time with its offset from UTC, as the standard writes it."""
    return time.replace(tzinfo=timezone(timedelta(minutes=round(60 * utc_offset)))).isoformat(timespec="seconds")


@contextmanager
def tables_writer(
    folder: Path, taxonomy: Mapping[str, Taxon], classified_at: str = ""
) -> Iterator[Callable[[Medium], None]]:
    """Yield a function that adds a file to the two tables."""
    with (
        table_writer(folder / MEDIA, MEDIA_COLUMNS) as add_medium,
        table_writer(folder / OBSERVATIONS, OBSERVATION_COLUMNS) as add_observation,
    ):

        def write(medium: Medium) -> None:
            add_medium(medium.row)
            shared = {
                "deploymentID": medium.row["deploymentID"],
                "mediaID": medium.row["mediaID"],
                "eventID": medium.burst and fingerprint(medium.burst),
                "eventStart": medium.row["timestamp"],
                "eventEnd": medium.row["timestamp"],
                "observationLevel": "media",
                "classificationMethod": "human" if medium.is_reviewed else medium.classified_by and "machine",
                "classifiedBy": medium.classified_by,
                "classificationTimestamp": classified_at,
            }
            rows = [_observation(sighting, taxonomy) for sighting in medium.sightings]
            rows = rows or [{"observationType": "unclassified", "observationComments": medium.error}]
            if medium.has_person_in_burst and all(row["observationType"] != "human" for row in rows):
                rows.append(PERSON_IN_BURST)
            for number, row in enumerate(rows, start=1):
                add_observation(shared | row | {"observationID": _id(shared["mediaID"], medium.picture, number)})

        yield write


def check_folder(target: Path) -> None:
    """Refuse a folder in which people's own observations would be written over."""
    if target.is_file():
        raise UserError(f"{target} is a file. Give --camtrap-dp a folder.")
    observations = target / OBSERVATIONS
    if observations.is_file():
        with open_text(observations) as file:
            is_ours = all((row.get("classifiedBy") or "").startswith(SIGNATURE) for row in csv.DictReader(file))
    else:
        is_ours = not (target / MEDIA).exists()
    if not is_ours:
        raise UserError(f"{target} holds tables that fieldtune did not write. Give --camtrap-dp another folder.")


@contextmanager
def camtrap_dp_writer(
    target: Path, model: Predictor, images: Path, files: Sequence[str], utc_offset: float | None
) -> Iterator[Write]:
    """Yield a function that adds one observation to the tables."""
    listed, untimed, unzoned = _listed_media(images, files), 0, 0

    def row_of(seen: Observation) -> dict[str, Any]:
        nonlocal untimed, unzoned
        # A camera starts a new folder under DCIM every few thousand frames.
        deployment = re.sub(r"(?i)(^|/)DCIM(/.*)?$", "", seen.file.rpartition("/")[0])
        if seen.time:
            time, comment = datetime.fromisoformat(seen.time), ""
            unzoned += utc_offset is None
        else:
            time = datetime.fromtimestamp(_saved_at(images / seen.file), UTC) + timedelta(hours=utc_offset or 0)
            comment = "The time is the file's, since the image holds none."
            untimed += 1
        deployment = deployment or images.resolve().name or "deployment"
        row = media_row(fingerprint(seen.file), deployment, seen.file, time, utc_offset or 0)
        return row | {"mediaComments": comment}

    with tables_writer(target, model.taxonomy, datetime.now(UTC).isoformat(timespec="seconds")) as add:

        def write(seen: Observation) -> None:
            if not seen.copy_of or seen.file in listed:
                row = listed.get(seen.file) or row_of(seen)
                by = SIGNATURE + ("review" if seen.is_reviewed else model.name)
                facts = by, seen.is_reviewed, seen.person_in_burst, seen.error or ""
                add(Medium(row, seen.picture, seen.burst, _sightings(seen), *facts))

        yield write
    if unzoned:
        log.warning(NO_TIME_ZONE)
    if untimed:
        log.warning("%d images hold no time, so Camtrap DP has their files' times; mediaComments says which.", untimed)


def _id(medium: str, picture: str, number: int | str) -> str:
    """Return an id that holds the picture, by which a person who is found later is marked in the package."""
    return "-".join(filter(None, [medium, "fieldtune", picture, str(number)]))


def mark_people(folder: Path, people: Collection[str]) -> None:
    """Add a human observation to each medium of a finished package that has one of these pictures, and lacks one."""
    path = folder / OBSERVATIONS
    if not path.is_file():
        return
    unmarked, marked = {}, set()
    with open_text(path) as file:
        reader = csv.DictReader(file)
        for row in reader:
            known = _ID.search(row.get("observationID") or "")
            if row.get("observationType") == "human":
                marked.add(row.get("mediaID"))
            elif known and known["picture"] in people:
                name = _id(row["mediaID"], known["picture"], ADDED_LATER)
                shared = {column: row.get(column) for column in _OF_THE_MEDIUM}
                unmarked[row["mediaID"]] = shared | PERSON_IN_BURST | {"observationID": name}
        columns = reader.fieldnames or ()
    rows = [row for medium, row in unmarked.items() if medium not in marked]
    if rows:
        with atomic(path) as partial:
            partial.write_bytes(path.read_bytes().rstrip(b"\r\n") + b"\n")
            with partial.open("a", encoding="utf-8", newline="") as added:
                csv.DictWriter(added, columns, extrasaction="ignore", lineterminator="\n").writerows(rows)


def _sightings(seen: Observation) -> list[Sighting]:
    if seen.error:
        return []
    others = [Sighting(Decision(str(box.label), DETECTOR, box.confidence), box) for box in seen.other_boxes]
    if others and seen.detected.answer and not (seen.needs_review or seen.is_reviewed):
        return others
    animals = [
        Sighting(
            decision,
            box,
            "" if decision.level in (LABEL, DETECTOR) else seen.review_reason,
            seen.details.get(decision.name, NO_DETAILS),
        )
        for decision, box in seen.decided_boxes()
    ]
    return animals + others


def _observation(sighting: Sighting, taxonomy: Mapping[str, Taxon]) -> dict[str, Any]:
    (name, level, confidence), box, comment, details = sighting
    row: dict[str, Any] = {"classificationProbability": confidence, "observationComments": comment}
    if box:
        row |= dict(zip(_BOX, box.rect, strict=True))
    if level == REVIEW:
        return row | {"observationType": "unknown", "observationTags": REVIEW}
    if name in (BLANK, UNKNOWN):
        return row | {"observationType": name}
    if is_person(name) or is_vehicle(name):
        return row | {"observationType": "human" if is_person(name) else "vehicle"}
    # A label is no scientific name, so without a taxonomy it stands in the tags.
    taxon = scientific_name(taxonomy.get(label_key(name), {})) if level == LABEL else name
    tags = [f"{level}:{name}"]
    for column, word, usual in (("sex", details.sex, SEXES), ("lifeStage", details.age, AGES)):
        if word in usual:
            row[column] = word
        elif word:  # the standard has no such value
            tags.append(f"{column}:{word}")
    row |= {"count": details.count or (box and 1), "observationTags": " | ".join(tags)}
    return row | {"observationType": "animal", "scientificName": taxon}


def _listed_media(images: Path, files: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Images that belong to a package keep its ids and times, so that the observations can be added to it."""
    packages = (folder for folder in (images, images.absolute().parent) if is_file(folder / "datapackage.json"))
    if (table := next((folder / MEDIA for folder in packages if is_file(folder / MEDIA)), None)) is None:
        return {}
    with open_text(table) as file:
        needed = ("mediaID", "deploymentID", "timestamp", "filePath")
        rows = {portable(row["filePath"]): row for row in csv.DictReader(file) if all(map(row.get, needed))}
    pairs = pair_paths(files, rows, images.resolve().as_posix())
    return {ours: rows[theirs] for ours, theirs in pairs.theirs.items() if ours not in pairs.doubtful}


def _saved_at(path: Path) -> float:
    """Of the zip, for an image inside one."""
    return next(place for place in (path, *path.absolute().parents) if place.exists()).stat().st_mtime
