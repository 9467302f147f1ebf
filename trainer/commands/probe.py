"""`probe`: compare frozen backbones under one protocol, before paying for a fine-tune.

It chooses a backbone, so it never sees a test site. The other sites are cross-validated, with other folds and other
shots for each seed, and the same ones for every backbone.
"""

import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from data_prep.common.errors import UserError
from data_prep.common.progress import log, progress, say
from data_prep.common.throughput import least_seconds
from data_prep.io.folders import Location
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
from trainer.models.classifier import Encoder, Head
from trainer.models.heads import probe_head, zero_shot_head
from trainer.models.loading import load_backbone, load_pretrained
from trainer.models.pretraining import pretraining_data
from trainer.reporting.comparison_text import describe_ranking
from trainer.reporting.report import write_page
from trainer.reporting.tracking import Tracker
from trainer.runs.locating import load_recipe, locate_run
from trainer.runtime.machine import Machine
from trainer.runtime.ranks import process_group
from trainer.schema.studies import BackboneFacts, Ranking
from trainer.stages.cross_validation import FOLDS, cross_validate
from trainer.stages.preparation import shards_beside

SHOTS = (1, 5, 10)
_MOST_OF_A_CLASS = 500


def probe(
    where: Location, names: Sequence[str], seeds: int, overrides: Mapping[str, Any], out: Location | None
) -> Ranking:
    """Score each frozen backbone away from the test sites, and write probe.json."""
    if seeds < 1:
        raise UserError(f"`probe` cannot run with {seeds} seeds. Give 1 or more.")
    recipe, run = locate_run(where, overrides, out)
    backbones = [load_recipe(where, {**overrides, "model": {"backbone": name}})[0].model.backbone for name in names]
    with run.claimed(), shards_beside(recipe, run) as (shards, taxa):
        rows = shards.index.query("split != 'test' and box_number == 0 and not background")
        rows = at_most(
            rows[has_one_label(rows["image_label"])].sort_values("key"), _MOST_OF_A_CLASS, ["domain", "image_label"]
        )
        rows = rows.sort_index().reset_index(drop=True)
        draws = [_in_folds(rows, seed) for seed in range(seeds)]
        facts, right = {}, {}
        with process_group(recipe.machine) as group:
            cache = recipe.machine.cache or run.cache / "embeddings"
            forward = ForwardPass(shards, Machine.detect(recipe.machine), cache, group)
            for name in dict.fromkeys(backbones or [recipe.model.backbone]):
                facts[name], right[name] = _try(name, recipe, forward, rows, draws, taxa)
        table = image_rows(rows, pd.DataFrame({"prediction": rows["image_label"]}), in_order=True)
        ranking = rank_backbones(table, right, facts, seeds, taxa, **recipe.evaluate.floor())
        write_json(run.root / "probe.json", ranking)
        write_page(run.root / "probe.html", "probe.html", title=f"{recipe.name}: frozen backbones", ranking=ranking)
        with Tracker(recipe, uuid.uuid4().hex[:12], run, "probe") as tracker:
            tracker.tabulate("probe", [{"backbone": name, **row} for name, row in ranking["backbones"].items()])
    say(f"{describe_ranking(ranking)}\n\nReport: {run.location}/probe.html")
    return ranking


def _in_folds(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the samples shuffled, each with its site's or its observation's `fold`."""
    is_field, unit = (rows["domain"] == "field").to_numpy(), pd.factorize(independent_units(rows), sort=True)[0]
    rows = rows.assign(label=rows["image_label"], is_trainable=is_field & ~may_lack_its_animal(rows))
    if len(set(unit[is_field])) < 3 or rows.query("is_trainable")["label"].nunique() < 2:
        raise UserError(
            "`probe` needs two classes, and 3 sites besides the test sites. Add data, or lower data.split.test."
        )
    rng, fold = np.random.default_rng(seed), np.zeros(unit.max() + 1, dtype=int)
    for units in (np.unique(unit[is_field]), np.unique(unit[~is_field])):
        fold[rng.permutation(units)] = np.arange(len(units)) % FOLDS
    return rows.assign(fold=fold[unit]).iloc[rng.permutation(len(rows))]


def _try(
    name: str,
    recipe: Recipe,
    forward: ForwardPass,
    rows: pd.DataFrame,
    draws: list[pd.DataFrame],
    taxa: Mapping[str, Taxon],
) -> tuple[BackboneFacts, dict[str, NDArray[np.bool_]]]:
    """Return what the backbone costs, and for each regime whether it was right, as seeds by samples."""
    log.info("Loading %s.", name)
    is_own, machine = name == recipe.model.backbone, forward.machine
    pretrained = load_backbone(recipe.model) if is_own else load_pretrained(name)
    encoder = Encoder(pretrained.backbone, pretrained.preprocessing)
    features = forward.features(encoder, rows, "Reading features")

    def is_right(head: Head, asked: pd.DataFrame) -> pd.Series:
        logits = head(features[asked.index.tolist()]).detach().numpy()
        return answers(asked, logits, Decider(head.classes, Rules()))["prediction"] == asked["image_label"]

    def fit(training: pd.DataFrame, shots: int) -> Head:
        training = training.groupby("label").head(shots)
        return probe_head(features[training.index.tolist()], list(training["label"]))

    right = {}
    if pretrained.text:
        head = zero_shot_head(pretrained.text, sorted(set(rows["image_label"])), taxa, machine.device)
        right["zero-shot"] = is_right(head, rows).to_numpy()[None]
    has_photos = rows.query("domain == 'clean'")["image_label"].nunique() > 1
    regimes = {"clean photos": ("domain == 'clean'", len(rows))} if has_photos else {}
    regimes |= {f"{count}-shot": ("is_trainable", count) for count in SHOTS} | {ALL_LABELS: ("is_trainable", len(rows))}
    for regime, (which, shots) in progress("Fitting probes", regimes.items(), unit="regime"):
        right[regime] = np.zeros((len(draws), len(rows)), dtype=bool)
        for seed, draw in enumerate(draws):
            frames = draw.query("domain == 'field'").sort_index()
            for asked, head in cross_validate(partial(fit, shots=shots), draw.query(which), frames):
                right[regime][seed, asked.index] = is_right(head, asked)
    facts: BackboneFacts = {
        "parameters": sum(parameter.numel() for parameter in encoder.parameters()),
        "input_px": pretrained.preprocessing.size,
        "images_per_second": _speed(encoder, machine),
        "pretraining": pretraining_data(name, is_own and recipe.model.weights is not None),
    }
    return facts, right


@torch.no_grad()
def _speed(encoder: Encoder, machine: Machine) -> float:
    side = encoder.preprocessing.size
    pixels = torch.zeros(machine.micro_batch, side, side, 3, dtype=torch.uint8, device=machine.device)
    encoder.to(machine.device)
    with machine.autocast():
        return len(pixels) / least_seconds(lambda: encoder(pixels).cpu())
