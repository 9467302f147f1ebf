"""`train.final`: let a finished model learn from the test sites too. The result has no test score of its own."""

from dataclasses import replace

import pandas as pd

from data_prep.common.progress import log
from trainer.config.recipe import Recipe
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.data.samples import labelled_samples
from trainer.evaluation.evidence import Evidence
from trainer.models.classifier import Classifier
from trainer.models.description import EVIDENCE
from trainer.models.head_cache import HeadCache
from trainer.models.saved import load_model, save_model
from trainer.runs.run_folder import RunFolder
from trainer.stages.naming import NAMER, NamedProber
from trainer.stages.prober import Prober
from trainer.stages.training import BLENDS
from trainer.stages.tuner import Tuner


def fit_final(recipe: Recipe, run: RunFolder, forward: ForwardPass) -> None:
    """Refit the shipped model with every labelled sample, and save it in `final/` with evidence for its thresholds."""
    shipped, shards, settings = load_model(run.model), forward.shards, recipe.train
    encoder, head = shipped.classifier.encoder.to(forward.machine.device), shipped.classifier.head
    data = DataModule(encoder, recipe, forward)
    rows = pd.concat(
        labelled_samples(shards, name, settings.labels, settings.boxless) for name in ("train", "val", "test")
    )
    training, evidence = run.read_training(), None
    if training["selected"] == NAMER:
        log.warning("The namer was shipped, and it learns nothing from labels, so the final model is the same.")
        final = head
    elif training.get("learns_from_names"):
        namer = load_model(run.baseline).classifier if training["baseline_kind"] == "zero-shot" else None
        final = NamedProber(encoder, namer, forward).fit(["train", "val", "test"], settings.boxless)
    elif share := BLENDS.get(training["selected"]):
        is_known = rows["split"].isin(shipped.learned_from.split("+"))
        tuner = Tuner(recipe, run, encoder, data)
        final = tuner.refit(head, rows[is_known], rows[~is_known], share, run.final_checkpoints)
    else:
        names = load_model(run.baseline).classifier.head if training["baseline_kind"] == "zero-shot" else None
        prober = Prober.of(settings, data, HeadCache(run.heads, run.push_soon), names)
        final = prober.fit(rows)
        if settings.labels == "all" and not settings.init_from:
            evidence = prober.cross_fitted(rows, final.classes)
    model = replace(
        shipped,
        classifier=Classifier(encoder, final),
        seen_sites=tuple(sorted({*shipped.seen_sites, *rows["site"]} - {""})),
        rules=shipped.rules.unfitted(),
        learned_from="train+val+test",
    )
    if evidence is None and (run.model / EVIDENCE).exists():
        evidence = Evidence.load(run.model / EVIDENCE).widened(head.classes, final.classes)
    save_model(model, run.final, lambda folder: evidence.save(folder / EVIDENCE) if evidence else None)
