"""Brings what an earlier release stored up to date.

Every reader passes what it has read through a function here, so a run that cannot be written to opens too.
`migrating` rewrites the few files that have to change, once a command has claimed the run.
"""

import json
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.files import files_named
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.disk_cache import open_cache
from data_prep.io.storage import keep_a_copy
from data_prep.io.text import read_json, read_text
from data_prep.schema.records import Record, Rect
from data_prep.shards.layout import cut_of
from data_prep.shards.reading import Shards
from data_prep.shards.stored import samples_fingerprint, stored_records
from trainer.config.data_section import DataSection
from trainer.config.settings import Settings
from trainer.runs.inputs import input_digests, with_inputs_at_hand, without_places

if TYPE_CHECKING:
    from trainer.runs.run_folder import RunFolder

Json = dict[str, Any]
_BEFORE_THE_KEY_EXISTED = {
    "model.prompts": "taxonomic",
    "model.pool_boxes": False,
    "model.pool_bursts": False,
    "model.second_look": False,
    "train.align_to": "crops",
    "train.other_cameras": 0.0,
    "train.use_names": False,
    "train.refit": False,
    "train.rare_species": "none",
}
_UNCHANGED = ("shards", "data_fingerprint", "taxonomy", "backbone_revision", "backbone_digest", "wandb_id", "versions")


def record(content: Json, provenance: Json, path: Path) -> Json:
    """Return the fields of a `RunRecord` for version 1 of recipe.yaml."""
    settings = Settings.checked(content, str(path))
    given = settings.given_keys()
    implied: Json = {}
    if provenance["backbone_digest"]:
        implied = {key: value for key, value in _BEFORE_THE_KEY_EXISTED.items() if key not in given}
        if "data.videos" not in given and not provenance.get("reads_videos"):
            implied["data.videos"] = "skip"
    if "model.prompts" in implied and settings.model.tune == "lora" and _is_adapting_a_timm_tower(path.parent):
        implied["model.blocks"] = None
    settings = settings.with_keys(implied)

    keys = settings.data_keys() | settings.training_keys()
    left_out = {*provenance["defaults"], *implied, *(keys.keys() - given)}
    # Version 1 does not say which keys of `data` were given, so those at their defaults count as left out.
    usual = DataSection(field=settings.data.field).by_key()
    left_out |= {f"data.{key}" for key, value in usual.items() if key != "field" and keys.get(f"data.{key}") == value}
    return {name: provenance[name] for name in (*_UNCHANGED, "species", "caveats") if name in provenance} | {
        "settings": settings,
        "defaults": {key: value for key, value in keys.items() if key in left_out and value is not None},
        "training": without_places(settings),
        "id": provenance["training_fingerprint"] or "",
    }


def description(stored: Json) -> Any:
    """Return a model.json with every field. A model that names no precision was scored in fp32."""
    return {"decisions": None, "learned_from": "train", "precision": "fp32", "weights_digest": None} | stored


def training(stored: Json) -> Any:
    """Return a training.json with every field."""
    return {
        "refit_samples": 0,
        "validation_sites_learned_before": 0,
        "learns_from_names": False,
        "backbone_scores": {},
        "rare_species": [],
        "learning_curves": None,
        "caveats": [],
    } | stored


def results(stored: Json) -> Any:
    """Return a results.json with every field. A figure that was not measured then is None."""
    if stored["tuned"] is None:
        return stored
    whole: Json = {"field_all_gain": None, "rare": None, "decisions": None, "trust": {}, "against_tuned": {}}
    whole |= {"census": {"tuned": None}, "where": {"tuned": {}}} | training(stored)
    whole["trust"] = {name: {"why_unproven": None, "checking": None} | row for name, row in whole["trust"].items()}
    if whole["decisions"]:
        unmeasured = dict.fromkeys(["species_precision", "blank_precision", "top1_of_the_others"])
        whole["decisions"] = unmeasured | {"empty_in_bursts": 0, "review_reasons": {}} | whole["decisions"]
    return whole


def evidence(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the arrays of a validation.npz. Version 1 has a row for each frame, and 2 only lacks NaN."""
    if "frames" in stored:
        return stored
    frames, bursts = np.arange(len(stored["labels"])), stored.get("trials", stored["bursts"])
    is_empty = stored.get("is_empty", np.zeros(len(frames), dtype=bool))
    own_bursts = np.where(bursts < 0, bursts.max(initial=0) + 1 + frames, bursts)
    views = {"frames": frames, "confidences": np.ones(len(frames)), "is_boxed": ~is_empty, "is_empty": is_empty}
    return {**stored, **views, "bursts": own_bursts}


def with_pictures(index: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    """Return an index with each sample's `picture`, which shards from before the catalogue do not state.

    Such a sample is of the known file of its name from which it could have been cut. If there is none, its `cut`
    stands for its picture. The oldest shards have no `cut`, and go by the name alone.
    """
    if "picture" in index:
        return index
    pictures_named = defaultdict[str, dict[str, str]](dict)
    for answer in answers.every():
        pictures_named[answer.file][answer.digest] = answer.picture
    for entry in files_named(answers.catalogue, index["file"].unique()):
        pictures_named[entry.file][entry.content] = entry.picture

    def picture_of(image: Record) -> str:
        assert image.stored
        cut, has_background = image.stored
        # An edge that a source gave as 0 or 1 was hashed so, and the index holds it as 0.0 or 1.0.
        whole = [replace(box, rect=cast(Rect, tuple(map(_as_given, box.rect)))) for box in image.boxes]
        for content, picture in pictures_named[image.file].items():
            if cut in ("", cut_of(content, image.boxes, has_background), cut_of(content, whole, has_background)):
                return picture
        return cut

    pictures = {image.name: picture_of(image) for image in stored_records(index)}
    return index.assign(picture=(index["source"] + "/" + index["file"]).map(pictures))


@contextmanager
def migrating(run: "RunFolder") -> Iterator[None]:
    """Rewrite a claimed run and the runs in it, and keep a copy of each file that changes.

    Read the sources inside the block. That needs the caches, and tells the catalogue what the records need.
    """
    outdated = list(_runs_of_version_1(run))
    for inner in outdated:
        _move_caches(inner)
    yield
    for inner in _runs_of_version_1(run):  # the block may have done some
        _complete_record(inner)
    if outdated:
        log.info(
            "%s is now in this release's format. Its earlier recipe.yaml is kept beside the new one.", run.location
        )


def _runs_of_version_1(run: "RunFolder") -> Iterator["RunFolder"]:
    if run.recipe.exists() and "format_version: 1" in read_text(run.recipe).splitlines():
        yield run
    for pattern in ("folds/*", "student", "previous/*"):
        for folder in sorted(run.root.glob(pattern)):
            yield from _runs_of_version_1(run.child(folder.relative_to(run.root).as_posix()))


def _move_caches(run: "RunFolder") -> None:
    """Move what was kept in JSON files into SQLite, and give each cached box its checksum."""
    for file in run.cache.glob("*.json"):
        with open_cache(file.with_suffix(".sqlite")) as cache:
            for key, value in read_json(file).items():
                cache.put(key, value)
    for file in run.answers.glob("*.jsonl"):
        with open_cache(file.with_suffix(".sqlite")) as cache:
            for line in read_text(file).splitlines():
                with suppress(ValueError):  # a kill may have cut a line short
                    cache.put(*json.loads(line))
    for file in run.cache.glob("detections.sqlite"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as database, database:
            database.create_function("checked", 1, lambda text: f"{text}\t{zlib.crc32(text.encode())}")
            database.execute("UPDATE entries_1 SET value = checked(value) WHERE NOT instr(value, char(9))")


def _complete_record(run: "RunFolder") -> None:
    """Add what version 1 did not record. An input that is gone is taken to be the one that is next given."""
    stored = run.record()
    with suppress(UserError):
        stored = replace(stored, inputs=input_digests(with_inputs_at_hand(stored.settings, run.inputs)))
    with suppress(UserError):
        if Shards.holds_all_of(run.shards_of(stored), stored.data_fingerprint):
            with run.open_answers(stored.settings.data.labels.people) as answers:
                images = stored_records(with_pictures(Shards(run.shards_of(stored)).stored_index, answers))
            stored = replace(stored, samples_fingerprint=samples_fingerprint(images, [own.split for own in images]))
    keep_a_copy(run.recipe)
    stored.write(run.recipe)


def _is_adapting_a_timm_tower(run: Path) -> bool:
    """Return whether a checkpoint has adapters in every block, as open_clip's timm towers once had regardless."""
    baseline = run / "baseline/model.json"
    is_unfinished = (run / "last.ckpt").exists() and not (run / "model").exists()
    return is_unfinished and baseline.exists() and "timm_model_name" in read_text(baseline)


def _as_given(edge: float) -> float:
    return int(edge) if edge in (0, 1) else edge
