"""Which weights train, and how tuned weights blend back toward the untuned ones.

LoRA: Hu et al. 2021, arXiv 2106.09685. Blending (WiSE-FT): Wortsman et al. 2021, arXiv 2109.01903.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from data_prep.errors import UserError
from trainer.models.backbone import Backbone
from trainer.models.classifier import Classifier
from trainer.recipe import ModelSection


class LowRankUpdate(nn.Module):
    """Adds `up @ down` to a weight. It wraps the tensor, not its layer, because open_clip keeps q, k and v in one
    bare parameter, which adapters that look for linear layers skip."""

    def __init__(self, weight: Tensor, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        inputs = weight[0].numel()
        down = torch.randn(rank, inputs, generator=generator) / inputs**0.5
        self.down = nn.Parameter(down.to(weight.device))
        self.up = nn.Parameter(weight.new_zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)


def frozen_blocks(backbone: Backbone, settings: ModelSection) -> int:
    """How many leading blocks stay as they are."""
    count = len(backbone.blocks())
    if settings.tune == "last-blocks" and count == 1:
        raise UserError(
            f"{settings.backbone} cannot be divided into blocks, so its last blocks cannot be tuned. "
            "Use --set model.tune=lora, full or probe."
        )
    return max(count - settings.blocks, 0) if settings.blocks and settings.tune != "full" else 0


class Tuning:
    """Makes a classifier trainable in the recipe's way, and remembers the weights that it started from."""

    def __init__(self, model: Classifier, settings: ModelSection, seed: int) -> None:
        backbone = model.encoder.backbone
        blocks = nn.ModuleList(backbone.blocks()[frozen_blocks(backbone, settings) :])
        model.requires_grad_(False)
        self._adapted = _matrices(blocks) if settings.tune == "lora" else []
        trained = [*model.head.parameters()]
        if settings.tune != "lora":
            trained += (backbone if settings.tune == "full" else blocks).parameters()
        for parameter in trained:
            parameter.requires_grad_(True)

        self._changing = trained + [getattr(module, name) for module, name in self._adapted]
        self._untuned = _copies(self._changing)
        self._tuned: list[Tensor] = []
        generator = torch.Generator().manual_seed(seed)
        for module, name in self._adapted:
            update = LowRankUpdate(getattr(module, name), settings.lora_rank, generator)
            parametrize.register_parametrization(module, name, update)

    def finish(self) -> None:
        """Merge any adapters, which leaves the backbone's own architecture."""
        for module, name in self._adapted:
            parametrize.remove_parametrizations(module, name)
        self._tuned = _copies(self._changing)

    @torch.no_grad()
    def blend(self, share: float) -> None:
        """Set the weights to this share of the way from untuned to tuned."""
        for parameter, untuned, tuned in zip(self._changing, self._untuned, self._tuned, strict=True):
            parameter.copy_(torch.lerp(untuned, tuned, share))


def _matrices(blocks: nn.Module) -> list[tuple[nn.Module, str]]:
    return [
        (module, name)
        for module in blocks.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if name.endswith("weight") and parameter.ndim >= 2
    ]


def _copies(parameters: list[nn.Parameter]) -> list[Tensor]:
    return [parameter.detach().to("cpu", copy=True) for parameter in parameters]
