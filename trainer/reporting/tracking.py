"""Logs to Weights & Biases. It never prompts, and its failure never stops a run: the run's folder is the record."""

import json
import os
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_prep.common.progress import log
from data_prep.shards.reading import Manifest
from trainer.config.recipe import Recipe
from trainer.models.description import read_description
from trainer.reporting.wandb_records import config_of, flattened
from trainer.runs.run_folder import RunFolder
from trainer.schema.training import Point

_PATIENCE_SECONDS = 20
_SECONDS_WHEN_STOPPING = 5


class Tracker:
    """One W&B run, which may have begun in an earlier process."""

    def __init__(self, recipe: Recipe, run_id: str, folder: Path, job: str, test_set_id: str | None = None) -> None:
        self._run: Any = None
        self._next_step = 0
        self._uploads_weights = recipe.wandb.upload_weights
        mode = recipe.wandb.mode
        if mode == "disabled":
            return
        with self._tolerating_failure():
            group = recipe.wandb.group or (test_set_id and f"test set {test_set_id}")
            self._run = _start(recipe, run_id, folder, _usable_mode(mode), {"group": group, "job_type": job})
            if not self._run.disabled:
                _remove_earlier_offline_copies(folder, run_id, Path(self._run.settings.sync_dir))
            self._run.define_metric("step", hidden=True)
            self._run.define_metric("train/*", step_metric="step")
            self._run.define_metric("val/*", step_metric="step")

    def log(self, point: Point) -> None:
        """Log one point of the curves. Give it the whole curve after every restart; it takes each step once."""
        if self._run and (step := int(point["step"])) >= self._next_step:
            with self._tolerating_failure():
                self._run.log(dict(point), step=step, commit=True)
                # A resumed run drops steps that the server has, and says how many only once it is given one.
                self._next_step = step + 1 if self._next_step else max(step + 1, self._run.step)

    def summarise(self, summary: Mapping[str, Any]) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.summary.update(dict(summary))

    def tabulate(self, name: str, rows: Sequence[Mapping[str, Any]], charts: Sequence[str] = ()) -> None:
        """Log a table. `charts` are columns to draw as bars, against the first."""
        if self._run:
            import wandb

            flat = list(map(flattened, rows))
            columns: list[Any] = list(dict.fromkeys(column for row in flat for column in row))
            with self._tolerating_failure():
                logged: dict[str, Any] = {
                    name: wandb.Table(columns, [[row.get(key) for key in columns] for row in flat])
                }
                for column in set(charts) & set(columns):
                    title, bars = column.removesuffix("/value"), [[row[columns[0]], row.get(column)] for row in flat]
                    table = wandb.Table([columns[0], title], bars)
                    logged[f"{name} of {title}"] = wandb.plot.bar(table, columns[0], title, title=title)
                self._run.log(logged)

    def log_artifacts(self, manifest: Manifest, run: RunFolder, training_fingerprint: str) -> None:
        """Log the descriptions of the data and the model, which name no site, and the weights if asked."""
        if self._run and not self._run.disabled:
            # The client waits for the server here, without a limit.
            _wait_for(lambda: self._log_artifacts(manifest, run, training_fingerprint), 3 * _PATIENCE_SECONDS)

    def _log_artifacts(self, manifest: Manifest, run: RunFolder, training_fingerprint: str) -> None:
        import wandb

        try:
            data = wandb.Artifact(f"data-{manifest['fingerprint']}", "dataset", metadata={"images": manifest["listed"]})
            with data.new_file("manifest.json", encoding="utf-8") as file:
                json.dump(manifest, file)
            # Only the server can record that a run used an artifact. Offline, the model's metadata is the link.
            (self._run.log_artifact if self._run.offline else self._run.use_artifact)(data)
            description = read_description(run.model) | {"seen_sites": []}
            lineage = {"data": f"data-{manifest['fingerprint']}", "backbone": description["backbone"]["name"]}
            model = wandb.Artifact(f"model-{training_fingerprint}", "model", metadata=lineage)
            with model.new_file("model.json", encoding="utf-8") as file:
                json.dump(description, file)
            if self._uploads_weights:
                model.add_file(str(run.model / "model.safetensors"))
            self._run.log_artifact(model)
        except Exception as error:  # the curves and the scores must still be sent
            log.warning("W&B did not take the artifacts: %s", error)

    def finish(self) -> None:
        if not self._run:
            return
        with self._tolerating_failure():
            if self._run.offline:
                folder = shlex.quote(self._run.settings.sync_dir)
                log.info("W&B ran offline. To upload: wandb login && wandb sync %s", folder)
            elif not self._run.disabled:
                log.info("W&B: %s", self._run.url)
        is_stopping = isinstance(sys.exception(), KeyboardInterrupt)
        _wait_for(self._finish, _SECONDS_WHEN_STOPPING if is_stopping else None)

    def _finish(self) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.finish()

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B failed, and the run goes on without it: %s", error)
            self._run = None


def _wait_for(work: Callable[[], None], seconds: float | None) -> None:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(seconds)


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
        init_timeout=_PATIENCE_SECONDS,
        finish_timeout=3 * _PATIENCE_SECONDS,
    )
    try:
        return wandb.init(
            id=run_id,
            name=recipe.name,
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
