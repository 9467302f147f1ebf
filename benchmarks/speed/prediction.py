"""`predict` from camera-sized files to a CSV file, against a plain loop of Pillow and torch in fp32."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import fieldtune
from benchmarks.measuring import best_seconds
from benchmarks.speed.preparation import plain_crop
from benchmarks.speed.setting import Corpus, Figure, NotMeasuredError, Setting, camera_corpus
from data_prep.io.storage import remove
from data_prep.sources.boxes import read_detections
from trainer.commands.predict import torch_predictor
from trainer.config.recipe import MachineSection
from trainer.inference.bundle import load_bundle
from trainer.inference.job import Job, run_job
from trainer.inference.predictor import Predictor
from trainer.models.saved import load_model
from trainer.runtime.machine import Machine

_FRAMES, _BATCH = 400, 8
_PROBE = {"model.backbone": "transformers:facebook/dinov2-small", "model.tune": "probe", "wandb.mode": "disabled"}


def _plain_loop(model: Path, corpus: Corpus) -> Callable[[], None]:
    classifier = load_model(model).classifier
    side = classifier.encoder.preprocessing.size

    @torch.inference_mode()
    def loop() -> None:
        views = (np.asarray(plain_crop(path, rect, side)) for path, rect in corpus.boxes.items())
        while batch := list(islice(views, _BATCH)):
            classifier(torch.from_numpy(np.stack(batch))).argmax(dim=1)

    return loop


def _predict(name: str, model: Predictor, corpus: Corpus) -> None:
    job = Job(corpus.folder / "images", [corpus.folder / f"{name}.csv"], corpus.folder / "labels.json", burst_seconds=0)
    assert job.progress_file
    remove(job.progress_file)
    run_job(job, lambda: model, read_detections, lambda _, files: files)


def measure(setting: Setting) -> Iterator[Figure]:
    if setting.recipe is None:
        raise NotMeasuredError("it needs --recipe, to train the model")
    corpus, run, precision = camera_corpus(setting, _FRAMES), setting.scratch / "model", Machine.detect().precision
    fieldtune.run(setting.recipe, overrides=_PROBE, out=run)
    fieldtune.export(run, out=setting.scratch / "bundle")
    models = {
        "default": torch_predictor(run / "model", "speed", MachineSection()),
        "fp32": torch_predictor(run / "model", "speed", MachineSection(precision="fp32")),
        "onnxruntime": load_bundle(setting.scratch / "bundle"),
    }
    works = {name: partial(_predict, name, model, corpus) for name, model in models.items()}
    seconds = best_seconds({"plain loop": _plain_loop(run / "model", corpus), **works}, rounds=2)
    profile = "ms a frame: " + ", ".join(f"{name} {1e3 * own / _FRAMES:.1f}" for name, own in seconds.items())
    ratios = {name: seconds["plain loop"] / seconds[name] for name in models}
    target = 1.3 if precision == "fp32" else 2
    yield Figure(f"rate in {precision}, over the plain loop's", ratios["default"], target, detail=profile)
    yield Figure("rate with --weights fp32, over the plain loop's", ratios["fp32"], 1.3)
    yield Figure("a bundle's rate under onnxruntime, over the plain loop's", ratios["onnxruntime"])
    fast, exact = (pd.read_csv(corpus.folder / f"{name}.csv")["prediction"] for name in ("default", "fp32"))
    yield Figure("share of the answers that are those of fp32", (fast == exact).mean(), 0.99)
