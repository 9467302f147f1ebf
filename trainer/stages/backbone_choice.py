"""Probes both `model.backbone` and `model.alternative`, so that the run goes on with the better."""

from dataclasses import replace

import numpy as np

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.corpus.splits import SPLITS
from trainer.data.forward import ForwardPass
from trainer.data.samples import labelled_samples
from trainer.models.examples import balanced_accuracy
from trainer.models.loading import load_backbone
from trainer.runs.record import RunRecord
from trainer.runs.run_folder import RunFolder
from trainer.stages.candidates import Candidates
from trainer.stages.cross_validation import held_out_evidence


def probe_both(record: RunRecord, forward: ForwardPass, run: RunFolder) -> dict[str, float]:
    """Return each one's balanced accuracy, by cross-validation over the sites that are not test sites."""
    model = record.settings.model
    backbones = {"backbone": model.backbone, "alternative": str(model.alternative)}
    return {key: _accuracy(name, record, forward, run) for key, name in backbones.items()}


def _accuracy(backbone: str, record: RunRecord, forward: ForwardPass, run: RunFolder) -> float:
    log.info("Probing %s.", backbone)
    keys = {"model.backbone": backbone, "model.tune": "probe", "train.views": 0, "train.teacher": None}
    settings = record.settings.with_keys(keys)
    candidates = Candidates(replace(record, settings=settings), load_backbone(settings.model), forward, run, SPLITS[:2])
    rows = labelled_samples(forward.shards, SPLITS[:2], settings.train)
    evidence = held_out_evidence(
        candidates.learners["probe"], rows, sorted(set(rows["label"])), settings.model.pool_bursts
    )
    if evidence is None:
        raise UserError("Two backbones cannot be compared on so few sites. Remove model.alternative.")
    best_boxes = np.unique(evidence.frames, return_index=True)[1]
    accuracy = balanced_accuracy(evidence.labels[best_boxes], evidence.logits[best_boxes].argmax(axis=1))
    log.info("It names %.1f%% by cross-validation.", 100 * accuracy)
    return accuracy
