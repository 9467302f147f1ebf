"""What every row is given, and what it gives back."""

import json
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from data_prep.imaging.images import open_image
from data_prep.imaging.media_files import find_images
from data_prep.schema.records import Rect

SHARED_BACKBONE = "resnet18.a1_in1k"
_SITES, _CLASSES = 6, ("deer", "fox", "hare", "pig")


@dataclass(frozen=True)
class Setting:
    scratch: Path
    frames: Path | None
    recipe: Path | None
    zamba: Path | None


@dataclass(frozen=True)
class Figure:
    name: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def is_missed(self) -> bool:
        return not (self.at_least or 0) <= self.ratio <= (self.at_most or math.inf)

    def __str__(self) -> str:
        target = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}" if self.at_most else ""
        verdict = target and f" ({target}: {'missed' if self.is_missed else 'met'})"
        return f"{self.name}: {self.ratio:.2f}{verdict}" + (self.detail and f"\n    {self.detail}")


class NotMeasuredError(Exception):
    """Its message says what is lacking."""


class Labelled(NamedTuple):
    path: Path
    rect: Rect | None
    label: str
    split: str = "train"


@dataclass(frozen=True)
class Corpus:
    folder: Path
    boxes: dict[Path, Rect]
    labels: dict[Path, str]

    @property
    def frames(self) -> list[Labelled]:
        return [Labelled(path, rect, self.labels[path]) for path, rect in self.boxes.items()]

    @property
    def recipe(self) -> Path:
        return self.folder / "recipe.yaml"


def camera_corpus(setting: Setting, count: int) -> Corpus:
    """The 2 to 3 MP frames, repeated under made-up labels. Boxes lie anywhere, and span 8 to 60% of the width."""
    if setting.frames is None:
        raise NotMeasuredError("it needs --frames")
    sizes = {setting.frames / file: open_image(setting.frames / file).size for file in find_images(setting.frames)}
    originals = [path for path, (width, height) in sizes.items() if 2e6 <= width * height <= 3.2e6]
    if not originals:
        raise NotMeasuredError(f"{setting.frames} has no image of 2 to 3 megapixels")
    corpus, rng = Corpus(setting.scratch / f"frames-{count}", {}, {}), random.Random(0)
    (corpus.folder / "images").mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number in range(count):
        original, path = originals[number % len(originals)], corpus.folder / f"images/{number:06d}.jpg"
        if not path.exists():
            path.symlink_to(original.resolve())
        width = math.exp(rng.uniform(math.log(0.08), math.log(0.6)))
        height, label = width * rng.uniform(0.6, 1.4), rng.randrange(len(_CLASSES))
        corpus.boxes[path] = (rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height)
        corpus.labels[path] = _CLASSES[label]
        images.append({"id": number, "file_name": path.name, "location": rng.randrange(_SITES), "seq_id": number})
        annotations.append({"image_id": number, "category_id": label, "bbox_relative": corpus.boxes[path]})
    categories = [{"id": number, "name": name} for number, name in enumerate(_CLASSES)]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (corpus.folder / "labels.json").write_text(json.dumps(labels))
    data = {"field": [{"path": "labels.json", "images": "images"}]}
    recipe = {"name": "speed", "data": data, "model": {"backbone": f"timm:{SHARED_BACKBONE}"}}
    corpus.recipe.write_text(json.dumps(recipe | {"wandb": {"mode": "disabled"}}))
    return corpus
