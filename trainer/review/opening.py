"""Opens a review of a run's own frames, or of a season, with the features that it learns from."""

import threading
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from data_prep.common.errors import UserError
from data_prep.corpus.corrections import Corrections
from data_prep.corpus.listing import read_sources
from data_prep.imaging.images import cut_crop, model_view, open_frame
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.user_files import is_file
from data_prep.schema.records import download_name
from data_prep.shards.reading import Shards
from trainer.config.recipe import MachineSection, Recipe
from trainer.data.forward import ForwardPass
from trainer.data.samples import MOST_UNLABELLED, teaching_samples
from trainer.models.saved import SavedModel, load_model
from trainer.review.advice import PoolAdviser, SeasonAdviser
from trainer.review.bursts import Burst, own_bursts, season_bursts
from trainer.review.pictures import best_view, still
from trainer.review.session import Session
from trainer.runs.run_folder import Provenance, RunFolder
from trainer.runtime.machine import Machine
from trainer.stages.naming import NamedProber
from trainer.stages.preparation import corpus_plan

_CHECKED_FOR_PRESENCE = 20


def open_own(run: RunFolder, recipe: Recipe, made: Provenance) -> Session:
    """Open a review of the frames that a run was made from."""
    if not Shards.holds(run.shards_of(made), made.data_fingerprint):
        raise UserError(f"The shards of {run.location} are gone. `fieldtune run` writes them again.")
    shards, model, training = Shards(run.shards_of(made)), load_model(run.model), run.read_training()
    bursts = own_bursts(shards.stored_index, _places(run, recipe))
    _check_is_present(bursts, "Put them back, or use `fieldtune run RUN --set data.field.0.path=FOLDER` first.")
    number_of = {burst.row: number for number, burst in enumerate(bursts)}
    rows = _pool_rows(shards, bursts)
    has_namer = training["baseline_kind"] == "zero-shot" and training.get("learns_from_names")
    forward = ForwardPass(
        shards, Machine.detect(recipe.machine), run.feature_cache(recipe.machine.cache or run.kept_features)
    )
    pool = NamedProber(
        model.classifier.encoder, load_model(run.baseline).classifier if has_namer else None, forward
    ).pool(rows)
    adviser = PoolAdviser(pool, [number_of.get(row) for row in rows.index], list(rows["site"]), list(rows["label"]))
    species = sorted({*(made.species or ()), *model.classifier.head.classes})
    return Session(bursts, Corrections(run.corrections), adviser, species, is_season=False)


def open_season(run: RunFolder, made: Provenance, images: Path, answers: Path, stop: threading.Event | None) -> Session:
    """Open a review of a season. With `stop`, a thread reads the doubtful bursts' features until that is set."""
    bursts, model = season_bursts(answers, images), load_model(run.model)
    _check_is_present(bursts, f"Give the folder that `predict` was given for {answers.name}.")
    adviser = SeasonAdviser(bursts, classes := model.classifier.head.classes)
    session = Session(
        bursts, Corrections(run.corrections), adviser, sorted({*(made.species or ()), *classes}), is_season=True
    )
    if stop:
        answered = [number for number in session.book.of_burst if bursts[number].review_reason]
        numbers = answered + [asked.number for asked in session.questions(session.queues[0], MOST_UNLABELLED)]
        threading.Thread(target=_read_features, args=[model, bursts, numbers, adviser, stop]).start()
    return session


def _places(run: RunFolder, recipe: Recipe) -> dict[tuple[str, str], tuple[Path, str]]:
    plan, downloads = corpus_plan(recipe, run.synthetic), recipe.machine.downloads or run.cache / "downloads"
    try:
        listings = read_sources(
            replace(plan, field=[replace(source, detections=None) for source in plan.field], clean=())
        )
    except UserError as error:
        raise UserError(
            f"{error} If the images have moved, use `fieldtune run RUN --set data.field.0.path=FOLDER` first."
        ) from error
    return {
        (record.source, record.file): (downloads, download_name(record.url))
        if record.url
        else (record.root, record.file)
        for listing in listings
        for record in listing.records
    }


def _pool_rows(shards: Shards, bursts: list[Burst]) -> pd.DataFrame:
    """Return the samples that the run's probe learns from, with each burst as the crop that the page shows."""
    rows, shown = teaching_samples(shards, ["train"]), {(burst.name, burst.listed): burst.row for burst in bursts}
    listed = rows["listed_label"].fillna(rows["image_label"]) if "listed_label" in rows else rows["image_label"]
    places = [shown.get(key, row) for row, key in zip(rows.index, zip(rows["burst"], listed, strict=True), strict=True)]
    return shards.index.loc[list(dict.fromkeys(places))]


def _check_is_present(bursts: list[Burst], remedy: str) -> None:
    if not bursts:
        raise UserError(f"There is no frame to review. {remedy}")
    tried = [burst.frame.path for burst in bursts[:: -(-len(bursts) // _CHECKED_FOR_PRESENCE)]]
    if not any(map(is_file, tried)):
        raise UserError(f"The frames are not there: one should be at {tried[0]}. {remedy}")


def _read_features(
    model: SavedModel, bursts: list[Burst], numbers: list[int], adviser: SeasonAdviser, stop: threading.Event
) -> None:
    machine, encoder, waiting = (
        Machine.detect(MachineSection(precision=model.precision)),
        model.classifier.encoder,
        iter(numbers),
    )
    model.classifier.to(machine.device)
    while not stop.is_set() and (batch := list(islice(waiting, machine.micro_batch))):
        views = {}
        for number in batch:
            frame = bursts[number].frame
            rect = frame.boxes[0].rect if frame.boxes else None
            with suppress(UnreadableImageError):
                views[number] = model_view(
                    cut_crop(open_frame(still(best_view(frame)), [rect]), rect), encoder.preprocessing
                )
        if views:
            features = machine.output_of(encoder, torch.from_numpy(np.stack(list(views.values()))))
            adviser.add(list(views), features.numpy(), model.classifier.head.probabilities(features).numpy())
