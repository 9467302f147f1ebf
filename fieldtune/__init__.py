"""Fine-tune species classifiers for camera traps. These names are the whole public API; see docs/python.md."""

from data_prep.errors import UserError
from trainer.api import evaluate, inspect, predict, prepare, recipes, run, score, train
from trainer.stopping import Stopped

__all__ = ["Stopped", "UserError", "evaluate", "inspect", "predict", "prepare", "recipes", "run", "score", "train"]
