"""Weights & Biases. It never prompts, and its failure never stops a run: the run's folder is the record."""

import shlex
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_prep.progress import log
from trainer.recipe import Recipe

_PATIENCE_SECONDS = 20
_SECONDS_WHEN_STOPPING = 5
_SUMMARY_SECTIONS = (
    "baseline",
    "tuned",
    "field_gain",
    "clean_change",
    "gap_reduction",
    "closure",
    "candidates",
    "counts",
    "selected",
    "test_set_id",
)


class Tracker:
    def __init__(self, recipe: Recipe, run_id: str, folder: Path) -> None:
        self._run: Any = None
        self._next_step = 0
        mode = recipe.wandb.mode
        if mode == "disabled":
            return
        with self._tolerating_failure():
            self._run = _start(recipe, run_id, folder, _usable_mode(mode))
            self._next_step = self._run.step  # past what the server has from earlier processes
            if not self._run.disabled:
                _remove_earlier_offline_copies(folder, run_id, Path(self._run.settings.sync_dir))
            self._run.define_metric("step", hidden=True)
            self._run.define_metric("train/*", step_metric="step")
            self._run.define_metric("val/*", step_metric="step")

    def log(self, point: Mapping[str, float]) -> None:
        """Give it the whole curve after every restart. It takes each step once."""
        if self._run and (step := int(point["step"])) >= self._next_step:
            self._next_step = step + 1
            with self._tolerating_failure():
                self._run.log(dict(point), step=step, commit=True)

    def summarise(self, results: Mapping[str, Any]) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.summary.update(_flattened({key: results[key] for key in _SUMMARY_SECTIONS}))

    def tabulate(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if self._run:
            import wandb

            flat = [_flattened(row) for row in rows]
            columns: list[Any] = list(dict.fromkeys(column for row in flat for column in row))
            with self._tolerating_failure():
                self._run.log({name: wandb.Table(columns, [[row.get(column) for column in columns] for row in flat])})

    def finish(self) -> None:
        if not self._run:
            return
        with self._tolerating_failure():
            if self._run.offline:
                folder = shlex.quote(self._run.settings.sync_dir)
                log.info("W&B ran offline. To upload: wandb login && wandb sync %s", folder)
            elif not self._run.disabled:
                log.info("W&B: %s", self._run.url)
        finishing = threading.Thread(target=self._finish, daemon=True)
        finishing.start()
        is_stopping = isinstance(sys.exception(), KeyboardInterrupt)
        finishing.join(_SECONDS_WHEN_STOPPING if is_stopping else None)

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


def _remove_earlier_offline_copies(folder: Path, run_id: str, current: Path) -> None:
    """This process logs all that they hold. Syncing them too would draw parts of the curve twice."""
    for copy in folder.glob(f"wandb/offline-run-*-{run_id}*"):
        if copy.name != current.name:
            shutil.rmtree(copy, ignore_errors=True)


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The names of results.json, joined with `/`."""
    flat: dict[str, Any] = {}
    for key, node in tree.items():
        if isinstance(node, Mapping):
            flat |= _flattened(node, f"{prefix}{key}/")
        elif node is not None:
            flat[prefix + key] = node
    return flat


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


def _start(recipe: Recipe, run_id: str, folder: Path, mode: Any) -> Any:
    import wandb

    settings = wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,
        save_code=False,
        init_timeout=_PATIENCE_SECONDS,
        finish_timeout=3 * _PATIENCE_SECONDS,
    )
    try:
        return wandb.init(
            id=run_id,
            name=recipe.name,
            dir=folder,
            config=recipe.model_dump(mode="json"),
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",  # a caller's own W&B run is left alone
            settings=settings,
            **recipe.wandb.model_dump(exclude={"mode"}),
        )
    except wandb.Error as error:
        if mode != "online":
            raise
        log.warning("W&B's server did not take the run, so W&B runs offline: %s", error)
        return _start(recipe, run_id, folder, "offline")
