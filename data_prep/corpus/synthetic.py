"""Draw a small corpus of cartoon animals, for the demo. It tests the plumbing; its accuracy means nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from data_prep.common.progress import progress
from data_prep.io.storage import atomic, write_json


@dataclass(frozen=True)
class _Animal:
    coat: tuple[int, int, int]
    legs: float
    ears: float
    tail: float
    marks: str = ""


# Colour tells them apart by day. Under infrared only shape and markings do, which makes the gap.
_ANIMALS = {
    "badger": _Animal((95, 95, 105), legs=0.08, ears=0.03, tail=0.05, marks="stripes"),
    "deer": _Animal((175, 130, 70), legs=0.36, ears=0.10, tail=0.04),
    "fox": _Animal((215, 90, 30), legs=0.17, ears=0.09, tail=0.24),
    "hare": _Animal((205, 195, 170), legs=0.08, ears=0.26, tail=0.04),
    "lynx": _Animal((205, 175, 60), legs=0.22, ears=0.09, tail=0.06, marks="spots"),
}
_FRAME = (320, 240)


def draw_corpus(folder: Path, sites: int = 16, frames_per_site: int = 20, photos_per_class: int = 24) -> None:
    """Write `field/labels.json` with its images, and `clean/<label>/`. The same arguments give the same files."""
    rng = np.random.default_rng(0)
    names = list(_ANIMALS)
    images: list[dict[str, Any]] = []
    annotations = []
    with atomic(folder) as partial:
        for site in progress("Drawing the corpus", range(sites), unit="site"):
            scene = _scene(rng, _FRAME, clutter=40)
            for number in range(frames_per_site):
                category = (site + number) % len(names)
                frame, box = _trap_frame(rng, scene, _ANIMALS[names[category]])
                file = f"site-{site:02d}/IMG_{number:04d}.jpg"
                _save(frame, partial / "field" / file)
                annotations.append({"image_id": len(images), "category_id": category, "bbox": box})
                size = {"width": frame.width, "height": frame.height}
                images.append({"id": len(images), "file_name": file, "location": f"site-{site:02d}"} | size)
        categories = [{"id": number, "name": name} for number, name in enumerate(names)]
        labels = {"images": images, "annotations": annotations, "categories": categories}
        write_json(partial / "field" / "labels.json", labels)
        for name, animal in _ANIMALS.items():
            for number in range(photos_per_class):
                photo = _scene(rng, (224, 224), clutter=14).filter(ImageFilter.GaussianBlur(5))
                _place(rng, photo, animal, side=int(rng.integers(150, 215)))
                _save(photo, partial / "clean" / name / f"{number:03d}.jpg")


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=88)


def _scene(rng: np.random.Generator, size: tuple[int, int], clutter: int) -> Image.Image:
    ground = rng.integers((40, 80, 30), (110, 150, 90))
    scene = Image.new("RGB", size, tuple(ground.tolist()))
    pen = ImageDraw.Draw(scene)
    for _ in range(clutter):
        x, y, width, height = (rng.random(4) * (*size, size[0] / 2.5, size[1] / 2.5)).tolist()
        shade = tuple((ground * rng.uniform(0.4, 1.6)).astype(int).tolist())
        pen.ellipse((x - width, y - height / 2, x + width, y + height / 2), fill=shade)
    return scene


def _sprite(rng: np.random.Generator, animal: _Animal) -> Image.Image:
    side = 256
    sprite = Image.new("RGBA", (side, side))
    pen = ImageDraw.Draw(sprite)
    coat = tuple(np.clip(np.array(animal.coat) * rng.uniform(0.85, 1.15), 0, 255).astype(int).tolist())
    legs, ears, tail = np.array([animal.legs, animal.ears, animal.tail]) * rng.uniform(0.85, 1.15, 3)

    def oval(x: float, y: float, across: float, down: float, colour: tuple[int, ...] = coat) -> None:
        pen.ellipse([value * side for value in (x - across, y - down, x + across, y + down)], fill=colour)

    for x in (0.36, 0.42, 0.58, 0.64):
        oval(x + rng.normal(0, 0.01), 0.56 + legs / 2, 0.022, legs / 2 + 0.04)
    oval(0.29 - tail / 2, 0.47, tail / 2 + 0.01, 0.025 + tail / 7)
    oval(0.5, 0.49, 0.23, 0.115)
    oval(0.76, 0.39, 0.1, 0.07)
    for x in (0.71, 0.77):
        oval(x, 0.34 - ears / 2, 0.022, ears / 2 + 0.01)
    dark = (25, 20, 20)
    oval(0.8, 0.375, 0.012, 0.012, dark)
    for x in np.linspace(0.36, 0.64, 5):
        if animal.marks == "stripes":
            oval(x, 0.49, 0.014, 0.085, dark)
        elif animal.marks == "spots":
            oval(x, 0.45 + rng.normal(0, 0.01), 0.016, 0.016, dark)
            oval(x + 0.02, 0.53 + rng.normal(0, 0.01), 0.016, 0.016, dark)
    sprite = sprite.rotate(rng.normal(0, 7), Image.Resampling.BILINEAR)
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return sprite.crop(sprite.getbbox())


def _place(rng: np.random.Generator, scene: Image.Image, animal: _Animal, side: int) -> list[int]:
    sprite = _sprite(rng, animal)
    scale = side / max(sprite.size)
    sprite = sprite.resize((round(sprite.width * scale), round(sprite.height * scale)), Image.Resampling.LANCZOS)
    x, y = int(rng.integers(scene.width - sprite.width)), int(rng.integers(scene.height - sprite.height))
    scene.paste(sprite, (x, y), sprite)
    return [x, y, sprite.width, sprite.height]


def _trap_frame(rng: np.random.Generator, scene: Image.Image, animal: _Animal) -> tuple[Image.Image, list[int]]:
    frame = scene.copy()
    box = _place(rng, frame, animal, side=int(rng.integers(45, 130)))
    at_night = rng.random() < 0.75
    frame = (frame.convert("L") if at_night else frame).filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.4)))
    pixels = np.asarray(frame) * (rng.uniform(0.4, 0.9) if at_night else 1.0)
    pixels = pixels + rng.normal(0, 5 if at_night else 2, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), box
