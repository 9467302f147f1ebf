"""MegaDetector's architectures with random weights, which cost what the real ones do."""

from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn

from trainer.models.detectors import yolov5

_Module = TypeVar("_Module", bound=nn.Module)
_SIZES = {
    "YOLOv5x6": ([80, 160, 320, 640, 960, 1280], [4, 8, 12, 4, 4]),
    "YOLOv5s": ([32, 64, 128, 256, 512], [1, 2, 3, 1]),
}
"""The channels at each stride, and the bottlenecks at each but the first."""
_ANCHORS, _CLASSES = 3, 3


def random_yolov5(name: str) -> yolov5.Yolov5:
    widths, depths = _SIZES[name]
    layers: list[nn.Module] = [_conv(3, widths[0], 6, 2)]

    def add(*more: nn.Module) -> int:
        layers.extend(more)
        return len(layers) - 1

    def joined_with(place: int) -> nn.Module:
        return _with(yolov5._Concat(), d=1, f=[-1, place])

    stages = zip(widths, widths[1:], depths, strict=False)
    down = [add(_conv(narrow, wide, 3, 2), _cross_stage(wide, wide, depth, True)) for narrow, wide, depth in stages]
    top, lateral = widths[-1], []
    pooling = nn.MaxPool2d(5, 1, 2)
    add(_with(yolov5._PoolingPyramid(), cv1=_conv(top, top // 2), cv2=_conv(2 * top, top), m=pooling))
    for level in range(len(widths) - 2, 1, -1):
        width = widths[level]
        lateral.append(add(_conv(widths[level + 1], width)))
        add(_with(nn.Upsample(scale_factor=2)), joined_with(down[level - 1]))
        add(_cross_stage(2 * width, width, depths[0], False))
    outputs = [len(layers) - 1]
    for narrow, wide in pairwise(widths[2:]):
        add(_conv(narrow, narrow, 3, 2), joined_with(lateral.pop()))
        outputs.append(add(_cross_stage(2 * narrow, wide, depths[0], False)))
    heads = nn.ModuleList(nn.Conv2d(width, _ANCHORS * (5 + _CLASSES), 1) for width in widths[2:])
    stride = 8.0 * 2 ** torch.arange(len(heads))
    anchors = torch.ones(len(heads), _ANCHORS, 2)
    add(_with(yolov5._Detect(), m=heads, stride=stride, anchors=anchors, nc=_CLASSES, f=outputs))
    saved = {place for layer in layers if isinstance(layer.f, list) for place in layer.f}
    return yolov5.fused(_with(yolov5.Yolov5(), model=nn.Sequential(*layers), save=saved, stride=stride))


def _with(layer: _Module, **attributes: object) -> _Module:
    for name, value in ({"f": -1} | attributes).items():
        setattr(layer, name, value)
    return layer


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="linear")  # or the activations would fade into slow denormals
    return _with(yolov5._Conv(), conv=conv, bn=nn.BatchNorm2d(outputs), act=nn.SiLU(inplace=True))


def _cross_stage(inputs: int, outputs: int, depth: int, adds: bool) -> nn.Module:
    half = outputs // 2
    deep = [
        _with(yolov5._Bottleneck(), cv1=_conv(half, half), cv2=_conv(half, half, 3), add=adds) for _ in range(depth)
    ]
    ends = {"cv1": _conv(inputs, half), "cv2": _conv(inputs, half), "cv3": _conv(outputs, outputs)}
    return _with(yolov5._CrossStage(), m=nn.Sequential(*deep), **ends)
