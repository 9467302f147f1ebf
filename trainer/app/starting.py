"""Writes a project's recipe from what was chosen on the page, and adds later seasons to it."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from data_prep.common.errors import UserError
from data_prep.corpus.species import listed_species
from data_prep.io.storage import keep_a_copy, write_text
from data_prep.io.text import read_text
from data_prep.sources.boxes import with_detections
from data_prep.sources.readers import read_labels
from data_prep.sources.source import Source
from trainer.app.choosing import SPEEDS, Speed
from trainer.app.project import Project
from trainer.commands.init import init
from trainer.config.recipe_files import parse_yaml

_CORPUS = "cards"
"""All seasons have this name, so that a camera of one name is one site."""


class Season(NamedTuple):
    """A folder of cards, and how its sites and boxes are found."""

    folder: Path
    site_pattern: str | None
    detections: Path | None
    speed: Speed

    def as_source(self) -> dict[str, str]:
        boxes = {"detections": str(self.detections)} if self.detections else {"detector": self.speed.detector}
        sites = {"site_pattern": self.site_pattern} if self.site_pattern else {}
        return {"format": "cards", "corpus": _CORPUS} | sites | boxes


def speed_called(name: str) -> Speed:
    """Return one of the speeds that the page offers."""
    return next((speed for speed in SPEEDS if speed.name == name), SPEEDS[0])


def species_in(text: str) -> list[str]:
    """Return the species of a list that was typed or pasted."""
    if not text.strip():
        return []
    with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
        write_text(Path(scratch, "species.txt"), text)
        try:
            return list(listed_species(Path(scratch, "species.txt")))
        except UserError as error:
            raise UserError("No species can be read from that list. Put one name on each line.") from error


def begin(project: Project, season: Season, species: str, overrides: Mapping[str, Any]) -> None:
    """Write a new project's list and recipe. If they are refused, nothing is left of it."""
    keys = {"name": project.root.name, "model.backbone": season.speed.backbone, "model.tune": "probe"}
    keys |= {"wandb.mode": "disabled"} | season.as_source()
    try:
        if species_in(species):
            write_text(project.species, species)
        listed = project.species if project.species.exists() else None
        init(season.folder, {**keys, **overrides}, project.recipe_file, listed)
    except BaseException:
        shutil.rmtree(project.root, ignore_errors=True)
        raise


def add_season(project: Project, season: Season) -> None:
    """Add a source to the recipe, unless the project reads that folder already and need only look at it again."""
    content = parse_yaml(read_text(project.recipe_file), str(project.recipe_file))
    sources, source = content["data"]["field"], {"path": str(season.folder)} | season.as_source()
    folders = [own.path.resolve() for own in project.seasons()]
    overlapping = [own for own in folders if own in season.folder.parents or season.folder in own.parents]
    if overlapping:
        raise UserError(
            f"This project reads {overlapping[0]} already, and {season.folder} overlaps it. To take in new cards "
            "there, choose that folder again. Otherwise put the new season in a folder of its own."
        )
    records = read_labels(Source(season.folder, "cards", site_pattern=season.site_pattern)).records
    if season.detections:
        with_detections(records, season.detections)  # for its error, before the recipe changes
    if season.folder in folders:
        sources[folders.index(season.folder)] = source
    else:
        sources.append(source)
    keep_a_copy(project.recipe_file)  # its comments are not written again
    write_text(project.recipe_file, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
