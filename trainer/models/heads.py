"""The two ways to get a head without touching the backbone: from the classes' names, or from labelled features."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from data_prep.common.progress import progress
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import Taxon, taxonomic_name
from trainer.models.backbone import TextTower
from trainer.models.classifier import FEATURE_NORM, Head


@torch.no_grad()
def zero_shot_head(
    text: TextTower, classes: Sequence[str], taxonomy: Mapping[str, Taxon], device: torch.device | str = "cpu"
) -> Head:
    """Build a head from each class's taxonomic name, averaged over OpenAI's templates, as BioCLIP is evaluated."""
    from open_clip import OPENAI_IMAGENET_TEMPLATES

    rows = []
    text.net.to(device)
    for label in progress("Embedding class names", classes, unit="class"):
        name = taxonomic_name(label, taxonomy.get(label_key(label), {}))
        embedded = text.embed([template(name) for template in OPENAI_IMAGENET_TEMPLATES]).cpu()
        rows.append(functional.normalize(functional.normalize(embedded, dim=1).mean(dim=0), dim=0))
    text.net.cpu()  # training needs the memory
    return Head(classes, torch.stack(rows) * text.logit_scale / FEATURE_NORM, torch.zeros(len(rows)))


def probe_head(features: Tensor, labels: Sequence[str]) -> Head:
    """Fit a logistic regression in which every class weighs the same."""
    fitted = LogisticRegression(class_weight="balanced", max_iter=1000).fit(features.double().numpy(), list(labels))
    weight, bias = fitted.coef_, fitted.intercept_
    if len(fitted.classes_) == 2:  # scikit-learn keeps only the difference between two classes
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return Head(fitted.classes_.tolist(), torch.from_numpy(weight), torch.from_numpy(bias))
