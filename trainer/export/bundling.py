"""`export`: a run's model as ONNX, scored as it was written, with all that is needed to use it offline."""

import errno
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.common.progress import log, say
from data_prep.io.folders import Location
from data_prep.io.storage import atomic, remove, remove_partials, write_json, write_text
from data_prep.io.user_files import children, is_file
from trainer.config.recipe import check_precision
from trainer.config.recipe_files import local_path
from trainer.data.samples import selection_samples
from trainer.data.tested import has_test_frames
from trainer.export.file_names import DETECTOR, FP32, INT8
from trainer.export.finished_run import finished_run, shards_if_kept
from trainer.export.guide import GUIDE, guide
from trainer.export.runtime import write_runner
from trainer.inference.bundle import DESCRIPTION, FORMAT_VERSION, is_bundle, read_bundle
from trainer.reporting.bundle_text import describe_bundle
from trainer.reporting.model_card import model_card
from trainer.runs.run_folder import RunFolder
from trainer.schema.model import BundleDescription

_CARD, _ADDAXAI = "MODEL_CARD.md", "addaxai"


def export_run(
    where: Location, out: Location, precision: float | None, detector: str | None, flags: Mapping[str, str]
) -> BundleDescription:
    """Write a finished run's bundle, and return the content of its bundle.json. `flags` describes those of predict."""
    check_precision(precision)
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"Exporting needs {missing[0]}. Run `pip install '.[export]'` in fieldtune's checkout.")
    target = local_path(out, Path.cwd())
    filling = _zipping if target.suffix.lower() == ".zip" else _filling
    with finished_run(where) as run, filling(target) as folder:
        about = _write(run, precision, detector, folder)
        write_runner(folder, "detector" in about, flags)
        remove(run.cache if run.was_set_aside else run.activations)
    say(f"{describe_bundle(about)}\n\nBundle: {out}. Its {GUIDE} says how to run it.")
    return about


def _write(run: RunFolder, precision: float | None, detector: str | None, folder: Path) -> BundleDescription:
    from trainer.export.addaxai import write_addaxai
    from trainer.export.detector import write_detector
    from trainer.export.forms import ScoredForms, unscored_form
    from trainer.export.onnx_files import write_fp32
    from trainer.models.saved import load_model

    results = run.read_results()
    saved, recipe = load_model(run.model), run.record().settings
    shards = stored = shards_if_kept(run)
    is_validated = shards and len(selection_samples(shards, recipe.train.labels, may_be_empty=True))
    if not (shards and is_validated and has_test_frames(shards)):
        cause = "holds no sites back to check one at" if shards else "has lost its shards"
        log.info("The bundle has the run's own scores, and no int8 file, because the run %s.", cause)
        shards = None
    log.info("Writing ONNX.")
    bundled = write_detector(recipe, detector, folder)
    write_fp32(saved.classifier, folder / FP32)
    if precision is not None:
        recipe = recipe.with_keys({"decide.precision": precision})
    models, trials = (
        ScoredForms(run, recipe, saved, shards, folder).score()
        if shards
        else ({"fp32": unscored_form(run, recipe, saved, folder)}, {})
    )
    facts = saved.facts(FORMAT_VERSION)
    about: BundleDescription = {**facts, "name": recipe.name, "models": models, "int8_trials": trials}
    if bundled:
        about["detector"] = bundled
    if "folds" in results and (run.ships_final or not shards):
        about["cross_validated"] = True
    write_text(folder / GUIDE, guide(about))
    write_text(folder / _CARD, model_card(about, run, stored, is_scored=shards is not None))
    addaxai = write_addaxai(saved, about["name"], models["fp32"]["decisions"]["temperature"], folder / _ADDAXAI)
    shutil.copyfile(folder / _CARD, addaxai / _CARD)
    write_json(folder / DESCRIPTION, about)
    return read_bundle(folder)


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """Write a bundle. An earlier one is replaced only once the new one is whole, and other files beside it stay."""
    if out.is_dir():
        remove_partials(out)
    if out.exists() and not is_bundle(out) and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} exists, and is not a bundle. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".", suffix=".partial") as scratch:
        try:
            yield Path(scratch)
        except OSError as error:
            if error.errno != errno.ENOSPC or ".partial" not in f"{error.filename or scratch}{error.filename2}":
                raise
            raise OSError(error.errno, error.strerror, str(out)) from error  # it may name the source of a copy
        if is_bundle(out):
            log.warning("The bundle that was in %s is replaced.", out)
        # The description goes first: it marks the folder as a bundle, and its digests refuse a half-replaced one.
        Path(scratch, DESCRIPTION).replace(out / DESCRIPTION)
        for stale in (f"{FP32}.data", INT8, f"{INT8}.data", DETECTOR):
            remove(out / stale)
        (out / _ADDAXAI).mkdir(exist_ok=True)
        for entry in [*Path(scratch).glob("*"), *Path(scratch).glob(f"{_ADDAXAI}/*")]:
            if (target := out / entry.relative_to(scratch)) != out / _ADDAXAI:
                remove(target)
                entry.replace(target)


@contextmanager
def _zipping(out: Path) -> Iterator[Path]:
    """Write a bundle as one zip, which holds one folder."""
    if out.exists() and not (
        zipfile.is_zipfile(out) and any(is_file(folder / DESCRIPTION) for folder in children(out))
    ):
        raise UserError(f"{out} exists, and is not a bundle. Give --out another name.")
    with atomic(out) as partial, tempfile.TemporaryDirectory(dir=out.parent, prefix=".", suffix=".partial") as scratch:
        yield Path(scratch)
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            for file in sorted(filter(Path.is_file, Path(scratch).rglob("*"))):
                archive.write(file, out.stem / file.relative_to(scratch))
