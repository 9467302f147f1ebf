"""The two ways to get a head without touching the backbone: from the classes' names, or from labelled features."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.common.progress import progress
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.taxonomy import Taxon, common_name, taxonomic_name
from trainer.config.recipe import Prompts
from trainer.models.backbone import TextTower
from trainer.models.classifier import FEATURE_NORM, Head
from trainer.models.logistic import fit_logistic

_COMMON_TEMPLATES = ("a photo of a {}.", "{}", "a bad photo of a {}.", "a photo of a {}, a type of animal.")


def prompts_of(label: str, taxon: Taxon, kind: Prompts) -> list[str]:
    """Return a class's prompts. The taxonomic ones are those with which BioCLIP's authors evaluate it."""
    if kind == "common":
        templates = _COMMON_TEMPLATES if is_animal(label) else _COMMON_TEMPLATES[:-1]
        return [template.format(common_name(label, taxon)) for template in templates]
    from open_clip import OPENAI_IMAGENET_TEMPLATES

    return [template(taxonomic_name(label, taxon)) for template in OPENAI_IMAGENET_TEMPLATES]


@torch.no_grad()
def zero_shot_head(
    text: TextTower, classes: Sequence[str], taxonomy: Mapping[str, Taxon], device: torch.device | str = "cpu"
) -> Head:
    """Build a head from the mean embedding of each class's prompts."""
    rows = []
    text.net.to(device)
    for label in progress("Embedding class names", classes, unit="class"):
        embedded = text.embed(prompts_of(label, taxonomy.get(label_key(label), {}), text.prompts)).cpu()
        rows.append(functional.normalize(functional.normalize(embedded, dim=1).mean(dim=0), dim=0))
    text.net.cpu()  # training needs the memory
    return Head(classes, torch.stack(rows) * text.logit_scale / FEATURE_NORM, torch.full([len(rows)], text.logit_bias))


@torch.no_grad()
def with_names(probe: Head, zero_shot: Head, centre: Tensor) -> Head:
    """Add to a probe the zero-shot logits of the same classes, less those of the features' `centre`.

    The names tell what a few labels cannot. Centring removes the text tower's leaning toward some of them.
    """
    return Head(probe.classes, probe.weight + zero_shot.weight, probe.bias - zero_shot.weight @ centre)


@torch.no_grad()
def with_new_classes(head: Head, features: Tensor, labels: Sequence[str]) -> Head:
    """Add a row for each label that the head lacks. The other rows stay, so that their thresholds still suit them.

    A new row points from the mean of `features` to its own class's mean, and is as long as the others on average.
    """
    weight, bias, centre = head.weight.cpu(), head.bias.cpu(), features.mean(dim=0)
    rows = {label: (weight[number], bias[number]) for number, label in enumerate(head.classes)}
    length = (weight - weight.mean(dim=0)).norm(dim=1).mean()
    for label in set(labels) - rows.keys():
        step = length * functional.normalize(features[np.array(labels) == label].mean(dim=0) - centre, dim=0)
        rows[label] = weight.mean(dim=0) + step, bias.mean() - step @ centre
    classes = sorted(rows)
    return Head(classes, *(torch.stack([rows[label][part] for label in classes]) for part in (0, 1)))


def probe_head(features: Tensor, labels: Sequence[str]) -> Head:
    """Fit a logistic regression in which every class weighs the same."""
    return Head.of(fit_logistic(features.double().numpy(), labels))
