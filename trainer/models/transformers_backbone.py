"""Backbones named `transformers:NAME`, where NAME is `org/name` on the Hugging Face Hub or `local-dir:folder`."""

import inspect
import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from PIL import Image
from safetensors.torch import load
from torch import Tensor, nn

from data_prep.common.errors import UserError, name_some
from data_prep.imaging.images import LARGEST_INPUT, Preprocessing
from trainer.models.backbone import Backbone, HubCode, Pretrained, agree, hub_revision
from trainer.models.pretraining import prompts_for
from trainer.models.transformers_towers import IMAGE_TEXT_MODELS, image_tower, text_tower
from trainer.schema.model import BackboneConfig

# It reports, at length, the classifier that we leave out on purpose. Missing weights are checked below.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_PLAIN_VITS = ("vit", "dinov2", "dinov2_with_registers", "clip_vision_model", "siglip_vision_model")
_INTERPOLATIONS: dict[int, Any] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


class TransformersBackbone(Backbone):
    """An image encoder from transformers, or the image tower of an image-text model."""

    @classmethod
    def pretrained(cls, name: str, size: int | None) -> Pretrained:
        where = name.removeprefix("local-dir:")
        if where != name and not Path(where).is_dir():
            raise FileNotFoundError(f"{where} is not a folder")
        net, loading = transformers.AutoModel.from_pretrained(where, dtype=torch.float32, output_loading_info=True)
        if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key and "mask_token" not in key):
            raise UserError(f"{where} has no weights for {name_some(missing, 3)}. Choose a complete checkpoint.")
        is_image_text = net.config.model_type in IMAGE_TEXT_MODELS
        if net.main_input_name != "pixel_values" and not is_image_text:
            raise UserError(
                f"{where} is a '{net.config.model_type}' model. Choose an image encoder, a CLIP or a SigLIP; "
                "other image-text models load through open_clip:."
            )
        text = text_tower(net, where, prompts_for(name)) if is_image_text else None
        net = image_tower(net) if is_image_text else net
        preprocessing = _preprocessing(transformers.AutoImageProcessor.from_pretrained(where), size)
        described = json.loads(net.config.to_json_string(use_diff=False))
        described.pop("_name_or_path", None)
        backbone = cls(net.eval(), {"class": type(net).__name__, "config": described, "staged": True})
        backbone.config["staged"] = agree(
            lambda images: backbone._tokens(backbone.run_blocks(backbone.stem(images))),
            backbone._native,
            preprocessing.size,
        )
        return Pretrained(
            backbone, preprocessing, None if Path(where).is_dir() else hub_revision(where, "config.json"), text
        )

    @classmethod
    def restore(cls, config: BackboneConfig, weights: dict[str, Tensor]) -> Self:
        kind = getattr(transformers, config["class"])
        described = kind.config_class.from_dict(config["config"])
        net, loading = kind.from_pretrained(None, config=described, state_dict=weights, output_loading_info=True)
        if loading["missing_keys"]:
            raise RuntimeError(f"no weights for {name_some(sorted(loading['missing_keys']), 3)}")
        return cls(net, config)

    def weights(self) -> dict[str, Tensor]:
        """Return the weights under their published names.

        transformers renames its modules between releases, but always reads those.
        """
        with tempfile.TemporaryDirectory() as folder:
            self.net.save_pretrained(folder)
            files = sorted(Path(folder).glob("*.safetensors"))
            return {name: tensor for file in files for name, tensor in load(file.read_bytes()).items()}

    def write_for_hub(self, folder: Path, preprocessing: Preprocessing) -> HubCode:
        self.net.save_pretrained(folder)
        transformers.ViTImageProcessor(
            size={"height": preprocessing.size, "width": preprocessing.size},
            resample=Image.Resampling[preprocessing.interpolation.upper()],
            image_mean=list(preprocessing.mean),
            image_std=list(preprocessing.std),
        ).save_pretrained(folder)
        options = ", interpolate_pos_encoding=True" if _interpolates(self._encoder) else ""
        features = [f"output = backbone(images{options})", *self._pooling_code(preprocessing.size)]
        return HubCode("transformers", f"transformers.{self.config['class']}.from_pretrained(folder)", features)

    @torch.no_grad()
    def _pooling_code(self, size: int) -> list[str]:
        """Return `pool` as lines of Python, which start from the network's own `output`."""
        if self._is_clip:
            return ["features = output.image_embeds"]
        if self._is_siglip and self.net.use_head:
            return ["features = output.pooler_output"]
        if self._native(torch.zeros(1, 3, size, size)).ndim == 4:
            return ["features = output.last_hidden_state.mean(dim=(2, 3))"]
        if not self._has_class_token:
            return ["features = output.last_hidden_state.mean(dim=1)"]
        return [
            "tokens = output.last_hidden_state",
            f"features = torch.cat([tokens[:, 0], tokens[:, {self._first_patch}:].mean(dim=1)], dim=1)",
        ]

    @property
    def prefix_tokens(self) -> int | None:
        is_plain = self.config["staged"] and self.net.config.model_type in _PLAIN_VITS
        return self._first_patch if is_plain else None

    def stem(self, images: Tensor) -> Tensor:
        if not self.config["staged"]:
            return images
        encoder = self._encoder
        hidden = _at_any_size(encoder.embedder if hasattr(encoder, "embedder") else encoder.embeddings, images)
        return encoder.pre_layrnorm(hidden) if self._is_clip else hidden

    def blocks(self) -> Sequence[nn.Module]:
        if not self.config["staged"]:
            return [self._encoder]
        return next((list(module) for module in self._encoder.modules() if isinstance(module, nn.ModuleList)), [])

    def run_block(self, block: nn.Module, hidden: Tensor) -> Tensor:
        if not self.config["staged"]:
            return self._native(hidden)
        return block(hidden, None) if self._is_clip or self._is_siglip else block(hidden)

    def pool(self, hidden: Tensor) -> Tensor:
        tokens = self._tokens(hidden)
        if self._is_clip:
            return self.net.visual_projection(self._encoder.post_layernorm(tokens[:, 0]))
        if self._is_siglip and self.net.use_head:
            return self.net.head(tokens)
        if tokens.ndim == 4:
            return tokens.mean(dim=(2, 3))
        if not self._has_class_token:
            return tokens.mean(dim=1)
        return torch.cat([tokens[:, 0], tokens[:, self._first_patch :].mean(dim=1)], dim=1)

    @property
    def _has_class_token(self) -> bool:
        return hasattr(getattr(self.net, "embeddings", None), "cls_token")

    @property
    def _first_patch(self) -> int:
        return 0 if self._is_siglip else 1 + getattr(self.net.config, "num_register_tokens", 0)

    @property
    def _is_clip(self) -> bool:
        return hasattr(self.net, "visual_projection")

    @property
    def _is_siglip(self) -> bool:
        return self.net.config.model_type == "siglip_vision_model" and self.config["staged"]

    @property
    def _encoder(self) -> Any:
        return self.net.vision_model if self._is_clip else self.net

    def _tokens(self, hidden: Tensor) -> Tensor:
        if self._is_siglip:
            return self.net.post_layernorm(hidden)
        needs_norm = self.config["staged"] and hidden.ndim == 3 and hasattr(self.net, "layernorm")
        return self.net.layernorm(hidden) if needs_norm else hidden

    def _native(self, images: Tensor) -> Tensor:
        return _at_any_size(self._encoder, images).last_hidden_state


def _at_any_size(module: nn.Module, images: Tensor) -> Any:
    return module(images, interpolate_pos_encoding=True) if _interpolates(module) else module(images)


def _interpolates(module: nn.Module) -> bool:
    return "interpolate_pos_encoding" in inspect.signature(module.forward).parameters


def _preprocessing(processor: Any, size: int | None) -> Preprocessing:
    described = processor.to_dict()
    if "max_num_patches" in described:  # NaFlex takes any shape, and is given a square of that many patches
        sides = {"height": math.isqrt(described["max_num_patches"]) * described["patch_size"]}
    else:
        sides = described["crop_size"] if described.get("do_center_crop") else described["size"]
    normalises = described.get("do_normalize", True)
    return Preprocessing(
        size or min(sides.get("height") or sides["shortest_edge"], LARGEST_INPUT),
        tuple(described["image_mean"]) if normalises else (0.0, 0.0, 0.0),
        tuple(described["image_std"]) if normalises else (1.0, 1.0, 1.0),
        _INTERPOLATIONS.get(described.get("resample"), "bicubic"),
    )
