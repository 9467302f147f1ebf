"""Observations as the observations and media tables of Camtrap DP 1.0."""

import csv
import mimetypes
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any
from urllib.parse import quote

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.imaging.video import is_video
from data_prep.io.pairing import pair_paths
from data_prep.io.storage import atomic, fingerprint
from data_prep.io.text import open_text
from data_prep.io.user_files import is_file, portable
from data_prep.schema.labels import BLANK, UNKNOWN, is_person, is_vehicle, label_key
from data_prep.schema.records import Box
from data_prep.schema.taxonomy import scientific_name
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
SIGNATURE = "fieldtune: "
PERSON_IN_BURST = {"observationType": "human", "observationComments": "a person is in this burst"}
_ID = re.compile(r"-fieldtune-(?P<picture>[0-9a-f]+)-\d+$")
_OF_THE_MEDIUM = ("deploymentID", "mediaID", "eventID", "eventStart", "eventEnd", "observationLevel", "classifiedBy")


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
    zone, listed = timezone(timedelta(minutes=round(60 * (utc_offset or 0)))), _listed_media(images, files)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    untimed = unzoned = 0

    def medium_of(observation: Observation) -> dict[str, Any]:
        nonlocal untimed, unzoned
        untimed, unzoned = untimed + (not observation.time), unzoned + (bool(observation.time) and utc_offset is None)
        if observation.time:
            taken = datetime.fromisoformat(observation.time).replace(tzinfo=zone)
        else:
            taken = datetime.fromtimestamp(_saved_at(images / observation.file), zone)
        folder, _, name = observation.file.rpartition("/")
        return {
            "mediaID": fingerprint(observation.file),
            # A camera starts a new folder under DCIM every few thousand frames.
            "deploymentID": re.sub(r"(?i)(^|/)DCIM(/.*)?$", "", folder) or images.resolve().name or "deployment",
            "timestamp": taken.isoformat(timespec="seconds"),
            "filePath": file_path(observation.file),
            "filePublic": "false",
            "fileName": name,
            "fileMediatype": media_type(name),
            "mediaComments": "" if observation.time else "The time is the file's, since the image holds none.",
        }

    with (
        table_writer(target / MEDIA, MEDIA_COLUMNS) as add_medium,
        table_writer(target / OBSERVATIONS, OBSERVATION_COLUMNS) as add_observation,
    ):

        def write(observation: Observation) -> None:
            if observation.copy_of and observation.file not in listed:
                return
            medium = listed.get(observation.file) or medium_of(observation)
            add_medium(medium)
            shared = {
                "deploymentID": medium["deploymentID"],
                "mediaID": medium["mediaID"],
                "eventID": fingerprint(observation.burst),
                "eventStart": medium["timestamp"],
                "eventEnd": medium["timestamp"],
                "observationLevel": "media",
                "classificationMethod": "human" if observation.is_reviewed else "machine",
                "classifiedBy": SIGNATURE + ("review" if observation.is_reviewed else model.name),
                "classificationTimestamp": now,
            }
            for number, own in enumerate(_observations(observation, model), start=1):
                name = observation_id(medium["mediaID"], observation.picture, number)
                add_observation(shared | own | {"observationID": name})

        yield write
    if unzoned:
        log.warning("Camtrap DP needs a time zone, so the cameras' clocks were taken for UTC. Give --utc-offset.")
    if untimed:
        log.warning("%d images hold no time, so Camtrap DP has their files' times; mediaComments says which.", untimed)


def observation_id(medium: str, picture: str, number: int | str) -> str:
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
                name = observation_id(row["mediaID"], known["picture"], ADDED_LATER)
                shared = {column: row.get(column) for column in _OF_THE_MEDIUM}
                unmarked[row["mediaID"]] = shared | PERSON_IN_BURST | {"observationID": name}
        columns = reader.fieldnames or ()
    rows = [row for medium, row in unmarked.items() if medium not in marked]
    if rows:
        with atomic(path) as partial:
            partial.write_bytes(path.read_bytes().rstrip(b"\r\n") + b"\n")
            with partial.open("a", encoding="utf-8", newline="") as added:
                csv.DictWriter(added, columns, extrasaction="ignore", lineterminator="\n").writerows(rows)


def _observations(observation: Observation, model: Predictor) -> list[dict[str, Any]]:
    rows = _found_in(observation, model)
    is_unmarked = observation.person_in_burst and all(row["observationType"] != "human" for row in rows)
    return [*rows, PERSON_IN_BURST] if is_unmarked else rows


def _found_in(observation: Observation, model: Predictor) -> list[dict[str, Any]]:
    if observation.error:
        return [{"observationType": "unclassified", "observationComments": observation.error}]
    others = [(Decision(str(box.label), DETECTOR, box.confidence), box) for box in observation.other_boxes]
    is_the_detectors = observation.detected.answer and not (observation.needs_review or observation.is_reviewed)
    own = [] if others and is_the_detectors else observation.decided_boxes()
    return [
        _observation(decision, box, model)
        | {"observationComments": observation.review_reason if decision.level not in (LABEL, DETECTOR) else ""}
        for decision, box in [*own, *others]
    ]


def _observation(decision: Decision, box: Box | None, model: Predictor) -> dict[str, Any]:
    name, level, confidence = decision
    row: dict[str, Any] = {"classificationProbability": confidence}
    if box:
        row |= dict(zip(_BOX, box.rect, strict=True))
    if level == REVIEW:
        return row | {"observationType": "unknown", "observationTags": REVIEW}
    if name in (BLANK, UNKNOWN):
        return row | {"observationType": name}
    if is_person(name) or is_vehicle(name):
        return row | {"observationType": "human" if is_person(name) else "vehicle"}
    # A label is no scientific name, so without a taxonomy it stands in the tags.
    taxon = scientific_name(model.taxonomy.get(label_key(name), {})) if level == LABEL else name
    tags = f"{level}:{name}"
    return row | {"observationType": "animal", "scientificName": taxon, "observationTags": tags, "count": box and 1}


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


def media_type(name: str) -> str:
    """Return a file's media type, which the standard allows to be only an image's or a video's."""
    kind, known = "video" if is_video(name) else "image", mimetypes.guess_type(name)[0] or ""
    return known if known.startswith(kind) else f"{kind}/{name.rpartition('.')[2].lower()}"


def file_path(file: str) -> str:
    """Escape two dots in a row and a leading tilde as in a URL, since the schema forbids them."""
    if ".." not in file and not file.startswith("~"):
        return file
    return quote(file, errors="replace").replace("..", "%2E%2E").replace("~", "%7E")


def _saved_at(path: Path) -> float:
    """Of the zip, for an image inside one."""
    return next(place for place in (path, *path.absolute().parents) if place.exists()).stat().st_mtime
