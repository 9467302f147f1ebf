"""Find the library that a backbone's name asks for, and load it."""

import hashlib
from dataclasses import replace
from pathlib import Path

import torch

from data_prep.common.errors import UserError
from data_prep.imaging.images import VIEW_VERSION
from data_prep.io.storage import fingerprint
from trainer.config.recipe import ModelSection
from trainer.models.backbone import Backbone, Pretrained
from trainer.models.classifier import Encoder


def backbone_class(name: str) -> type[Backbone]:
    """Import and return the class for a backbone's library. Each takes seconds, so no other is imported."""
    family = name.partition(":")[0]
    if family == "timm":
        from trainer.models.timm_backbone import TimmBackbone

        return TimmBackbone
    if family == "open_clip":
        from trainer.models.open_clip_backbone import OpenClipBackbone

        return OpenClipBackbone
    try:
        from trainer.models.transformers_backbone import TransformersBackbone
    except ModuleNotFoundError as error:
        raise UserError(
            f"{name} needs the transformers extra. Run `pip install '.[transformers]'` in fieldtune's checkout, "
            "or `pip install transformers`."
        ) from error
    return TransformersBackbone


def load_backbone(model: ModelSection) -> Pretrained:
    """Load a recipe's backbone, frozen, with the weights and the preprocessing that the recipe gives it."""
    pretrained = load_pretrained(model.backbone, model.size, model.weights)
    given = model.model_dump(include={"mean", "std", "margin"}, exclude_none=True)
    return replace(pretrained, preprocessing=replace(pretrained.preprocessing, **given, squash=model.crop == "box"))


def load_pretrained(name: str, size: int | None = None, weights: Path | None = None) -> Pretrained:
    """Load a backbone by name, frozen. A timm architecture may take its `weights` from a file."""
    loader = backbone_class(name)
    try:
        # Unused layers that a checkpoint lacks are drawn at random, and would change the weights' digest.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            if weights:
                from trainer.models.timm_backbone import TimmBackbone

                pretrained = TimmBackbone.pretrained(name.partition(":")[2], size, weights)
            else:
                pretrained = loader.pretrained(name.partition(":")[2], size)
    except UserError:
        raise
    except Exception as error:  # each library, and the Hub beneath it, raises kinds of its own
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(
            f"Cannot load the backbone {name}: {cause}. Check its name{', model.size' if size else ''} and the "
            "connection to huggingface.co, or download it elsewhere and name it as LIBRARY:local-dir:FOLDER."
        ) from error
    pretrained.backbone.eval().requires_grad_(False)
    return pretrained


def weights_digest(backbone: Backbone) -> str:
    """Return a short hash of a backbone's weights."""
    digest = hashlib.sha256()
    for tensor in backbone.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()[:20]


def encoder_digest(encoder: Encoder) -> str:
    """Return a hash of all that an encoder's features depend on."""
    return fingerprint(
        weights_digest(encoder.backbone), encoder.backbone.config, encoder.preprocessing.to_json(), VIEW_VERSION
    )
