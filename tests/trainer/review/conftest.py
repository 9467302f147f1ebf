import shutil

import numpy as np
import pandas as pd
import pytest

import fieldtune
from tests.builders import CLASSES, SIDE, clean_photo, megadetector, put, taken_at

BOX = [0.0, 0.0, 1.0, 1.0]
KEYS = {"wandb.mode": "disabled", "machine.accelerator": "cpu", "machine.precision": "fp32", "machine.workers": 0}


def write_cards(folder, cameras, bursts=18, seed=0):
    """Cards with bursts of two frames, and their detections. The last burst of a camera is empty."""
    rng, found = np.random.default_rng(seed), {}
    for camera in cameras:
        for burst in range(bursts):
            for frame in range(2):
                file = f"{camera}/DCIM/100RECNX/IMG_{burst:02d}{frame}.JPG"
                image = clean_photo(CLASSES[burst % 3], rng).resize((2 * SIDE, 2 * SIDE))
                put(folder / file, taken_at(image, f"2024:05:{burst + 1:02d} 10:00:0{frame}"))
                found[file] = [("1", 0.9 - frame / 10, BOX)] * (burst < bursts - 1)
    return put(folder.with_suffix(".json"), megadetector(found))


def truth(file):
    burst = int(file[-7:-5])
    return "blank" if burst == 17 else CLASSES[burst % 3]


def fill_in(path, label=truth):
    table = pd.read_csv(path, keep_default_na=False)
    table.assign(label=table["file"].map(label)).to_csv(path, index=False)
    return table


def answer(run, count, queue=None, label=truth, **season):
    fieldtune.review(run, list=count, out=(path := run.parent / "todo.csv"), queue=queue, **season)
    asked = fill_in(path, label)
    if len(asked):
        fieldtune.review(run, import_=path, **season)
    return asked


@pytest.fixture(scope="session")
def first_model(once, corpus, tiny_clip, tiny_vit):
    """A folder with cards, a list of species, a recipe from `init`, and a run that has had no label."""
    return once("first-model", lambda home: make_first_model(home, corpus, tiny_clip, tiny_vit))


def make_first_model(home, corpus, tiny_clip, tiny_vit):
    boxes = write_cards(
        home / "cards",
        [f"{place} camera" for place in ("north", "south", "east", "west", "bog", "=hill", "wood", "lake")],
    )
    keys = {
        "detections": str(boxes),
        "model.backbone": tiny_vit,
        "model.namer": tiny_clip,
        "data.taxonomy": str(corpus / "taxonomy.csv"),
    }
    fieldtune.init(
        home / "cards",
        species=put(home / "species.txt", "fox\nfrog\njay\n"),
        overrides=keys | KEYS,
        out=home / "mine.yaml",
    )
    fieldtune.run(home / "mine.yaml", out=home / "run")


@pytest.fixture
def run(first_model, tmp_path):
    """A copy of that run."""
    return shutil.copytree(first_model / "run", tmp_path / "run")
