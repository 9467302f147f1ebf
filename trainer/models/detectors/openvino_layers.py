"""Runs a YOLOv5's convolutions in OpenVINO, which is faster than torch on a CPU. The numbers stay in fp32."""

from collections.abc import Callable
from typing import Any

import numpy as np
import openvino
import torch
from openvino import opset13 as ops
from torch import Tensor, nn
from torch.nn import functional

_Pair = tuple[int, int]


class OpenVinoLayers:
    """Layers that take a batch of images of any size, and give a list of tensors. Any thread may call it."""

    def __init__(self, layers: nn.Module) -> None:
        images = ops.parameter([-1, 3, -1, -1], np.float32)
        outputs = [traced.node for traced in layers(_Traced(images))]
        options = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # or two runs on one computer would share the same cores
        }
        self._compiled = openvino.Core().compile_model(openvino.Model(outputs, [images]), "CPU", options)

    def __call__(self, images: Tensor) -> list[Tensor]:
        outputs = self._compiled.create_infer_request().infer([images.contiguous().numpy()])
        return [torch.from_numpy(output) for output in outputs.to_tuple()]


class _Traced:
    """Stands in for a tensor, and builds a graph of what is done to it. torch.fx would disturb other threads."""

    def __init__(self, node: Any) -> None:
        self.node = node

    def __add__(self, other: "_Traced") -> "_Traced":
        return _Traced(ops.add(self.node, other.node))

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> "_Traced":
        return cls(_OPERATIONS[function](*args, **kwargs or {}))


def _convolution(
    inputs: _Traced, weight: Tensor, bias: Tensor, stride: _Pair, padding: _Pair, dilation: _Pair, groups: int
) -> Any:
    kernels = weight.unflatten(0, (groups, -1)).numpy()
    convolved = ops.group_convolution(inputs.node, kernels, stride, padding, padding, dilation)
    return ops.add(convolved, bias.numpy().reshape(1, -1, 1, 1))


def _max_pool(inputs: _Traced, side: int, stride: int, padding: int, **_: Any) -> Any:
    return ops.max_pool(inputs.node, [stride] * 2, [1, 1], [padding] * 2, [padding] * 2, [side] * 2).output(0)


def _upsampled(inputs: _Traced, scale_factor: float, mode: str, **_: Any) -> Any:
    scales, axes = np.full(2, scale_factor, np.float32), np.array([2, 3])
    rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return ops.interpolate(inputs.node, scales, mode, "scales", axes=axes, **rounding)


_OPERATIONS: dict[Any, Callable[..., Any]] = {
    functional.conv2d: _convolution,
    functional.max_pool2d: _max_pool,
    functional.interpolate: _upsampled,
    functional.silu: lambda inputs, inplace: ops.swish(inputs.node),
    torch.cat: lambda parts, dim: ops.concat([part.node for part in parts], dim),
}
