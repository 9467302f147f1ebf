"""Opens a review of a run's own frames, or of a season, with all that it learns from."""

from collections.abc import Collection, Sequence
from pathlib import Path

from data_prep.catalogue.files import has_own_files
from data_prep.catalogue.rulings import Asked
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.tables import read_table
from trainer.config.recipe import MachineSection
from trainer.models.logistic import Linear
from trainer.project.adoption import adopted
from trainer.project.memory import Memory
from trainer.project.table import brought_up_to_date, files_in, save_table
from trainer.review.advice import Adviser
from trainer.review.bursts import Burst, own_bursts, own_frames, season_bursts
from trainer.review.gathering import cards_of, earlier_bursts, sights_of, without_too_many_listed
from trainer.review.run_model import RunModel
from trainer.review.session import Session
from trainer.stages.preparation import read_corpus

_SEASON_COLUMNS = ("file", "prediction", "needs_review", "burst", "time", "shows_person", "error")
_IF_MOVED = "If the images have moved, use `fieldtune run RUN --set data.field.0.path=FOLDER` first."
_CHECKED_FOR_PRESENCE = 20


def open_own(memory: Memory, reviewer: str, machine: MachineSection) -> Session:
    """Open a review of the frames that a run was made from."""
    if not has_own_files(memory.catalogue):
        _catalogue_the_sources(memory)
    model = RunModel(memory, machine)
    if model.index is None:
        raise UserError(f"The shards of {memory.run.location} are gone. `fieldtune run` writes them again.")
    frames = own_frames(model.index, memory)
    _check_is_present([Burst([frame], frame) for frame in frames], f"Put them back. {_IF_MOVED}")
    bursts = own_bursts(model.judged(frames), model.index, memory)
    _warn_of_absent(bursts)
    adviser = _adviser(bursts, model, memory, memory.asked_of(None), starts_from_the_model=False)
    return Session(bursts, memory, adviser, reviewer, is_season=False, unreadable=model.unreadable_files())


def open_season(memory: Memory, images: Path, answers: Path, reviewer: str, machine: MachineSection) -> Session:
    """Open a review of a season that `predict` has answered."""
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
    _warn_of_absent(bursts)
    # From here on the table names its run, so its readers find the answers however this review ends.
    if not current.equals(table):
        save_table(current, answers)
    model = RunModel(memory, machine)
    adviser = _adviser(bursts, model, memory, memory.asked_of(answers), starts_from_the_model=not model.has_few_labels)
    return Session(bursts, memory, adviser, reviewer, is_season=True, unreadable=int((table["error"] != "").sum()))


def _adviser(
    bursts: Sequence[Burst], model: RunModel, memory: Memory, asked: Asked, starts_from_the_model: bool
) -> Adviser | None:
    """Return what learns from these bursts and from earlier ones, or None if no crop of these can be looked at.

    It starts from a model that has learned none of its lessons: the run's own, or else one made from names and photos.
    """
    learned = model.learned_pictures() if starts_from_the_model else set()
    present = {frame.picture for burst in bursts for frame in burst.frames}
    earlier, labels = earlier_bursts(memory, present | learned, with_listed=not starts_from_the_model)
    candidates = without_too_many_listed(bursts)
    wanted = [*(bursts[number] for number in candidates), *earlier]
    model.looker.find_movements([burst for burst in wanted if burst.is_empty and not burst.frame.listed])
    model.look_at([sight for burst in wanted for sight in sights_of(burst)])

    def was_seen(burst: Burst) -> bool:
        return any(sight.key in model.looker.store for sight in sights_of(burst))

    numbers = [number for number in candidates if was_seen(bursts[number])]
    if not numbers:
        return None
    lessons = [place for place, burst in enumerate(earlier) if was_seen(burst)]
    rows = [*(bursts[number] for number in numbers), *(earlier[place] for place in lessons)]
    start: Linear | None = model.calibrated() if starts_from_the_model else model.without_field_labels()
    well_known: Collection[str] = model.with_thresholds() if starts_from_the_model else ()
    cards = cards_of(rows, model.looker.store, start, well_known, memory.recipe.data.split.seed)
    adviser = Adviser(
        cards, {number: bursts[number] for number in numbers}, [labels[place] for place in lessons], memory, asked
    )
    adviser.unteachable = {number for number in numbers if bursts[number].frame.picture in learned}
    return adviser


def _catalogue_the_sources(memory: Memory) -> None:
    """Read the sources into a catalogue that was deleted, or that is newer than its run."""
    try:
        read_corpus(memory.recipe, memory.run, has_shards=True)
    except UserError as error:
        raise UserError(f"{error} {_IF_MOVED}") from error
    memory.answers.read_again()


def _check_is_present(bursts: list[Burst], remedy: str) -> None:
    if not bursts:
        raise UserError(f"There is no frame to review. {remedy}")
    present = [burst.frame for burst in bursts if burst.frame.name]
    tried = present[:: len(present) // _CHECKED_FOR_PRESENCE + 1]
    if not any(frame.is_on_disk() for frame in tried):
        example = (tried or [bursts[0].frame])[0].path
        raise UserError(f"The frames are not there, or are other pictures: one should be at {example}. {remedy}")


def _warn_of_absent(bursts: list[Burst]) -> None:
    if absent := [burst.frame.file for burst in bursts if not burst.frame.name]:
        log.warning("%d burst(s) are missing, such as %s. They keep their answers.", len(absent), absent[0])
