"""Loads and runs a YOLOv5 checkpoint, such as MegaDetector's, without the yolov5 package.

A checkpoint is a pickled network. Its layers are given the forward passes below, and no code that it names is run.
"""

import pickle
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn


class NotYolov5Error(Exception):
    """The file is no checkpoint of a YOLOv5 detector with the usual layers."""


class _Layer(nn.Module):
    """Its attributes all come from the checkpoint."""

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)


class _Conv(_Layer):
    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(x)))


class _Bottleneck(_Layer):
    def forward(self, x: Tensor) -> Tensor:
        change = self.cv2(self.cv1(x))
        return x + change if self.add else change


class _CrossStage(_Layer):
    def forward(self, x: Tensor) -> Tensor:
        deep, shallow = self.m(self.cv1(x)), self.cv2(x)
        return self.cv3(torch.cat([deep, shallow], dim=1))


class _PoolingPyramid(_Layer):
    def forward(self, x: Tensor) -> Tensor:
        levels = [self.cv1(x)]
        for _ in range(3):
            levels.append(self.m(levels[-1]))
        return self.cv2(torch.cat(levels, dim=1))


class _Concat(_Layer):
    def forward(self, inputs: list[Tensor]) -> Tensor:
        return torch.cat(inputs, dim=self.d)


class _Detect(_Layer):
    def forward(self, levels: list[Tensor]) -> Tensor:
        """Return each anchor's centre and size in pixels, its objectness, and a probability for each class."""
        candidates = []
        for level, head, anchors, stride in zip(levels, self.m, self.anchors, self.stride.tolist(), strict=True):
            values = head(level).unflatten(1, (len(anchors), -1)).movedim(2, -1).sigmoid()
            rows, columns = (torch.arange(count, device=level.device) for count in level.shape[2:])
            cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
            centres = (cells + 2 * values[..., :2] - 0.5) * stride
            sizes = 4 * values[..., 2:4].square() * anchors[:, None, None] * stride
            candidates.append(torch.cat([centres, sizes, values[..., 4:]], dim=-1).flatten(1, 3))
        return torch.cat(candidates, dim=1)


class Yolov5(_Layer):
    """Takes RGB images from 0 to 1, whose sides are multiples of `stride.max()`, and gives candidate boxes."""

    def forward(self, images: Tensor) -> Tensor:
        latest, kept = images, dict[int, Tensor]()
        for number, layer in enumerate(self.model):
            kept[-1] = latest
            latest = layer(kept[layer.f] if isinstance(layer.f, int) else [kept[source] for source in layer.f])
            if number in self.save:
                kept[number] = latest
        return latest


class _Unused:
    """Stands for whatever else a checkpoint holds, such as its training's settings."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


_OWN = {"Conv": _Conv, "Bottleneck": _Bottleneck, "C3": _CrossStage, "SPPF": _PoolingPyramid, "Concat": _Concat}
_OWN |= {"Detect": _Detect, "Model": Yolov5, "DetectionModel": Yolov5}
_OF_TORCH = (nn.Conv2d, nn.BatchNorm2d, nn.SiLU, nn.Identity, nn.MaxPool2d, nn.Upsample, nn.Sequential, nn.ModuleList)
_ALLOWED = {
    (item.__module__, item.__name__): item
    for item in (*_OF_TORCH, OrderedDict, torch._utils._rebuild_tensor_v2, torch._utils._rebuild_parameter)
} | {(module, "set"): set for module in ("builtins", "__builtin__")}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.removeprefix("yolov5.") in ("models.common", "models.yolo"):
            return _OWN.get(name, _Unused)
        return _ALLOWED.get((module, name), _Unused)


def load_yolov5(path: Path) -> Yolov5:
    """Return a checkpoint's network, in fp32."""
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("constants.pkl") for name in archive.namelist()):  # torch would run it as TorchScript
            raise NotYolov5Error
    restricted = types.SimpleNamespace(__name__=__name__, Unpickler=_Unpickler)
    content = torch.load(path, map_location="cpu", pickle_module=restricted, weights_only=False)
    net = (content.get("ema") or content.get("model")) if isinstance(content, dict) else None
    if not (isinstance(net, Yolov5) and _is_known(net) and isinstance(net.model[-1], _Detect)):
        raise NotYolov5Error
    if not hasattr(net.model[-1], "anchors") or any(
        not hasattr(layer, "bn") for layer in net.modules() if isinstance(layer, _Conv)
    ):
        raise NotYolov5Error
    for layer in net.modules():
        if isinstance(layer, nn.Upsample):  # older torch did not store it
            layer.recompute_scale_factor = None
    return fused(net)


def fused(net: Yolov5) -> Yolov5:
    """Return a network in fp32, with each batch norm folded into its convolution, which spares a pass over memory."""
    for layer in net.float().eval().modules():
        if isinstance(layer, _Conv):
            layer.conv, layer.bn = nn.utils.fuse_conv_bn_eval(layer.conv, layer.bn), nn.Identity()
    return net.requires_grad_(False)


def _is_known(layer: object) -> bool:
    return isinstance(layer, nn.Module) and all(map(_is_known, layer._modules.values()))
