"""`review`: answer the bursts that need a person, in the browser or through a spreadsheet."""

import getpass
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from data_prep.catalogue.answer import SCORE
from data_prep.common.background import on_demand
from data_prep.common.errors import UserError
from data_prep.common.progress import log, say
from data_prep.common.quoting import quoted
from data_prep.io.folders import Location
from data_prep.io.tables import read_table
from data_prep.schema.labels import tidy
from trainer.config.recipe_files import locate
from trainer.project.memory import Memory, open_memory
from trainer.project.purging import purge, purge_afresh
from trainer.project.table import brought_up_to_date, save_table
from trainer.runs.locating import Overrides, machine_for_answering
from trainer.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from trainer.review.session import Session


@dataclass(frozen=True)
class Request:
    """What one call of `review` asks for."""

    images: Path | None = None
    answers: Path | None = None
    count: int | None = None
    out: Path | None = None
    table: Path | None = None
    queue: str | None = None
    port: int = 0
    opens_browser: bool = True
    reviewer: str | None = None
    overrides: Overrides = None

    def __post_init__(self) -> None:
        if bool(self.images) != bool(self.answers):
            raise UserError(
                "To review a season, give both its folder and --answers, the CSV file that `predict` wrote."
            )
        if (self.count is None) != (self.out is None) or (self.queue and not self.out):
            raise UserError("A list needs a length and a file, as in --list 30 --out to-label.csv.")
        if self.count is not None and self.count < 1:
            raise UserError(f"A list cannot have {self.count} bursts. Give --list 1 or more.")
        if self.out and self.out.suffix.lower() != ".csv":
            raise UserError(f"{self.out} is not a .csv file. Give --out a name like to-label.csv.")
        if not 0 <= self.port < 2**16:
            raise UserError(f"There is no port {self.port}. Give one such as 8765, or leave --port out.")
        if self.is_for_the_page and not find_spec("flask"):
            raise UserError("The review page needs Flask. Run `pip install flask`, or use --list and --import.")

    @property
    def is_for_the_page(self) -> bool:
        return not (self.out or self.table)


def review(where: Location, request: Request) -> str:
    """Serve the page, or import and list, and return a summary."""
    if isinstance(location := locate(where), str):
        raise UserError(
            f"{location} is in a bucket, and review needs the run and its frames on this machine. Copy it here."
        )
    run = RunFolder(location)
    _wait_for_a_model(run)
    if not (run.stored() and run.has_finished_training):
        raise UserError(f"{location} holds no finished model. Give a run's folder, once `fieldtune run` has made one.")
    with open_memory(run) as memory:
        if memory.catalogue.is_a_copy and (request.table or request.is_for_the_page):
            raise UserError(f"{location} cannot be written to, so no answer could be saved. Check its permissions.")
        session = opened(memory, request)
        lines = _work(session, request)
        purge(memory.answers)
        if request.answers:
            table = read_table(request.answers, ["file"])
            current = brought_up_to_date(table, request.answers, memory)
            if not current.equals(table):
                save_table(current, request.answers)
            lines.append(f"{request.answers} is up to date.")
        summary = "\n".join([*lines, session.standing(), *_next_steps(session, str(where), request)])
    say(summary)
    return summary


def opened(memory: Memory, request: Request) -> "Session":
    """Open the review of a run's own cards, or of a season."""
    from trainer.review.opening import open_own, open_season

    reviewer = tidy(request.reviewer or "") or _user()
    machine = machine_for_answering(memory.recipe, request.overrides)
    if request.images and request.answers:
        return open_season(memory, request.images, request.answers, reviewer, machine)
    return open_own(memory, reviewer, machine)


@contextmanager
def at_work(session: "Session") -> Iterator[None]:
    """Learn from each answer, and erase any people, in the background."""
    memory = session.book.memory
    purging = on_demand(partial(purge_afresh, memory.run, memory.people))
    with purging as session.book.on_marks, on_demand(session.learn) as session.on_answers:
        yield
    session.learn()


def _wait_for_a_model(run: RunFolder) -> None:
    """Wait while the run is at work without a model, as it is after it has taken in more cards."""
    if not run.has_finished_training and run.is_claimed:
        log.info("%s is making its model. Review begins when that is ready; Ctrl-C stops waiting.", run.location)
        while not run.has_finished_training and run.is_claimed:
            time.sleep(1)


def _user() -> str:
    with suppress(KeyError, OSError):  # a container may have no name for its user
        return getpass.getuser()
    return "unnamed"


def _work(session: "Session", request: Request) -> list[str]:
    from trainer.review import spreadsheets

    lines, memory = [], session.book.memory
    if request.table:
        saved = spreadsheets.import_labels(session, request.table)
        lines.append(f"Saved answers for {saved} bursts. {memory.run.corrections} lists them.")
        session.learn()
    if request.out and request.count:
        listed = spreadsheets.write_list(session, request.queue or session.queues.names[0], request.count, request.out)
        advice = "Fill in its `label` column, and give it to --import." if listed else "That queue is empty."
        lines.append(f"Wrote {listed} bursts to {request.out}. {advice}")
    if request.is_for_the_page:
        from trainer.page.review_routes import review_routes, run_routes
        from trainer.page.server import serve

        with at_work(session), suppress(KeyboardInterrupt):
            serve([run_routes(memory.recipe.name), review_routes(lambda: session)], request.port, request.opens_browser)
    return lines


def _next_steps(session: "Session", run: str, request: Request) -> list[str]:
    lines, run = [], quoted(run)
    needed = session.progress(SCORE).needed if session.queues.holds_sites_back else 0
    if needed:
        lines.append(f"The score needs {needed} more answers, from the Score queue (--queue score).")
    if session.frames_waiting:
        return [*lines, f"If the run has been stopped, go on with: fieldtune run {run}"]
    if request.answers:
        lines.append(f"For counts and histories: fieldtune summarise {quoted(request.answers)} --out tables")
    elif session.book.memory.run.has_few_labels:
        cards = quoted(session.bursts[0].frame.folder)
        lines.append(f"For a table of every frame: fieldtune predict {run} {cards} --out answers.csv")
    if session.book.of_burst:
        lines.append(f"For a model that has learned the answers: fieldtune run {run}")
    return lines
