"""Times torch, onnxruntime and OpenVINO on MegaDetector's architectures and on the backbones.

torch runs each as fieldtune does, so a backbone is in bf16 where this processor is faster with that. The rest is fp32.
Each runtime has a process to itself, as it would in use.
"""

import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.measuring import on_cores
from benchmarks.speed.setting import Figure, NotMeasuredError, Setting
from benchmarks.speed.yolov5_shapes import random_yolov5
from data_prep.common.cores import usable_cores
from trainer.config.recipe import MachineSection
from trainer.export.onnx_files import quietly
from trainer.models.classifier import Encoder
from trainer.models.loading import load_pretrained
from trainer.runtime.machine import Machine

_FRAMES = {"YOLOv5x6": (960, 1280), "YOLOv5s": (512, 640)}
"""The input for a frame of 4 by 3."""
_BACKBONES = ("facebook/dinov2-small", "facebook/dinov2-base", "google/siglip-base-patch16-224")
_RUNTIMES = ("torch", "onnxruntime", "OpenVINO")
_CROPS, _BATCHES, _ROUNDS = 8, 5, 3


def measure(setting: Setting) -> Iterator[Figure]:
    if not find_spec("openvino"):
        raise NotMeasuredError("it needs `pip install --no-deps openvino`, which leaves out its telemetry")
    file = setting.scratch / "net.onnx"
    for name in (*_FRAMES, *_BACKBONES):
        net, inputs = _network(name)
        with quietly():
            torch.onnx.export(net, (inputs,), file, input_names=["inputs"], dynamo=True, verbose=False)
        seconds, outputs = defaultdict[str, list[float]](list), {}
        for runtime in _RUNTIMES * _ROUNDS:
            taken, outputs[runtime] = on_cores(usable_cores(), _timed, name, runtime, file)
            seconds[runtime].append(taken / len(inputs))
        for runtime in _RUNTIMES[1:]:
            own, of_torch = median(seconds[runtime]), median(seconds["torch"])
            difference = np.abs(outputs[runtime] - outputs["torch"]).max()
            detail = f"{own:.3f} against {of_torch:.3f} s an image; outputs differ by at most {difference:.1g}"
            yield Figure(f"{name}: the rate of {runtime}, over torch's", of_torch / own, detail=detail)


def _network(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """Return a network and a batch for it, which are the same in every process."""
    torch.manual_seed(0)
    if name in _FRAMES:
        return random_yolov5(name), torch.rand(1, *_FRAMES[name], 3).permute(0, 3, 1, 2)
    pretrained = load_pretrained(f"transformers:{name}")
    side = pretrained.preprocessing.size
    crops = torch.randint(256, (_CROPS, side, side, 3), dtype=torch.uint8)
    return Encoder(pretrained.backbone, pretrained.preprocessing).eval(), crops


def _timed(name: str, runtime: str, file: Path) -> tuple[float, np.ndarray]:
    """Return the usual seconds for a batch, and its output."""
    work = _work(name, runtime, file)
    output = work()  # the first call also sets kernels up
    return median(timeit.repeat(work, number=1, repeat=_BATCHES)), output


def _work(name: str, runtime: str, file: Path) -> Callable[[], np.ndarray]:
    net, inputs = _network(name)
    array = inputs.contiguous().numpy()
    if runtime == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(file)
        return lambda: session.run(None, {"inputs": array})[0]
    if runtime == "OpenVINO":
        import openvino

        compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return lambda: compiled(array)[0]
    precision = "fp32" if name in _FRAMES else "auto"
    machine = Machine.detect(MachineSection.checked({"accelerator": "cpu", "precision": precision}))
    return lambda: machine.output_of(net, inputs).float().numpy()
