"""Writes a survey as a whole Camera Trap Data Package, version 1.0."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.io.storage import write_json
from data_prep.schema.details import NO_DETAILS, Details
from data_prep.schema.labels import SEPARATOR, label_key
from data_prep.schema.taxonomy import lowest_rank, scientific_name
from trainer.inference import camtrap_dp
from trainer.inference.camtrap_dp import zoned
from trainer.inference.decisions import LABEL, REVIEW, ROLLED_UP, Decision
from trainer.inference.rows import picture_in, table_writer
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


def write_package(survey: Survey, folder: Path, title: str, details: Mapping[str, Any]) -> None:
    """Write the three tables and datapackage.json. Every deployment must have coordinates.

    `details` is an earlier datapackage.json, of which all is kept that does not follow from the tables.
    """
    spells = survey.occasions.spells
    offsets = spells["utc_offset"]
    if offsets.isna().any():
        caveat(camtrap_dp.NO_TIME_ZONE)
    zones = offsets.fillna(0).tolist()
    ids = (spells["site"] + " " + (spells.groupby("site").cumcount() + 1).astype("str")).tolist()
    with table_writer(folder / "deployments.csv", _DEPLOYMENT_COLUMNS) as add:
        for spell, name, zone in zip(spells.itertuples(), ids, zones, strict=True):
            times = {"deploymentStart": zoned(spell.start, zone), "deploymentEnd": zoned(spell.end, zone)}
            place = {"latitude": f"{spell.latitude:.7f}", "longitude": f"{spell.longitude:.7f}"}
            place |= {"cameraID": spell.camera, "timestampIssues": "true" if spell.has_time_issues else ""}
            add({"deploymentID": name, "locationID": spell.site, "locationName": spell.site} | place | times)
    named, individuals = _taxa_of(survey), survey.individuals.fillna({"count": 0})
    of_frames = {
        (frame, key): Details(str(int(count) or ""), sex, age)
        for frame, key, count, sex, age in individuals[["key", "count", "sex", "age"]].itertuples()
    }
    with camtrap_dp.tables_writer(folder, survey.taxa) as add_medium:
        for frame in survey.frames.itertuples():
            deployment, zone = ids[frame.deployment], zones[frame.deployment]
            row = camtrap_dp.media_row(f"m{frame.Index}", deployment, frame.file.lstrip("/"), frame.time, zone)
            facts = "fieldtune" if frame.decision_level else "", frame.reviewed, frame.person_in_burst, frame.error
            sightings = _sightings(frame, of_frames)
            add_medium(camtrap_dp.Medium(row, picture_in(frame.picture), frame.burst, sightings, *facts))
    descriptor = _descriptor(spells, title, named)
    write_json(folder / DESCRIPTOR, descriptor | dict(details) | {key: descriptor[key] for key in _FROM_THE_TABLES})


def _taxa_of(survey: Survey) -> dict[str, tuple[str, str | None]]:
    """Return the scientific name and the rank of each animal that has one."""
    rolled_up = survey.frames[survey.frames["decision_level"].isin(ROLLED_UP)].drop_duplicates("decision")
    named: dict[str, tuple[str, str | None]] = {
        row.decision: (row.decision, row.decision_level) for row in rolled_up.itertuples()
    }
    for label in survey.species:
        if name := scientific_name(taxon := survey.taxa.get(label_key(label), {})):
            named[label] = name, lowest_rank(taxon)
    if unnamed := [label for label in survey.species if label not in named]:
        caveat(
            f"The Camtrap DP has no scientific name for {name_some(unnamed, 20)}. Give --taxonomy, "
            "a table with the columns label and scientific_name."
        )
    return named


def _sightings(frame: Any, of_frames: Mapping[tuple[int, str], Details]) -> list[camtrap_dp.Sighting]:
    if frame.error and not frame.reviewed:
        return []
    sightings = []
    for label in frame.labels.split(SEPARATOR):
        is_the_models = label == frame.decision and not frame.reviewed
        level = frame.decision_level if is_the_models and frame.decision_level in ROLLED_UP else LABEL
        confidence = frame.decision_confidence.replace(",", ".") if is_the_models else None
        decision = Decision(label, REVIEW if label == REVIEW else level, confidence)
        details = of_frames.get((frame.Index, label_key(label)), NO_DETAILS)
        sightings.append(camtrap_dp.Sighting(decision, details=details))
    return sightings


def _descriptor(spells: pd.DataFrame, title: str, named: Mapping[str, tuple[str, str | None]]) -> dict[str, Any]:
    west, east = spells["longitude"].agg(["min", "max"])
    south, north = spells["latitude"].agg(["min", "max"])
    return {
        "profile": f"{_STANDARD}/camtrap-dp-profile.json",
        "resources": [
            {
                "name": name,
                "path": f"{name}.csv",
                "profile": "tabular-data-resource",
                "format": "csv",
                "encoding": "utf-8",
                "schema": f"{_STANDARD}/{name}-table-schema.json",
            }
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
