"""The project that the page has open, with its work and its review."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from data_prep.common.errors import UserError
from trainer.app.jobs import Jobs
from trainer.app.project import Project
from trainer.commands.review import Request, at_work, opened
from trainer.project.memory import open_memory
from trainer.review.session import Session


class Desk:
    """One project at a time. Its review is opened in the background, and again whenever it has a new model."""

    def __init__(self, projects: Path, overrides: Mapping[str, Any]) -> None:
        self.projects, self.overrides = projects, overrides
        self.offered_folder: Path | None = None
        self.review_error = ""
        self.turn = threading.RLock()
        self._open: tuple[Project, Jobs] | None = None
        self._session: Session | None = None
        self._closing, self._training, self._wanted = ExitStack(), "", ""

    @property
    def has_a_project(self) -> bool:
        return self._open is not None

    @property
    def project(self) -> Project:
        return self._opened()[0]

    @property
    def jobs(self) -> Jobs:
        return self._opened()[1]

    @property
    def reviewed_training(self) -> str:
        """The id of the training whose review is open, if one is."""
        return self._training if self._session else ""

    def session(self) -> Session:
        if self._session is None:
            raise UserError("The cards are not ready to be reviewed yet.")
        return self._session

    def open(self, project: Project) -> None:
        with self.turn:
            self.close()
            self._open, self.offered_folder = (project, Jobs(project)), None

    def close(self) -> None:
        with self.turn:
            if self._open:
                self.jobs.stop()
            self._open, self._session, self._training, self.review_error = None, None, "", ""
            self._wanted = ""
            self._closing.close()

    def keep_up(self, training: str) -> None:
        """Begin to open the review of this training, unless that has been done."""
        with self.turn:
            if training and training != self._wanted and self.project.run.has_finished_training:
                self._wanted, self.review_error = training, ""
                threading.Thread(target=self._open_review, args=[self.project, training], daemon=True).start()

    def try_again(self) -> None:
        self._wanted = ""

    def _opened(self) -> tuple[Project, Jobs]:
        if self._open is None:
            raise UserError("No project is open. Load the page again, and choose one.")
        return self._open

    def _open_review(self, project: Project, training: str) -> None:
        machine = {key: value for key, value in self.overrides.items() if key.startswith("machine.")}
        try:
            with ExitStack() as stack:
                session = opened(stack.enter_context(open_memory(project.run)), Request(overrides=machine))
                stack.enter_context(at_work(session))
                with self.turn:
                    if self._open and (self.project, self._wanted) == (project, training):
                        earlier, self._closing = self._closing, stack.pop_all()
                        self._session, self._training = session, training
                        stack.push(earlier)
        except (OSError, UserError) as error:
            self.review_error = str(error)
