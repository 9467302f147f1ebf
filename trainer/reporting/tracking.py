"""Weights & Biases. It never prompts, and its failure never stops a run: the run's folder is the record."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from data_prep.progress import log
from trainer.recipe import Recipe

_PATIENCE_SECONDS = 20
_SUMMARY_SECTIONS = (
    "baseline",
    "tuned",
    "field_gain",
    "clean_change",
    "gap_reduction",
    "closure",
    "candidates",
    "counts",
)


class Tracker:
    def __init__(self, recipe: Recipe, run_id: str, folder: Path) -> None:
        self._run: Any = None
        mode = recipe.wandb.mode
        if mode == "disabled":
            return
        with self._tolerating_failure():
            self._run = _start(recipe, run_id, folder, _usable_mode(mode))
            # W&B's own step may not go backwards, as ours does after a resume.
            self._run.define_metric("step", hidden=True)
            self._run.define_metric("train/*", step_metric="step")
            self._run.define_metric("val/*", step_metric="step")

    def log(self, point: Mapping[str, float]) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.log(dict(point))

    def summarise(self, results: Mapping[str, Any]) -> None:
        if self._run:
            with self._tolerating_failure():
                self._run.summary.update(summary_of(results))

    def finish(self) -> None:
        if not self._run:
            return
        with self._tolerating_failure():
            if self._run.offline:
                folder = shlex.quote(self._run.settings.sync_dir)
                log.info("W&B ran offline. To upload: wandb login && wandb sync %s", folder)
            elif not self._run.disabled:
                log.info("W&B: %s", self._run.url)
            self._run.finish()

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B failed, and the run goes on without it: %s", error)
            self._run = None


def summary_of(results: Mapping[str, Any]) -> dict[str, Any]:
    """The names of results.json, joined with `/`."""

    def flat(name: str, node: Any) -> dict[str, Any]:
        if not isinstance(node, Mapping):
            return {} if node is None else {name: node}
        return {path: value for key, child in node.items() for path, value in flat(f"{name}/{key}", child).items()}

    sections = (*_SUMMARY_SECTIONS, "selected", "test_set_id")
    return {path: value for section in sections for path, value in flat(section, results[section]).items()}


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
