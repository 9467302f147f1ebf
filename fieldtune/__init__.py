"""Fine-tune species classifiers for camera traps.

These names, `fieldtune.augment` and `fieldtune.training` are the public API; see docs/commands.md.
"""

from fieldtune import _name_clash  # noqa: F401

# isort: split
from data_prep.common.errors import UserError
from trainer.api.seasons import app, predict, review, sort, summarise
from trainer.api.taking_away import embed, export, load_model, shards
from trainer.api.training import (
    ablate,
    compare,
    evaluate,
    init,
    inspect,
    prepare,
    preview,
    probe,
    recipes,
    run,
    score,
    train,
    trial,
)
from trainer.runtime.stopping import Stopped

__all__ = [
    "Stopped",
    "UserError",
    "ablate",
    "app",
    "compare",
    "embed",
    "evaluate",
    "export",
    "init",
    "inspect",
    "load_model",
    "predict",
    "prepare",
    "preview",
    "probe",
    "recipes",
    "review",
    "run",
    "score",
    "shards",
    "sort",
    "summarise",
    "train",
    "trial",
]
