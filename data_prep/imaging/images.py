"""The one path from a file to a model's pixels. Preparation, training and prediction all take it.

file -> open_frame -> frame -> cut_crop -> crop (what a shard stores) -> model_view -> pixels
"""

import io
import math
import os
import struct
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Literal, NotRequired, Self, TypedDict, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from data_prep.imaging.jpeg import whole_jpeg
from data_prep.imaging.media_files import DamagedImageError, UnreadableImageError, read_bytes
from data_prep.schema.records import Rect

Pixels = NDArray[np.uint8]
"""Height by width by RGB."""
Region = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""
Size = tuple[float, float]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]

MOST_PIXELS = 150 * 10**6
_LONGEST_SIDE = 65_500
"""That a JPEG can have."""
_PILLOW_FAULTS = (OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, ArithmeticError, struct.error)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
VIEW_VERSION = 2
"""Rises when a crop would give other pixels, so that nothing cached from the earlier ones is used."""
VIEW_MARGIN = 1.15
STORED_MARGIN = 1.6
"""Wider than the view, which leaves augmentation room to move it."""
LARGEST_INPUT = 448
_QUALITY_50_TABLE_SUM = 3688
_LEAST_RANGE = 16
_LEAST_SHARE_DECODED = 0.4
_CONTEXT_ROWS = 32
"""Colour is interpolated between blocks, so the last rows that are decoded come out differently."""
_OVERSIZE = 1.25
_DECODED_AT_ONCE = 2**22
"""Bytes. Between blocks, a thread must wait its turn for the interpreter."""


@dataclass(frozen=True)
class Crop:
    """A JPEG of one box with its surroundings, or of a whole frame. This is what a shard stores."""

    jpeg: bytes
    rect: Rect | None
    """Where the animal is in this crop. None for a whole frame."""


@dataclass(frozen=True)
class Frame:
    """A decoded image, with the size of its original."""

    image: Image.Image
    """Upright and in RGB. It may be smaller than the original, and may lack its lower rows."""
    size: Size
    """The original's, at the scale of `image`."""
    original_size: tuple[int, int]

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        return cls(image, image.size, image.size)


class StoredPreprocessing(TypedDict):
    """A `Preprocessing` as JSON."""

    size: int
    mean: list[float]
    std: list[float]
    interpolation: Interpolation
    margin: float
    stretch: bool
    squash: NotRequired[bool]


@dataclass(frozen=True)
class Preprocessing:
    """What a model needs done to a crop. It is saved with the weights."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Interpolation = "bicubic"
    margin: float = VIEW_MARGIN
    """The view's side, over the box's longer side."""
    stretch: bool = False
    """Whether each view's contrast is stretched to the full range."""
    squash: bool = False
    """Whether the view has the box's own shape and is squashed to a square. If not, it is a square around the box."""

    def region(self, size: Size, rect: Rect | None) -> Region:
        """Return the region of an image that the model sees."""
        if not (self.squash and rect):
            return view_region(size, rect, self.margin)
        left, top, right, bottom = to_pixels(rect, size)
        across, down = ((max(side, 2.0) * self.margin - side) / 2 for side in (right - left, bottom - top))
        return max(left - across, 0), max(top - down, 0), min(right + across, size[0]), min(bottom + down, size[1])

    @classmethod
    def from_json(cls, stored: StoredPreprocessing) -> Self:
        values: dict[str, Any] = {**stored, "mean": tuple(stored["mean"]), "std": tuple(stored["std"])}
        return cls(**values)

    def to_json(self) -> StoredPreprocessing:
        stored = asdict(self) | {"mean": list(self.mean), "std": list(self.std)}
        if not self.squash:
            del stored["squash"]
        return cast(StoredPreprocessing, stored)


def open_image(source: Path | bytes) -> Image.Image:
    """Decode a whole image, upright and in RGB. Nothing half-decoded comes back."""
    return _decoded(open_header(source if isinstance(source, bytes) else read_bytes(source)))


def open_frame(content: bytes, rects: Sequence[Rect | None]) -> Frame:
    """Decode what the crops of these boxes need: no finer than the smallest, and no further down than the lowest.

    None stands for the whole frame. With no box at all, the file is only checked.
    """
    header = open_header(content)
    size = _upright_size(header)
    shrink = min((_shrink_for(view_region(size, rect, VIEW_MARGIN), LARGEST_INPUT) for rect in rects), default=8)
    bottom = max((view_region(size, rect, STORED_MARGIN)[3] for rect in rects), default=0)
    # The top of a frame alone may be grey sky, which would pass for infrared.
    return _frame(content, header, shrink, max(bottom, size[1] * _LEAST_SHARE_DECODED) if rects else 0)


def open_crop(crop: Crop, preprocessing: Preprocessing) -> Frame:
    """Decode a crop, no finer than this model needs."""
    header = open_header(crop.jpeg)
    shrink = _shrink_for(preprocessing.region(header.size, crop.rect), preprocessing.size)
    return _frame(crop.jpeg, header, shrink, header.height)


def open_header(content: bytes) -> Image.Image:
    """Return an image's size and metadata, with no pixel decoded."""
    too_large = f"too large: over {MOST_PIXELS // 10**6} megapixels"
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError("not an image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(too_large) from error
    except _PILLOW_FAULTS as error:
        raise DamagedImageError from error
    if image.width * image.height > MOST_PIXELS:
        raise UnreadableImageError(too_large)
    if max(image.size) > _LONGEST_SIDE:
        raise UnreadableImageError(f"too large: a side of over {_LONGEST_SIDE:,} pixels")
    return image


def upright_size(content: bytes) -> tuple[int, int]:
    """Return an image's width and height after EXIF rotation, with no pixel decoded."""
    return _upright_size(open_header(content))


def to_pixels(rect: Rect, size: Size) -> Region:
    """Convert a box from shares of the image to pixels."""
    x, y, width, height = rect
    return x * size[0], y * size[1], min(x + width, 1.0) * size[0], min(y + height, 1.0) * size[1]


def square_around(rect: Rect, size: Size, margin: float) -> Region:
    """Return a square about the box, slid to stay inside the image, and cut where the image is the narrower."""
    left, top, right, bottom = to_pixels(rect, size)
    side = max(right - left, bottom - top, 2.0) * margin
    width, height = min(side, size[0]), min(side, size[1])
    x = min(max((left + right - width) / 2, 0.0), size[0] - width)
    y = min(max((top + bottom - height) / 2, 0.0), size[1] - height)
    return x, y, min(x + width, size[0]), min(y + height, size[1])


def cut_crop(frame: Frame, rect: Rect | None) -> Crop:
    """Cut out a box with its surroundings, or take the whole frame. It is shrunk if large, and never enlarged.

    Prediction passes through this JPEG too, so that a deployed model sees the very pixels that it was scored on.
    """
    view = view_region(frame.size, rect, VIEW_MARGIN)
    around, shrink = view_region(frame.size, rect, STORED_MARGIN), _shrink_for(view, LARGEST_INPUT)
    x, y = (math.floor(edge / shrink) * shrink for edge in around[:2])  # on the grid that a JPEG decoder shrinks on
    crop = frame.image.crop((x, y, math.ceil(around[2]), math.ceil(around[3])))
    crop, spare = crop.reduce(shrink) if shrink > 1 else crop, _shorter_side(view) / shrink / LARGEST_INPUT
    if rect is None:  # most frames of a corpus may be blanks, so here the disk counts for more than the time
        width, height = (side / shrink for side in frame.size)
        if spare > 1:
            size = (math.ceil(width / spare), math.ceil(height / spare))
            crop = crop.resize(size, Image.Resampling.BICUBIC, (0, 0, width, height))
        return Crop(_encode(crop), None)
    left, top, right, bottom = to_pixels(rect, frame.size)
    width, height = crop.width * shrink, crop.height * shrink
    inner = ((left - x) / width, (top - y) / height, (right - left) / width, (bottom - top) / height)
    # Resampling the rest of the way would take longer than all else. The spare pixels are stored more coarsely instead.
    return Crop(_encode(crop, is_oversize=spare > _OVERSIZE), inner)


def view_region(size: Size, rect: Rect | None, margin: float) -> Region:
    """Return the region that a model sees: a square around the box, or the whole frame."""
    return square_around(rect, size, margin) if rect else (0, 0, *size)


def model_view(crop: Crop, preprocessing: Preprocessing) -> Pixels:
    """Return the uint8 pixels that the model is shown.

    The model subtracts the mean and divides by the deviation itself, on its device.
    """
    frame, side = open_crop(crop, preprocessing), preprocessing.size
    region, method = preprocessing.region(frame.size, crop.rect), preprocessing.interpolation.upper()
    view = frame.image.resize((side, side), Image.Resampling[method], box=region)
    return contrast_stretched(np.array(view), preprocessing)


def contrast_stretched(pixels: Pixels, preprocessing: Preprocessing) -> Pixels:
    """Stretch a view's contrast to the full range, if the model asks for that.

    One gain for all channels keeps hues, and a limit on it keeps a flat crop from turning to noise.
    """
    if not preprocessing.stretch:
        return pixels
    # The 0.5th and 99.5th percentiles, as numpy defines them, from a histogram in a fifth of its time.
    at_most = np.bincount(pixels[::2, ::2].ravel()).cumsum()
    places = (at_most[-1] - 1) * np.array([0.005, 0.995])
    below, above = (np.searchsorted(at_most, rounded(places), side="right") for rounded in (np.floor, np.ceil))
    darkest, lightest = below + (above - below) * (places % 1)
    levels = (np.arange(256) - darkest) * 255 / max(lightest - darkest, _LEAST_RANGE)
    table = levels.round().clip(0, 255).astype(np.uint8).tobytes()
    return np.frombuffer(bytearray(pixels.tobytes().translate(table)), np.uint8).reshape(pixels.shape)


def _frame(content: bytes, header: Image.Image, shrink: int, bottom: float) -> Frame:
    original, rows = _upright_size(header), math.ceil(bottom) + _CONTEXT_ROWS
    if rows < header.height and orientation_of(header) == 1 and (jpeg := whole_jpeg(content, claimed_rows=rows)):
        header = open_header(jpeg)
    shrink, stored = min(shrink, 8), header.width
    if shrink > 1 and (
        drafted := header.draft(None, (max(header.width // shrink, 1), max(header.height // shrink, 1)))
    ):
        shrink = round(stored / drafted[1][2])
    else:  # only a JPEG can be decoded smaller
        shrink = 1
    return Frame(_decoded(header), (original[0] / shrink, original[1] / shrink), original)


def _decoded(image: Image.Image) -> Image.Image:
    try:
        image.decodermaxblock = _DECODED_AT_ONCE  # type: ignore[attr-defined]
        image.load()
        image.info["jpeg_quality"] = _jpeg_quality(image)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # convert() would clip these, and not scale them
            image = _in_8_bits(image)
        return image if image.mode == "RGB" else image.convert("RGB")
    except _PILLOW_FAULTS as error:
        raise DamagedImageError from error


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Scale by the least depth that holds the values, since a sensor's 12 bits are often stored in 16."""
    values = np.nan_to_num(np.asarray(image, dtype=float), posinf=0).clip(0)
    peak = values.max()
    if image.mode == "F" and peak <= 1:
        return Image.fromarray((values * 255).round().astype(np.uint8))
    depth = next((bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits), None) or math.ceil(math.log2(peak + 1))
    return Image.fromarray((values / 2.0 ** (depth - 8)).clip(0, 255).astype(np.uint8))


def orientation_of(header: Image.Image) -> int:
    """Return the EXIF number that says how an image is turned upright."""
    try:
        orientation = header.getexif().get(ExifTags.Base.Orientation)
    except _PILLOW_FAULTS as error:
        raise DamagedImageError from error
    return orientation if isinstance(orientation, int) else 1


def stored_pixels(header: Image.Image) -> bytes:
    """Decode an image's pixels as its file holds them, without turning them."""
    try:
        return header.tobytes()
    except _PILLOW_FAULTS as error:
        raise DamagedImageError from error


def _upright_size(header: Image.Image) -> tuple[int, int]:
    is_turned = orientation_of(header) in (5, 6, 7, 8) and header.format != "TIFF"  # Pillow turns a TIFF's size itself
    return (header.height, header.width) if is_turned else header.size


def _shorter_side(region: Region) -> float:
    return min(region[2] - region[0], region[3] - region[1])


def _shrink_for(view: Region, side: int) -> int:
    """Return the largest power of two by which the view can shrink and still have this many pixels."""
    return 2 ** max(int(math.log2(max(_shorter_side(view), 1) / side)), 0)


def _jpeg_quality(image: Image.Image) -> float | None:
    """Return the libjpeg quality whose brightness table is as coarse as this file's."""
    if not (table := getattr(image, "quantization", {}).get(0)):
        return None
    scale = 100 * sum(table) / _QUALITY_50_TABLE_SUM
    return float(round((200 - scale) / 2 if scale <= 100 else 5000 / scale))


def _encode(image: Image.Image, is_oversize: bool = False) -> bytes:
    quality, subsampling = (90, "4:2:0") if is_oversize else (95, "4:4:4")
    with _file_in_memory() as encoded:
        # Pillow would carry the camera's comment over, and it can name the site.
        image.save(encoded, "JPEG", quality=quality, subsampling=subsampling, comment=b"")
        encoded.seek(0)
        return encoded.read()


def _file_in_memory() -> IO[bytes]:
    """Pillow lets other threads run only while it encodes to a file with a descriptor."""
    try:
        return os.fdopen(os.memfd_create("crop"), "w+b", buffering=0)
    except (AttributeError, OSError):
        return io.BytesIO()
