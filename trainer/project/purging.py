"""Takes the bursts that show people out of all that was made before they were known to."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from markupsafe import escape

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.files import files_of
from data_prep.catalogue.outputs import PACKAGE, SORTED, output_folders
from data_prep.catalogue.people import find_people
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.storage import remove
from data_prep.shards.erasing import erase_samples
from data_prep.shards.reading import Shards, read_manifest
from trainer.inference.camtrap_dp import mark_people
from trainer.project.copies import keep_copies, remove_copies
from trainer.project.sorted_folder import SortedFolder
from trainer.runs.migration import with_pictures
from trainer.runs.run_folder import BusyError, RunFolder

_HOLD_NO_RUN = {"cache", "data", "reviewed", "shards", "synthetic", "wandb"}
_FIGURE = re.compile(r'<figure[^>]*><img alt="(?P<file>[^"]*)".*?</figure>', re.DOTALL)


def purge(answers: Answers, is_claimed: bool = False) -> None:
    """Bring a run's copies, shards, reports and outputs into line with its marks.

    It may be cut short at any point, since every command that opens the run ends with it.
    """
    home = answers.catalogue.folder
    if answers.catalogue.is_a_copy:
        return
    answers.refresh()
    people = find_people(answers).marked
    remove_copies(answers, people)
    keep_copies(answers, answers, people)
    if not people:
        return
    for folder in output_folders(answers.catalogue, SORTED):
        with _warning_if_it_fails(folder):
            SortedFolder(folder).move_people(people)
    for folder in output_folders(answers.catalogue, PACKAGE):
        with _warning_if_it_fails(folder):
            mark_people(folder, people)
    files = {entry.file for entry in files_of(answers.catalogue, people) if entry.source}
    files |= {Path(answer.copy).name for answer in answers.every() if answer.copy and answer.picture in people}
    # A run that is at work purges itself when it ends.
    with _warning_if_it_fails(home), suppress(BusyError), nullcontext() if is_claimed else RunFolder(home).claimed():
        for run in _runs_in(home):
            with _warning_if_it_fails(run.root):
                _purge_run(run, answers, people, files)


def purge_afresh(run: RunFolder, people: Sequence[str]) -> None:
    """Purge a run through a catalogue of this thread's own, so that no answer waits for it."""
    with _warning_if_it_fails(run.root), run.open_answers(people) as answers:
        purge(answers)


@contextmanager
def _warning_if_it_fails(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UserError) as error:
        log.warning("Frames of people may remain in %s, and the next command tries again. %s", folder, error)


def _runs_in(home: Path) -> Iterator[RunFolder]:
    """Yield the run, its folds, its student, its earlier models and its studies."""
    for folder, children, _ in os.walk(home):
        children[:] = sorted(set(children) - _HOLD_NO_RUN)
        yield RunFolder(Path(folder))


def _purge_run(run: RunFolder, answers: Answers, people: Collection[str], files: set[str]) -> None:
    """`files` has the names under which a report may show these pictures."""
    stored = run.stored()
    if stored is None:
        return
    location = run.shards_of(stored)
    manifest = read_manifest(location)
    if not (manifest and Shards.holds(location, manifest["fingerprint"])):
        _purge_reports(run, files)
        return
    shards = Shards(location)
    index = with_pictures(shards.stored_index, answers)
    samples = index[index["picture"].isin(people)]
    _purge_reports(run, files | set(samples["file"]))
    if len(samples):
        remove(run.activations)
        remove(run.root / "preview.png")
        log.info("Erasing %d crop(s) of bursts with people from %s.", len(samples), location)
    erase_samples(shards, samples["key"].tolist())


def _purge_reports(run: RunFolder, files: Collection[str]) -> None:
    names = {str(escape(file)) for file in files}
    for report in run.root.glob(f"{run.report.name}*"):
        page = report.read_text(encoding="utf-8", errors="replace")
        purged = _FIGURE.sub(lambda figure: "" if figure["file"] in names else figure[0], page)
        if purged != page:
            run.amend("report", report, purged)
