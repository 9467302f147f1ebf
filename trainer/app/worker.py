"""Does what a project's job.json asks, and writes its progress there: `python -m trainer.app.worker PROJECT`."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from data_prep.common.bars import Bar, Step
from data_prep.common.errors import SourceAbsentError
from data_prep.common.progress import log, summaries
from data_prep.io.user_files import is_folder
from trainer.app.jobs import Job, lock_of
from trainer.app.project import Project
from trainer.commands.predict import predict
from trainer.commands.run import carry_out
from trainer.commands.summarise import summarise
from trainer.inference.job import Job as Prediction
from trainer.runtime.exit_status import exit_status

_SECONDS_FOR_THE_LOCK = 5
_IN_PLAIN_WORDS = {
    "Writing shards": "Cutting out the animals",
    "Embedding class names": "Reading the species' names",
    "Reading features": "Looking at the animals",
    "Fitting probes": "Learning",
}


class Worker(logging.Handler):
    """Carries out one job. What the commands would print goes to job.json."""

    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project, self._job, self._keeps_warnings = project, Job.of(project), True

    def work(self) -> None:
        if self._job.task == "tables":
            self._write_answers()
            self._summarise()
            with self._without_warnings():  # they were given when the cards were read
                self._run("Writing the model's report")
        else:
            self._run("Reading the cards")
            self._write_answers()  # the cards may be wiped before any table is asked for
        self._job.task = None
        self._job.write(self._project)

    def _run(self, stage: str) -> None:
        self._begin(stage)
        carry_out(self._project.recipe(), self._project.run, trains=True, evaluates=True)
        self._job.reviewable = self._project.run.record().id

    def _write_answers(self) -> None:
        self._begin("Writing a row for each file")
        for number, season in enumerate(self._project.seasons(), start=1):
            table, boxes = (
                self._project.answers(number),
                (season.detections, season.detector, season.detection_threshold),
            )
            asked = Prediction(season.path, [table], *boxes, site_pattern=season.site_pattern)
            with self._without_warnings(), suppress(SourceAbsentError):
                if is_folder(season.path):
                    predict(self._project.run.root, asked, precision=None, weights=None, keeps_rows=False)
            if not table.exists():
                log.warning("The cards in %s are not there, so the tables lack them. Put them back.", season.path)

    def _summarise(self) -> None:
        project, options = self._project, self._job.tables
        self._begin("Making the tables")
        deployments = project.root / options.deployments if options.deployments else None
        rules = options.gap_minutes, options.occasion_days, "lastRecord"
        with self._without_warnings():  # summary.json has them
            summarise(project.every_table_of_answers(), project.tables, deployments, *rules, None, None, None)
        self._job.has_new_tables = True

    @contextmanager
    def _without_warnings(self) -> Iterator[None]:
        self._keeps_warnings = False
        try:
            yield
        finally:
            self._keeps_warnings = True

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.ERROR:
            self._job.error = message
        elif record.levelno >= logging.WARNING:
            self._job.warnings += [message] if self._keeps_warnings and message not in self._job.warnings else []
        elif record.name == summaries.name and self._job.task == "cards":  # such as that a sample is ready
            self._job.reviewable = self._project.run.record().id
        self._save()

    def watch(self, step: Step) -> None:
        stage, self._job.done, self._job.total, self._job.seconds_left = step
        self._job.stage = _IN_PLAIN_WORDS.get(stage, stage)
        self._save()

    def _begin(self, stage: str) -> None:
        self.watch(Step(stage, 0, 0, None))

    def _save(self) -> None:
        with suppress(OSError):  # Windows refuses while the app reads it, and the next step will do
            self._job.write(self._project)


def main(project: Project) -> int:
    """Carry out a project's job, and return the exit status."""
    with lock_of(project).acquire(_SECONDS_FOR_THE_LOCK):
        worker = Worker(project)
        log.addHandler(worker)
        Bar.watcher = worker.watch
        return exit_status(worker.work)


if __name__ == "__main__":
    os._exit(main(Project(Path(sys.argv[1]))))  # all is saved, and a detector's thread need not finish its batch
