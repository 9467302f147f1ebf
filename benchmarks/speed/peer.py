"""zamba, in an environment of its own, with its defaults but for the rate and the backbone."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from benchmarks.measuring import Cost, cost_of
from benchmarks.speed.setting import SHARED_BACKBONE, Labelled, NotMeasuredError, Setting
from data_prep.imaging.images import to_pixels

_QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}


class Zamba:
    def __init__(self, setting: Setting, name: str, frames: Iterable[Labelled]) -> None:
        if setting.zamba is None:
            raise NotMeasuredError("it needs --zamba")
        self._bin, self._folder = setting.zamba / "bin", setting.scratch / f"zamba-{name}"
        self._folder.mkdir()
        rows = []
        for path, rect, label, split in frames:
            with Image.open(path) as frame:  # it drops a frame without a box, so such a frame's box is all of it
                rows.append((str(path), *map(round, to_pixels(rect or (0, 0, 1, 1), frame.size)), label, split))
        table = pd.DataFrame(rows, columns=["filepath", "x1", "y1", "x2", "y2", "label", "split"])
        table.to_csv(self._folder / "labels.csv", index=False)
        # `from_scratch` is its word for starting from timm's pretrained weights, in place of its own model.
        config = {"model_name": SHARED_BACKBONE, "from_scratch": True, "image_size": 224, "data_dir": "/"}
        config |= {"accelerator": "cpu", "lr": 1e-4}  # the rate that it finds by itself diverges on a small corpus
        places = {"labels": "labels.csv", "save_dir": "out", "cache_dir": "crops", "checkpoint_path": "checkpoints"}
        config |= {key: str(self._folder / place) for key, place in (places | {"model_cache_dir": "models"}).items()}
        (self._folder / "out").mkdir()
        self._config = self._folder / "config.yaml"
        self._config.write_text(json.dumps({"train_config": config}))
        self.checkpoint = self._folder / f"out/{SHARED_BACKBONE}.ckpt"

    def train(self) -> Cost:
        """Its time includes its torch.compile, as a first run's does."""
        variables = _QUIET | {"TORCHINDUCTOR_CACHE_DIR": str(self._folder / "compiled")}
        return cost_of(
            [self._bin / "zamba", "image", "train", "--config", self._config, "--yes"], self._folder, variables
        )

    def ask(self, task: str) -> Any:
        script, out = Path(__file__).with_name("zamba_side.py"), self._folder / f"{task}.json"
        cost_of([self._bin / "python", "-P", script, task, self._config, out], self._folder, _QUIET)
        return json.loads(out.read_text())
