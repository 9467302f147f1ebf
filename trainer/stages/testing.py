"""Run the baseline and the shipped model, as they were saved, over the test split, and decide its frames."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from data_prep.common.errors import UserError
from data_prep.io.storage import atomic, remove
from data_prep.io.tables import write_table
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Shards
from trainer.data.tested import HELD_OUT_KEYS, tested_samples, tested_scene
from trainer.evaluation.automation import is_right
from trainer.evaluation.evidence import logits_as_needed
from trainer.evaluation.judging import DECISION_COLUMNS
from trainer.evaluation.tables import predictions_table
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules, Scores, softmax
from trainer.models.description import read_description
from trainer.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from trainer.data.forward import ForwardPass
    from trainer.models.classifier import Classifier

FORMAT_VERSION = 1
_OF_DECISIONS = ["source", "file", "domain", "site", "sequence", "time", "label", *DECISION_COLUMNS, "right"]
_OF_DECISIONS += ["prediction", "calibrated_confidence"]


def write_held_out(run: RunFolder, samples: pd.DataFrame, logits: Mapping[str, pd.DataFrame]) -> None:
    """Store what each model made of some of the run's own cards, from other sites alone. `logits` are by class."""
    parts = []
    for name, own in logits.items():
        probabilities = pd.DataFrame(softmax(own.to_numpy()), own.index, own.columns).add_prefix("p:")
        parts.append(samples[HELD_OUT_KEYS].assign(model=name).join(probabilities))
    table = pd.concat(parts).drop_duplicates([*HELD_OUT_KEYS, "model"])
    table.attrs["format_version"] = FORMAT_VERSION
    with atomic(run.held_out) as unfinished:
        table.to_parquet(unfinished, index=False)


def write_test_probabilities(run: RunFolder, forward: "ForwardPass") -> None:
    """Write each model's probabilities for the boxes of the test split. Of cards, only those that decide."""
    from trainer.models.saved import load_model

    shards = forward.shards
    samples = tested_samples(shards, run)
    if samples.empty:
        raise UserError(f"No test image could be read. See {shards.folder}/skipped.csv, or change data.split.")
    for name, model in (("baseline", run.baseline), ("tuned", run.model)):
        saved = load_model(model)
        tested, own_cards = samples[samples["split"] == "test"], samples[samples["split"] != "test"]
        classes, parts = saved.classifier.head.classes, []
        columns = [f"p:{label}" for label in classes]
        if len(tested):
            # A probe has the baseline's encoder, so the second model often costs nothing.
            logits_of = partial(_logits, saved.classifier, forward, f"Testing the {model.name}")
            logits = logits_as_needed(tested, logits_of, classes, run.has_few_labels and saved.rules.pools_bursts)
            parts.append(pd.DataFrame(softmax(logits).astype("float32"), tested.index, columns))
        if len(own_cards):
            stored = pd.read_parquet(run.held_out).query("model == @name").set_index(HELD_OUT_KEYS)
            parts.append(own_cards[HELD_OUT_KEYS].join(stored.reindex(columns=columns), on=HELD_OUT_KEYS)[columns])
        by_class = pd.concat(parts)
        by_class = by_class.fillna(0).mask(by_class.isna().all(axis=1), axis=0)
        boxes = samples[["source", "file", "box_number", "box_in_frame", "box_confidence"]].join(by_class)
        boxes.attrs["format_version"] = FORMAT_VERSION
        with atomic(run.table(name).with_suffix(".parquet")) as unfinished:
            boxes.to_parquet(unfinished, index=False)


def _logits(classifier: "Classifier", forward: "ForwardPass", description: str, rows: pd.DataFrame) -> Scores:
    return np.asarray(classifier.head(forward.features(classifier.encoder, rows, description)).numpy())


def write_test_tables(run: RunFolder, shards: Shards, taxa: Mapping[str, Taxon]) -> None:
    """Decide the test split from those probabilities, by the rules that each model has now."""
    samples = tested_samples(shards, run)
    remove(run.decisions)
    for name, model in (("baseline", run.baseline), ("tuned", run.model)):
        about = read_description(model)
        decider = Decider(about["classes"], Rules.from_json(about["decisions"]), about["trained_on_crops"])
        logits = tested_logits(run, name, samples, decider.classes)
        table = predictions_table(samples, logits, decider, tested_scene(shards))
        write_table(run.table(name), table)
        if name == "tuned" and decider.rules.options:
            frames = table[table["domain"] == "field"]
            write_table(run.decisions, frames.assign(right=is_right(frames, taxa))[_OF_DECISIONS])


def tested_logits(run: RunFolder, model: str, samples: pd.DataFrame, classes: Sequence[str]) -> Scores:
    """Return a model's logits for the test samples, from the probabilities that testing stored."""
    keys, path = ["source", "file", "box_number"], run.table(model).with_suffix(".parquet")
    try:
        stored = samples[keys].merge(pd.read_parquet(path), on=keys, how="left")
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is damaged. Delete it, and run the same command again.") from error
    return np.log(stored[[f"p:{label}" for label in classes]].to_numpy(float).clip(1e-38))
