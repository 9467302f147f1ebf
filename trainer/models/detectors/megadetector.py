"""MegaDetector (Beery, Morris and Yang 2019, arXiv 1907.06772), with its own package's scaling and suppression."""

import json
import os
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from data_prep.common.errors import UserError
from data_prep.detection.detections import LEAST_CONFIDENCE, Entries
from data_prep.detection.letterbox import MEGADETECTOR_CATEGORIES, Letterbox
from data_prep.detection.weights import known_by, loading
from data_prep.io.storage import fingerprint
from trainer.config.recipe import MachineSection
from trainer.models.detectors.published import downloaded, published_as

if TYPE_CHECKING:
    from trainer.models.detectors.yolov5 import Yolov5
    from trainer.runtime.machine import Machine

_V1000 = re.compile("1000|redwood|spruce|cedar|larch|sorrel")
_USUAL_SIDE = 1280
_REMEDY = (
    "Check its name and the connection, or download it elsewhere and name it as megadetector:FILE.pt. "
    "docs/troubleshooting.md lists other detectors."
)
_Detect = Callable[[Sequence[Image.Image]], list[Entries]]


class MegaDetector:
    """A published model by its name, or a .pt file."""

    is_general = False

    def __init__(self, model: str, machine: MachineSection) -> None:
        self._model, self._wanted = model, machine
        self.identity = fingerprint("megadetector", known_by(model))
        self.usual_threshold = 0.3 if _V1000.search(Path(model).name.lower()) else 0.2

    @property
    def licence(self) -> str:
        """What its makers say. A file of another name is a YOLOv5 all the same."""
        published = published_as(self._model)
        return f"{published.licence if published else 'GPL'} for its inference code; none is stated for the weights"

    def detect(self, frames: Sequence[Image.Image]) -> list[Entries]:
        return self._loaded(frames)

    def write_onnx(self, target: Path) -> None:
        """Write the network as ONNX, for one square frame at a time."""
        import torch

        from trainer.models.detectors.yolov5 import NotYolov5Error, load_yolov5

        with loading(f"megadetector:{self._model}", "export", _REMEDY):
            if (file := _file_of(self._model)) is None:
                raise NotYolov5Error("only MDV5A, MDV5B, redwood and spruce can be written as ONNX")
            side = _input_side(file)
            program = torch.onnx.export(load_yolov5(file), (torch.zeros(1, 3, side, side),), dynamo=True, verbose=False)
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(target, external_data=False)

    @cached_property
    def _loaded(self) -> _Detect:
        from trainer.models.detectors.yolov5 import NotYolov5Error, load_yolov5
        from trainer.runtime.gpu_check import check_gpu
        from trainer.runtime.machine import Machine

        check_gpu(self._wanted)
        with loading(f"megadetector:{self._model}", "detect", _REMEDY):
            try:
                file, machine = _file_of(self._model), Machine.detect(self._wanted, only_infers=True)
                if file is None:
                    raise NotYolov5Error
                net = load_yolov5(file).to(machine.device)
            except NotYolov5Error:
                return self._through_its_package()
            if (classes := net.model[-1].nc) not in (1, 3):
                raise UserError(
                    f"{file} has {classes} classes, and MegaDetector's are animal, person and vehicle. {_REMEDY}"
                )
            return partial(_detect, net, _input_side(file), machine)

    def _through_its_package(self) -> _Detect:
        for name in ("YOLO", "YOLOv5"):
            os.environ.setdefault(f"{name}_OFFLINE", "true")
            os.environ.setdefault(f"{name}_AUTOINSTALL", "false")
        try:
            from megadetector.detection.run_detector import load_detector
        except ModuleNotFoundError as error:
            raise UserError(
                f"fieldtune runs MegaDetector's MDV5A, MDV5B, redwood and spruce, and {self._model} is none of them. "
                "Name one of those, export it to ONNX and name it as onnx:FILE, or give its JSON as `detections`."
            ) from error
        with redirect_stdout(sys.stderr):
            detector = load_detector(self._model, force_cpu=self._wanted.accelerator == "cpu")
        return lambda frames: [_packages_entries(detector, frame) for frame in frames]


def _file_of(model: str) -> Path | None:
    """Return a model's checkpoint, and download it if need be. Return None for one that is not YOLOv5."""
    if model.endswith(".pt"):
        return Path(model)
    published = published_as(model)
    return downloaded(published) if published and published.file else None


def _input_side(file: Path) -> int:
    with zipfile.ZipFile(file) as archive:
        notes = [
            json.loads(archive.read(name)) for name in archive.namelist() if name.endswith("/megadetector_info.json")
        ]
    return int(notes[0].get("image_size", _USUAL_SIDE)) if notes else _USUAL_SIDE


def _detect(net: "Yolov5", side: int, machine: "Machine", frames: Sequence[Image.Image]) -> list[Entries]:
    import torch

    # A CPU gains nothing from a batch of frames this large, and each takes a gigabyte.
    size, results = machine.micro_batch if machine.device.type == "cuda" else 1, []
    views = [Letterbox.of(frame, (side, side), int(net.stride.max())) for frame in frames]
    for _, group in groupby(views, lambda view: view.pixels.shape):
        alike = list(group)
        for batch in (alike[start : start + size] for start in range(0, len(alike), size)):
            with machine.advising_on_memory(len(batch)):
                pixels = torch.from_numpy(np.stack([view.pixels for view in batch])).to(machine.device)
                candidates = net(pixels.permute(0, 3, 1, 2) / 255).cpu().numpy()
            for view, own in zip(batch, candidates, strict=True):
                results.append(view.entries(own[:, :4], own[:, 4:5] * own[:, 5:], MEGADETECTOR_CATEGORIES))
    return results


def _packages_entries(detector: Any, frame: Image.Image) -> Entries:
    result = detector.generate_detections_one_image(frame, detection_threshold=LEAST_CONFIDENCE)
    if failure := result.get("failure"):  # the image has been decoded, so the fault is the machine's
        raise UserError(
            f"MegaDetector failed ({failure}). If memory ran out, free some and run the same command again."
        )
    return [
        {"category": str(found["category"]), "conf": float(found["conf"]), "bbox": [*map(float, found["bbox"])]}
        for found in result["detections"]
    ]
