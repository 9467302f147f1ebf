"""A saved model as an ordinary torch module, for code that knows nothing else of fieldtune."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from data_prep.common.errors import UserError
from data_prep.imaging.images import Preprocessing, contrast_stretched
from data_prep.schema.records import Rect
from trainer.models.classifier import scaled
from trainer.models.saved import SavedModel


@dataclass(frozen=True)
class Transform:
    """Turns a Pillow image into a model's input."""

    preprocessing: Preprocessing

    def __call__(self, image: Image.Image, box: Rect | None = None) -> Tensor:
        """Take the whole image, or cut out a box as the model's crops were cut.

        `box` is the left, top, width and height, as shares of the image.
        """
        if box is not None and not (max(box[:2]) < 1 and 0 < min(box[2:]) <= max(box[2:]) < 2):  # it may overhang
            raise UserError(f"{box} is not a box. Give its left, top, width and height as shares of the image, 0 to 1.")
        preprocessing, side = self.preprocessing, self.preprocessing.size
        image = ImageOps.exif_transpose(image).convert("RGB")
        method = Image.Resampling[preprocessing.interpolation.upper()]
        view = image.resize((side, side), method, box=preprocessing.region(image.size, box))
        pixels = contrast_stretched(np.array(view), preprocessing) / 255
        return torch.from_numpy((pixels - preprocessing.mean) / preprocessing.std).float().permute(2, 0, 1)


class SpeciesModel(nn.Module):
    """Turns a batch of what `transform` gives into logits, with a column for each of `classes`."""

    def __init__(self, saved: SavedModel) -> None:
        super().__init__()
        self.backbone, self.head = saved.classifier.encoder.backbone, saved.classifier.head
        self.classes = list(self.head.classes)
        self.transform = Transform(saved.classifier.encoder.preprocessing)
        self.temperature = saved.rules.temperature
        """Divide the logits by it for calibrated probabilities."""
        self.requires_grad_(True).eval()

    def features(self, images: Tensor) -> Tensor:
        """Return what the head is given, which `embed` writes."""
        return scaled(self.backbone(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))
