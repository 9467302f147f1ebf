"""Puts a detector into a bundle as ONNX, where its licence allows."""

import shutil
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.detection.onnx_detector import OnnxDetector
from data_prep.io.storage import file_digest
from trainer.config.recipe import Recipe
from trainer.export.file_names import DETECTOR
from trainer.export.onnx_files import quietly
from trainer.models.detectors import NO_DETECTOR, open_detector
from trainer.models.detectors.megadetector import MegaDetector
from trainer.schema.model import BundledDetector


def write_detector(recipe: Recipe, asked: str | None, folder: Path) -> BundledDetector | None:
    """Write the detector that was asked for, or else the run's. Return None if the bundle is to have none."""
    source = next((source for source in recipe.data.field if source.detector), None)
    if asked == NO_DETECTOR or not (name := asked or (source and source.detector)):
        return None
    try:
        threshold, licence = _write(name, folder / DETECTOR, is_asked_for=bool(asked))
    except UserError as error:
        if asked:
            raise
        log.warning("The bundle has no detector. %s", error)
        return None
    if source and not asked and source.detection_threshold is not None:
        threshold = source.detection_threshold
    return {
        "name": Path(name.partition(":")[2] or name).name,
        "file": DETECTOR,
        "digest": file_digest(folder / DETECTOR),
        "threshold": threshold,
        "licence": licence,
    }


def _write(name: str, target: Path, is_asked_for: bool) -> tuple[float, str]:
    """Return the detector's usual threshold, and its licence."""
    detector = open_detector(name)
    if not isinstance(detector, MegaDetector | OnnxDetector):
        raise UserError(f"{name} cannot be written as ONNX. Give --detector megadetector or onnx:FILE.")
    if "GPL" in detector.licence.upper() and not is_asked_for:
        raise UserError(
            f"Its licence ({detector.licence}) may bind whoever passes it on. To accept that, give --detector {name}."
        )
    if not detector.licence:
        log.warning("The detector's file states no licence. Check that you may pass it on.")
    if isinstance(detector, MegaDetector):
        with quietly():
            detector.write_onnx(target)
    else:
        shutil.copyfile(name.removeprefix("onnx:"), target)
    return detector.usual_threshold, detector.licence or "not stated"
