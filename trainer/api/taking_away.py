"""The public functions that take a run's model or data into other programs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from data_prep.common.errors import UserError
from trainer.api.arguments import Location, Overrides, path_of
from trainer.api.seasons import predict

if TYPE_CHECKING:
    from webdataset import WebDataset

    from trainer.models.standalone import SpeciesModel
    from trainer.schema.model import BundleDescription, HubDescription

    Exported = BundleDescription | HubDescription
else:  # the command line evaluates the annotations
    WebDataset = SpeciesModel = Exported = Any


def export(
    run: Location,
    *,
    out: Location,
    format: Literal["bundle", "hub"] = "bundle",
    precision: float | None = None,
    detector: str | None = None,
) -> Exported:
    """Write a bundle that runs offline without torch, or a folder for the Hugging Face Hub.

    Args:
        run: A finished run's folder or URL.
        out: The folder to write. A bundle may be a .zip file.
        format: A bundle has ONNX files and a model for AddaxAI. A hub folder loads in timm, open_clip or transformers.
        precision: Fit a bundle's thresholds for this precision, not for the run's own.
        detector: A bundle's detector: megadetector, onnx:FILE or none. By default, the run's.

    Returns:
        What bundle.json or head.json holds.
    """
    if format not in ("bundle", "hub"):
        raise UserError(f"'{format}' is not a format of export. Give bundle or hub.")
    if format == "hub":
        from trainer.export.hub import export_for_hub

        if precision is not None or detector:
            raise UserError("A hub folder has no thresholds and no detector. Remove --precision and --detector.")
        return export_for_hub(run, out)
    from docstring_parser import parse

    from trainer.export.bundling import export_run

    flags = {flag.arg_name: flag.description or "" for flag in parse(predict.__doc__).params}
    return export_run(run, out, precision, detector, flags)


def embed(
    model: Location,
    images: Location,
    *,
    out: Location,
    detections: Location | None = None,
    detector: str | None = None,
    detection_threshold: float | None = None,
    overrides: Overrides = None,
) -> Path:
    """Write the model's features of each animal's box in a folder, or of each frame that has no box.

    Args:
        model: A run's folder or URL, or its model/ folder.
        images: A folder, searched at any depth.
        out: The .parquet file to write.
        detections: A file of boxes, in MegaDetector's or SpeciesNet's JSON.
        detector: megadetector, onnx:FILE, transformers:NAME or none. By default, the run's.
        detection_threshold: Less confident boxes are ignored. By default, the detector's usual one.
        overrides: Keys of `machine`, as in machine.accelerator=cpu.
    """
    from trainer.commands import embed as command
    from trainer.inference.job import Job

    job = Job(Path(images), (), path_of(detections), detector, detection_threshold)
    return command.embed(model, job, Path(out), overrides)


def load_model(model: Location) -> SpeciesModel:
    """Return a model as a torch module from a batch of tensors to logits, with its `classes` and its `transform`.

    Args:
        model: A run's folder or URL, or its model/ folder.
    """
    from trainer.commands.predict import model_at_hand
    from trainer.models import saved, standalone

    with model_at_hand(model) as folder:
        return standalone.SpeciesModel(saved.load_model(folder))


def shards(
    run: Location,
    split: str = "train",
    *,
    crop: bool = False,
    photos: bool = True,
    boxless: bool = True,
    **options: Any,
) -> WebDataset:
    """Return one split of a prepared run's samples as a stock WebDataset, with a length and `classes`.

    Args:
        run: A prepared run's folder or URL, or a folder of shards.
        split: train, val or test.
        crop: Whether each sample also has a `png`, which holds the very pixels that the run's model is shown.
        photos: Whether to include the clean photos.
        boxless: Whether to include the field frames that have no box.
        options: They are passed to `webdataset.WebDataset`.
    """
    from trainer.commands.shards import shards_of_run

    return shards_of_run(run, split, crop, photos, boxless, options)
