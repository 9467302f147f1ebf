"""The two ways to make clean photos' features look like the field's."""

from torch import Tensor
from torch.nn import functional

from trainer.models.classifier import FEATURE_NORM

_BACKGROUND_SHARE = 0.75


def shifted_to(crops: Tensor, clean: Tensor) -> Tensor:
    """Move the photos' features so that their mean is that of the crops."""
    return clean + (crops.mean(dim=0) - clean.mean(dim=0))


def mixed_with(backgrounds: Tensor, clean: Tensor) -> Tensor:
    """Mix each photo's features with the mean background's, which leaves the species fainter, as it is in a frame."""
    return FEATURE_NORM * functional.normalize(clean.lerp(backgrounds.mean(dim=0), _BACKGROUND_SHARE))
