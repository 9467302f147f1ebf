"""A project of the app: a folder with a recipe, a list of species, a run and its tables."""

import re
from itertools import count
from pathlib import Path
from typing import Self

from data_prep.common.errors import UserError
from trainer.config.data_section import SourceSection
from trainer.config.recipe import Recipe
from trainer.config.recipe_files import RECIPE_FILE
from trainer.runs.locating import load_recipe
from trainer.runs.run_folder import RunFolder

_JOB = "job.json"


class Project:
    """The paths of a project's files. Each source of its recipe is a season."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.recipe_file = root / RECIPE_FILE
        self.species = root / "species.txt"
        self.job = root / _JOB
        self.run = RunFolder(root / "run")
        self.tables = root / "tables"
        self.typed_deployments = root / "deployments.csv"
        self.draft = root / "draft-of-deployments.csv"
        """The deployments as they are being typed, with any slips."""
        self.uploads = root / "uploads"

    @classmethod
    def new_in(cls, projects: Path, name: str) -> Self:
        """Return a project whose folder does not exist yet."""
        plain = re.sub(r'[/\\:*?"<>|\x00-\x1f]', "-", name).strip(". ")[:80] or "cards"
        names = (plain if number == 1 else f"{plain} {number}" for number in count(1))
        return cls(next(projects / own for own in names if not (projects / own).exists()))

    @classmethod
    def all_in(cls, projects: Path) -> list[Self]:
        """Return the projects in a folder, with the one that was last worked on first."""
        jobs = sorted(projects.glob(f"*/{_JOB}"), key=lambda file: -file.stat().st_mtime)
        return [cls(file.parent) for file in jobs]

    @property
    def exists(self) -> bool:
        return self.job.is_file() and self.recipe_file.is_file()

    def answers(self, season: int) -> Path:
        """Return the table of a season's files. Seasons count from 1."""
        return self.root / f"season-{season}.csv"

    def every_table_of_answers(self) -> list[Path]:
        """Return them with the oldest first. `predict` keeps a copy of one whose cards have since been replaced."""
        return sorted(self.root.glob("season-*.csv"), key=lambda table: (".earlier-" not in table.name, table.name))

    def recipe(self) -> Recipe:
        return load_recipe(self.recipe_file)[0]

    def seasons(self) -> tuple[SourceSection, ...]:
        return self.recipe().data.field

    def has_cards_at(self, folder: Path) -> bool:
        try:
            return any(season.path.resolve() == folder.resolve() for season in self.seasons())
        except UserError:  # opening it will say what is wrong with its recipe
            return False
