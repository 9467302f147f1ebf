"""A probe in five folds, from raw files to the report, against one pass of its backbone across the crops."""

import time
from collections.abc import Iterator

import fieldtune
from benchmarks.speed.setting import Figure, NotMeasuredError, Setting
from data_prep.shards.reading import Shards
from trainer.data.forward import ForwardPass
from trainer.models.classifier import Encoder
from trainer.models.loading import load_backbone
from trainer.runs.locating import load_recipe
from trainer.runtime.machine import Machine

_BACKBONES = ("transformers:facebook/dinov2-base", "transformers:facebook/dinov2-small")


def measure(setting: Setting) -> Iterator[Figure]:
    if setting.recipe is None:
        raise NotMeasuredError("it needs --recipe")
    for number, backbone in enumerate(_BACKBONES):
        keys = {"model.backbone": backbone, "model.tune": "probe", "data.split.folds": 5, "wandb.mode": "disabled"}
        pretrained = load_backbone(load_recipe(setting.recipe, keys)[0].model)  # its download is not timed
        run, start = setting.scratch / f"folds-{number}", time.perf_counter()
        fieldtune.run(setting.recipe, overrides=keys, out=run)
        whole, shards = time.perf_counter() - start, Shards(run / "folds/1/data")
        crops, start = shards.index.query("not background"), time.perf_counter()
        encoder = Encoder(pretrained.backbone, pretrained.preprocessing)
        ForwardPass(shards, Machine.detect(), run / "again").features(encoder, crops, "One pass")
        once = time.perf_counter() - start
        detail = f"{whole:.0f} s, and {once:.0f} s for {len(crops)} crops"
        yield Figure(f"time of five folds over one pass's, {backbone}", whole / once, at_most=1.5, detail=detail)
