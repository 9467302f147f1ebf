"""The detectors that `prepare` and `predict` can run. None imports torch until it is shown an image."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from data_prep.common.errors import UserError
from data_prep.detection.detecting import LEAST_CONFIDENCE, Detector
from data_prep.io.storage import file_digest, fingerprint
from data_prep.schema.labels import is_person, is_vehicle
from data_prep.schema.records import clipped
from trainer.config.recipe import MachineSection, check_detector

_COCO_ANIMALS = {"animal", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"}


def open_detector(name: str, machine: MachineSection | None = None) -> Detector:
    """Return the detector that a recipe names."""
    try:
        family, _, model = check_detector(name).partition(":")
    except ValueError as error:
        raise UserError(f"{error}.") from error
    if family == "megadetector":
        return MegaDetector(model or "MDV5A", machine or MachineSection())
    return TransformersDetector(model.removeprefix("local-dir:"), machine or MachineSection())


class MegaDetector:
    """MegaDetector through its own package, which downloads a model by name or opens a .pt file."""

    usual_threshold = 0.2

    def __init__(self, model: str, machine: MachineSection) -> None:
        self._model, self._machine = model, machine
        self.identity = fingerprint("megadetector", _known_by(model))

    @cached_property
    def _detector(self) -> Any:
        for name in ("YOLO_OFFLINE", "YOLOv5_OFFLINE"):
            os.environ.setdefault(name, "true")
        for name in ("YOLO_AUTOINSTALL", "YOLOv5_AUTOINSTALL"):
            os.environ.setdefault(name, "false")
        with _loading(f"megadetector:{self._model}", "detect"), redirect_stdout(sys.stderr):
            from megadetector.detection.run_detector import load_detector

            return load_detector(self._model, force_cpu=self._machine.accelerator == "cpu")

    def detect(self, frame: Image.Image) -> list[dict[str, Any]]:
        result = self._detector.generate_detections_one_image(frame, detection_threshold=LEAST_CONFIDENCE)
        if failure := result.get("failure"):  # the image has been decoded, so the fault is the machine's
            raise UserError(
                f"MegaDetector failed ({failure}). If memory ran out, free some and run the same command again."
            )
        return [
            {"category": str(found["category"]), "conf": float(found["conf"]), "bbox": [*map(float, found["bbox"])]}
            for found in result["detections"]
        ]


class TransformersDetector:
    """Any object detector with COCO's classes, such as DETR, or with `animal`, `person` and `vehicle`."""

    usual_threshold = 0.5

    def __init__(self, model: str, machine: MachineSection) -> None:
        self._model, self._machine = model, machine
        self.identity = fingerprint("transformers", _known_by(model))

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        from trainer.runtime.machine import Machine

        device = Machine.detect(self._machine).device
        with _loading(f"transformers:{self._model}", "transformers"):
            import transformers

            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            net = transformers.AutoModelForObjectDetection.from_pretrained(self._model)
            processor = transformers.AutoImageProcessor.from_pretrained(self._model)
        if "1" not in map(_category, net.config.id2label.values()):
            raise UserError(f"{self._model} has no class that is known to be an animal. Use one trained on COCO.")
        return processor, net.to(device).eval()

    def detect(self, frame: Image.Image) -> list[dict[str, Any]]:
        import torch

        processor, net = self._parts
        with torch.no_grad():
            outputs = net(**processor(images=frame, return_tensors="pt").to(net.device))
        found = processor.post_process_object_detection(outputs, threshold=LEAST_CONFIDENCE)[0]
        entries = []
        for score, label, box in zip(*(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True):
            rect = clipped(box[0], box[1], box[2] - box[0], box[3] - box[1])
            if rect and (category := _category(net.config.id2label[label])):
                entries.append({"category": category, "conf": round(score, 3), "bbox": [round(x, 4) for x in rect]})
        return entries


def _category(name: str) -> str | None:
    if name.lower() in _COCO_ANIMALS:
        return "1"
    return "2" if is_person(name) else "3" if is_vehicle(name) or name.lower() in ("bus", "bicycle") else None


def _known_by(model: str) -> str | list[str]:
    """Local weights are known by what they hold."""
    path = Path(model)
    files = [path] if path.is_file() else sorted(file for file in path.glob("*.*") if file.is_file())
    return [*map(file_digest, files)] or model


@contextmanager
def _loading(name: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"The detector {name} needs {error.name}. Run `pip install '.[{extra}]'` in fieldtune's checkout."
        ) from error
    except Exception as error:  # each library raises kinds of its own
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(
            f"Cannot load the detector {name}: {cause}. Check its name and the connection, or download it elsewhere "
            "and name it as megadetector:FILE.pt or transformers:local-dir:FOLDER."
        ) from error
