"""`predict` from camera-sized files to a CSV file, against the same model on views that are already in memory."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import best_seconds
from benchmarks.speed.setting import SHARED_BACKBONE, Corpus, Figure, Setting, camera_corpus
from data_prep.io.storage import remove
from data_prep.sources.boxes import read_detections
from trainer.commands.predict import torch_predictor
from trainer.inference.decisions import LABEL, Option, Rules
from trainer.inference.job import Job, run_job
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.loading import load_pretrained
from trainer.models.saved import SavedModel, save_model

_FRAMES = {"transformers:facebook/dinov2-small": 160, f"timm:{SHARED_BACKBONE}": 320}


def _save_untrained(backbone: str, folder: Path) -> None:
    pretrained = load_pretrained(backbone)
    encoder = Encoder(pretrained.backbone, replace(pretrained.preprocessing, stretch=True))
    width = encoder(torch.zeros(1, *[pretrained.preprocessing.size] * 2, 3, dtype=torch.uint8)).shape[1]
    save_model(
        SavedModel(Classifier(encoder, Head("ab", torch.randn(2, width), torch.zeros(2))), backbone, {}, True), folder
    )


def _timed(backbone: str, corpus: Corpus) -> dict[str, float]:
    _save_untrained(backbone, corpus.folder / "model")
    rules = Rules(0.95, 1.0, (Option("a", LABEL, (0,), 0.9), Option("b", LABEL, (1,), 0.9)))
    model = replace(torch_predictor(corpus.folder / "model", "speed"), rules=rules)
    job = Job(corpus.folder / "images", [corpus.folder / "answers.csv"], corpus.folder / "labels.json")
    side = model.preprocessing.size
    views = np.random.default_rng(0).integers(0, 256, (model.batch_size, side, side, 3), dtype=np.uint8)

    def bare() -> None:
        for _ in range(len(corpus.boxes) // model.batch_size):
            model.logits(views)

    def whole() -> None:
        assert job.progress_file
        remove(job.progress_file)
        run_job(job, lambda: model, read_detections, lambda _, files: files)

    return {
        name: 1e3 * seconds / len(corpus.boxes)
        for name, seconds in best_seconds({"bare": bare, "predict": whole}).items()
    }


def measure(setting: Setting) -> Iterator[Figure]:
    for backbone, count in _FRAMES.items():
        ms = _timed(backbone, camera_corpus(setting, count))
        detail = f"ms a frame: the forward pass {ms['bare']:.1f}, predict {ms['predict']:.1f}"
        yield Figure(f"rate over the bare forward pass's, {backbone}", ms["bare"] / ms["predict"], 0.85, detail=detail)
