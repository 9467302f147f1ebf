"""Scores the fp32 file of a bundle, and makes and scores its int8 form."""

import errno
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.imaging.images import Pixels, model_view
from data_prep.io.storage import file_digest, fingerprint, remove
from data_prep.io.tables import write_table
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.data.datasets import PlainDataset
from trainer.data.forward import ForwardPass
from trainer.data.samples import selection_samples, training_samples
from trainer.data.tested import tested_samples
from trainer.evaluation import scores
from trainer.evaluation.automation import automation
from trainer.evaluation.evidence import Evidence, calibration_samples
from trainer.evaluation.selection import balanced_accuracy
from trainer.evaluation.tables import predictions_table, read_predictions
from trainer.evaluation.thresholds import rules_for
from trainer.export import onnx_files
from trainer.export.file_names import FP32, INT8
from trainer.inference.bundle import onnx_logits
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules, Scores, softmax
from trainer.models.description import EVIDENCE
from trainer.models.saved import SavedModel
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine
from trainer.schema.model import OnnxModel
from trainer.schema.results import Automation
from trainer.schema.results import Scores as Scored

MOST_INT8_COST = 0.01
_LEAST_AGREEMENT = 0.995
_RANGE_SAMPLES, _BATCH = 128, 16
_LogitsOf = Callable[[pd.DataFrame, str], Scores]
"""Takes samples, and a word for the progress bar."""


Trials = dict[str, float | None]


def unscored_form(run: RunFolder, recipe: Recipe, saved: SavedModel, folder: Path) -> OnnxModel:
    """Describe the fp32 file of a model that cannot be scored again, by the scores that the model had."""
    side = saved.classifier.encoder.preprocessing.size
    views = np.random.default_rng(0).integers(0, 256, (4, side, side, 3), dtype=np.uint8)
    theirs, ours = onnx_logits(folder / FP32)(views), saved.classifier(torch.from_numpy(views)).numpy()
    if not np.allclose(softmax(theirs), softmax(ours), atol=0.01):
        raise UserError("The ONNX file does not repeat this model's answers. Train it again, so that it can be scored.")
    results = run.read_results()
    if recipe.decide.precision == saved.rules.precision or not saved.rules.options:
        return _form(folder, FP32, saved.rules, None, None, results, results["decisions"])
    evidence, classes = Evidence.load(run.model / EVIDENCE), saved.classifier.head.classes
    rules = rules_for(recipe, evidence, classes, run.record().taxonomy, saved.rules)
    return _form(folder, FP32, rules, None, None, results, None)


def _form(
    folder: Path,
    file: str,
    rules: Rules,
    validation_accuracy: float | None,
    agreement: float | None,
    scored: Scored,
    decisions: Automation | None,
) -> OnnxModel:
    files = sorted(folder.glob(f"{file}*"))
    return {
        "file": file,
        "files": {path.name: file_digest(path) for path in files},
        "bytes": sum(path.stat().st_size for path in files),
        "decisions": rules.to_json(),
        "validation_accuracy": validation_accuracy,
        "agreement": agreement,
        "results": {
            "baseline": scored["baseline"],
            "tuned": scored["tuned"],
            "field_gain": scored["field_gain"],
            "closure": scored["closure"],
            "gap_classes": scored["gap_classes"],
            "counts": scored["counts"],
            "test_set_id": scored["test_set_id"],
            "decisions": decisions,
        },
    }


class ScoredForms:
    """The forms of a model's weights in a bundle's folder, scored on the run's shards."""

    def __init__(self, run: RunFolder, recipe: Recipe, saved: SavedModel, shards: Shards, folder: Path) -> None:
        self._run, self._recipe, self._saved, self._shards, self._folder = run, recipe, saved, shards, folder
        self._classes, self._preprocessing = saved.classifier.head.classes, saved.classifier.encoder.preprocessing
        self._taxa = run.record().taxonomy
        self._validation = selection_samples(shards, recipe.train.labels)
        machine = Machine(torch.device("cpu"), "fp32", 0, _BATCH, recipe.machine)  # onnxruntime does the work
        self._forward = ForwardPass(shards, machine, run.activations, on_saved=run.push_soon)

    def score(self) -> tuple[dict[str, OnnxModel], Trials]:
        """Return each form that is good enough, by its name, and what each method of quantising cost."""
        fp32 = self._described("fp32", FP32, logits_of := self._logits_of(FP32, "fp32"))
        if (agreement := fp32["agreement"] or 0.0) < _LEAST_AGREEMENT:
            log.warning(
                "The fp32 file repeats only %.1f%% of the run's answers. Go by its own scores.", 100 * agreement
            )
        trials, int8 = self._choose_int8(self._accuracy(logits_of))
        return {"fp32": fp32} | ({"int8": int8} if int8 else {}), trials

    def _choose_int8(self, fp32_accuracy: float) -> tuple[Trials, OnnxModel | None]:
        """Return what each method cost on the validation images, and the first that costs little enough."""
        costs: Trials = {}
        for method, write in onnx_files.int8_methods(self._folder / FP32, self._training_views).items():
            try:
                write(self._folder / INT8)
                logits_of = self._logits_of(INT8, f"int8 ({method})", in_batches=method != "dynamic")
                accuracy = self._accuracy(logits_of)
            except (OSError, UserError):
                raise
            except Exception as error:  # the quantiser knows only some operators, and the fp32 file is still of use
                if shutil.disk_usage(self._folder).free < 3 * (self._folder / FP32).stat().st_size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error  # it failed to write its copy
                log.warning("int8 (%s) does not work for this architecture: %s", method, str(error)[:200])
                costs[method] = None
            else:
                costs[method] = cost = fp32_accuracy - accuracy
                if cost <= MOST_INT8_COST + 1e-9:
                    return costs, {**self._described("int8", INT8, logits_of), "method": method}
            for file in self._folder.glob(f"{INT8}*"):
                remove(file)
        return costs, None

    def _described(self, weights: str, file: str, logits_of: _LogitsOf) -> OnnxModel:
        """Score one form of the weights at the test sites, with its thresholds."""
        run, classes, taxa = self._run, self._classes, self._taxa
        rules = self._saved.rules.unfitted()
        if len(rows := calibration_samples(self._recipe, self._shards)):
            # int8 moves the logits, so a form's own answers are used, unless the model has learned those frames.
            is_refitted = self._saved.learned_from != "train"
            evidence = (
                Evidence.load(run.model / EVIDENCE)
                if is_refitted
                else Evidence.of(rows, logits_of(rows, "Calibrating"), classes)
            )
            rules = rules_for(self._recipe, evidence, classes, taxa, rules)
        if run.ships_final:
            return self._cross_validated(file, rules, logits_of)
        samples = tested_samples(self._shards, run)
        logits = logits_of(samples, "Testing")
        decider = Decider(classes, rules, self._saved.trained_on_crops)
        table = predictions_table(samples, logits, decider, self._shards.samples("test"))
        write_table(run.table(f"onnx ({weights})"), table)
        own = read_predictions(run.table(f"onnx ({weights})"))
        # With folds, the run's tables also hold the sites that this model was trained on.
        baseline, torch_own = (
            own[["source", "file"]].merge(read_predictions(run.table(name))) for name in ("baseline", "tuned")
        )
        scored = scores.score_tables(own, baseline, **self._recipe.evaluate.floor())
        decisions = automation(own, rules, taxa)
        agreement = float((own["prediction"].to_numpy() == torch_own["prediction"].to_numpy()).mean())
        return _form(self._folder, file, rules, self._accuracy(logits_of), agreement, scored, decisions)

    def _cross_validated(self, file: str, rules: Rules, logits_of: _LogitsOf) -> OnnxModel:
        """Describe a form of a model that has learned every site, and so can only be checked against torch."""
        classifier, results = self._saved.classifier, self._run.read_results()
        in_torch = classifier.head(self._forward.features(classifier.encoder, self._validation, "Checking")).numpy()
        agreement = float((logits_of(self._validation, "Validating").argmax(axis=1) == in_torch.argmax(axis=1)).mean())
        decisions = results["decisions"] if rules.precision == self._saved.rules.precision else None
        return _form(self._folder, file, rules, self._accuracy(logits_of), agreement, results, decisions)

    def _accuracy(self, logits_of: _LogitsOf) -> float:
        decider = Decider(self._classes, self._saved.rules.unfitted())
        return balanced_accuracy(
            predictions_table(self._validation, logits_of(self._validation, "Validating"), decider)
        )

    def _logits_of(self, file: str, name: str, in_batches: bool = True) -> _LogitsOf:
        logits = onnx_logits(self._folder / file, in_batches=in_batches)
        identity = fingerprint([file_digest(path) for path in sorted(self._folder.glob(f"{file}*"))])
        dataset_of = partial(PlainDataset, self._shards, preprocessing=self._preprocessing)
        return lambda rows, work: self._forward.outputs(
            lambda views: torch.from_numpy(logits(views.numpy())), identity, dataset_of, rows, f"{work} {name}"
        ).numpy()

    def _training_views(self) -> list[Pixels]:
        rows = training_samples(self._shards, self._recipe.train).head(_RANGE_SAMPLES)
        return [model_view(crop, self._preprocessing) for crop in self._shards.crops(rows)]
