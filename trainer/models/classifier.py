"""A backbone, its preprocessing and a linear head: pixels in, logits out."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_prep.imaging.images import Preprocessing
from trainer.models.backbone import Backbone
from trainer.models.logistic import Linear

FEATURE_NORM = 10.0
"""Every backbone's features are scaled to this length, so that one penalty and one learning rate suit all heads."""


class Encoder(nn.Module):
    """Turns a batch of `model_view`s, or of cached hidden states, into features."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.backbone = backbone
        self.preprocessing = preprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(-1, 1, 1) * 255, persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(-1, 1, 1) * 255, persistent=False)

    def hidden_before(self, pixels: Tensor, block: int) -> Tensor:
        images = (pixels.permute(0, 3, 1, 2) - self.mean) / self.std
        return self.backbone.run_blocks(self.backbone.stem(images), stop=block)

    def forward(self, inputs: Tensor, from_block: int | None = None, patch_dropout: float = 0.0) -> Tensor:
        """Return features for uint8 pixels or, with `from_block`, for what `hidden_before` gave for that block."""
        hidden = self.hidden_before(inputs, 0) if from_block is None else inputs.float()
        if patch_dropout and (prefix := self.backbone.prefix_tokens) is not None:
            hidden = _without_some_patches(hidden, prefix, patch_dropout)
        pooled = self.backbone.pool(self.backbone.run_blocks(hidden, start=from_block or 0))
        return scaled(pooled)


class Head(nn.Module):
    """A linear layer from features to the logits of named classes."""

    def __init__(self, classes: Sequence[str], weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.classes = list(classes)
        self.weight = nn.Parameter(weight.float().clone())
        self.bias = nn.Parameter(bias.float().clone())

    @classmethod
    def of(cls, linear: Linear) -> Self:
        return cls(linear.classes, torch.from_numpy(linear.weight), torch.from_numpy(linear.bias))

    def linear(self) -> Linear:
        return Linear(self.classes, self.weight.detach().cpu().numpy(), self.bias.detach().cpu().numpy())

    def forward(self, features: Tensor) -> Tensor:
        # Close logits would tie in bf16.
        with torch.autocast(features.device.type, enabled=False):
            return functional.linear(features, self.weight, self.bias)


class Classifier(nn.Module):
    """An encoder with a head."""

    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head

    def forward(self, inputs: Tensor, from_block: int | None = None, patch_dropout: float = 0.0) -> Tensor:
        return self.head(self.encoder(inputs, from_block, patch_dropout))


def scaled(pooled: Tensor) -> Tensor:
    """Return a backbone's outputs as features, which all have the same length."""
    return functional.normalize(pooled.float(), dim=1) * FEATURE_NORM


def _without_some_patches(tokens: Tensor, prefix: int, share: float) -> Tensor:
    """PatchDropout (Liu et al. 2022, arXiv 2208.07220): a cheaper step, and no single patch to rely on."""
    patches = tokens[:, prefix:]
    kept = torch.rand(patches.shape[:2]).argsort(dim=1)[:, : max(round(patches.shape[1] * (1 - share)), 1)]
    return torch.cat([tokens[:, :prefix], patches.take_along_dim(kept.to(tokens.device)[..., None], dim=1)], dim=1)
