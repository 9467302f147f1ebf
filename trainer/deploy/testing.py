"""Run the baseline and the shipped model, as they were saved, over the test split."""

import filecmp
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.errors import UserError
from data_prep.progress import progress
from data_prep.shards import Shards
from data_prep.storage import atomic
from data_prep.tables import write_table
from trainer.deploy.inference import classify
from trainer.evaluation.tables import predictions_table
from trainer.machine import Machine
from trainer.models.saved import DESCRIPTION, WEIGHTS, load_model
from trainer.run_folder import RunFolder

FORMAT_VERSION = 1


def write_test_predictions(run: RunFolder, shards: Shards, machine: Machine) -> None:
    samples = shards.samples("test")
    if samples.empty:
        raise UserError(f"No test image could be read. See {shards.folder / 'skipped.csv'}, or change data.split.")
    baseline = _probabilities(run.baseline, shards, samples, machine, "Testing the baseline")
    is_same = all(filecmp.cmp(run.baseline / file, run.model / file, shallow=False) for file in (DESCRIPTION, WEIGHTS))
    tuned = baseline if is_same else _probabilities(run.model, shards, samples, machine, "Testing the model")
    for name, (classes, probabilities) in (("baseline", baseline), ("tuned", tuned)):
        write_table(run.table(name), predictions_table(samples, probabilities, classes))
        by_class = pd.DataFrame(probabilities, index=samples.index, columns=[f"p:{label}" for label in classes])
        boxes = samples[["source", "file", "box_number", "box_in_frame", "box_confidence"]].join(by_class)
        boxes.attrs["format_version"] = FORMAT_VERSION
        with atomic(run.table(name).with_suffix(".parquet")) as partial:
            boxes.to_parquet(partial, index=False)


def _probabilities(
    model: Path, shards: Shards, samples: pd.DataFrame, machine: Machine, description: str
) -> tuple[list[str], NDArray[np.float32]]:
    classifier, crops = load_model(model).classifier, shards.crops(samples)
    in_turn = (crops[position] for position in progress(description, range(len(crops))))
    return classifier.head.classes, np.stack(list(classify(classifier, in_turn, machine)))
