"""Object detectors from the transformers library."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from PIL import Image

from data_prep.common.errors import UserError
from data_prep.detection.detections import LEAST_CONFIDENCE, Entries
from data_prep.detection.letterbox import category_of, entry
from data_prep.detection.weights import known_by, loading
from data_prep.io.storage import fingerprint
from trainer.config.recipe import MachineSection

_REMEDY = "Check its name and the connection, or download it elsewhere and name it as transformers:local-dir:FOLDER."


class TransformersDetector:
    """Any object detector with COCO's classes, such as DETR, or with `animal`, `person` and `vehicle`."""

    usual_threshold = 0.5

    def __init__(self, model: str, machine: MachineSection) -> None:
        self._model, self._machine = model, machine
        self.identity = fingerprint("transformers", known_by(model))

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        from trainer.runtime.machine import Machine

        device = Machine.detect(self._machine, only_infers=True).device
        with loading(f"transformers:{self._model}", "transformers", _REMEDY):
            import transformers

            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            net = transformers.AutoModelForObjectDetection.from_pretrained(self._model)
            processor = transformers.AutoImageProcessor.from_pretrained(self._model)
        if "1" not in map(category_of, net.config.id2label.values()):
            raise UserError(f"{self._model} has no class that is known to be an animal. Use one trained on COCO.")
        return processor, net.to(device).eval()

    @property
    def is_general(self) -> bool:
        return "animal" not in map(str.casefold, self._parts[1].config.id2label.values())

    def detect(self, frames: Sequence[Image.Image]) -> list[Entries]:
        # Padding to another frame's size would move a frame's boxes.
        return [found for _, alike in groupby(frames, lambda frame: frame.size) for found in self._detect(list(alike))]

    def _detect(self, frames: list[Image.Image]) -> list[Entries]:
        import torch

        processor, net = self._parts
        with torch.no_grad():
            outputs = net(**processor(images=frames, return_tensors="pt").to(net.device))
        results = []
        for found in processor.post_process_object_detection(outputs, threshold=LEAST_CONFIDENCE):
            rows = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
            entries = (
                entry(category_of(net.config.id2label[label]), score, (left, top, right - left, bottom - top))
                for label, score, (left, top, right, bottom) in rows
            )
            results.append([item for item in entries if item])
        return results
