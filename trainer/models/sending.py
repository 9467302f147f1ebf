"""Gives the other ranks rank 0's encoder, so that they need neither the backbone's files nor the network."""

import torch

from trainer.models.classifier import Encoder
from trainer.runtime.process_group import ProcessGroup


def send_encoder(encoder: Encoder, group: ProcessGroup, device: torch.device) -> None:
    """Broadcast an encoder's architecture, and then its weights from device to device."""
    if group.size == 1:
        return
    weights = encoder.backbone.weights()
    layouts = {name: (tensor.shape, tensor.dtype) for name, tensor in weights.items()}
    group.broadcast_object((type(encoder.backbone), encoder.backbone.config, encoder.preprocessing, layouts))
    for tensor in weights.values():
        group.broadcast(tensor.to(device).contiguous())


def receive_encoder(group: ProcessGroup, device: torch.device) -> Encoder:
    """Return a frozen copy of the encoder that rank 0 sends."""
    backbone_class, config, preprocessing, layouts = group.broadcast_object()
    weights = {
        name: group.broadcast(torch.empty(shape, dtype=dtype, device=device)).cpu()
        for name, (shape, dtype) in layouts.items()
    }
    backbone = backbone_class.restore(config, weights).eval().requires_grad_(False)
    return Encoder(backbone, preprocessing).to(device)
