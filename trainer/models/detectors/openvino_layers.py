"""Runs a YOLOv5's convolutions in OpenVINO, which is faster than torch on a CPU. The numbers stay in fp32."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import openvino
import torch
from openvino import opset13 as ops
from torch import Tensor, fx, nn


class OpenVinoLayers:
    """Layers that take a batch of images of any size, and give a list of tensors. Any thread may call it."""

    def __init__(self, layers: nn.Module) -> None:
        images = ops.parameter([-1, 3, -1, -1], np.float32)
        outputs = _Translator(fx.symbolic_trace(layers)).run(images)
        options = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # or two runs on one computer would share the same cores
        }
        self._compiled = openvino.Core().compile_model(openvino.Model(list(outputs), [images]), "CPU", options)

    def __call__(self, images: Tensor) -> list[Tensor]:
        outputs = self._compiled.create_infer_request().infer([images.contiguous().numpy()])
        return [torch.from_numpy(output) for output in outputs.to_tuple()]


class _Translator(fx.Interpreter):
    """Goes through a traced network, and gives OpenVINO's operation for each of torch's."""

    def call_function(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if target is torch.cat:
            return ops.concat(list(args[0]), kwargs["dim"])
        return {operator.add: ops.add}[target](*args)

    def call_module(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        (inputs,) = args
        match layer := self.fetch_attr(target):
            case nn.Conv2d(groups=1, bias=Tensor() as bias, padding=padding):
                weight = layer.weight.numpy()
                convolved = ops.convolution(inputs, weight, layer.stride, padding, padding, layer.dilation)
                return ops.add(convolved, bias.numpy().reshape(1, -1, 1, 1))
            case nn.MaxPool2d(kernel_size=int(side), stride=int(stride), padding=int(margin)):
                return ops.max_pool(inputs, [stride] * 2, [1, 1], [margin] * 2, [margin] * 2, [side] * 2).output(0)
            case nn.Upsample(mode="nearest", scale_factor=float(factor)):
                scales, axes = np.float32([factor, factor]), np.int64([2, 3])
                rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return ops.interpolate(inputs, scales, "nearest", "scales", axes=axes, **rounding)
            case nn.SiLU():
                return ops.swish(inputs)
            case nn.Identity():
                return inputs
        raise NotImplementedError(f"its layer {layer} is not one of MegaDetector's")
