"""Whole commands on ten times the frames. The model is small, so that its cost hides nothing else's."""

import sys
from collections.abc import Iterator

from benchmarks.measuring import cost_of
from benchmarks.speed.setting import Figure, Setting, camera_corpus

_FRAMES = 500
_COMMANDS = {
    "training": "train recipe.yaml --out run --set model.size=32 --set train.epochs=1",
    "prediction": "predict run images --detections labels.json --out answers.csv",
}


def measure(setting: Setting) -> Iterator[Figure]:
    corpora = [camera_corpus(setting, count) for count in (_FRAMES, 10 * _FRAMES)]
    for name, command in _COMMANDS.items():
        few, many = (cost_of([sys.executable, "-m", "fieldtune", *command.split()], one.folder) for one in corpora)
        seconds, mb = f"{few.seconds:.0f} and {many.seconds:.0f} s", f"{few.peak_mb:.0f} and {many.peak_mb:.0f} MB"
        yield Figure(f"time of {name}", many.seconds / few.seconds, at_most=11, detail=seconds)
        yield Figure(f"peak memory of {name}", many.peak_mb / few.peak_mb, at_most=1.3, detail=mb)
