"""A model as `predict` sees it, whether torch or onnxruntime runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from data_prep.imaging.images import Pixels, Preprocessing
from data_prep.schema.taxonomy import Taxon
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules, Scores
from trainer.inference.features import Halves


@dataclass(frozen=True)
class Predictor:
    """A function from views to logits, with the classes, preprocessing and rules that go with it."""

    name: str
    identity: str
    """Changes when the logits would."""
    classes: Sequence[str]
    taxonomy: Mapping[str, Taxon]
    """By `label_key`."""
    preprocessing: Preprocessing
    trained_on_crops: bool
    rules: Rules
    logits: Callable[[Pixels], Scores]
    """Of a stack of `model_view`s."""
    batch_size: int
    is_on_cpu: bool = True
    halves: Halves | None = None
    """The same model, if its run keeps the features of its crops."""

    @property
    def decider(self) -> Decider:
        return Decider(self.classes, self.rules, self.trained_on_crops)
