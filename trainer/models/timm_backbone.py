"""Backbones named `timm:NAME`, where NAME is a timm model, `hf-hub:org/name` or `local-dir:folder`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.models import VisionTransformer, load_model_config_from_hf, parse_model_name
from torch import Tensor, nn

from data_prep.imaging.images import LARGEST_INPUT, Preprocessing
from data_prep.io.storage import write_json
from data_prep.io.text import read_json
from trainer.models.backbone import Backbone, HubCode, Pretrained, agree, hub_revision, run_in_turn, write_weights
from trainer.models.timm_weights import load_weights
from trainer.schema.model import BackboneConfig


class TimmBackbone(Backbone):
    """A timm model without its classifier."""

    @classmethod
    def pretrained(cls, name: str, size: int | None, weights: Path | None = None) -> Pretrained:
        """Load a model. Its `weights` may be those of someone's classifier, such as SpeciesNet's or DeepFaune's."""
        net, size = _created(name, size, pretrained=weights is None)
        if weights:
            load_weights(net, weights, name)
        described, arguments = net.pretrained_cfg, _published_arguments(name) | {"num_classes": 0}
        if described.get("fixed_input_size"):
            arguments["img_size"] = size
        backbone = cls(net, {"architecture": described["architecture"], "arguments": arguments, "staged": True})
        backbone.config["staged"] = isinstance(net, VisionTransformer) or agree(backbone, net, size)
        return Pretrained(
            backbone,
            Preprocessing(size, tuple(described["mean"]), tuple(described["std"]), described["interpolation"]),
            None if weights else hub_revision(described.get("hf_hub_id"), "model.safetensors"),
        )

    @classmethod
    def restore(cls, config: BackboneConfig, weights: dict[str, Tensor]) -> Self:
        net = timm.create_model(config["architecture"], **config["arguments"])
        net.load_state_dict(weights)
        return cls(net, config)

    def write_for_hub(self, folder: Path, preprocessing: Preprocessing) -> HubCode:
        pixels = {"input_size": [3, preprocessing.size, preprocessing.size], "crop_pct": 1.0, "crop_mode": "squash"}
        pixels |= {"mean": preprocessing.mean, "std": preprocessing.std, "interpolation": preprocessing.interpolation}
        architecture = {"architecture": self.config["architecture"], "model_args": self.config["arguments"]}
        write_json(folder / "config.json", architecture | {"num_classes": 0, "pretrained_cfg": pixels})
        write_weights(self.weights(), folder / "model.safetensors")
        features = ["features = backbone(images)"]
        if isinstance(self.net, VisionTransformer):
            features = [
                "tokens = backbone.forward_features(images)",
                "patches = tokens[:, backbone.num_prefix_tokens :]",
                "features = torch.cat([backbone.forward_head(tokens), patches.mean(dim=1)], dim=1)",
            ]
        return HubCode("timm", 'timm.create_model(f"local-dir:{folder}", pretrained=True)', features)

    @property
    def prefix_tokens(self) -> int | None:
        return self.net.num_prefix_tokens if isinstance(self.net, VisionTransformer) else None

    def stem(self, images: Tensor) -> Tensor:
        if isinstance(self.net, VisionTransformer):
            return vit_stem(self.net, images)
        return run_in_turn(self._parts()[0], images)

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.net.blocks) if isinstance(self.net, VisionTransformer) else self._parts()[1]

    def pool(self, hidden: Tensor) -> Tensor:
        net = self.net
        if not isinstance(net, VisionTransformer):
            return run_in_turn(self._parts()[2], hidden)
        tokens = net.norm(hidden)
        return torch.cat([net.forward_head(tokens), tokens[:, net.num_prefix_tokens :].mean(dim=1)], dim=1)

    def _parts(self) -> tuple[list[nn.Module], list[nn.Module], list[nn.Module]]:
        """Most timm models run their children in order, and keep their blocks in containers with these names."""
        children = dict(self.net.named_children())
        names = ("blocks", "stages", "layers", "layer1", "layer2", "layer3", "layer4", "s1", "s2", "s3", "s4")
        places = [place for place, name in enumerate(children) if name in names]
        if not places or not self.config["staged"]:
            return [], [self.net], []
        modules = list(children.values())
        blocks = [block for container in modules[places[0] : places[-1] + 1] for block in _unpacked(container)]
        return modules[: places[0]], blocks, modules[places[-1] + 1 :]


def vit_stem(net: VisionTransformer, images: Tensor) -> Tensor:
    """Return the tokens that a timm ViT's first block takes."""
    return net.norm_pre(net.patch_drop(net._pos_embed(net.patch_embed(images))))


def _created(name: str, size: int | None, pretrained: bool) -> tuple[Any, int]:
    """Return a model without its classifier, and the input size that it is built for."""
    net = timm.create_model(name, pretrained=pretrained, num_classes=0)
    native = net.pretrained_cfg["input_size"][-1]
    size = size or min(native, LARGEST_INPUT)
    if size != native and net.pretrained_cfg.get("fixed_input_size"):
        net = timm.create_model(name, pretrained=pretrained, num_classes=0, img_size=size)
    return net.eval(), size


def _unpacked(module: nn.Module) -> list[nn.Module]:
    if type(module) in (nn.Sequential, nn.ModuleList):
        return [block for child in module.children() for block in _unpacked(child)]
    return [module]


def _published_arguments(name: str) -> dict[str, Any]:
    """Return a published config's changes to the architecture, such as its depth and width."""
    place, identifier = parse_model_name(name)
    if place == "hf-hub":
        return dict(load_model_config_from_hf(identifier)[2])
    if place == "local-dir":
        return dict(read_json(Path(identifier) / "config.json").get("model_args", {}))
    return {}
