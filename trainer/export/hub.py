"""`export --format hub`: a model as its backbone's library stores one on the Hugging Face Hub."""

import tempfile
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.common.progress import log, say
from data_prep.imaging.images import Preprocessing
from data_prep.io.folders import Location
from data_prep.io.storage import keep_a_copy, write_json, write_text
from trainer.config.recipe_files import local_path
from trainer.export.finished_run import finished_run, shards_if_kept
from trainer.models.backbone import HubCode, write_weights
from trainer.models.classifier import FEATURE_NORM
from trainer.models.saved import SavedModel, load_model
from trainer.reporting.model_card import hub_card
from trainer.schema.model import HubDescription

FORMAT_VERSION = 1
_CARD, HEAD, HEAD_WEIGHTS = "README.md", "head.json", "head.safetensors"
_STRETCHING = """\
    darkest, lightest = np.percentile(pixels[::2, ::2], [0.5, 99.5])
    pixels = ((pixels - darkest) * 255 / max(lightest - darkest, 16)).round().clip(0, 255)
"""
_SQUARE = """\
    wide = np.minimum(max(*sides, 2) * {margin}, size)
    start = np.clip(corner + (sides - wide) / 2, 0, size - wide)  # slid to stay inside the image
    end = start + wide
"""
_BOX = """\
    spare = (np.maximum(sides, 2) * {margin} - sides) / 2
    start, end = np.maximum(corner - spare, 0), corner + sides + spare
"""
_USAGE = """\
import json

import numpy as np
import {library}
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file

folder = "."  # where these files are
backbone = {loading}.eval()
head = load_file(f"{{folder}}/{head_weights}")
with open(f"{{folder}}/{head}", encoding="utf-8") as file:
    classes = json.load(file)["classes"]


def region_of(box, size):
    corner, sides = np.multiply(box[:2], size), np.multiply(box[2:], size)
    sides = np.minimum(sides, size - corner)
{region}\
    return (*start, *np.minimum(end, size))


@torch.no_grad()
def logits_of(image, box=None):
    # `box` is a detector's: left, top, width and height, as shares of the image.
    image = ImageOps.exif_transpose(image).convert("RGB")
    region = None if box is None else region_of(box, image.size)
    pixels = np.array(image.resize(({size}, {size}), Image.Resampling.{resampling}, region))
{stretching}\
    images = torch.tensor((pixels / 255 - {mean}) / {std}).float().permute(2, 0, 1)[None]
{features}\
    return torch.nn.functional.normalize(features)[0] @ head["weight"].T + head["bias"]


logits = logits_of(Image.open("crop.jpg"))
print(classes[logits.argmax()])
"""


def export_for_hub(where: Location, out: Location) -> HubDescription:
    """Write a finished run's model into a folder, and return the content of its head.json."""
    target = local_path(out, Path.cwd())
    is_taken = target.is_file() or (any(target.glob("[!.]*")) and not (target / HEAD).is_file())
    if is_taken or target.suffix.lower() == ".zip":
        raise UserError(f"{out} is not a new or empty folder, nor one that this format was written to. Give one.")
    with finished_run(where) as run:
        target.mkdir(parents=True, exist_ok=True)
        # Files are replaced one by one, since the folder may be a clone of a repository on the Hub.
        with tempfile.TemporaryDirectory(dir=target, prefix=".", suffix=".partial") as scratch:
            about, usage = write_hub_model(load_model(run.model), run.record().settings.name, Path(scratch))
            card, earlier = Path(scratch, _CARD), target / _CARD
            write_text(card, hub_card(about, usage, run, shards_if_kept(run)))
            if earlier.exists() and earlier.read_bytes() != card.read_bytes():
                log.info("The earlier model card, which you may have edited, is now %s.", keep_a_copy(earlier))
            mode = card.stat().st_mode  # transformers writes weights that only their owner can read
            for file in sorted(Path(scratch).iterdir()):
                file.chmod(mode)
                file.replace(target / file.name)
    say(f"Wrote {out}, which {about['library']} loads. Its {_CARD} has the lines that run it.")
    return about


def write_hub_model(saved: SavedModel, name: str, folder: Path) -> tuple[HubDescription, str]:
    """Write the backbone and the head. Return the content of head.json, and the Python that runs them."""
    encoder, head = saved.classifier.encoder, saved.classifier.head
    code = encoder.backbone.write_for_hub(folder, encoder.preprocessing)
    # The head takes features of unit length, so that the reader has one number fewer to get right.
    write_weights({"weight": head.weight * FEATURE_NORM, "bias": head.bias}, folder / HEAD_WEIGHTS)
    facts = saved.facts(FORMAT_VERSION)
    about: HubDescription = {**facts, "name": name, "library": code.library, "temperature": saved.rules.temperature}
    write_json(folder / HEAD, about)
    return about, _usage(code, encoder.preprocessing)


def _usage(code: HubCode, preprocessing: Preprocessing) -> str:
    return _USAGE.format(
        library=code.library,
        loading=code.loading,
        features="".join(f"    {line}\n" for line in code.features),
        head=HEAD,
        head_weights=HEAD_WEIGHTS,
        size=preprocessing.size,
        resampling=preprocessing.interpolation.upper(),
        region=(_BOX if preprocessing.squash else _SQUARE).format(margin=preprocessing.margin),
        stretching=_STRETCHING if preprocessing.stretch else "",
        mean=list(preprocessing.mean),
        std=list(preprocessing.std),
    )
