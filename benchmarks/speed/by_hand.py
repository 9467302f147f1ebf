"""What people write themselves: timm, a DataLoader over the original JPEGs, and Pillow crops."""

import copy
import time
from collections.abc import Sequence

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.speed.setting import SHARED_BACKBONE, Labelled
from data_prep.imaging.images import VIEW_MARGIN, view_region

_EPOCHS, _BATCH, _LR = 10, 16, 5e-4


class OriginalFrames(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, frames: Sequence[Labelled], side: int, split: str = "train") -> None:
        self.classes = sorted({frame.label for frame in frames})
        self.frames = [frame for frame in frames if frame.split == split]
        varied = [transforms.RandomResizedCrop(side, scale=(0.6, 1.0)), transforms.RandomHorizontalFlip()]
        as_input = [
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
        self._transform = transforms.Compose(
            (varied if split == "train" else [transforms.Resize((side, side))]) + as_input
        )

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, position: int) -> tuple[torch.Tensor, int]:
        path, rect, label, _ = self.frames[position]
        with Image.open(path) as frame:
            crop = frame.crop(view_region(frame.size, rect, VIEW_MARGIN)).convert("RGB")
        return self._transform(crop), self.classes.index(label)


def train_by_hand(frames: Sequence[Labelled]) -> tuple[float, dict[str, str]]:
    """Tune everything, and keep the epoch that validates best. Returns when that ended, and its test answers."""
    torch.manual_seed(0)
    train, val, test = (OriginalFrames(frames, 224, split) for split in ("train", "val", "test"))
    model = timm.create_model(SHARED_BACKBONE, pretrained=True, num_classes=len(train.classes))
    loader, optimizer = DataLoader(train, _BATCH, shuffle=True), torch.optim.AdamW(model.parameters(), _LR)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _EPOCHS * len(loader))

    @torch.no_grad()
    def answers(part: OriginalFrames) -> list[str]:
        best = torch.cat([model.eval()(images).argmax(dim=1) for images, _ in DataLoader(part, _BATCH)])
        return [part.classes[number] for number in best]

    most_right, ended, kept = -1, 0.0, None
    for _ in range(_EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model.train()(images), labels).backward()
            optimizer.step()
            schedule.step()
        right = sum(answer == frame.label for answer, frame in zip(answers(val), val.frames, strict=True))
        if right > most_right:
            most_right, ended, kept = right, time.time(), copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    return ended, {str(frame.path): answer for frame, answer in zip(test.frames, answers(test), strict=True)}
