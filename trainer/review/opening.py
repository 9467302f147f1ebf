"""Opens a review of a run's own frames, or of a season, with the features that it learns from."""

import threading
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from data_prep.catalogue.files import has_own_files
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.imaging.images import cut_crop, model_view, open_frame
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.tables import read_table
from data_prep.shards.reading import Shards
from trainer.config.recipe import MachineSection
from trainer.data.forward import ForwardPass
from trainer.data.samples import MOST_UNLABELLED, labelled_samples, teaching_samples
from trainer.models.description import read_description
from trainer.models.saved import SavedModel, load_model
from trainer.project.adoption import adopted
from trainer.project.memory import Memory
from trainer.project.table import brought_up_to_date, files_in, save_table
from trainer.review.advice import PoolAdviser, SeasonAdviser
from trainer.review.bursts import Burst, own_bursts, season_bursts
from trainer.review.pictures import best_view, still
from trainer.review.session import Session
from trainer.runs.migration import with_pictures
from trainer.runtime.machine import Machine
from trainer.stages.learners import pool_of
from trainer.stages.preparation import read_corpus

_SEASON_COLUMNS = ("file", "prediction", "needs_review", "burst", "time", "shows_person", "error")
_IF_MOVED = "If the images have moved, use `fieldtune run RUN --set data.field.0.path=FOLDER` first."
_CHECKED_FOR_PRESENCE = 20


def open_own(memory: Memory, reviewer: str) -> Session:
    """Open a review of the frames that a run was made from."""
    run, recipe, record = memory.run, memory.recipe, memory.run.record()
    if not Shards.holds(run.shards_of(record), record.data_fingerprint):
        raise UserError(f"The shards of {run.location} are gone. `fieldtune run` writes them again.")
    shards, model, training = Shards(run.shards_of(record)), load_model(run.model), run.read_training()
    if not has_own_files(memory.catalogue):
        _catalogue_the_sources(memory)
    index = with_pictures(shards.stored_index, memory.answers)
    bursts = own_bursts(index, memory)
    _check_is_present(bursts, f"Put them back. {_IF_MOVED}")

    rows = _pool_rows(shards, labelled_samples(shards, ["train"], recipe.train), index["picture"], bursts)
    has_namer = training["baseline_kind"] == "zero-shot" and training["learns_from_names"] and recipe.train.use_names
    cache = run.feature_cache(recipe.machine.cache or run.kept_features)
    forward = ForwardPass(shards, Machine.detect(recipe.machine), cache)
    namer = load_model(run.baseline).classifier if has_namer else None
    pool = pool_of(rows, model.classifier.encoder, namer, forward)
    number_of = {burst.row: number for number, burst in enumerate(bursts)}
    adviser = PoolAdviser(pool, [number_of.get(row) for row in rows.index], list(rows["site"]), list(rows["label"]))
    return Session(bursts, memory, adviser, reviewer, is_season=False)


def open_season(memory: Memory, images: Path, answers: Path, reviewer: str, stop: threading.Event | None) -> Session:
    """Open a review of a season. With `stop`, a thread reads the doubtful bursts' features until that is set."""
    table = read_table(answers, _SEASON_COLUMNS)
    if "box_coordinates" not in table:
        raise UserError(f"{answers} has no box_coordinates. Run the same `fieldtune predict` again.")
    remedy = f"Give the folder that `predict` was given for {answers.name}."
    files = files_in(images, table["file"])
    if len(table) and (files == "").all():
        raise UserError(f"The frames are not there: one should be at {images / table['file'].iloc[0]}. {remedy}")
    current = brought_up_to_date(adopted(table, answers, images, files, memory), answers, memory)
    bursts = season_bursts(current, answers, images, files, memory)
    _check_is_present(bursts, remedy)
    # From here on the table names its run, so its readers find the answers however this review ends.
    if not current.equals(table):
        save_table(current, answers)

    adviser = SeasonAdviser(bursts, read_description(memory.run.model)["classes"])
    session = Session(bursts, memory, adviser, reviewer, is_season=True)
    if stop:
        answered = [number for number in session.book.of_burst if bursts[number].review_reason]
        numbers = answered + [asked.number for asked in session.questions(session.queues[0], MOST_UNLABELLED)]
        model = load_model(memory.run.model)
        threading.Thread(target=_read_features, args=[model, bursts, numbers, adviser, stop]).start()
    return session


def _catalogue_the_sources(memory: Memory) -> None:
    """Read the sources into a catalogue that was deleted, or that is newer than its run."""
    try:
        read_corpus(memory.recipe, memory.run, has_shards=True)
    except UserError as error:
        raise UserError(f"{error} {_IF_MOVED}") from error
    memory.answers.read_again()


def _pool_rows(shards: Shards, labelled: pd.DataFrame, pictures: pd.Series, bursts: list[Burst]) -> pd.DataFrame:
    """Return the samples that the run's probe learns from, with each burst as the crop that the page shows."""
    shown = {frame.picture: burst.row for burst in bursts if burst.row is not None for frame in burst.frames}
    places = [shown.get(picture, row) for row, picture in pictures[teaching_samples(shards, labelled).index].items()]
    return shards.index.loc[list(dict.fromkeys(places))]


def _check_is_present(bursts: list[Burst], remedy: str) -> None:
    if not bursts:
        raise UserError(f"There is no frame to review. {remedy}")
    present = [burst.frame for burst in bursts if burst.frame.name]
    tried = present[:: len(present) // _CHECKED_FOR_PRESENCE + 1]
    if not any(frame.is_on_disk() for frame in tried):
        example = (tried or [bursts[0].frame])[0].path
        raise UserError(f"The frames are not there, or are other pictures: one should be at {example}. {remedy}")
    if absent := [burst.frame.file for burst in bursts if not burst.frame.name]:
        log.warning("%d burst(s) are missing, such as %s. They keep their answers.", len(absent), absent[0])


def _read_features(
    model: SavedModel, bursts: list[Burst], numbers: list[int], adviser: SeasonAdviser, stop: threading.Event
) -> None:
    machine = Machine.detect(MachineSection(precision=model.precision))
    encoder, waiting = model.classifier.encoder, iter(numbers)
    model.classifier.to(machine.device)
    while not stop.is_set() and (batch := list(islice(waiting, machine.micro_batch))):
        views = {}
        for number in batch:
            frame = bursts[number].frame
            rect = frame.boxes[0].rect if frame.boxes else None
            with suppress(UnreadableImageError):
                crop = cut_crop(open_frame(still(best_view(frame)), [rect]), rect)
                views[number] = model_view(crop, encoder.preprocessing)
        if views:
            features = machine.output_of(encoder, torch.from_numpy(np.stack(list(views.values()))))
            adviser.add(list(views), features.numpy(), model.classifier.head.probabilities(features).numpy())
