"""From raw files to a model as accurate as zamba's, with the same backbone, input size, frames, split and cores.

zamba's clock stops when it writes the checkpoint that it goes on to keep, and ours when `train` exits.
"""

import sys
import time
from collections.abc import Iterator

import pandas as pd

import fieldtune
from benchmarks.measuring import cost_of
from benchmarks.speed.peer import Zamba
from benchmarks.speed.setting import SHARED_BACKBONE, Figure, NotMeasuredError, Setting
from data_prep.records import ranked
from trainer.api import locate_run
from trainer.preparation import plan_data
from trainer.reporting.text import with_bounds

_KEYS = ["data.clean=", f"model.backbone=timm:{SHARED_BACKBONE}", "machine.accelerator=cpu"]
_RUNGS = {"a probe": ["model.tune=probe"], "the defaults": []}


def measure(setting: Setting) -> Iterator[Figure]:
    if setting.recipe is None:
        raise NotMeasuredError("it needs --recipe")
    plan = plan_data(*locate_run(setting.recipe, {"data.clean": None}, setting.scratch / "plan"))
    frames = [pair for pair in zip(plan.corpus.records, plan.split.of_record, strict=True) if len(pair[0].labels) == 1]
    rows = [
        (record.path, ranked(record.boxes)[0].rect if record.boxes else None, record.labels[0], split)
        for record, split in frames
    ]
    zamba, start = Zamba(setting, "accuracy", rows), time.time()
    whole = zamba.train().seconds
    to_best, said = zamba.checkpoint.stat().st_mtime - start, zamba.ask("answers")
    table = [(r.file, "field", r.site, r.labels[0], said[str(r.path)]) for r, split in frames if split == "test"]
    answers = setting.scratch / "zamba.csv"
    pd.DataFrame(table, columns=["file", "domain", "site", "label", "prediction"]).to_csv(answers, index=False)
    theirs = fieldtune.score(answers)["tuned"]["field_all"]
    peer = f"zamba: {with_bounds(theirs)} after {to_best:.0f} s, of {whole:.0f} s in all"
    for number, (name, keys) in enumerate(_RUNGS.items()):
        out, flags = setting.scratch / f"rung-{number}", [f"--set={key}" for key in (*_KEYS, *keys)]
        cost = cost_of([sys.executable, "-m", "fieldtune", "train", setting.recipe, *flags, "--out", out], out.parent)
        ours = fieldtune.evaluate(out, overrides={"wandb.mode": "disabled"})["tuned"]["field_all"]
        ratio = cost.seconds / to_best if ours["value"] >= theirs["value"] else float("inf")
        detail = f"{with_bounds(ours)} after {cost.seconds:.0f} s; {peer}"
        yield Figure(f"time to zamba's accuracy with {name}, over zamba's", ratio, at_most=0.2, detail=detail)
