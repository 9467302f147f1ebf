"""Estimates how long cards take on this computer, from its speed at a product of matrices."""

from dataclasses import dataclass
from functools import cache
from typing import Self

from data_prep.common.throughput import least_seconds
from data_prep.detection.detecting import DETECTING
from trainer.config.recipe import MachineSection, Recipe
from trainer.models.detectors.published import published_as

LOOKING = "Looking at crops"
USUAL_BURST = 5
"""The frames in a burst, for as long as the bursts are not known."""
_GFLOP_OF_BACKBONES = {"dinov2-small": 12, "siglip": 35, "dinov2-large": 160, "bioclip-2": 160}
_GFLOP_OF_A_BASE_MODEL, _GFLOP_OF_A_SMALL_DETECTOR = 45, 15
_SHARE_DETECTED, _CROPS_OF_A_BURST = 0.85, 3
_SECONDS_TO_DECODE = 0.02
_SIDE = 1536


@dataclass(frozen=True)
class Pace:
    """The seconds that this computer takes for each step."""

    seconds_for_a_gflop: float

    @classmethod
    def of(cls, wanted: MachineSection) -> Self:
        # A recipe may be written for a GPU that is elsewhere.
        return cls(_seconds_for_a_gflop("cpu" if wanted.accelerator == "cpu" else "auto"))

    def detecting(self, detector: str, frames: int) -> float:
        family, _, model = detector.partition(":")
        published = published_as(model or family) if family == "megadetector" else None
        gflop = published.gflop if published else _GFLOP_OF_A_SMALL_DETECTOR
        return frames * (_SHARE_DETECTED * gflop * self.seconds_for_a_gflop + _SECONDS_TO_DECODE)

    def classifying(self, backbone: str, bursts: float, crops: int = _CROPS_OF_A_BURST) -> float:
        sizes = (gflop for name, gflop in _GFLOP_OF_BACKBONES.items() if name in backbone)
        return bursts * crops * next(sizes, _GFLOP_OF_A_BASE_MODEL) * self.seconds_for_a_gflop

    def of_a_run(self, recipe: Recipe, frames: int, detector: str) -> float:
        """Return the seconds of a whole run on some cards, with this detector."""
        stages = self.stages(recipe, frames, frames / USUAL_BURST) | {DETECTING: self.detecting(detector, frames)}
        return sum(stages.values())

    def stages(self, recipe: Recipe, frames: int, bursts: float) -> dict[str, float]:
        """Return the seconds of each stage of a run on new cards, by the name of its progress bar."""
        detector = next((source.detector for source in recipe.data.field if source.detector), None)
        model = recipe.model
        return {
            DETECTING: self.detecting(detector, frames) if detector else 0,
            "Writing shards": frames * _SECONDS_TO_DECODE,
            "Naming": self.classifying(model.namer, bursts, 1) if model.namer else 0,
            "Reading features": self.classifying(model.backbone, bursts, 1),
            LOOKING: self.classifying(model.backbone, bursts, _CROPS_OF_A_BURST - 1),
        }


@cache
def _seconds_for_a_gflop(accelerator: str) -> float:
    import torch

    from trainer.runtime.machine import Machine

    device = Machine.detect(MachineSection.model_validate({"accelerator": accelerator}), only_infers=True).device
    matrix = torch.ones(_SIDE, _SIDE, device=device)
    return least_seconds(lambda: (matrix @ matrix).sum().item()) / (2 * _SIDE**3 / 1e9)
