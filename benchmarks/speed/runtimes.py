"""Times torch, onnxruntime and OpenVINO on MegaDetector's architectures and on the backbones.

torch runs a backbone as fieldtune does, in bf16 where this processor is faster with that. The rest is fp32.
OpenVINO runs a detector as fieldtune does, from a graph that takes any size.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import best_seconds
from benchmarks.speed.setting import Figure, NotMeasuredError, Setting
from benchmarks.speed.yolov5_shapes import random_yolov5
from trainer.config.recipe import MachineSection
from trainer.export.onnx_files import quietly
from trainer.models.classifier import Encoder
from trainer.models.detectors.yolov5 import Yolov5
from trainer.models.loading import load_pretrained
from trainer.runtime.machine import Machine

_FRAMES = {"YOLOv5x6": (960, 1280), "YOLOv5s": (512, 640)}
"""The input for a frame of 4 by 3."""
_BACKBONES = ("facebook/dinov2-small", "facebook/dinov2-base", "google/siglip-base-patch16-224")
_CROPS = 8


def measure(setting: Setting) -> Iterator[Figure]:
    if not find_spec("openvino"):
        raise NotMeasuredError("it needs the `detect` extra, on an x86 processor")
    for name, size in _FRAMES.items():
        frame = torch.rand(1, *size, 3).permute(0, 3, 1, 2)
        yield from _compared(name, random_yolov5(name), frame, "fp32", setting.scratch)
    for name in _BACKBONES:
        pretrained = load_pretrained(f"transformers:{name}")
        side = pretrained.preprocessing.size
        crops = torch.randint(256, (_CROPS, side, side, 3), dtype=torch.uint8)
        encoder = Encoder(pretrained.backbone, pretrained.preprocessing).eval()
        yield from _compared(name, encoder, crops, "auto", setting.scratch)


@torch.no_grad()
def _compared(name: str, net: torch.nn.Module, inputs: torch.Tensor, precision: str, scratch: Path) -> Iterator[Figure]:
    import onnxruntime
    import openvino

    with quietly():
        torch.onnx.export(net, (inputs,), scratch / "net.onnx", input_names=["inputs"], dynamo=True, verbose=False)
    onnxruntime.disable_telemetry_events()
    options, array = onnxruntime.SessionOptions(), inputs.contiguous().numpy()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(scratch / "net.onnx", options)
    machine = Machine.detect(MachineSection.checked({"accelerator": "cpu", "precision": precision}))
    works: dict[str, Callable[[], np.ndarray]] = {
        "torch": lambda: machine.output_of(net, inputs).float().numpy(),
        "onnxruntime": lambda: session.run(None, {"inputs": array})[0],
    }
    if isinstance(net, Yolov5):
        as_fieldtune_runs_it = net.on(machine.device)
        works["OpenVINO"] = lambda: as_fieldtune_runs_it(inputs).numpy()
    else:
        compiled = openvino.Core().compile_model(scratch / "net.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        works["OpenVINO"] = lambda: compiled(array)[0]
    outputs = dict[str, np.ndarray]()

    def keep(runtime: str) -> None:
        outputs[runtime] = works[runtime]()

    seconds = best_seconds({runtime: partial(keep, runtime) for runtime in works})
    for runtime in list(works)[1:]:
        difference = np.abs(outputs[runtime] - outputs["torch"]).max()
        times = " against ".join(f"{seconds[own] / len(inputs):.3f}" for own in (runtime, "torch"))
        detail = f"{times} s an image, with torch in {machine.precision}; outputs differ by at most {difference:.1g}"
        yield Figure(f"{name}: the rate of {runtime}, over torch's", seconds["torch"] / seconds[runtime], detail=detail)
