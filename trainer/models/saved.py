"""The saved model: `model.safetensors` and `model.json`. It loads in a new process with nothing else at hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError

from data_prep.common.errors import UserError
from data_prep.imaging.images import Preprocessing
from data_prep.io.storage import atomic, file_digest, write_json
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import Taxon
from trainer.config.recipe import MachineSection
from trainer.inference.decisions import Rules
from trainer.models.backbone import write_weights
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.description import FORMAT_VERSION, model_folder, read_description
from trainer.models.loading import backbone_class
from trainer.models.shared_backbones import read_weights
from trainer.runs.weights import DESCRIPTION, WEIGHTS
from trainer.runtime.gpu_check import check_gpu
from trainer.runtime.machine import Machine
from trainer.schema.model import ClassifierFacts, ModelDescription, Splits


@dataclass(frozen=True)
class SavedModel:
    """A classifier, with all that is stored beside its weights."""

    classifier: Classifier
    backbone_name: str
    taxonomy: Mapping[str, Taxon]
    trained_on_crops: bool
    seen_sites: tuple[str, ...] = ()
    """Those that it, or the model it started from, was trained or chosen on."""
    rules: Rules = field(default_factory=Rules)
    learned_from: Splits = "train"
    precision: Literal["auto", "fp32"] = "auto"

    def facts(self, format_version: int) -> ClassifierFacts:
        """Return what every stored form of it says first."""
        classes = self.classifier.head.classes
        return {
            "format_version": format_version,
            "classes": classes,
            "taxonomy": {label: self.taxonomy.get(label_key(label), {}) for label in classes},
            "preprocessing": self.classifier.encoder.preprocessing.to_json(),
            "trained_on_crops": self.trained_on_crops,
        }


def save_model(model: SavedModel, folder: Path, also: Callable[[Path], object] | None = None) -> None:
    """Write a model's folder atomically. `also` may add files to the folder before it appears."""
    encoder, head = model.classifier.encoder, model.classifier.head
    tensors = {f"backbone.{name}": tensor for name, tensor in encoder.backbone.weights().items()}
    tensors |= {f"head.{name}": tensor for name, tensor in head.state_dict().items()}
    description: ModelDescription = {
        **model.facts(FORMAT_VERSION),
        "seen_sites": list(model.seen_sites),
        "backbone": {"name": model.backbone_name, "config": encoder.backbone.config},
        "learned_from": model.learned_from,
        "precision": model.precision,
        "decisions": model.rules.to_json(),
        "weights_digest": None,
    }
    with atomic(folder) as partial:
        partial.mkdir()
        write_weights(tensors, partial / WEIGHTS)
        write_json(partial / DESCRIPTION, description | {"weights_digest": file_digest(partial / WEIGHTS)})
        if also:
            also(partial)


def load_model(where: Path) -> SavedModel:
    """Load a model from its folder, or from its run's."""
    folder = model_folder(where)
    description = read_description(folder)
    try:
        tensors = read_weights(folder)
        name = description["backbone"]["name"]
        head = Head(description["classes"], tensors.pop("head.weight"), tensors.pop("head.bias"))
        weights = {key.removeprefix("backbone."): tensor for key, tensor in tensors.items()}
        backbone = backbone_class(name).restore(description["backbone"]["config"], weights)
    except PermissionError:
        raise
    except (OSError, SafetensorError, KeyError, RuntimeError, ValueError) as error:
        raise UserError(f"The model in {folder} is damaged ({str(error)[:200]}). Copy its files again.") from error
    preprocessing = Preprocessing.from_json(description["preprocessing"])
    return SavedModel(
        Classifier(Encoder(backbone, preprocessing), head).eval().requires_grad_(False),
        name,
        {label_key(label): taxon for label, taxon in description["taxonomy"].items()},
        description["trained_on_crops"],
        tuple(description["seen_sites"]),
        Rules.from_json(description["decisions"]),
        description["learned_from"],
        description["precision"],
    )


def machine_for(model: SavedModel, wanted: MachineSection) -> Machine:
    """Return the machine on which a saved model answers. Unless one is asked for, the precision is the model's own."""
    check_gpu(wanted)
    own = {"precision": model.precision} if wanted.precision == "auto" else {}
    return Machine.detect(wanted.model_copy(update=own), only_infers=True)
