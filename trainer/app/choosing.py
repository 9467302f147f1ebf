"""What the page offers while a folder of cards is chosen: its cameras, and the models that could process it."""

import os
import string
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data_prep.common.caveats import collecting_caveats
from data_prep.common.durations import in_words
from data_prep.common.errors import UserError
from data_prep.imaging.media_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_images
from data_prep.schema.names import is_card_folder
from data_prep.schema.paths import as_text, camera_pattern, site_of
from trainer.commands.init import BASE, SIGLIP, SMALL
from trainer.config.recipe import Recipe
from trainer.models.detectors.published import published_as
from trainer.stages.estimates import Pace

_DEEPEST_CAMERA = 4
_A_NIGHT = 12 * 3600


class Speed(NamedTuple):
    """A detector and a backbone."""

    name: str
    detector: str
    backbone: str


SPEEDS = (
    Speed("Best", "megadetector", BASE),
    Speed("Faster", "megadetector:spruce", BASE),
    Speed("Fastest", "megadetector:spruce", SMALL),
)
_OF_A_SMALL_BACKBONE = "The classifier is smaller, so it may need more of your answers."


def folder_at(typed: str) -> Path:
    """Return the folder that someone has typed or pasted. Windows copies a path with quotes around it."""
    folder = Path(typed.strip().strip("\"'")).expanduser()
    if not (folder.is_absolute() and os.path.isdir(folder)):  # noqa: PTH112, since that raises for no odd name
        raise UserError(f"There is no folder {typed}. Choose one from the list, or give its whole path.")
    return folder.resolve()


def listing_of(typed: str) -> dict[str, Any]:
    """Return the names of the folders in one. No file is opened."""
    folder = folder_at(typed) if typed else Path.home()
    try:
        names = [entry.name for entry in os.scandir(folder) if entry.is_dir() and not entry.name.startswith(".")]
    except OSError as error:
        raise UserError(f"{folder} cannot be listed ({error.strerror}). Choose another folder.") from error
    folders = [{"name": as_text(name), "path": as_text(str(folder / name))} for name in sorted(names, key=str.casefold)]
    return {
        "path": as_text(str(folder)),
        "parent": as_text(str(folder.parent)),
        "folders": folders,
        "places": _places(),
    }


def _places() -> list[str]:
    drives = [f"{letter}:\\" for letter in string.ascii_uppercase] if sys.platform == "win32" else []
    return [place for place in (str(Path.home()), *drives, "/Volumes", "/media", "/mnt") if Path(place).is_dir()]


def look_at_cards(folder: Path, recipe: Recipe | None) -> dict[str, Any]:
    """Return the ways to find a folder's cameras, with the likeliest first. `recipe` is any open project's."""
    with collecting_caveats() as caveats:
        files = find_images(folder, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    deeper = ("*/" * depth + "{site}/*" for depth in range(1, _DEEPEST_CAMERA))
    layouts = []
    for pattern in dict.fromkeys([camera_pattern(files), None, *deeper]):
        cameras = Counter(site_of(file, folder.name, pattern) for file in files)
        if "" not in cameras and not (pattern and any(map(is_card_folder, cameras))):
            layouts.append({"pattern": pattern, "cameras": [[as_text(name), own] for name, own in cameras.items()]})
    return {
        "folder": as_text(str(folder)),
        "name": as_text(folder.parent.name if folder.name.lower() in ("cards", "images") else folder.name),
        "files": len(files),
        "layouts": layouts,
        "caveats": caveats,
        "boxFiles": [as_text(file.name) for file in sorted(folder.glob("*.json"))],
        "speeds": _offers(len(files), recipe),
    }


def _offers(frames: int, recipe: Recipe | None) -> list[dict[str, Any]]:
    """Return each speed with its time here. A later season keeps its project's backbone, whose features are known."""
    speeds: Sequence[Speed] = SPEEDS[:2] if recipe else SPEEDS
    offers = []
    for speed in speeds:
        model = {"backbone": speed.backbone, "namer": SIGLIP}
        data = {"field": ["cards"], "species": ["any"]}
        own = recipe or Recipe.checked({"name": "estimate", "data": data, "model": model})
        pace = Pace.of(own.machine)
        seconds = pace.of_a_run(own, frames, speed.detector)
        with_boxes = seconds - pace.detecting(speed.detector, frames)
        times = {"time": in_words(seconds), "timeWithBoxes": in_words(with_boxes), "fitsANight": seconds < _A_NIGHT}
        cost = _OF_A_SMALL_BACKBONE if speed.backbone == SMALL else ""
        costs = {"cost": f"{_cost_of(speed.detector)} {cost}".strip(), "costWithBoxes": cost}
        offers.append({"name": speed.name, "mattersWithBoxes": speed is SPEEDS[0] or bool(cost)} | costs | times)
    return offers


def _cost_of(detector: str) -> str:
    model = published_as(detector.rpartition(":")[2])
    if model is None or model.accuracy >= 1:
        return ""
    return f"The detector misses more animals and people: its makers give it {model.accuracy:.0%} of the best score."
