"""The protocol that every backbone follows, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import save
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from data_prep.imaging.images import Preprocessing
from trainer.config.recipe import Prompts
from trainer.schema.model import BackboneConfig


class HubCode(NamedTuple):
    """The Python that runs a backbone from a `folder`, with its own library alone."""

    library: str
    loading: str
    """An expression that gives the `backbone`."""
    features: list[str]
    """The lines from a batch of `images` to what `Backbone.pool` would give, as `features`."""


class Backbone(nn.Module, ABC):
    """An image encoder seen as `pool(blocks(stem(x)))`, so that frozen leading blocks can be run once and cached.

    An architecture that cannot be taken apart like this is a single block.
    """

    def __init__(self, net: Any, config: BackboneConfig) -> None:
        super().__init__()
        self.net = net
        self.config = config
        self.recomputes = False
        """Gradient checkpointing: each block runs again in the backward pass, in place of keeping its activations."""
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention) and module.batch_first:
                module.register_forward_pre_hook(_tokens_first_in_memory)

    @classmethod
    @abstractmethod
    def pretrained(cls, name: str, size: int | None) -> "Pretrained": ...

    @classmethod
    @abstractmethod
    def restore(cls, config: BackboneConfig, weights: dict[str, Tensor]) -> Self:
        """Rebuild it without the network."""

    @abstractmethod
    def write_for_hub(self, folder: Path, preprocessing: Preprocessing) -> HubCode:
        """Write it as its own library would for the Hugging Face Hub."""

    @abstractmethod
    def stem(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def blocks(self) -> Sequence[nn.Module]: ...

    @abstractmethod
    def pool(self, hidden: Tensor) -> Tensor: ...

    @property
    def prefix_tokens(self) -> int | None:
        """How many tokens precede the patches, if the blocks accept any subset of those. Plain ViTs do."""
        return None

    def adapted_modules(self, first_block: int) -> Sequence[nn.Module]:
        """Return the modules whose matrices get LoRA adapters, when the blocks before this one stay frozen."""
        return self.blocks()[first_block:]

    def weights(self) -> dict[str, Tensor]:
        return dict(self.net.state_dict())

    def run_blocks(self, hidden: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        for block in self.blocks()[start:stop]:
            if self.recomputes and torch.is_grad_enabled():
                hidden = checkpoint(self.run_block, block, hidden, use_reentrant=False)
            else:
                hidden = self.run_block(block, hidden)
        return hidden

    def run_block(self, block: nn.Module, hidden: Tensor) -> Tensor:
        return block(hidden)

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.run_blocks(self.stem(images)))


@dataclass(frozen=True)
class TextTower:
    """The text encoder of an image-text model."""

    net: nn.Module
    embed: Callable[[list[str]], Tensor]
    """Runs on whichever device `net` is on."""
    logit_scale: float
    logit_bias: float = 0.0
    """SigLIP adds it to every logit."""
    prompts: Prompts = "common"
    """The kind of name that it was trained on."""


@dataclass(frozen=True)
class Pretrained:
    """A backbone as it was published, with its preprocessing and any text tower."""

    backbone: Backbone
    preprocessing: Preprocessing
    revision: str | None = None
    """Its commit on the Hugging Face Hub."""
    text: TextTower | None = None


def write_weights(weights: dict[str, Tensor], file: Path, metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file."""
    # safetensors' own writer reports a full disk only in the words of its message, and ignores the umask.
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    file.write_bytes(save(tensors, metadata=metadata))


def run_in_turn(modules: Iterable[nn.Module], hidden: Tensor) -> Tensor:
    """Pass a tensor through each module in turn."""
    for module in modules:
        hidden = module(hidden)
    return hidden


def agree(staged: Callable[[Tensor], Tensor], native: Callable[[Tensor], Tensor], size: int) -> bool:
    """Return whether running a network's parts in turn gives what its own forward pass gives."""
    images = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = native(images)
        try:
            found = staged(images)
            return found.shape == expected.shape and torch.allclose(found, expected, atol=1e-4, rtol=1e-4)
        except (AttributeError, IndexError, NotImplementedError, RuntimeError, TypeError, ValueError):
            return False


def hub_revision(repository: str | None, file: str) -> str | None:
    """Return the commit of a file in the Hugging Face cache."""
    cached = try_to_load_from_cache(repository, file) if repository else None
    return cached.replace("\\", "/").split("/")[-2] if isinstance(cached, str) else None


def _tokens_first_in_memory(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """Store attention's inputs as it reads them. Otherwise, in bf16 on a CPU, it copies its weights for each token."""
    if not torch.is_autocast_enabled("cpu"):
        return None
    # Inputs that are one tensor must stay so, or they are projected one by one.
    stored = {tensor: tensor.transpose(0, 1).contiguous().transpose(0, 1) for tensor in set(inputs[:3])}
    return (*(stored[tensor] for tensor in inputs[:3]), *inputs[3:])
