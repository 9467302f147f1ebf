"""The one Lightning module, for every backbone and every way of tuning.

Balanced softmax: Ren et al. 2020, arXiv 2007.10740.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from data_prep.common.progress import log
from trainer.config.recipe import TrainSection
from trainer.models.classifier import Classifier
from trainer.training.own_parts import Loss
from trainer.training.teacher import Teacher

_HEAD_LR = 1e-3
_FUSED_ON = "cuda"
"""A CPU has a fused AdamW too, but spends next to none of its time there."""
UNLABELLED = -1


@dataclass(frozen=True)
class Schedule:
    """The steps to take, and how each batch is divided among ranks and passes."""

    first_step: int
    """How many optimizer steps earlier processes took."""
    steps: int
    batch_size: int
    """Over all the ranks."""
    micro_batch: int
    rank: int = 0
    ranks: int = 1

    @property
    def share(self) -> int:
        """The number of a step's samples that each rank takes, in a row."""
        return self.batch_size // self.ranks

    @property
    def accumulation(self) -> int:
        return self.share // self.micro_batch


def total_steps(settings: TrainSection, samples: int) -> int:
    """Return the number of optimizer steps in the whole run."""
    return settings.max_steps or math.ceil(settings.epochs * samples / settings.batch_size)


def lr_factor(step: int, steps: int, warmup: float) -> float:
    """Return the share of the peak learning rate at a step: a linear warm-up, then a cosine to zero."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


def balanced_softmax_loss(logits: Tensor, targets: Tensor, class_counts: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the cross-entropy with class frequencies added, so that the logits learn to do without them."""
    # Smoothing toward the frequencies, not toward equal shares, keeps that true of the rarest classes.
    frequencies = class_counts / class_counts.sum()
    wanted = torch.lerp(functional.one_hot(targets.clamp(min=0), len(frequencies)).float(), frequencies, smoothing)
    return functional.cross_entropy(logits + frequencies.log(), wanted * (targets != UNLABELLED)[:, None])


class TuningModule(lightning.LightningModule):
    """The loss and the optimizer of a classifier."""

    class_counts: Tensor
    lifts: Tensor

    def __init__(
        self,
        model: Classifier,
        targets: Sequence[int],
        from_block: int | None,
        settings: TrainSection,
        schedule: Schedule,
        teacher: Teacher | None = None,
        compiles: bool = False,
        loss: Loss | None = None,
        lifts: Mapping[str, float] | None = None,
    ) -> None:
        """`lifts` are the parts of the rare species' logits that the loss must not see, or it would unlearn them."""
        super().__init__()
        self.model, self.own_loss = model, loss
        self.classes = model.head.classes
        self._teacher = teacher
        self._logits = _compiled(model.forward) if compiles else model.forward
        self.schedule = schedule
        self.optimizer_state: dict[str, Any] | None = None
        self._from_block = from_block
        self._settings = settings
        if schedule.ranks > 1:  # or DDP, finding none, advises users to change a setting that is not theirs
            self.unused = nn.Parameter(torch.zeros(()))
        counts = torch.bincount(torch.tensor(targets) + 1, minlength=1 + len(model.head.classes))[1:]
        self.register_buffer("class_counts", counts.clamp(min=1).float(), persistent=False)
        lifted = torch.tensor([(lifts or {}).get(name, 0.0) for name in self.classes], dtype=torch.float32)
        self.register_buffer("lifts", lifted, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model(inputs, self._from_block)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Frozen statistics make a sample's gradient independent of its micro-batch, and keep blends meaningful.
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.model.encoder.parameters() if parameter.requires_grad]
        lr, decay = self._settings.lr, self._settings.weight_decay
        beside = [*self.own_loss.parameters()] if isinstance(self.own_loss, nn.Module) else []
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if p.ndim > 1], "peak_lr": lr, "weight_decay": decay},
            {"params": [p for p in trained if p.ndim <= 1], "peak_lr": lr, "weight_decay": 0.0},
            {"params": [*self.model.head.parameters(), *beside], "peak_lr": _HEAD_LR, "weight_decay": 0.0},
        ]
        # Lightning leaves a fused optimizer's gradients scaled, and they could then not be clipped.
        fused = True if self.device.type == _FUSED_ON and self.trainer.precision != "16-mixed" else None
        optimizer = torch.optim.AdamW(groups, fused=fused)
        if state := self.optimizer_state:  # it may come from another kind of device
            optimizer.load_state_dict(state | {"param_groups": [g | {"fused": fused} for g in state["param_groups"]]})
        return optimizer

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Not left to Lightning, which refuses to clip for a fused optimizer under mixed precision.
        nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], 1.0)
        factor = lr_factor(self.global_step, self.schedule.steps, self._settings.warmup)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor

    def training_step(self, batch: tuple[Tensor, Tensor], batch_index: int) -> Tensor:
        # Dropout is reseeded from the step, so no generator's state needs saving.
        passes = self.schedule.accumulation
        entropy = [self._settings.seed, self.global_step, self.schedule.rank * passes + batch_index % passes]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        inputs, targets = batch
        logits = self._logits(inputs, self._from_block, self._settings.patch_dropout)
        loss = self.loss(logits - self.lifts, targets)
        return loss + self._teacher.loss(logits, inputs) if self._teacher else loss

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the recipe's loss, as a mean over the batch. An unlabelled sample adds nothing."""
        if self.own_loss is None:
            return balanced_softmax_loss(logits, targets, self.class_counts, self._settings.label_smoothing)
        is_labelled = targets != UNLABELLED
        if not is_labelled.any():
            return 0 * logits.sum()
        return self.own_loss(logits[is_labelled], targets[is_labelled]).mean() * is_labelled.float().mean()


def trainable(model: Classifier) -> dict[str, nn.Parameter]:
    """Return the parameters that training changes, by name."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def _compiled(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Compile a function, falling back to it as it is on a machine without a C compiler or Triton."""
    # fallback_random keeps torch's own generator, and so the dropout that an uncompiled step would have.
    current = torch.compile(forward, dynamic=False, options={"fallback_random": True})

    def call(*arguments: Any) -> Tensor:
        nonlocal current
        try:
            return current(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("Training goes on without torch.compile, which failed: %s", str(error).splitlines()[0])
            current = forward
            return forward(*arguments)

    return call
