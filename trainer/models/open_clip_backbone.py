"""Backbones named `open_clip:NAME`, where NAME is `hf-hub:org/name`, `local-dir:folder` or `ARCHITECTURE/TAG`.

BioCLIP (Stevens et al. 2024, arXiv 2311.18803) and BioCLIP 2 (arXiv 2505.23883) come in this format.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import open_clip
import timm
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn

from data_prep.common.errors import UserError
from data_prep.imaging.images import Preprocessing
from data_prep.io.storage import write_json
from trainer.models.backbone import Backbone, HubCode, Pretrained, TextTower, hub_revision, write_weights
from trainer.models.pretraining import prompts_for
from trainer.models.timm_backbone import vit_stem
from trainer.schema.model import BackboneConfig

_TOKEN_TEXT_TOWER = {"context_length": 1, "vocab_size": 1, "width": 8, "heads": 1, "layers": 1}
"""open_clip builds an image tower only as part of a CLIP, so a restored one gets the smallest text tower to discard."""


class OpenClipBackbone(Backbone):
    """The image tower of an open_clip model."""

    @classmethod
    def pretrained(cls, name: str, size: int | None) -> Pretrained:
        architecture, tag = _architecture_and_tag(name)
        quick_gelu = bool(tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu"))
        # Without require_pretrained, missing weights give a random model and only a warning.
        clip = open_clip.create_model(
            architecture, tag, require_pretrained=True, force_image_size=size, force_quick_gelu=quick_gelu
        ).eval()
        published = open_clip.get_model_config(architecture)
        described = open_clip.get_model_preprocess_cfg(clip)
        side = described["size"] if isinstance(described["size"], int) else described["size"][0]
        config = {
            "embed_dim": published["embed_dim"],
            "vision_cfg": published["vision_cfg"] | {"image_size": side},
            "quick_gelu": quick_gelu or published.get("quick_gelu", False),
        }
        tokenizer = open_clip.get_tokenizer(architecture)
        backbone = cls(clip.visual, config)
        clip.visual = None  # so that the two towers can be moved and freed apart
        return Pretrained(
            backbone,
            Preprocessing(side, tuple(described["mean"]), tuple(described["std"]), described["interpolation"]),
            hub_revision(name.removeprefix("hf-hub:"), "open_clip_config.json") if name.startswith("hf-hub:") else None,
            TextTower(
                clip,
                lambda texts: clip.encode_text(tokenizer(texts).to(clip.logit_scale.device)),
                clip.logit_scale.exp().item(),
                0.0 if clip.logit_bias is None else clip.logit_bias.item(),
                # SigLIP is a general model. Any other in a folder with no telling name is most likely BioCLIP.
                prompts_for(name, unknown_folder="taxonomic" if clip.logit_bias is None else "common"),
            ),
        )

    @classmethod
    def build(cls, config: BackboneConfig) -> Self:
        """Build the tower with random weights."""
        tower = open_clip.CLIP(**config, text_cfg=_TOKEN_TEXT_TOWER).visual
        if _has_a_resizable_trunk(tower):
            tower.set_input_size(config["vision_cfg"]["image_size"])
        return cls(tower, config)

    @classmethod
    def restore(cls, config: BackboneConfig, weights: dict[str, Tensor]) -> Self:
        backbone = cls.build(config)
        backbone.net.load_state_dict(weights)
        return backbone

    def write_for_hub(self, folder: Path, preprocessing: Preprocessing) -> HubCode:
        """Write it with a text tower that is only a placeholder, since tuning has moved it away from the real one."""
        described: BackboneConfig = self.config | {"text_cfg": _TOKEN_TEXT_TOWER}
        if _has_a_resizable_trunk(self.net):
            vision = described["vision_cfg"]
            sized = (vision.get("timm_model_kwargs") or {}) | {"img_size": preprocessing.size}
            described["vision_cfg"] = vision | {"timm_model_kwargs": sized}
        clip = open_clip.CLIP(**described)
        clip.visual = self.net
        pixels = {"mean": preprocessing.mean, "std": preprocessing.std, "interpolation": preprocessing.interpolation}
        config = {"model_cfg": described, "preprocess_cfg": pixels | {"resize_mode": "squash"}}
        write_json(folder / "open_clip_config.json", config)
        write_weights(clip.state_dict(), folder / "open_clip_model.safetensors")
        loading = 'open_clip.create_model(f"local-dir:{folder}")'
        return HubCode("open_clip", loading, ["features = backbone.encode_image(images)"])

    @property
    def prefix_tokens(self) -> int | None:
        if trunk := self._timm_vit:
            return trunk.num_prefix_tokens
        return 1 if isinstance(self.net, VisionTransformer) else None

    def stem(self, images: Tensor) -> Tensor:
        if trunk := self._timm_vit:
            return vit_stem(trunk, images)
        return self.net._embeds(images) if isinstance(self.net, VisionTransformer) else images

    def blocks(self) -> Sequence[nn.Module]:
        if trunk := self._timm_vit:
            return list(trunk.blocks)
        return list(self.net.transformer.resblocks) if isinstance(self.net, VisionTransformer) else [self.net]

    def adapted_modules(self, first_block: int) -> Sequence[nn.Module]:
        # Stored checkpoints of such a tower also have adapters in its stem and its pooling.
        return [self.net] if self._timm_vit and not first_block else super().adapted_modules(first_block)

    def pool(self, hidden: Tensor) -> Tensor:
        if trunk := self._timm_vit:
            return self.net.head(trunk.forward_head(trunk.norm(hidden)))
        if not isinstance(self.net, VisionTransformer):
            return hidden
        pooled, _ = self.net._pool(hidden)
        return pooled if self.net.proj is None else pooled @ self.net.proj

    @property
    def _timm_vit(self) -> Any:
        """The timm ViT inside the tower, as in SigLIP, or None."""
        trunk = getattr(self.net, "trunk", None)
        return trunk if type(trunk) is timm.models.VisionTransformer else None


def _has_a_resizable_trunk(tower: nn.Module) -> bool:
    """Such a timm trunk is built at its own size, whatever the tower's is."""
    return hasattr(getattr(tower, "trunk", None), "set_input_size")


def _architecture_and_tag(name: str) -> tuple[str, str | None]:
    if name.startswith(("hf-hub:", "local-dir:")):
        return name, None
    architecture, _, tag = name.partition("/")
    if not tag:
        raise UserError(
            f"open_clip:{name} does not say which weights to load. Write open_clip:hf-hub:ORG/NAME, "
            "open_clip:local-dir:FOLDER or open_clip:ARCHITECTURE/TAG."
        )
    return architecture, tag
