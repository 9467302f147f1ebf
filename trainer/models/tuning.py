"""Makes a classifier trainable, and blends its tuned weights back toward the untuned ones.

LoRA: Hu et al. 2021, arXiv 2106.09685. Blending (WiSE-FT): Wortsman et al. 2021, arXiv 2109.01903.
"""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from data_prep.common.errors import UserError
from trainer.config.recipe import ModelSection
from trainer.models.backbone import Backbone
from trainer.models.classifier import Classifier, Encoder


class LowRankUpdate(nn.Module):
    """A LoRA adapter: `up @ down`, added to one weight."""

    def __init__(self, weight: Tensor, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        inputs = weight[0].numel()
        down = torch.randn(rank, inputs, generator=generator) / inputs**0.5
        self.down = nn.Parameter(down.to(weight.device))
        self.up = nn.Parameter(weight.new_zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view_as(weight)

    def add_to_output(self, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + inputs[0] @ self.down.T @ self.up.T


def attach(update: LowRankUpdate, module: nn.Module, name: str, is_called: bool) -> Callable[[], object]:
    """Attach an adapter to a weight, and return the function that merges it in.

    Beside a linear layer, it spares the gradient of the whole weight. Elsewhere it wraps the tensor itself: open_clip
    keeps q, k and v in one bare parameter, and some models use a layer's weight without ever calling the layer.
    """
    if not is_called:
        parametrize.register_parametrization(module, name, update)
        return lambda: parametrize.remove_parametrizations(module, name)
    module.add_module("lora", update)
    hook = module.register_forward_hook(update.add_to_output)

    @torch.no_grad()
    def merge() -> None:
        hook.remove()
        del module.lora
        module.get_parameter(name).copy_(update(module.get_parameter(name)))

    return merge


def frozen_blocks(backbone: Backbone, settings: ModelSection) -> int:
    """Return how many leading blocks stay as they are."""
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
        first = frozen_blocks(backbone, settings)
        blocks = nn.ModuleList(backbone.blocks()[first:])
        model.requires_grad_(False)
        adapted = _matrices(nn.ModuleList(backbone.adapted_modules(first))) if settings.tune == "lora" else []
        trained = [*model.head.parameters()]
        if settings.tune in ("last-blocks", "full"):
            trained += (backbone if settings.tune == "full" else blocks).parameters()
        for parameter in trained:
            parameter.requires_grad_(True)

        self._changing = trained + [getattr(module, name) for module, name in adapted]
        self._untuned = _copies(self._changing)
        self._tuned: list[Tensor] = []
        generator = torch.Generator().manual_seed(seed)
        called = _called_linear_layers(model.encoder) if adapted else set()
        self._mergers = [
            attach(LowRankUpdate(getattr(module, name), settings.lora_rank, generator), module, name, module in called)
            for module, name in adapted
        ]

    def finish(self) -> None:
        """Merge any adapters, which leaves the backbone's own architecture."""
        for merge in self._mergers:
            merge()
        self._tuned = _copies(self._changing)

    @torch.no_grad()
    def blend(self, share: float) -> None:
        """Set the weights to this share of the way from untuned to tuned."""
        for parameter, untuned, tuned in zip(self._changing, self._untuned, self._tuned, strict=True):
            parameter.copy_(torch.lerp(untuned, tuned, share))


@torch.no_grad()
def _called_linear_layers(encoder: Encoder) -> set[nn.Module]:
    called: set[nn.Module] = set()
    side = encoder.preprocessing.size
    with ExitStack() as hooks:
        for layer in encoder.modules():
            if type(layer) is nn.Linear:
                hooks.enter_context(layer.register_forward_pre_hook(lambda module, _: called.add(module)))
        encoder(torch.zeros(1, side, side, 3, dtype=torch.uint8, device=encoder.mean.device))
    return called


def _matrices(blocks: nn.Module) -> list[tuple[nn.Module, str]]:
    return [
        (module, name)
        for module in blocks.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if name.endswith("weight") and parameter.ndim >= 2
    ]


def _copies(parameters: list[nn.Parameter]) -> list[Tensor]:
    return [parameter.detach().to("cpu", copy=True) for parameter in parameters]
