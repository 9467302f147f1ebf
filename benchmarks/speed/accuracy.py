"""From raw files to a model as accurate as the peer's, with the same backbone, input size, frames, split and cores.

A peer's clock stops at the checkpoint that it goes on to keep, and ours when `train` exits. A ratio is infinite if ours
is the less accurate. The peers are zamba and a hand-written loop.
"""

import os
import sys
import time
from collections.abc import Iterator

import pandas as pd

import fieldtune
from benchmarks.measuring import cost_of, on_cores
from benchmarks.speed.by_hand import train_by_hand
from benchmarks.speed.peer import Zamba
from benchmarks.speed.setting import SHARED_BACKBONE, Figure, Labelled, NotMeasuredError, Setting
from data_prep.schema.records import Record, ranked
from trainer.reporting.text import with_bounds
from trainer.runs.locating import locate_run
from trainer.schema.results import Interval, Scores
from trainer.stages.preparation import plan_data

_KEYS = ["data.clean=", f"model.backbone=timm:{SHARED_BACKBONE}", "machine.accelerator=cpu"]


def measure(setting: Setting) -> Iterator[Figure]:
    if setting.recipe is None:
        raise NotMeasuredError("it needs --recipe")
    plan = plan_data(*locate_run(setting.recipe, {"data.clean": None}, setting.scratch / "plan"))
    placed = [pair for pair in zip(plan.corpus.records, plan.split.of_record, strict=True) if len(pair[0].labels) == 1]
    tested = [record for record, split in placed if split == "test"]
    frames = [
        Labelled(record.path, ranked(record.boxes)[0].rect if record.boxes else None, record.labels[0], split)
        for record, split in placed
    ]
    own_seconds, own, unpooled = _train(setting)
    alone = _accuracy(setting, tested, {str(record.path): unpooled[record.file] for record in tested})

    def against(peer: str, seconds: float, said: dict[str, str], target: float | None) -> Iterator[Figure]:
        theirs = _accuracy(setting, tested, said)
        ratio = own_seconds / seconds if own["value"] >= theirs["value"] else float("inf")
        detail = (
            f"{with_bounds(own)} after {own_seconds:.0f} s, or {with_bounds(alone)} without pooling bursts; "
            f"theirs {with_bounds(theirs)} after {seconds:.0f} s"
        )
        yield Figure(f"time with the defaults, over {peer}'s", ratio, at_most=target, detail=detail)

    start = time.time()
    ended, said = on_cores(len(os.sched_getaffinity(0)), train_by_hand, frames)
    yield from against("the hand-written loop", ended - start, said, 0.5)
    zamba, start = Zamba(setting, "accuracy", frames), time.time()
    zamba.train()
    yield from against("zamba", zamba.checkpoint.stat().st_mtime - start, zamba.ask("answers"), 0.2)


def _train(setting: Setting) -> tuple[float, Interval, dict[str, str]]:
    """Return the time of `train`, its accuracy, and its answers from each frame's first box alone."""
    out, flags = setting.scratch / "defaults", [f"--set={key}" for key in _KEYS]
    cost = cost_of([sys.executable, "-m", "fieldtune", "train", setting.recipe, *flags, "--out", out], out.parent)
    accuracy = _on_every_class(fieldtune.evaluate(out, overrides={"wandb.mode": "disabled"}))
    boxes = pd.read_parquet(out / "predictions/tuned.parquet").query("box_number == 0").set_index("file")
    return cost.seconds, accuracy, boxes.filter(regex="^p:").idxmax(axis=1).str.removeprefix("p:").to_dict()


def _accuracy(setting: Setting, tested: list[Record], said: dict[str, str]) -> Interval:
    rows = [(record.file, "field", record.site, record.labels[0], said[str(record.path)]) for record in tested]
    table = setting.scratch / "peer.csv"
    pd.DataFrame(rows, columns=["file", "domain", "site", "label", "prediction"]).to_csv(table, index=False)
    return _on_every_class(fieldtune.score(table))


def _on_every_class(scores: Scores) -> Interval:
    if (accuracy := scores["tuned"]["field_all"]) is None:
        raise NotMeasuredError("the recipe has no labelled field frame at a test site")
    return accuracy
