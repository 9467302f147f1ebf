"""The loader that people write themselves: Pillow crops from the original JPEGs, and torchvision's transforms."""

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision import transforms

from benchmarks.speed.setting import Corpus
from data_prep.images import VIEW_MARGIN, square_around


class OriginalFrames(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, corpus: Corpus, side: int) -> None:
        self.classes = sorted(set(corpus.labels.values()))
        self._rows = [(path, rect, self.classes.index(corpus.labels[path])) for path, rect in corpus.boxes.items()]
        self._transform = transforms.Compose(
            [
                transforms.RandomResizedCrop(side, scale=(0.6, 1.0)),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.25] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, position: int) -> tuple[torch.Tensor, int]:
        path, rect, label = self._rows[position]
        with Image.open(path) as frame:
            return self._transform(frame.crop(square_around(rect, frame.size, VIEW_MARGIN)).convert("RGB")), label
