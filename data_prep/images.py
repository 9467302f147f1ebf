"""The one path from a file to a model's pixels. Preparation, training and prediction all take it.

file -> open_image -> frame -> cut_crop -> crop (what a shard stores) -> model_view -> pixels
"""

import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from data_prep.errors import UserError
from data_prep.records import Rect
from data_prep.user_files import is_folder, open_binary, walk

Pixels = NDArray[np.uint8]
"""Height by width by RGB."""
Region = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff"})
VIDEO_SUFFIXES = frozenset({".avi", ".mp4", ".mov", ".m4v", ".mpg", ".mpeg", ".mkv", ".wmv", ".asf", ".mts", ".webm"})
MOST_IMAGE_BYTES = 500 * 10**6
MOST_PIXELS = 150 * 10**6
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
VIEW_MARGIN = 1.15
STORED_MARGIN = 1.6
"""Wider than the view, which leaves augmentation room to move it."""
LARGEST_INPUT = 448
_QUALITY_50_TABLE_SUM = 3688
_LEAST_RANGE = 16


class UnreadableImageError(Exception):
    """Its message is the reason that goes into the image's row."""


@dataclass(frozen=True)
class Crop:
    jpeg: bytes
    rect: Rect | None
    """Where the animal is in this crop. None for a whole frame."""


@dataclass(frozen=True)
class Preprocessing:
    """What a model needs done to a crop. It is saved with the weights."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bicubic"
    margin: float = VIEW_MARGIN
    """The view's side, over the box's longer side."""
    stretch: bool = False
    """Whether each view's contrast is stretched to the full range."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored | {key: tuple(stored[key]) for key in ("mean", "std")})  # type: ignore[arg-type]


def find_images(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[str]:
    """Image files at any depth, relative to `folder`, in order."""
    if not is_folder(folder):
        raise UserError(f"{folder} is not a folder. Give the folder that holds the images.")
    found = [file for file in walk(folder) if suffix_of(file) in suffixes]
    if not found:
        raise UserError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}). Check the path.")
    return found


def suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower()


def read_bytes(path: Path) -> bytes:
    try:
        with open_binary(path, MOST_IMAGE_BYTES) as file:
            content = file.read()
    except FileNotFoundError as error:
        raise UnreadableImageError("missing") from error
    except OSError as error:
        raise UnreadableImageError(f"unreadable: {error.strerror}") from error
    if not content:
        raise UnreadableImageError("empty file")
    return content


def open_image(source: Path | bytes) -> Image.Image:
    """Decode a whole image, upright and in RGB. Nothing half-decoded comes back."""
    content = source if isinstance(source, bytes) else read_bytes(source)
    try:
        image = open_header(content)
        image.load()
        image.info["jpeg_quality"] = _jpeg_quality(image)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # convert() would clip these to white, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image if image.mode == "RGB" else image.convert("RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImageError(f"damaged: {error}") from error


def open_header(content: bytes) -> Image.Image:
    """An image's size and metadata, with no pixel decoded."""
    too_large = f"too large: over {MOST_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError("not an image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(too_large) from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImageError(f"damaged: {error}") from error
    if image.width * image.height > MOST_PIXELS:
        raise UnreadableImageError(too_large)
    return image


def to_pixels(rect: Rect, size: tuple[int, int]) -> Region:
    x, y, width, height = rect
    return x * size[0], y * size[1], min(x + width, 1.0) * size[0], min(y + height, 1.0) * size[1]


def square_around(rect: Rect, size: tuple[int, int], margin: float) -> Region:
    """A square about the box, slid to stay inside the image, and cut where the image is the narrower."""
    left, top, right, bottom = to_pixels(rect, size)
    side = max(right - left, bottom - top, 2.0) * margin
    width, height = min(side, size[0]), min(side, size[1])
    x = min(max((left + right - width) / 2, 0.0), size[0] - width)
    y = min(max((top + bottom - height) / 2, 0.0), size[1] - height)
    return x, y, min(x + width, size[0]), min(y + height, size[1])


def cut_crop(frame: Image.Image, rect: Rect | None) -> Crop:
    """Cut out a box with its surroundings, or take the whole frame. It is shrunk if large, and never enlarged.

    Prediction passes through this JPEG too, so that a deployed model sees the very pixels that it was scored on.
    """
    if rect is None:
        return Crop(_encode(frame, LARGEST_INPUT / min(frame.size)), None)
    around = square_around(rect, frame.size, STORED_MARGIN)
    x, y = math.floor(around[0]), math.floor(around[1])
    crop = frame.crop((x, y, math.ceil(around[2]), math.ceil(around[3])))
    left, top, right, bottom = to_pixels(rect, frame.size)
    inner = (
        (left - x) / crop.width,
        (top - y) / crop.height,
        (right - left) / crop.width,
        (bottom - top) / crop.height,
    )
    view = square_around(rect, frame.size, VIEW_MARGIN)
    scale = LARGEST_INPUT / min(view[2] - view[0], view[3] - view[1])
    return Crop(_encode(crop, scale), inner)


def view_region(image: Image.Image, rect: Rect | None, margin: float) -> Region:
    return square_around(rect, image.size, margin) if rect else (0, 0, image.width, image.height)


def resized(image: Image.Image, region: Region, preprocessing: Preprocessing) -> Pixels:
    side = preprocessing.size
    return np.array(image.resize((side, side), Image.Resampling[preprocessing.interpolation.upper()], box=region))


def model_view(crop: Crop, preprocessing: Preprocessing) -> Pixels:
    """What the model is shown. It subtracts the mean and divides by the deviation itself, on its device."""
    image = open_image(crop.jpeg)
    return exposed(resized(image, view_region(image, crop.rect, preprocessing.margin), preprocessing), preprocessing)


def exposed(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    """The last step. One gain for all channels keeps hues; a limit on it keeps a flat crop from turning to noise."""
    if not preprocessing.stretch:
        return pixels
    darkest, lightest = np.percentile(pixels[::2, ::2], [0.5, 99.5])
    levels = (np.arange(256) - darkest) * 255 / max(lightest - darkest, _LEAST_RANGE)
    return levels.round().clip(0, 255).astype(np.uint8)[pixels]


def _jpeg_quality(image: Image.Image) -> float | None:
    """The libjpeg quality whose brightness table is as coarse as this file's."""
    if not (table := getattr(image, "quantization", {}).get(0)):
        return None
    scale = 100 * sum(table) / _QUALITY_50_TABLE_SUM
    return float(round((200 - scale) / 2 if scale <= 100 else 5000 / scale))


def _encode(image: Image.Image, scale: float) -> bytes:
    if scale < 1:
        size = (math.ceil(image.width * scale), math.ceil(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC)
    encoded = io.BytesIO()
    # Pillow would carry the camera's comment over, and it can name the site.
    image.save(encoded, "JPEG", quality=95, subsampling=0, comment=b"")
    return encoded.getvalue()
