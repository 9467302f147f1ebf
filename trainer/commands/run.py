"""`run`, `prepare`, `train`, `evaluate` and `trial`: a run's stages, and what is said of them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from data_prep.catalogue.database import CATALOGUE
from data_prep.catalogue.files import frames_waiting, has_own_files, note_waiting
from data_prep.common.errors import UserError
from data_prep.common.progress import log, one_job, say
from data_prep.common.quoting import quoted
from data_prep.io.folders import Location, open_folder
from data_prep.io.storage import fingerprint
from trainer.config.builtin import builtin_recipes
from trainer.config.recipe import MachineSection, Recipe
from trainer.config.recipe_files import is_set_by, parse_assignments
from trainer.project.memory import Memory, open_memory
from trainer.project.purging import purge
from trainer.reporting.headline import describe_run, next_step
from trainer.reporting.text import describe_results, describe_student, describe_unscored
from trainer.reporting.tracking import saying_how_to_sync, sweep_run_id
from trainer.runs.locating import Overrides, locate_run
from trainer.runs.run_folder import STUDENT, RunFolder
from trainer.schema.results import Results, Unscored
from trainer.stages.folds import run_folds
from trainer.stages.intake import Intake
from trainer.stages.pipeline import Pipeline


def carry_out(
    recipe: Recipe, run: RunFolder, trains: bool, evaluates: bool, set_on_a_builtin: Collection[str] | None = None
) -> bool:
    """Claim a run's folder, prepare it, and train and evaluate as asked. Return whether anything had to be done."""
    if recipe.train.teacher and recipe.name.endswith(" student") and Path(run.location).name == STUDENT:
        raise UserError("This student is run along with its teacher. Give the folder above it, and any distill keys.")
    with saying_how_to_sync(), run.claimed():
        if set_on_a_builtin is not None:
            recipe = _without_later_keys(recipe, run, set_on_a_builtin)
        if recipe.has_folds:
            did_work = run_folds(recipe, run, trains, evaluates)
        elif recipe.data.are_cards and trains and evaluates and isinstance(run.location, Path):
            did_work = _take_in_cards(recipe, run)
        else:
            did_work = Pipeline(recipe, run).carry_out(trains, evaluates)
        if did_work and trains:
            from trainer.models.shared_backbones import share_backbones

            share_backbones(run)
        if (run.home / CATALOGUE).exists():
            with run.open_answers(recipe.data.labels.people) as answers:
                purge(answers, is_claimed=run.home == run.root)
    return did_work


def _take_in_cards(recipe: Recipe, run: RunFolder) -> bool:
    """Make a model of the cards, and look at them all so that review opens at once. A sample may come first."""
    with run.open_answers(recipe.data.labels.people) as answers:
        knows_what_is_new = has_own_files(answers.catalogue) or not run.has_begun_training
    with one_job():
        for intake in (Intake(may_sample=knows_what_is_new), Intake(may_sample=False)):
            did_work = Pipeline(recipe, run, intake=intake).carry_out(trains=True, evaluates=True)
            with open_memory(run) as memory:
                if did_work or frames_waiting(memory.catalogue):
                    _prepare_for_review(memory, recipe.machine)
                note_waiting(memory.catalogue, intake.waiting)
            if not intake.waiting:
                break
            say(
                f"Review can begin on a sample, in another terminal: fieldtune review {quoted(run.as_typed)}\n"
                f"Meanwhile, this goes on with the other {intake.waiting:,} frames."
            )
    return did_work


def prepare(recipe: Location, overrides: Overrides, out: Location | None) -> Location:
    """Write the shards, and return their folder."""
    run = _carried_out(recipe, overrides, out, trains=False, evaluates=False)
    prepared = run.child("folds/1") if run.record().settings.has_folds else run
    shards = prepared.shards_of(prepared.record())
    say(f"Shards: {shards}\nNext:   fieldtune run {quoted(run.as_typed)}")
    return shards


def train(recipe: Location, overrides: Overrides, out: Location | None) -> Location:
    """Train, and return the model's folder."""
    run = _carried_out(recipe, overrides, out, trains=True, evaluates=False)
    say(f"Model: {run.location_of(run.model)}\nNext:  fieldtune evaluate {quoted(run.as_typed)}")
    return run.location_of(run.model)


def run_and_report(recipe: Location, overrides: Overrides, out: Location | None, trains: bool) -> Results:
    """Go through to the report, and return the results."""
    run = _carried_out(recipe, overrides, out, trains, evaluates=True)
    results, settings, student = run.read_any_results(), run.record().settings, run.child(STUDENT)
    has_another_model = run.final.exists() and not run.ships_final
    if results["tuned"] is None:
        summary, command = describe_unscored(cast(Unscored, results)), f"fieldtune review {quoted(run.as_typed)}"
    else:
        summary = describe_run(results) if trains else describe_results(results)
        best = f"{run.as_typed}/final" if has_another_model else run.as_typed
        command = next_step(results, best, settings.is_synthetic).command
    say(f"\n{summary}\n\nModel:  {run.location_of(run.model)}\nReport: {run.location_of(run.report)}")
    if has_another_model:
        say(f"Final:  {run.location_of(run.final)} has also learned from the test sites, so it has no test score.")
    if settings.distill.student and results["tuned"] and student.results.exists():
        say(f"\nStudent: {student.location}\n{describe_student(student.read_results(), results)}")
    say(f"Next:   {command}")
    return results


def trial(recipe: Location, keys: Sequence[str], overrides: Overrides, out: Location | None) -> Location:
    """Train under trials/, with the shards and the features that all of a sweep's trials share."""
    overrides = {**(overrides or {}), **parse_assignments(keys)}
    loaded, home = locate_run(recipe, overrides, out)
    if loaded.has_folds:
        raise UserError(
            "A trial is one W&B run, and data.split.folds makes several. Remove it, or set data.split.fold."
        )
    trials = open_folder(home.location) / "trials"
    shared = {
        "data.store": loaded.data.store or (trials / "shards").location,
        "machine.downloads": loaded.machine.downloads or home.cache / "downloads",
        "machine.cache": loaded.machine.cache or home.cache / "embeddings",
        "train.refit": False,  # it would not change the validation score
    }
    name = sweep_run_id() or fingerprint([f"{key}={value}" for key, value in overrides.items()])
    return train(recipe, overrides | shared, (trials / name).location)


def _carried_out(
    where: Location, overrides: Overrides, out: Location | None, trains: bool, evaluates: bool
) -> RunFolder:
    recipe, run = locate_run(where, overrides, out)
    is_builtin = str(where) in builtin_recipes() and not Path(where).is_file()
    did_work = carry_out(recipe, run, trains, evaluates, list(overrides or {}) if is_builtin else None)
    if evaluates and not did_work:
        say(f"Nothing to do: {run.location} is up to date.")
    return run


def _prepare_for_review(memory: Memory, machine: MachineSection) -> None:
    from trainer.review.opening import open_own

    with suppress(UserError):  # the cards may be gone, which review will say
        open_own(memory, "", machine.model_copy(update={"precision": "auto"}))


def _without_later_keys(builtin: Recipe, run: RunFolder, overrides: Collection[str]) -> Recipe:
    """Nobody chose a built-in recipe's keys, so one that a run began without is like a new default."""
    stored, keys = run.stored(), builtin.data_keys()
    if not stored or not (run.has_begun_training or run.child("folds/1").has_begun_training):
        return builtin
    later = [key for key in keys if stored.defaults.get(key, keys[key]) != keys[key] and not is_set_by(overrides, key)]
    later = [key for key in later if key in builtin.given_keys()]
    if later:
        log.info(
            "This run began without the recipe's %s, and keeps to that. Another --out gets them.", ", ".join(later)
        )
    return builtin.with_keys(dict.fromkeys(later))
