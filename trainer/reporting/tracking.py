"""Logs to Weights & Biases. It never prompts, and its failure never stops a run: the run's folder is the record."""

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, Self

from data_prep.common.progress import log
from data_prep.common.quoting import quoted
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.evaluation.tables import read_predictions
from trainer.models.description import read_description
from trainer.reporting.wandb_records import config_of, confusion_counts, curve_point, flattened, results_summary
from trainer.runs.names import run_names
from trainer.runs.run_folder import RunFolder
from trainer.runs.weights import WEIGHTS
from trainer.runtime.exit_status import STOPPED
from trainer.schema.results import Results
from trainer.schema.training import Point

_STARTING_SECONDS, _SENDING_SECONDS = 20, 60
_SECONDS_WHEN_STOPPING = 5
_LEAST_BYTES_PER_SECOND = 50_000
_TO_SEND_AGAIN = "To send it again, delete the report, and run the same command."
_unsynced: ContextVar[list[str] | None] = ContextVar("unsynced", default=None)


@contextmanager
def saying_how_to_sync() -> Iterator[list[str]]:
    """Yield a list for the folders of offline runs. The outermost block ends by saying how to upload them all."""
    if (folders := _unsynced.get()) is not None:
        yield folders
        return
    token = _unsynced.set(folders := [])
    try:
        yield folders
    finally:
        _unsynced.reset(token)
        if kept := list(filter(os.path.exists, folders)):
            log.info("W&B ran offline. To upload: wandb login && wandb sync %s", quoted(*kept))


class Tracker:
    """One W&B run, which may have begun in an earlier process. As a context manager, it records how the run ended."""

    def __init__(self, recipe: Recipe, run_id: str, run: RunFolder, job: str, test_set_id: str | None = None) -> None:
        self._run: Any = None
        self._next_step, self._server_answers = 0, True
        self._uploads_weights = recipe.wandb.upload_weights
        # A fold's group is filled in for it.
        is_set = recipe.wandb.model_dump(exclude_defaults=True, exclude={"group"})
        self._was_asked_for = bool(is_set or os.environ.get("WANDB_MODE"))
        if recipe.wandb.mode == "disabled":
            return
        with self._tolerating_failure():
            group = recipe.wandb.group or (test_set_id and f"test set {test_set_id}")
            name, folder = run_names([run.location])[0] + (" probe" if job == "probe" else ""), run.root
            filing = {"name": name, "group": group, "job_type": job}
            self._run = _start(recipe, run_id, folder, _usable_mode(recipe.wandb.mode), filing)
            if not self._run.disabled:
                _remove_earlier_offline_copies(folder, run_id, Path(self._run.settings.sync_dir))
            self._run.define_metric("step", hidden=True)
            self._run.define_metric("train/*", step_metric="step")
            self._run.define_metric("validation/*", step_metric="step")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._run:
            return
        with self._tolerating_failure():
            if self._run.offline:
                with saying_how_to_sync() as folders:
                    folders += [self._run.settings.sync_dir] * self._was_asked_for
            elif not self._run.disabled:
                log.info("W&B: %s", self._run.url)
        if isinstance(error, KeyboardInterrupt):
            _wait_for(lambda: self._finish(STOPPED), _SECONDS_WHEN_STOPPING)
        else:
            _wait_for(lambda: self._finish(int(error is not None)), None)

    def log(self, point: Point) -> None:
        """Log one point of the curves. Give it the whole curve after every restart; it takes each step once."""
        if self._run and (step := int(point["step"])) >= self._next_step:
            with self._tolerating_failure():
                self._run.log(curve_point(point), step=step, commit=True)
                # A resumed run drops steps that the server has, and says how many only once it is given one.
                self._next_step = step + 1 if self._next_step else max(step + 1, self._run.step)

    def summarise(self, summary: Mapping[str, Any]) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.summary.update(dict(summary))

    def log_results(self, results: Results, run: RunFolder) -> None:
        """Log the figures, the tables, and descriptions of the data and the model. None of them names a site."""
        self.summarise(results_summary(results))

        def log_tables() -> None:
            import wandb

            columns: list[Any] = ["Actual", "Predicted", "nPredictions"]
            counts = wandb.Table(columns, confusion_counts(read_predictions(run.table("tuned"))))
            titles = {"title": "Field frames at the test sites"}
            matrix = wandb.plot_table("wandb/confusion_matrix/v1", counts, {name: name for name in columns}, titles)
            recall = [{"class": label, **scores} for label, scores in results["per_class"].items()]
            self._run.log({"recall": _table(recall), "confusion": matrix})

        self._send("the tables", log_tables)
        self._send("the data's artifact", partial(self._log_data, run))
        size = (run.model / WEIGHTS).stat().st_size if self._uploads_weights else 0
        self._send("the model's artifact", partial(self._log_model, run), more_seconds=size / _LEAST_BYTES_PER_SECOND)

    def tabulate(self, name: str, rows: Sequence[Mapping[str, Any]], pages: Mapping[str, str] | None = None) -> None:
        """Log a table, and any HTML pages by their names."""

        def log_table() -> None:
            import wandb

            views = {title: wandb.Html(html, inject=False) for title, html in (pages or {}).items()}
            self._run.log({name: _table(rows), **views})

        self._send("the table", log_table)

    def _send(self, what: str, work: Callable[[], None], more_seconds: float = 0) -> None:
        """Do work for which the client would wait on the server without a limit. The curves go on if it fails."""

        def attempt() -> None:
            try:
                work()
            except Exception as error:
                log.warning("W&B did not take %s (%s). %s", what, " ".join(str(error).split())[:200], _TO_SEND_AGAIN)

        if self._run and not self._run.disabled and self._server_answers:
            self._server_answers = _wait_for(attempt, _SENDING_SECONDS + more_seconds)
            if not self._server_answers:
                log.warning("W&B did not take %s in time, and is sent no more files. %s", what, _TO_SEND_AGAIN)

    def _log_data(self, run: RunFolder) -> None:
        import wandb

        manifest = Shards(run.shards_of(run.record())).manifest
        data = wandb.Artifact(f"data-{manifest['fingerprint']}", "dataset", metadata={"images": manifest["listed"]})
        with data.new_file("manifest.json", encoding="utf-8") as file:
            json.dump(manifest, file)
        # Only the server can record that a run used an artifact. Offline, the model's metadata is the link.
        (self._run.log_artifact if self._run.offline else self._run.use_artifact)(data)

    def _log_model(self, run: RunFolder) -> None:
        import wandb

        description, weights = read_description(run.model) | {"seen_sites": []}, run.model / WEIGHTS
        lineage = {"data": f"data-{run.record().data_fingerprint}", "backbone": description["backbone"]["name"]}
        model = wandb.Artifact(f"model-{run.record().id}", "model", metadata=lineage)
        with model.new_file("model.json", encoding="utf-8") as file:
            json.dump(description, file)
        if self._uploads_weights:
            model.add_file(str(weights))
        logged = self._run.log_artifact(model)
        if self._uploads_weights and not self._run.offline:  # `finish` would cut a long upload short
            log.info("Uploading %.0f MB of weights to W&B.", weights.stat().st_size / 1e6)
            logged.wait()

    def _finish(self, status: int) -> None:
        if self._run:
            with self._tolerating_failure():
                if status == STOPPED:
                    self._run.mark_preempting()
                self._run.finish(exit_code=status)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B failed, and the run goes on without it: %s", error)
            self._run = None


def _table(rows: Sequence[Mapping[str, Any]]) -> Any:
    import wandb

    flat = list(map(flattened, rows))
    columns: list[Any] = list(dict.fromkeys(column for row in flat for column in row))
    return wandb.Table(columns, [[row.get(key) for key in columns] for row in flat])


def _wait_for(work: Callable[[], None], seconds: float | None) -> bool:
    """Return whether the work ended in time."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()


def sweep_run_id() -> str | None:
    """Return the run that a sweep's agent has made for this process."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def _remove_earlier_offline_copies(folder: Path, run_id: str, current: Path) -> None:
    """Delete earlier offline copies. This process logs all that they hold, so they would draw it twice."""
    for copy in folder.glob(f"wandb/offline-run-*-{run_id}*"):
        if copy.name != current.name:
            shutil.rmtree(copy, ignore_errors=True)


def _usable_mode(wanted: str) -> str:
    import wandb

    configured = wandb.setup().settings.mode  # from WANDB_MODE or `wandb offline`
    mode = configured if wanted == "auto" else wanted
    if mode != "online":
        return mode
    try:
        return "online" if wandb.login(prompt=False, verify=False) else "offline"
    except wandb.Error as error:
        log.warning("The W&B login cannot be used, so W&B runs offline: %s", error)
        return "offline"


def _start(recipe: Recipe, run_id: str, folder: Path, mode: Any, filing: dict[str, Any]) -> Any:
    import wandb

    settings = wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_meta=True,  # it would record the command line, which may hold what the config leaves out
        init_timeout=_STARTING_SECONDS,
        finish_timeout=_SENDING_SECONDS,
    )
    try:
        return wandb.init(
            id=run_id,
            dir=folder,
            config=config_of(recipe),
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",  # a caller's own W&B run is left alone
            settings=settings,
            project=recipe.wandb.project,
            entity=recipe.wandb.entity,
            **filing,
        )
    except wandb.Error as error:
        if mode != "online":
            raise
        log.warning("W&B's server did not take the run, so W&B runs offline: %s", error)
        return _start(recipe, run_id, folder, "offline", filing)
