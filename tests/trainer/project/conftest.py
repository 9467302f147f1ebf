"""A project with cards, a run that has thresholds, and a season. Tests act on a copy of it, as its user would."""

import json
import shutil
from datetime import datetime, timedelta
from itertools import count

import numpy as np
import pandas as pd
import pytest

import fieldtune
from data_prep.imaging.identity import identify
from data_prep.shards.reading import Shards
from tests.builders import CLASSES, blotches, clean_photo, megadetector, put, table, taken_at
from tests.trainer.review.conftest import KEYS
from trainer.runs.run_folder import RunFolder

CAMERAS, SEASON_CAMERAS = ["ash", "beech", "cedar", "elm", "fir", "oak"], ["ash", "pine", "yew"]
ANIMAL, HUMAN = "1", "2"


class Project:
    def __init__(self, home):
        self.home, self.run, self.answers = home, home / "run", home / "answers.csv"
        self.cards, self.season = home / "cards", home / "season"
        self._seeds = count(sum(1 for _ in home.rglob("*.JPG")) + 1)

    def shoot(self, folder, camera, start, *shown):
        """Add a burst, and its detections. Each frame shows a class, `blank`, `person`, or several of them."""
        boxes, files = folder.with_suffix(".json"), []
        images = json.loads(boxes.read_text())["images"] if boxes.exists() else []
        for second, what in enumerate(shown):
            rng, names = np.random.default_rng(next(self._seeds)), what.split("+")
            image = (
                clean_photo(names[0], rng).resize((64, 48)) if names[0] in CLASSES else blotches(rng.integers(2**32))
            )
            number = len(list((folder / camera).rglob("*.JPG"))) + 1
            files.append(file := f"{camera}/DCIM/100RECNX/IMG_{number:04d}.JPG")
            put(folder / file, taken_at(image, f"{start + timedelta(seconds=second):%Y:%m:%d %H:%M:%S}"))
            found = [
                (HUMAN if name == "person" else ANIMAL, 0.9 - second / 100, rng.uniform(0.1, 0.5, 4).round(3).tolist())
                for name in names
                if name != "blank"
            ]
            images += megadetector({file: found})["images"]
        put(boxes, {"images": images})
        return files

    def fill(self, folder, cameras, year, bursts):
        truth = {}
        for camera in cameras:
            for day in range(bursts):
                label = CLASSES[(day + year) % 3]
                truth |= dict.fromkeys(self.shoot(folder, camera, datetime(year, 6, day + 1, 9), label, label), label)
        return truth

    def predict(self, **options):
        options = {"detections": self.season.with_suffix(".json"), "out": self.answers} | options
        return fieldtune.predict(self.run, self.season, **options).set_index("file")

    def review(self, own=False, **options):
        return fieldtune.review(
            self.run, **({} if own else {"images": self.season, "answers": self.answers}), **options
        )

    def answer(self, labels, own=False, **options):
        """Import a label for each file, with the path that tells it from another season's."""
        rows = [(file, label, (self.cards if own else self.season) / file) for file, label in labels.items()]
        return self.review(own, import_=put(self.home / "said.csv", table("file,label,path", *rows)), **options)

    def listed(self, queue=None, own=False, length=500):
        (path := self.home / "list.csv").unlink(missing_ok=True)
        self.review(own, list=length, out=path, queue=queue)
        return pd.read_csv(path, keep_default_na=False)

    def table(self):
        return pd.read_csv(self.answers, keep_default_na=False).set_index("file")

    def summarise(self, **options):
        sites = [(site, "2020-01-01", "2030-01-01", 46, 7) for site in self.table()["site"].unique()]
        deployments = put(self.home / "cameras.csv", table("site,start,end,latitude,longitude", *sites))
        return fieldtune.summarise(
            self.answers, out=self.home / "tables", deployments=deployments, utc_offset=0, **options
        )

    def sort(self):
        fieldtune.sort(self.answers, self.season, out=self.home / "sorted")
        return self.sorted()

    def sorted(self):
        """The folders in which each picture is."""
        folders = {}
        for path in (self.home / "sorted").rglob("*.JPG"):
            folders.setdefault(picture(path), set()).add(path.relative_to(self.home / "sorted").parts[0])
        return folders

    def humans_in(self, package):
        observations, media = (pd.read_csv(package / f"{name}.csv") for name in ("observations", "media"))
        return set(media.merge(observations.query("observationType == 'human'"), on="mediaID")["filePath"])

    def crops(self):
        return Shards(self.run / "data").stored_index.query("not background").set_index("picture")

    def kept(self):
        return {picture(path) for path in self.run.glob("reviewed/*.jpg")}

    def said(self):
        with RunFolder(self.run).open_answers(()) as answers:
            return {answer.picture: answer.label for answer in answers}


def picture(path):
    return identify(path).picture


def copy_of(original, home):
    shutil.copytree(original.home, home)
    for recipe in home.rglob("recipe.yaml"):
        recipe.write_text(recipe.read_text().replace(str(original.home), str(home)))
    return Project(home)


def add_a_note(path):
    """Edit a JPEG's metadata, as a tool for tagging does."""
    content = path.read_bytes()
    path.write_bytes(content[:2] + b"\xff\xfe\x00\x06note" + content[2:])


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny_vit):
    project = Project(tmp_path_factory.mktemp("project") / "home")
    truth = project.fill(project.cards, CAMERAS, 2024, bursts=21)
    project.shoot(project.cards, "ash", datetime(2024, 7, 1), "person", "fox")
    keys = {"detections": str(project.home / "cards.json"), "model.backbone": tiny_vit, "model.namer": None}
    keys |= {"data.labels.people": ["warden jo"], "data.labels.rename": {"vixen": "fox"}}
    keys |= {"data.split.val": 0.15, "data.split.test": 0.25}
    fieldtune.init(project.cards, species=CLASSES, overrides=keys | KEYS, out=project.home / "mine.yaml")
    fieldtune.run(project.home / "mine.yaml", out=project.run)
    for queue, length in (("teach", 30), ("score", 100)):
        asked = project.listed(queue, own=True, length=length)
        project.answer({file: truth[file] for file in asked["file"]}, own=True)
    fieldtune.run(project.run)
    project.fill(project.season, SEASON_CAMERAS, 2025, bursts=4)
    return project


@pytest.fixture
def project(trained, tmp_path):
    return copy_of(trained, tmp_path / "home")
