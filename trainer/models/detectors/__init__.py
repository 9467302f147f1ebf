"""The detectors that `prepare` and `predict` can run. None imports torch until it is shown an image."""

from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.detection.onnx_detector import OnnxDetector
from data_prep.detection.windows import Detector
from trainer.config.data_section import check_detector
from trainer.config.recipe import MachineSection
from trainer.models.detectors.megadetector import MegaDetector
from trainer.models.detectors.transformers_detector import TransformersDetector

NO_DETECTOR = "none"


def open_detector(name: str, machine: MachineSection | None = None) -> Detector:
    """Return the detector that a recipe names."""
    try:
        family, _, model = check_detector(name).partition(":")
    except ValueError as error:
        raise UserError(f"{error}.") from error
    model = model.removeprefix("local-dir:")
    if model and Path(model).exists():
        model = str(Path(model).absolute())  # a cluster's worker has its own folder
    if family == "megadetector":
        return MegaDetector(model or "MDV5A", machine or MachineSection())
    if family == "onnx":
        return OnnxDetector(model, not machine or machine.accelerator in ("auto", "cuda"))
    return TransformersDetector(model, machine or MachineSection())
