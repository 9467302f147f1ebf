"""Separates the two towers of an image-text model from transformers: CLIP, SigLIP or SigLIP 2.

SigLIP: Zhai et al. 2023, arXiv 2303.15343. SigLIP 2: Tschannen et al. 2025, arXiv 2502.14786.
"""

import math
from typing import Any

import transformers
from torch import Tensor

from trainer.config.recipe import Prompts
from trainer.models.backbone import TextTower

IMAGE_TEXT_MODELS = ("clip", "siglip", "siglip2")
"""SigLIP 2 at a fixed size has the type `siglip`. Only its NaFlex form, which takes any shape, is `siglip2`."""


def image_tower(model: Any) -> Any:
    """Take the image tower out of a model, as a model of its own whose output matches the text tower's."""
    described, tower = model.config.vision_config, model.vision_model
    model.vision_model = None  # so that the two towers can be moved and freed apart
    if model.config.model_type == "clip":
        described.projection_dim = model.config.projection_dim
        projected = transformers.CLIPVisionModelWithProjection(described)
        projected.vision_model.load_state_dict(tower.state_dict())
        projected.visual_projection.load_state_dict(model.visual_projection.state_dict())
        return projected
    return _for_squares(tower) if model.config.model_type == "siglip2" else tower


def text_tower(model: Any, where: str, prompts: Prompts) -> TextTower:
    """Return a model's text tower, with the tokenizer that is stored at `where`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(where)
    options = {"truncation": True, "max_length": model.config.text_config.max_position_embeddings}

    def embed_for_clip(texts: list[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt", **options).to(model.device)
        return model.text_projection(model.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output)

    def embed_for_siglip(texts: list[str]) -> Tensor:
        # It was trained on lower-case text that is padded to the full length, without a mask, and reads the last token.
        tokens = tokenizer([text.lower() for text in texts], padding="max_length", return_tensors="pt", **options)
        return model.text_model(tokens["input_ids"].to(model.device)).pooler_output

    scale = model.logit_scale.exp().item()
    if model.config.model_type == "clip":
        return TextTower(model, embed_for_clip, scale, prompts=prompts)
    return TextTower(model, embed_for_siglip, scale, model.logit_bias.item(), prompts)


def _for_squares(naflex: Any) -> Any:
    """Return the plain SigLIP tower that computes what a NaFlex tower does on a square image."""
    described, weights = naflex.config.to_dict(), naflex.state_dict()
    patch = described["patch_size"]
    shared = transformers.SiglipVisionConfig().to_dict().keys() & described.keys() - {"model_type"}
    config = {key: described[key] for key in shared} | {"image_size": math.isqrt(described["num_patches"]) * patch}
    tower = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**config))
    # NaFlex embeds each patch, flattened by row, column and channel, with a linear layer.
    linear = weights["embeddings.patch_embedding.weight"]
    weights["embeddings.patch_embedding.weight"] = linear.unflatten(1, (patch, patch, -1)).permute(0, 3, 1, 2)
    tower.load_state_dict(weights)
    return tower
