"""`probe`: compare frozen backbones under one protocol, before paying for a fine-tune.

It chooses a backbone, so it never sees a test site. The other sites are cross-validated, with other folds and other
shots for each seed, and the same ones for every backbone.
"""

import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from data_prep.common.errors import UserError
from data_prep.common.progress import log, progress
from data_prep.io.storage import write_json
from data_prep.schema.labels import has_one_label
from data_prep.schema.taxonomy import Taxon
from trainer.config.recipe import Recipe
from trainer.data.forward import ForwardPass
from trainer.data.samples import at_most, may_lack_its_animal
from trainer.evaluation.judging import answers
from trainer.evaluation.ranking import ALL_LABELS, rank_backbones
from trainer.evaluation.tables import image_rows, independent_units
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules
from trainer.models.classifier import Encoder
from trainer.models.heads import probe_head, zero_shot_head
from trainer.models.loading import load_backbone, load_pretrained
from trainer.models.pretraining import pretraining_data
from trainer.reporting.report import write_page
from trainer.reporting.tracking import Tracker
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine
from trainer.runtime.ranks import process_group
from trainer.schema.studies import BackboneFacts, Ranking
from trainer.stages.preparation import shards_beside

SHOTS = (1, 5, 10)
_FOLDS = 5
_MOST_OF_A_CLASS = 500
Fold = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The positions of the samples to learn from, and of those to answer."""


def probe(recipe: Recipe, run: RunFolder, backbones: Sequence[str], seeds: int) -> Ranking:
    """Score each frozen backbone away from the test sites, and write probe.json."""
    with run.claimed(), shards_beside(recipe, run) as (shards, taxa):
        rows = shards.index.query("split != 'test' and box_number == 0 and not background")
        rows = at_most(
            rows[has_one_label(rows["image_label"])].sort_values("key"), _MOST_OF_A_CLASS, ["domain", "image_label"]
        )
        rows = rows.sort_index().reset_index(drop=True)
        regimes = _folds(rows, seeds)
        facts, right = {}, {}
        with process_group(recipe.machine) as group:
            cache = recipe.machine.cache or run.cache / "embeddings"
            forward = ForwardPass(shards, Machine.detect(recipe.machine), cache, group)
            for name in backbones:
                facts[name], right[name] = _try(name, recipe, forward, rows, regimes, taxa)
        table = image_rows(rows, pd.DataFrame({"prediction": rows["image_label"]}), in_order=True)
        ranking = rank_backbones(table, right, facts, seeds, taxa, **recipe.evaluate.floor())
        write_json(run.root / "probe.json", ranking)
        write_page(run.root / "probe.html", "probe.html", title=f"{recipe.name}: frozen backbones", ranking=ranking)
        named = recipe.with_keys({"name": f"{recipe.name} probe"})
        with Tracker(named, uuid.uuid4().hex[:12], run.root, "probe") as tracker:
            tracker.tabulate("probe", [{"backbone": name, **row} for name, row in ranking["backbones"].items()])
    return ranking


def _folds(rows: pd.DataFrame, seeds: int) -> dict[str, list[list[Fold]]]:
    """For each regime and seed, its folds. Shots are field crops, and the fewer are among the more."""
    is_field, labels = (rows["domain"] == "field").to_numpy(), rows["image_label"].to_numpy()
    is_trainable = is_field & ~may_lack_its_animal(rows).to_numpy()
    unit = pd.factorize(independent_units(rows), sort=True)[0]
    if len(set(unit[is_field])) < 3 or len(set(labels[is_trainable])) < 2:
        raise UserError(
            "`probe` needs two classes, and 3 sites besides the test sites. Add data, or lower data.split.test."
        )
    regimes: dict[str, list[list[Fold]]] = {}
    for seed in range(seeds):
        rng, fold = np.random.default_rng(seed), np.zeros(unit.max() + 1, dtype=int)
        for units in (np.unique(unit[is_field]), np.unique(unit[~is_field])):
            fold[rng.permutation(units)] = np.arange(len(units)) % _FOLDS
        order, folds = rng.permutation(len(rows)), dict[str, list[Fold]]()
        for held in (fold[unit] == number for number in np.unique(fold)):
            frames, photos = (order[(chosen & ~held)[order]] for chosen in (is_trainable, ~is_field))
            turn = pd.Series(labels[frames]).groupby(labels[frames]).cumcount().to_numpy()
            training = {"clean photos": photos} if len(set(labels[~is_field])) > 1 else {}
            training |= {f"{count}-shot": frames[turn < count] for count in SHOTS} | {ALL_LABELS: frames}
            for name, positions in training.items():
                folds.setdefault(name, []).append((positions, np.flatnonzero(held & is_field)))
        for name, own in folds.items():
            regimes.setdefault(name, []).append(own)
    return regimes


def _try(
    name: str,
    recipe: Recipe,
    forward: ForwardPass,
    rows: pd.DataFrame,
    regimes: Mapping[str, list[list[Fold]]],
    taxa: Mapping[str, Taxon],
) -> tuple[BackboneFacts, dict[str, NDArray[np.bool_]]]:
    """Return what the backbone costs, and for each regime whether it was right, as seeds by samples."""
    log.info("Loading %s.", name)
    is_own, machine = name == recipe.model.backbone, forward.machine
    pretrained = load_backbone(recipe.model) if is_own else load_pretrained(name)
    encoder, labels = Encoder(pretrained.backbone, pretrained.preprocessing), rows["image_label"].to_numpy()
    features = forward.features(encoder, rows, "Reading features")

    def is_right(head: Any, positions: Any) -> Any:
        said = answers(rows.iloc[positions], head(features[positions]).detach().numpy(), Decider(head.classes, Rules()))
        return said["prediction"].to_numpy() == labels[positions]

    right = {}
    if pretrained.text:
        head = zero_shot_head(pretrained.text, sorted(set(labels)), taxa, machine.device)
        right["zero-shot"] = is_right(head, np.arange(len(rows)))[None]
    for regime, by_seed in progress("Fitting probes", regimes.items(), unit="regime"):
        right[regime] = np.zeros((len(by_seed), len(rows)), dtype=bool)
        for seed, folds in enumerate(by_seed):
            for training, asked in folds:
                if len(asked) and len(set(labels[training])) > 1:
                    right[regime][seed, asked] = is_right(probe_head(features[training], labels[training]), asked)
    facts: BackboneFacts = {
        "parameters": sum(parameter.numel() for parameter in encoder.parameters()),
        "input_px": pretrained.preprocessing.size,
        "images_per_second": _speed(encoder, machine),
        "pretraining": pretraining_data(name, is_own and recipe.model.weights is not None),
    }
    return facts, right


@torch.no_grad()
def _speed(encoder: Encoder, machine: Machine) -> float:
    side, seconds = encoder.preprocessing.size, []
    pixels = torch.zeros(machine.micro_batch, side, side, 3, dtype=torch.uint8, device=machine.device)
    encoder.to(machine.device)
    for _ in range(4):  # the first also sets kernels up
        start = time.perf_counter()
        with machine.autocast():
            encoder(pixels).cpu()
        seconds.append(time.perf_counter() - start)
    return len(pixels) / min(seconds)
