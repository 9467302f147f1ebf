"""Starts a project's long work in a process of its own, and tells how far it has come."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from data_prep.common.errors import UserError
from data_prep.io.storage import read_versioned_json, write_json
from trainer.app.project import Project

FORMAT_VERSION = 1
_SECONDS_TO_STOP = 10


class TableOptions(BaseModel):
    """What `summarise` is asked."""

    deployments: str | None = None
    """A file in the project's folder."""
    gap_minutes: float = 30
    occasion_days: int = 7


class Job(BaseModel):
    """A project's job.json: what is to be done, and how far that has come."""

    format_version: int = FORMAT_VERSION
    task: Literal["cards", "tables"] | None = None
    """None once it is done."""
    tables: TableOptions = TableOptions()
    stage: str = ""
    done: int = 0
    total: int = 0
    seconds_left: float | None = None
    warnings: list[str] = []
    error: str = ""
    has_new_tables: bool = False
    reviewable: str = ""
    """The id of the last training whose crops are ready for review."""

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls.model_validate(read_versioned_json(project.job, FORMAT_VERSION) if project.job.exists() else {})

    def write(self, project: Project) -> None:
        write_json(project.job, self.model_dump())


def lock_of(project: Project) -> FileLock:
    """Return the lock that a project's worker holds."""
    return FileLock(project.root / ".lock")


class Jobs:
    """The work on one project. It outlives a closed window, and what a closed terminal cut short is taken up again."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._process: subprocess.Popen[bytes] | None = None
        job = Job.of(project)
        if job.task and not self.is_running:
            self.start(job.task)

    @property
    def is_running(self) -> bool:
        if self._process and self._process.poll() is None:
            return True
        try:
            with lock_of(self._project).acquire(timeout=0):  # an app that was killed may have left its worker
                return False
        except Timeout:
            return True

    def state(self) -> Job:
        is_running, job = self.is_running, Job.of(self._project)
        if job.task and not (is_running or job.error):
            job.error = f"The work stopped, perhaps for lack of memory. What was done is kept. {self._log} says more."
        return job

    def start(self, task: Literal["cards", "tables"], tables: TableOptions | None = None) -> None:
        self.refuse_if_running()
        earlier = Job.of(self._project)
        Job(task=task, tables=tables or earlier.tables, reviewable=earlier.reviewable).write(self._project)
        with self._log.open("ab") as log:
            # -P keeps a folder of the user's called `trainer` from being taken for ours.
            command = [sys.executable, "-P", "-m", "trainer.app.worker", str(self._project.root)]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def ends_soon(self) -> bool:
        """Wait a little for work that is nearly done, and return whether all of it is done then."""
        with suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(_SECONDS_TO_STOP)
        return Job.of(self._project).task is None

    def refuse_if_running(self) -> None:
        if self.is_running and (not self.ends_soon() or self.is_running):
            raise UserError("fieldtune is still at work on this project. Try again when that is done.")

    def stop(self) -> None:
        """End the process that this started. Its work is kept."""
        if self._process and self._process.poll() is None:
            self._process.terminate()
            try:
                self._process.wait(_SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    @property
    def _log(self) -> Path:
        return self._project.root / "log.txt"
