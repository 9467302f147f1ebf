"""Store a tiny run and its bundle in today's formats: `python -m tests.stored.make tests/stored/run-N.zip`.

Add one whenever a format is added, or its format_version rises.
Never make an old one again: it stands for what users have.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import fieldtune
from tests import builders


def make(target):
    with tempfile.TemporaryDirectory() as scratch:
        corpus, kept = Path(scratch, "corpus"), Path(scratch, "kept")
        builders.write_corpus(corpus, sites=4, frames_per_site=6, photos_per_class=4)
        shape = {"img_size": 32, "patch_size": 8, "embed_dim": 8, "depth": 1, "num_heads": 1, "num_classes": 0}
        backbone = builders.write_timm(kept / "backbone", "vit_tiny_patch16_224", **shape)
        recipe = (
            "name: stored\ndata: {field: labels.json, clean: photos, taxonomy: taxonomy.csv}\n"
            f"model: {{backbone: '{backbone}', lora_rank: 2}}\nwandb: {{mode: disabled}}\n"
            "train: {max_steps: 4, batch_size: 8, checkpoint_every_steps: 2, augment: none}\n"
            "evaluate: {min_images: 1, min_sites: 1}\nmachine: {accelerator: cpu, precision: fp32}\n"
        )
        fieldtune.run(builders.put(corpus / "recipe.yaml", recipe), out=kept / "run")
        shutil.copytree(corpus / "photos/fox", kept / "photos")
        fieldtune.predict(kept / "run", kept / "photos", out=kept / "answers.csv")
        (kept / "answers.progress.sqlite").unlink()
        fieldtune.export(kept / "run", out=kept / "bundle")
        for rebuilt in ("run/cache", "bundle/runtime", "bundle/addaxai"):
            shutil.rmtree(kept / rebuilt)
        for name in ("recipe.yaml", "report.html", "model/model.json", "baseline/model.json"):
            builders.put(kept / "run" / name, (kept / "run" / name).read_text().replace(scratch, "/nowhere"))
        shutil.make_archive(str(target.with_suffix("")), "zip", kept)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
