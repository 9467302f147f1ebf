"""Writes a survey as a whole Camera Trap Data Package, version 1.0."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.io.storage import fingerprint, write_json
from data_prep.schema.labels import BLANK, SEPARATOR, is_animal, is_person, label_key
from data_prep.schema.taxonomy import Taxon, lowest_rank, scientific_name
from trainer.inference import camtrap_dp
from trainer.inference.decisions import ROLLED_UP
from trainer.inference.rows import picture_in, table_writer
from trainer.survey.frames import UNDECIDED
from trainer.survey.survey import Survey

DESCRIPTOR = "datapackage.json"
_FROM_THE_TABLES = ("profile", "resources", "created", "spatial", "temporal", "taxonomic")
_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_DEPLOYMENT_COLUMNS = (
    *("deploymentID", "locationID", "locationName", "latitude", "longitude", "coordinateUncertainty"),
    *("deploymentStart", "deploymentEnd", "setupBy", "cameraID", "cameraModel", "cameraDelay", "cameraHeight"),
    *("cameraDepth", "cameraTilt", "cameraHeading", "detectionDistance", "timestampIssues", "baitUse", "featureType"),
    *("habitat", "deploymentGroups", "deploymentTags", "deploymentComments"),
)


def write_package(
    survey: Survey, folder: Path, title: str, utc_offset: float | None, details: Mapping[str, Any]
) -> None:
    """Write the three tables and datapackage.json. Every deployment must have coordinates.

    `details` is an earlier datapackage.json, of which all is kept that does not follow from the tables.
    """
    spells = survey.occasions.spells
    offsets = spells["utc_offset"] if utc_offset is None else spells["utc_offset"].fillna(utc_offset)
    if offsets.isna().any():
        caveat("Camtrap DP needs a time zone, so the cameras' clocks were taken for UTC. Give --utc-offset.")
    zones = [timezone(timedelta(minutes=round(60 * hours))) for hours in offsets.fillna(0)]
    ids = (spells["site"] + " " + (spells.groupby("site").cumcount() + 1).astype("str")).tolist()
    with table_writer(folder / "deployments.csv", _DEPLOYMENT_COLUMNS) as add:
        for spell, name, zone in zip(spells.itertuples(), ids, zones, strict=True):
            times = {f"deployment{edge.capitalize()}": _zoned(getattr(spell, edge), zone) for edge in ("start", "end")}
            place = {"latitude": f"{spell.latitude:.7f}", "longitude": f"{spell.longitude:.7f}"}
            add({"deploymentID": name, "locationID": spell.site, "locationName": spell.site} | place | times)
    named = _taxa_of(survey, survey.taxa)
    with (
        table_writer(folder / camtrap_dp.MEDIA, camtrap_dp.MEDIA_COLUMNS) as add_medium,
        table_writer(folder / camtrap_dp.OBSERVATIONS, camtrap_dp.OBSERVATION_COLUMNS) as add_observation,
    ):
        for frame in survey.frames.itertuples():
            time, name = _zoned(frame.time, zones[frame.deployment]), frame.file.rpartition("/")[2]
            shared = {"mediaID": f"m{frame.Index}", "deploymentID": ids[frame.deployment]}
            file = {
                "filePath": camtrap_dp.file_path(frame.file.lstrip("/")),
                "fileName": name,
                "fileMediatype": camtrap_dp.media_type(name),
            }
            add_medium(shared | file | {"timestamp": time, "filePublic": "false"})
            event = {"eventID": frame.burst and fingerprint(frame.burst), "eventStart": time, "eventEnd": time}
            observations = [_observation(frame, label, named) for label in frame.labels.split(SEPARATOR)]
            if frame.person_in_burst and all(own["observationType"] != "human" for own in observations):
                observations.append(camtrap_dp.PERSON_IN_BURST | {"observationLevel": "media"})
            for number, own in enumerate(observations, start=1):
                name = camtrap_dp.observation_id(shared["mediaID"], picture_in(frame.picture), number)
                add_observation(shared | event | own | {"observationID": name})
    descriptor = _descriptor(spells, title, named)
    write_json(folder / DESCRIPTOR, descriptor | dict(details) | {key: descriptor[key] for key in _FROM_THE_TABLES})


def _zoned(time: pd.Timestamp, zone: timezone) -> str:
    return str(time.to_pydatetime().replace(tzinfo=zone).isoformat(timespec="seconds"))


def _taxa_of(survey: Survey, taxa: Mapping[str, Taxon]) -> dict[str, tuple[str, str | None]]:
    """Return the scientific name and the rank of each animal that has one."""
    rolled_up = survey.frames[survey.frames["decision_level"].isin(ROLLED_UP)].drop_duplicates("decision")
    named: dict[str, tuple[str, str | None]] = {
        row.decision: (row.decision, row.decision_level) for row in rolled_up.itertuples()
    }
    for label in survey.species:
        if name := scientific_name(taxon := taxa.get(label_key(label), {})):
            named[label] = name, lowest_rank(taxon)
    if unnamed := [label for label in survey.species if label not in named]:
        caveat(
            f"The Camtrap DP has no scientific name for {name_some(unnamed, 20)}. Give --taxonomy, "
            "a table with the columns label and scientific_name."
        )
    return named


def _observation(frame: Any, label: str, named: Mapping[str, tuple[str, str | None]]) -> dict[str, Any]:
    kind = "unknown" if label in UNDECIDED else BLANK if label == BLANK else "human" if is_person(label) else "vehicle"
    is_an_animal = label not in UNDECIDED and is_animal(label)
    return {
        "observationLevel": "media",
        "observationType": "unclassified" if frame.error and not frame.reviewed else "animal" if is_an_animal else kind,
        "scientificName": named.get(label, [""])[0],
        "observationTags": f"label:{label}" if is_an_animal or label in UNDECIDED else "",
        "classificationMethod": "human" if frame.reviewed else "machine" if frame.decision_level else "",
        "classifiedBy": "fieldtune" if frame.decision_level else "",
        "classificationProbability": frame.decision_confidence.replace(",", ".")
        if label == frame.decision and not frame.reviewed
        else "",
    }


def _descriptor(spells: pd.DataFrame, title: str, named: Mapping[str, tuple[str, str | None]]) -> dict[str, Any]:
    (west, south), (east, north) = (
        getattr(spells[["longitude", "latitude"]], end)().tolist() for end in ("min", "max")
    )
    return {
        "profile": f"{_STANDARD}/camtrap-dp-profile.json",
        "resources": [
            {
                "name": name,
                "path": f"{name}.csv",
                "profile": "tabular-data-resource",
                "format": "csv",
                "encoding": "utf-8",
            }
            | {"schema": f"{_STANDARD}/{name}-table-schema.json"}
            for name in ("deployments", "media", "observations")
        ],
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "contributors": [{"title": "to be filled in", "role": "contact"}],
        "sources": [{"title": "fieldtune"}],
        "project": {
            "title": title,
            "description": "The contributors, samplingDesign and captureMethod are to be checked before this is "
            "published.",
            "samplingDesign": "opportunistic",
            "captureMethod": ["activityDetection"],
            "individualAnimals": False,
            "observationLevel": ["media"],
        },
        "spatial": {
            "type": "Polygon",
            "coordinates": [[[west, south], [east, south], [east, north], [west, north], [west, south]]],
        },
        "temporal": {"start": f"{spells['start'].min():%Y-%m-%d}", "end": f"{spells['end'].max():%Y-%m-%d}"},
        "taxonomic": [{"scientificName": name, "taxonRank": rank} for name, rank in sorted(set(named.values()))],
    }
