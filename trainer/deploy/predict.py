"""Name the animal in each image of a folder."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from data_prep.buckets import fetched, is_bucket
from data_prep.detections import with_detections
from data_prep.errors import UserError
from data_prep.images import Crop, UnreadableImageError, cut_crop, find_images, open_image
from data_prep.progress import log, progress
from data_prep.records import Record, ranked
from trainer.deploy.inference import encode
from trainer.evaluation.tables import answers
from trainer.machine import Machine
from trainer.models.saved import DESCRIPTION, WEIGHTS, SavedModel, load_model


def predict_folder(model: Path | str, images: Path, detections: Path | None, threshold: float | None) -> pd.DataFrame:
    """One row per image. One that cannot be read has its reason in `error`, and no prediction."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"The detection threshold is {threshold}. Give a confidence from 0 to 1, such as 0.2.")
    records = [Record(file, images) for file in find_images(images)]
    if detections:
        records = with_detections(records, detections, threshold)
    saved = _load(model)
    if saved.trained_on_crops and not detections:
        log.warning(
            "This model was trained on crops, and whole frames will cost it much of its accuracy. "
            "Run MegaDetector on the images, and give its JSON with --detections."
        )
    errors: dict[str, str] = {}

    def crops() -> Iterator[Crop]:
        for record in progress("Classifying", records):
            try:
                frame = open_image(record.path)
            except UnreadableImageError as error:
                errors[record.file] = str(error)
                continue
            if not record.detector_answer:
                yield cut_crop(frame, ranked(record.boxes)[0].rect if record.boxes else None)

    head, batches = saved.classifier.head, encode(saved.classifier.encoder, crops(), Machine.detect())
    classes, found = head.classes, [row for batch in batches for row in head.probabilities(batch).numpy()]
    table = pd.DataFrame(
        {
            "file": [record.file for record in records],
            "boxed": [bool(record.boxes) for record in records],
            "error": [errors.get(record.file, "") for record in records],
            "detector_answer": [record.detector_answer or "" for record in records],
            "detector_confidence": np.array([record.detector_confidence for record in records], dtype=float),
        }
    )
    readable = table["error"] == ""
    probabilities = np.zeros((len(table), len(classes)), dtype=np.float32)
    probabilities[readable & (table["detector_answer"] == "")] = np.reshape(found, (-1, len(classes)))
    table = table.join(answers(table, probabilities, classes)[readable]).fillna({"prediction": ""})
    if errors:
        log.warning("%d of %d images could not be read; the `error` column says why.", len(errors), len(records))
    return table[["file", "prediction", "confidence", "boxed", "error"]]


def _load(model: Path | str) -> SavedModel:
    if not is_bucket(model):
        return load_model(Path(model))
    url = str(model).rstrip("/").removesuffix("/model")
    with fetched(f"{url}/model", [DESCRIPTION, WEIGHTS], "finished model. Give the URL of a finished run") as folder:
        return load_model(folder)
