"""A custom-model folder for AddaxAI. Its environment has neither open_clip nor onnxruntime, so this is TorchScript."""

import csv
import io
import json
import re
import shutil
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

# torch 2.16 no longer offers these by public names, and AddaxAI can load no other format.
from torch.jit._serialization import save
from torch.jit._trace import trace

from data_prep.io.formulas import escaped
from data_prep.io.storage import write_json
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import RANKS
from trainer.export.runtime import PIXELS, copy_packages
from trainer.models.saved import SavedModel

FORMAT_VERSION = 1
_WEIGHTS = "model.pt"


def write_addaxai(saved: SavedModel, name: str, temperature: float, home: Path) -> Path:
    """Write the model for AddaxAI, and return the folder that is to be copied into its models/cls/."""
    classifier, classes = saved.classifier, saved.classifier.head.classes
    folder = home / f"fieldtune-{re.sub(r'[^A-Za-z0-9]+', '-', name)}".strip("-")
    copy_packages(PIXELS, folder / "runtime")
    shutil.copyfile(Path(__file__).with_name("addaxai_inference.py"), folder / "inference.py")
    side = classifier.encoder.preprocessing.size
    # torch.export's files open only in the release that wrote them, and AddaxAI's torch is older.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = trace(classifier, torch.zeros(2, side, side, 3, dtype=torch.uint8), check_trace=False)
        _save_without_sources(traced, folder / _WEIGHTS)
    about = {
        "classes": classes,
        "preprocessing": classifier.encoder.preprocessing.to_json(),
        "temperature": temperature,
    }
    write_json(folder / "model.json", {"format_version": FORMAT_VERSION} | about)
    manifest = {
        "model_id": folder.name,
        "friendly_name": name,
        "env": "pytorch",
        "model_fname": _WEIGHTS,
        "description": f"{len(classes)} classes, tuned with fieldtune. MODEL_CARD.md has its accuracy and its limits.",
        "developer": "",
        "info_url": "",
        "min_app_version": "0.1.0",
        "species_list": classes,
        "full_image_cls": not saved.trained_on_crops,
    }
    # AddaxAI opens it in the system's encoding.
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2), encoding="ascii")
    with (folder / "taxonomy.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [
            [label, *(saved.taxonomy.get(label_key(label), {}).get(rank, "").lower() for rank in RANKS[2:])]
            for label in classes
        ]
        csv.writer(file).writerows([["model_class", *RANKS[2:]], *(map(escaped, row) for row in rows)])
    return folder


def _save_without_sources(traced: Any, target: Path) -> None:
    """Its debugging records hold stack traces, with this machine's paths."""
    save(traced, whole := io.BytesIO())  # its own file writer aborts the process on a full disk
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(target, "w") as kept:
        for member in source.infolist():
            if not member.filename.endswith(".debug_pkl"):
                kept.writestr(member.filename, source.read(member))
