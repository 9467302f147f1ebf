"""A fieldtune model behind AddaxAI's interface. It is exported as inference.py, and needs torch, numpy and Pillow."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.jit._serialization import load  # it has no public name in torch 2.16


class ModelInference:
    """The class that AddaxAI loads, with the methods that it calls."""

    def __init__(self, model_dir: Path, model_path: Path) -> None:
        self.model_dir, self.model_path = Path(model_dir), Path(model_path)
        sys.path.insert(0, str(self.model_dir / "runtime"))
        self._about = json.loads((self.model_dir / "model.json").read_text(encoding="utf-8"))
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model: Any = None

    def check_gpu(self) -> bool:
        return self._device == "cuda"

    def load_model(self) -> None:
        self.model = load(self.model_path, map_location=self._device).eval()
        side = self._about["preprocessing"]["size"]
        try:
            self.classify_batch(np.zeros((1, side, side, 3), dtype=np.uint8))
        except RuntimeError:
            if self._device == "cpu":
                raise
            self._device = "cpu"  # it was traced on a CPU, and some architectures write that into the trace
            self.load_model()

    def get_crop(self, image: Image.Image, bbox: tuple[float, float, float, float]) -> Image.Image | None:
        from data_prep.imaging.images import Frame, Preprocessing, cut_crop, model_view
        from data_prep.schema.records import clipped

        if (rect := clipped(*bbox)) is None:
            return None
        # A detector's box is in the upright image, and AddaxAI hands over the image as it is stored.
        frame = Frame.of(ImageOps.exif_transpose(image).convert("RGB"))
        crop = cut_crop(frame, None if rect == (0, 0, 1, 1) else rect)
        return Image.fromarray(model_view(crop, Preprocessing.from_json(self._about["preprocessing"])))

    def get_tensor(self, crop: Image.Image) -> np.ndarray:
        return np.array(crop)

    def classify_batch(self, batch: np.ndarray) -> list[list[list[Any]]]:
        with torch.no_grad():
            logits = self.model(torch.from_numpy(batch).to(self._device))
        probabilities = (logits / self._about["temperature"]).softmax(dim=1).tolist()
        return [[list(pair) for pair in zip(self._about["classes"], row, strict=True)] for row in probabilities]

    def get_classification(self, crop: Image.Image) -> list[list[Any]]:
        return self.classify_batch(self.get_tensor(crop)[None])[0]

    def get_class_names(self) -> dict[str, str]:
        return {str(number): name for number, name in enumerate(self._about["classes"], start=1)}
