"""Detectors of the YOLO families as ONNX files. The shape of a file's output tells which family it is of."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from PIL import Image

from data_prep.common.errors import UserError
from data_prep.detection.detections import Entries
from data_prep.detection.letterbox import MEGADETECTOR_CATEGORIES, Floats, Letterbox, category_of
from data_prep.detection.weights import known_by, loading
from data_prep.io.storage import fingerprint

_Family = Literal["YOLOv5", "YOLOX", "YOLOv8", "YOLOv10"]
_STRIDES = (8, 16, 32, 64)
_ANCHORS_IN_A_CELL, _END_TO_END = 3, (300, 6)
_REMEDY = "Give a YOLOv5, YOLOX, YOLOv8 or later detector that was exported to ONNX without NMS."


class OnnxDetector:
    """A detector with MegaDetector's three classes, with only `animal`, or with named classes such as COCO's."""

    def __init__(self, file: str, may_use_gpu: bool = False, usual_threshold: float = 0.2) -> None:
        self._file, self._may_use_gpu, self.usual_threshold = file, may_use_gpu, usual_threshold
        self.identity = fingerprint("onnx", known_by(file))

    @property
    def is_general(self) -> bool:
        return len(self._network.categories) > len(MEGADETECTOR_CATEGORIES)

    @property
    def licence(self) -> str:
        """What the file says of its licence, which may be nothing."""
        notes = self._network.session.get_modelmeta().custom_metadata_map
        return str(notes.get("license") or notes.get("licence") or "")

    def detect(self, frames: Sequence[Image.Image]) -> list[Entries]:
        net = self._network
        views = [Letterbox.of(frame, net.size, centred=net.family != "YOLOX") for frame in frames]
        images = np.stack([view.pixels for view in views]).transpose(0, 3, 1, 2) / (1 if net.family == "YOLOX" else 255)
        outputs = _run(net.session, images)
        return [view.entries(*_candidates(own, net), net.categories) for view, own in zip(views, outputs, strict=True)]

    @cached_property
    def _network(self) -> "_Network":
        with loading(f"onnx:{self._file}", "detect", _REMEDY):
            import onnxruntime

            onnxruntime.disable_telemetry_events()
            on_gpu = self._may_use_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
            providers = ["CUDAExecutionProvider"] * on_gpu + ["CPUExecutionProvider"]
            session = onnxruntime.InferenceSession(self._file, providers=providers)
            notes, inputs = session.get_modelmeta().custom_metadata_map, session.get_inputs()
            if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].shape[1] != 3:
                raise ValueError("its input is not one batch of images, with the channels first")
            usual = (
                ast.literal_eval(notes.get("imgsz", "") or "0") or [1280 if notes.get("stride") == "64" else 640] * 2
            )
            height, width = (
                own if isinstance(own, int) else int(side) for own, side in zip(inputs[0].shape[2:], usual, strict=True)
            )
            family, classes = _family(_run(session, np.zeros((1, 3, height, width))).shape[1:], (width, height))
            return _Network(session, (width, height), family, self._categories(notes.get("names"), classes))

    def _categories(self, names: str | None, classes: int) -> Sequence[str | None]:
        given = ast.literal_eval(names) if names else ()
        categories = [category_of(str(name)) for name in (given.values() if isinstance(given, dict) else given)]
        if "1" in categories:
            return categories
        if classes == 1 or (classes == len(MEGADETECTOR_CATEGORIES) and not given):
            return MEGADETECTOR_CATEGORIES
        raise UserError(
            f"{self._file} has no class that is known to be an animal. Give a detector with one class, with "
            "MegaDetector's three, or with COCO's names in its metadata."
        )


@dataclass(frozen=True)
class _Network:
    session: Any
    size: tuple[int, int]
    family: _Family
    categories: Sequence[str | None]


def _run(session: Any, images: Floats) -> Floats:
    """Run a batch of any length, although the file may take only one length."""
    (wanted,) = session.get_inputs()
    size = wanted.shape[0] if isinstance(wanted.shape[0], int) else len(images)
    padded = np.resize(images, (-(-len(images) // size) * size, *images.shape[1:]))
    batches = np.split(padded.astype(np.float16 if "float16" in wanted.type else np.float32), len(padded) // size)
    outputs = np.concatenate([session.run(None, {wanted.name: batch})[0] for batch in batches])
    return outputs[: len(images)].astype(float)


def _cells(size: tuple[int, int], levels: int) -> Floats:
    """Return the column, row and stride of each cell of a feature pyramid."""
    cells = []
    for stride in _STRIDES[:levels]:
        rows, columns = np.mgrid[: size[1] // stride, : size[0] // stride].reshape(2, -1)
        cells.append(np.stack([columns, rows, np.full(len(rows), stride)], axis=1))
    return np.concatenate(cells)


def _family(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[_Family, int]:
    """Return the family that gives this output for one image of this size, and its number of classes."""
    counts = [len(_cells(size, levels)) for levels in (3, 4)]
    if len(shape) == 2 and shape[1] > 5 and shape[0] in (_ANCHORS_IN_A_CELL * count for count in counts):
        return "YOLOv5", shape[1] - 5
    if len(shape) == 2 and shape[1] > 5 and shape[0] == counts[0]:
        return "YOLOX", shape[1] - 5
    if len(shape) == 2 and shape[0] > 4 and shape[1] in counts:
        return "YOLOv8", shape[0] - 4
    if shape == _END_TO_END:
        return "YOLOv10", len(MEGADETECTOR_CATEGORIES)
    raise ValueError(f"its output for one image has the shape {list(shape)}")


def _candidates(output: Floats, net: _Network) -> tuple[Floats, Floats]:
    """Return each candidate's centre and size in pixels, and its score for each class."""
    if net.family == "YOLOv8":
        return output[:4].T, output[4:].T
    if net.family == "YOLOv10":
        near, far = output[:, :2], output[:, 2:4]
        scores = output[:, 4:5] * (output[:, 5:] == np.arange(len(net.categories)))
        return np.concatenate([(near + far) / 2, far - near], axis=1), scores
    boxes = output[:, :4]
    # YOLOX's exporter leaves offsets within cells unless it is asked to decode them. Centres would span the image.
    if net.family == "YOLOX" and np.median(boxes[:, 0]) < net.size[0] / 8:
        cells = _cells(net.size, 3)
        boxes = np.concatenate([boxes[:, :2] + cells[:, :2], np.exp(boxes[:, 2:])], axis=1) * cells[:, 2:]
    return boxes, output[:, 4:5] * output[:, 5:]
