"""Fine-tune species classifiers for camera traps.

These names and `fieldtune.augment` are the public API; see docs/python.md.
"""

from fieldtune import _name_clash  # noqa: F401

# isort: split
from data_prep.common.errors import UserError
from trainer.api import (
    ablate,
    compare,
    evaluate,
    export,
    init,
    inspect,
    predict,
    prepare,
    preview,
    probe,
    recipes,
    review,
    run,
    score,
    shards,
    sort,
    summarise,
    train,
    trial,
)
from trainer.runtime.stopping import Stopped

__all__ = [
    "Stopped",
    "UserError",
    "ablate",
    "compare",
    "evaluate",
    "export",
    "init",
    "inspect",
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
