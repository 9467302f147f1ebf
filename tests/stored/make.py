"""Store tiny runs and a bundle in today's formats: `python -m tests.stored.make tests/stored/run-N.zip`.

The zip holds the sources, a finished run, one that SIGTERM stopped half-way, one with only its shards, one with
folds, and a bundle. Under project/ is a run of cards with answers, and a reviewed, summarised and sorted season.
Add one whenever a format is added, or its format_version rises. Never make an old one again: it stands for what
users have. This script uses only the public API, so that it also runs in the checkout of a release.
"""

import hashlib
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

import fieldtune
from tests import builders
from tests.trainer.review.conftest import KEYS, fill_in, truth, write_cards


def train_two_steps(recipe, out):
    steps = count(1)
    hook = register_optimizer_step_post_hook(lambda *_: next(steps) == 2 and os.kill(os.getpid(), signal.SIGTERM))
    with hook, suppress(fieldtune.Stopped):
        fieldtune.train(recipe, out=out)


def make_project(home, backbone):
    """Cards and a season, with the answers that a person gave for each."""
    run, season = home / "run", {"images": home / "season", "answers": home / "answers.csv"}
    keys = KEYS | {"detections": str(write_cards(home / "cards", "abcd", bursts=9)), "model.backbone": backbone}
    fieldtune.init(home / "cards", species=builders.CLASSES, overrides=keys, out=home / "mine.yaml")
    fieldtune.run(home / "mine.yaml", out=run)

    def answer(count, label=truth, queue=None, **where):
        fieldtune.review(run, list=count, out=home / "list.csv", queue=queue, **where)
        fill_in(home / "list.csv", label)
        fieldtune.review(run, import_=home / "list.csv", **where)
        (home / "list.csv").unlink()

    answer(12)
    answer(18, queue="score")
    fieldtune.run(run)
    boxes = write_cards(home / "season", "e", bursts=6, seed=1)
    fieldtune.predict(run, season["images"], detections=boxes, out=season["answers"])
    answer(2, lambda _: "otter", "audit", **season)
    fieldtune.run(run)
    fieldtune.predict(run, season["images"], detections=boxes, out=season["answers"])
    fieldtune.summarise(season["answers"], out=home / "tables")
    fieldtune.sort(season["answers"], season["images"], out=home / "sorted")
    for large in (run / "previous", run / "cache/features"):
        shutil.rmtree(large)


def without_the_path(file, path):
    """A run has a digest of its report, which must follow, or the report would be taken for edited."""
    before, stages = file_digest(file), file.with_name("stages.json")
    file.write_text(file.read_text().replace(path, "/nowhere"))
    if stages.exists():
        stages.write_text(stages.read_text().replace(before, file_digest(file)))


def file_digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()[:20]


def make(target):
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(scratch)
        corpus = builders.write_corpus(kept / "corpus", sites=4, frames_per_site=6, photos_per_class=4)
        shape = {"img_size": 32, "patch_size": 8, "embed_dim": 8, "depth": 1, "num_heads": 1, "num_classes": 0}
        backbone = builders.write_timm(kept / "backbone", "vit_tiny_patch16_224", **shape)
        recipe = builders.put(
            corpus / "recipe.yaml",
            "name: stored\ndata: {field: labels.json, clean: photos, taxonomy: taxonomy.csv}\n"
            f"model: {{backbone: '{backbone}', lora_rank: 2}}\nwandb: {{mode: disabled}}\n"
            "train: {max_steps: 4, batch_size: 8, checkpoint_every_steps: 2, augment: none}\n"
            "evaluate: {min_images: 1, min_sites: 1}\nmachine: {accelerator: cpu, precision: fp32}\n",
        )
        fieldtune.run(recipe, out=kept / "run")
        train_two_steps(recipe, kept / "stopped")
        fieldtune.prepare(recipe, out=kept / "prepared")
        fieldtune.run(recipe, overrides={"data.split.folds": 3, "model.tune": "probe"}, out=kept / "folded")
        shutil.copytree(corpus / "photos/fox", kept / "photos")
        fieldtune.predict(kept / "run", kept / "photos", out=kept / "answers.csv")
        (kept / "answers.progress.sqlite").unlink()
        fieldtune.export(kept / "run", out=kept / "bundle")
        make_project(kept / "project", backbone)
        # A zip keeps a file's time only to two seconds, and a progress file knows images by theirs.
        times = {str(file.relative_to(kept)): file.stat().st_mtime_ns for file in kept.glob("project/season/**/*.JPG")}
        builders.put(kept / "times.json", times)
        for rebuilt in [*kept.rglob("__pycache__"), *kept.glob("*/cache/digests.*")]:
            shutil.rmtree(rebuilt) if rebuilt.is_dir() else rebuilt.unlink()
        for file in kept.rglob("*"):
            if file.suffix in (".yaml", ".html", ".json"):
                without_the_path(file, scratch)
        shutil.rmtree(kept / "bundle/addaxai")  # TorchScript holds the paths of the machine that traced it
        shutil.make_archive(str(target.with_suffix("")), "zip", kept)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
