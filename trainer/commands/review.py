"""`review`: label the bursts that teach most, in the browser or through a spreadsheet."""

import getpass
import shlex
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from data_prep.catalogue.answer import SCORE
from data_prep.common.errors import UserError
from data_prep.common.progress import say
from data_prep.io.folders import Location
from data_prep.io.tables import flags, read_table
from data_prep.schema.labels import tidy
from trainer.config.recipe_files import locate
from trainer.inference.rows import picture_in
from trainer.project.memory import Memory, open_memory
from trainer.project.purging import purge, purging_on_demand
from trainer.project.table import brought_up_to_date, save_table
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
    if not (run.stored() and run.has_finished_training):
        raise UserError(f"{location} holds no finished model. Give a run's folder, once `fieldtune run` has made one.")
    with open_memory(run) as memory:
        if memory.catalogue.is_a_copy and (request.table or request.is_for_the_page):
            raise UserError(f"{location} cannot be written to, so no answer could be saved. Check its permissions.")
        stop = threading.Event()
        try:
            session = _opened(memory, request, stop)
            lines = _work(session, request)
        finally:
            stop.set()
        purge(memory.answers)
        if request.answers:
            table = read_table(request.answers, ["file"])
            current = brought_up_to_date(table, request.answers, memory)
            if not current.equals(table):
                save_table(current, request.answers)
            lines.append(f"{request.answers} is up to date. {_what_is_doubtful(current, session)}")
        summary = "\n".join([*lines, *_next_steps(session, str(where), request)])
    say(summary)
    return summary


def _opened(memory: Memory, request: Request, stop: threading.Event) -> "Session":
    from trainer.review.opening import open_own, open_season

    reviewer = tidy(request.reviewer or "") or _user()
    if request.images and request.answers:
        return open_season(memory, request.images, request.answers, reviewer, stop if request.is_for_the_page else None)
    return open_own(memory, reviewer)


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
    if request.out or request.is_for_the_page:
        session.learn()
    if request.out and request.count:
        listed = spreadsheets.write_list(session, request.queue or session.queues[0], request.count, request.out)
        advice = "Fill in its `label` column, and give it to --import." if listed else "That queue is empty."
        lines.append(f"Wrote {listed} bursts to {request.out}. {advice}")
    if request.is_for_the_page:
        from trainer.review.server import serve

        with purging_on_demand(memory.run, memory.people) as session.book.on_marks, suppress(KeyboardInterrupt):
            serve(session, memory.recipe.name, request.port, request.opens_browser)
    return lines


def _what_is_doubtful(table: pd.DataFrame, session: "Session") -> str:
    pictures = table.loc[flags(table["needs_review"]), "picture"].map(picture_in)
    numbers = {session.book.number_of[picture] for picture in pictures if picture in session.book.number_of}
    left, hidden = len(numbers), len(numbers & session.book.with_people)
    of_people = f", {hidden} of them with people (--queue people)" if hidden else ""
    return f"{left} doubtful bursts are left{of_people}."


def _next_steps(session: "Session", run: str, request: Request) -> list[str]:
    lines = []
    if not request.answers and (needed := session.progress(SCORE).needed):
        lines.append(f"The score needs {needed} more answers, from the Score queue (--queue score).")
    if session.book.of_burst:
        lines.append(f"To learn from the answers: fieldtune run {shlex.quote(run)}")
    if request.answers:
        lines.append(f"For counts and histories: fieldtune summarise {shlex.quote(str(request.answers))} --out tables")
    return lines
