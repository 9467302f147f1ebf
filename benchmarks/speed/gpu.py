"""LoRA on a ViT-L/14 with random weights, against a plain bf16 loop of open_clip and peft with as many workers.

Without a GPU the same code runs on a tiny ViT, which only shows that it works, and that compiling changes no result.
"""

import json
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import open_clip
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader, RandomSampler

import fieldtune
from benchmarks.speed.by_hand import OriginalFrames
from benchmarks.speed.setting import Corpus, Figure, NotMeasuredError, Setting, camera_corpus
from trainer.runtime.machine import Machine

_TINY = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 56, "layers": 2, "width": 64, "patch_size": 14},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}
_BATCH, _RANK, _WARM_UP = 64, 8, 3


def _write_clip(config: dict[str, Any], folder: Path) -> str:
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"open_clip:local-dir:{folder}"


def _plain_rate(config: dict[str, Any], corpus: Corpus, machine: Machine, steps: int) -> float:
    """peft cannot reach open_clip's fused q, k and v, so this loop has less to train than ours."""
    import peft

    frames = OriginalFrames(corpus.frames, config["vision_cfg"]["image_size"])
    adapted = peft.LoraConfig(r=_RANK, target_modules=["out_proj", "c_fc", "c_proj"])
    tower: Any = open_clip.CLIP(**config).visual
    head = torch.nn.Linear(config["embed_dim"], len(frames.classes))
    model = torch.nn.Sequential(peft.get_peft_model(tower, adapted), head).to(machine.device)
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad])
    order, workers = RandomSampler(frames, num_samples=steps * _BATCH), machine.loader_workers
    loader = DataLoader(frames, _BATCH, sampler=order, num_workers=workers, pin_memory=machine.device.type == "cuda")
    ended = []
    for images, labels in loader:
        with torch.autocast(machine.device.type, torch.bfloat16):
            logits = model(images.to(machine.device, non_blocking=True))
            loss = torch.nn.functional.cross_entropy(logits, labels.to(machine.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        ended.append(time.perf_counter())
    return _BATCH * (steps - _WARM_UP) / (ended[-1] - ended[_WARM_UP - 1])


def _train(corpus: Corpus, backbone: str, steps: int, compiles: bool) -> Path:
    keys = {"model.backbone": backbone, "model.lora_rank": _RANK, "data.store": corpus.folder / "shards"}
    train = {"max_steps": steps, "batch_size": _BATCH, "patch_dropout": 0}
    out = corpus.folder / f"compiled-{compiles}"
    machine = {"micro_batch": _BATCH, "compile": compiles}
    fieldtune.train(corpus.recipe, overrides=keys | {"train": train, "machine": machine}, out=out)
    return out


def measure(setting: Setting) -> Iterator[Figure]:
    if not find_spec("peft"):
        raise NotMeasuredError("it needs `pip install peft`")
    machine = Machine.detect()
    has_gpu = machine.device.type == "cuda"
    config, steps = (open_clip.get_model_config("ViT-L-14"), 100) if has_gpu else (_TINY, 6)
    corpus, backbone = camera_corpus(setting, 2000 if has_gpu else 150), _write_clip(config, setting.scratch / "clip")
    eager, compiled = (_train(corpus, backbone, steps, compiles) for compiles in (False, True))
    losses = [
        torch.tensor([point["train/loss"] for point in _read(run, "training")["history"]]) for run in (eager, compiled)
    ]
    drift, plain = (losses[1] / losses[0] - 1).abs().max().item(), _plain_rate(config, corpus, machine, steps)
    yield Figure("most that compiling moves a step's loss, in millionths", 1e6 * drift)
    if not has_gpu:
        raise NotMeasuredError("the speed needs a CUDA device")
    speed = _read(compiled, "speed")
    rates = f"compiled {speed['images_per_second']:.0f}, not {_read(eager, 'speed')['images_per_second']:.0f}"
    detail = f"{torch.cuda.get_device_name()}; images a second: {rates}, the plain loop {plain:.0f}"
    yield Figure("rate, over the plain loop's", speed["images_per_second"] / plain, 1.5, detail=detail)
    yield Figure("share of the time waiting for data", speed["waiting_share"], at_most=0.05)


def _read(run: Path, name: str) -> Any:
    return json.loads((run / f"{name}.json").read_text())
