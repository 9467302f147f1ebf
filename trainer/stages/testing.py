"""Run the baseline and the shipped model, as they were saved, over the test split."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.errors import UserError
from data_prep.io.storage import atomic
from data_prep.io.tables import write_table
from data_prep.shards.reading import Shards
from trainer.data.forward import features_of
from trainer.evaluation.tables import predictions_table
from trainer.models.saved import load_model
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine

FORMAT_VERSION = 1


def write_test_predictions(run: RunFolder, shards: Shards, machine: Machine, cache: Path) -> None:
    """Write each model's predictions table, and its probabilities for every box."""
    samples = shards.samples("test")
    if samples.empty:
        raise UserError(f"No test image could be read. See {shards.folder}/skipped.csv, or change data.split.")
    for name, model in (("baseline", run.baseline), ("tuned", run.model)):
        classes, probabilities = _probabilities(model, shards, samples, machine, cache)
        write_table(run.table(name), predictions_table(samples, probabilities, classes))
        by_class = pd.DataFrame(probabilities, index=samples.index, columns=[f"p:{label}" for label in classes])
        boxes = samples[["source", "file", "box_number", "box_in_frame", "box_confidence"]].join(by_class)
        boxes.attrs["format_version"] = FORMAT_VERSION
        with atomic(run.table(name).with_suffix(".parquet")) as partial:
            boxes.to_parquet(partial, index=False)


def _probabilities(
    model: Path, shards: Shards, samples: pd.DataFrame, machine: Machine, cache: Path
) -> tuple[list[str], NDArray[np.float32]]:
    classifier = load_model(model).classifier
    # A probe has the baseline's encoder, so the second model often costs nothing.
    features = features_of(classifier.encoder, shards, samples, machine, f"Testing the {model.name}", cache)
    return classifier.head.classes, classifier.head.probabilities(features).numpy()
