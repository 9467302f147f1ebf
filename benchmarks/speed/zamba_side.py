"""Runs in zamba's environment, where fieldtune is not installed: `zamba_side.py loader|answers CONFIG OUT`."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from zamba.images import manager
from zamba.images.classifier import ImageClassifierModule
from zamba.images.config import ImageClassificationTrainingConfig


class _BuiltError(Exception):
    pass


def data_module(config: dict[str, Any]) -> Any:
    """The one that `zamba image train` makes for this config, with its transforms and its cache of crops."""
    build = manager.ImageClassificationDataModule

    def stop(**keywords: Any) -> None:
        raise _BuiltError(build(**keywords))

    manager.ImageClassificationDataModule = stop
    try:
        manager.train(ImageClassificationTrainingConfig(**config))
    except _BuiltError as built:
        return built.args[0]


def seconds_per_image(config: dict[str, Any]) -> float:
    loader, times = data_module(config | {"num_workers": 0}).train_dataloader(), []
    for _ in range(3):
        start = time.perf_counter()
        images = sum(len(labels) for _, labels in loader)
        times.append((time.perf_counter() - start) / images)
    return min(times)


@torch.no_grad()
def answers(config: dict[str, Any]) -> dict[str, str]:
    """Of the checkpoint that it kept, for each test file."""
    data, saved = data_module(config), Path(config["save_dir"], f"{config['model_name']}.ckpt")
    checkpoint = torch.load(saved, weights_only=False)
    model = ImageClassifierModule(**checkpoint["hyper_parameters"]).eval()
    model.load_state_dict({name.replace("_orig_mod.", ""): value for name, value in checkpoint["state_dict"].items()})
    best = torch.cat([model(images).argmax(dim=1) for images, _ in data.test_dataloader()]).tolist()
    files = data.annotations.query("split == 'test'")["filepath"]
    return {file: model.species[number].removeprefix("species_") for file, number in zip(files, best, strict=True)}


if __name__ == "__main__":
    task, settings, out = sys.argv[1:]
    work = seconds_per_image if task == "loader" else answers
    Path(out).write_text(json.dumps(work(json.loads(Path(settings).read_text())["train_config"])))
