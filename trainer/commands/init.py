"""`init`: a working, commented recipe for a labels file."""

import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from data_prep.common.cores import usable_cores
from data_prep.common.durations import in_words
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log, say
from data_prep.common.quoting import quoted
from data_prep.corpus.inspection import CorpusSummary, inspect_corpus
from data_prep.corpus.species import listed_species
from data_prep.imaging.media_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from data_prep.io.folders import Location
from data_prep.io.storage import write_text
from data_prep.io.user_files import is_folder, walk
from data_prep.schema.labels import tidy
from data_prep.schema.paths import camera_pattern, site_of
from data_prep.sources.folders import are_cards
from data_prep.sources.formats import detect_format, unwrapped
from data_prep.sources.readers import describe_columns
from data_prep.sources.source import Source
from trainer.config.recipe import Recipe
from trainer.config.recipe_files import RECIPE_FILE, is_recipe, is_set_by, local_path, recipe_for
from trainer.config.section import Keys
from trainer.config.settings import TUNING_KEYS, with_defaults
from trainer.models.detectors.published import PUBLISHED
from trainer.reporting.corpus_text import describe_corpus
from trainer.runs.locating import Overrides, load_recipe
from trainer.stages.estimates import Pace
from trainer.stages.preparation import corpus_plan

_FEW_SITES = 30
"""Below this, a quarter of the sites is too few to test on."""
_FOLDS = 5
_MANY_IMAGES = 100_000
_BASE_IMAGES_PER_CORE = 4_000
"""About an hour of DINOv2-base's forward pass on a slow core."""
_FEWEST_IMAGES_TO_TUNE = 500
_BIOCLIP = "open_clip:hf-hub:imageomics/bioclip-2"
SMALL, BASE = "transformers:facebook/dinov2-small", "transformers:facebook/dinov2-base"
_LARGE = "transformers:facebook/dinov2-large"
SIGLIP = "transformers:google/siglip-base-patch16-224"


def inspect(labels: Location, overrides: Overrides) -> CorpusSummary:
    """Describe a labels file or folder, or all the sources of a recipe."""
    summary = _summary(load_recipe(labels, overrides)[0] if is_recipe(labels) else recipe_for(labels, overrides))
    say(describe_corpus(summary))
    return summary


def init(labels: Location, overrides: Mapping[str, Any], out: Location | None, species: object) -> str:
    """Return a commented recipe, and write it to `out`, which must not exist."""
    target = local_path(out or RECIPE_FILE, Path.cwd())
    if out is not None and target.exists():
        raise UserError(f"{target} exists already, and is left as it is. Choose another name with --out.")
    given = {**overrides, "data.species": species} if species else dict(overrides)
    recipe = recipe_for(labels, keys_for_cards(recipe_for(labels, given)) | given)
    text = initial_recipe(recipe, _summary(recipe), target, not is_set_by(overrides, "model.backbone"))
    if out is not None:
        write_text(target, text)
    say(f"Wrote {out}. Read it, then try `fieldtune run {quoted(out)} --dry-run`." if out else text.rstrip())
    return text


def _summary(recipe: Recipe) -> CorpusSummary:
    if species := listed_species(recipe.data.species or ()):
        log.info("The list has %d species: %s.", len(species), "; ".join(species))
    with tempfile.TemporaryDirectory() as scratch:
        return inspect_corpus(corpus_plan(recipe, Path(scratch, "synthetic")), Path(scratch), **recipe.evaluate.floor())


def suggested_model(images: int, has_gpu: bool, cores: int, asks_to_tune: bool) -> tuple[Keys, str]:
    """Return the keys of the backbone and method that suit a corpus and a machine, and the reason in a sentence."""
    if has_gpu:
        tunes = asks_to_tune or images >= _FEWEST_IMAGES_TO_TUNE
        method: Keys = {"model.tune": "lora", "train.lr": 3e-4} if tunes else {"model.tune": "probe"}
        reason = "Chosen for a GPU. The run probes both. Add data.taxonomy, since BioCLIP knows species by lineage."
        return {"model.backbone": _BIOCLIP, "model.alternative": _LARGE} | method, reason
    if asks_to_tune:
        return {"model.backbone": SMALL, "model.tune": "lora"}, "Chosen for tuning on a CPU."
    if images <= _BASE_IMAGES_PER_CORE * cores:
        keys = {"model.backbone": BASE, "model.tune": "probe"}
        return keys, f"Chosen for {cores} CPU core(s): a larger frozen backbone often gains more than tuning."
    keys = {"model.backbone": SMALL, "model.tune": "probe"}
    return keys, f"Chosen for many images on {cores} CPU core(s). dinov2-base is more accurate, and 4 times as slow."


def keys_for_cards(recipe: Recipe) -> Keys:
    """Return the source's format, sites and detector if it is a folder of cards, and otherwise nothing."""
    source = recipe.data.field[0]
    if source.format not in (None, "cards") or not is_folder(source.path) or "{label}" in (source.site_pattern or ""):
        return {}
    if not source.format:
        with suppress(UserError):  # reading it will say what is wrong
            found = unwrapped(Source(source.path))
            if found.path != source.path or detect_format(found) not in ("folders", "cards"):
                return {}
    files = [file for file in walk(source.path) if suffix_of(file) in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    if not (source.format or (files and are_cards(files, listed_species(recipe.data.species or ())))):
        return {}
    pattern = source.site_pattern or camera_pattern(files)
    cameras = sorted({site_of(file, source.path.name, pattern) for file in files} - {""})
    log.info(
        "Found %d camera(s): %s. If those are not the sites, set site_pattern.", len(cameras), name_some(cameras, 8)
    )
    keys = {"format": "cards", "site_pattern": pattern, "detector": None if source.detections else "megadetector"}
    return {key: value for key, value in keys.items() if value}


def initial_recipe(recipe: Recipe, summary: CorpusSummary, target: Path, chooses_model: bool) -> str:
    """Return the text of a recipe with the keys that `recipe` sets, and advice to suit `summary`.

    Paths start from the folder of `target`.
    """
    about_model = []
    if not chooses_model:
        recipe = _with_a_namer(recipe)
    else:
        recipe, reason = _with_suggested_model(recipe, sum(summary["learned"].values()) or summary["images"])
        about_model = [
            f"# {reason}",
            "# To choose for another machine, run init with --set machine.accelerator=cuda or cpu.",
        ]
    given = _relative(recipe.model_dump(exclude_unset=True), target.parent)
    data, sites = given.pop("data"), summary["usable_sites"]
    holds_sites_back = with_defaults(recipe).data.split.test > 0
    fewest = 3 if holds_sites_back else 2
    if (sites < fewest or summary["images_without_site"]) and "by" not in data.get("split", {}):
        data.setdefault("split", {})["by"] = "random"
        log.warning(
            "A split by site needs %d sites and one for every image; here there are %d, and %d images have none. "
            "So the recipe asks for a random split, which overstates accuracy. Its comments say what to do.",
            fewest,
            sites,
            summary["images_without_site"],
        )
    shares = {"folds": min(sites, _FOLDS)} if _suits_folds(recipe, summary) else {"test": 0.25}
    usual = {"seed": 0} | ({"val": 0.15} | shares if holds_sites_back else {})
    split, source = data.pop("split", usual), data.pop("field")[0]

    labels = f"of {len(summary['classes'])} labels" if summary["classes"] else "without labels"
    lines = [
        f"# {summary['images']:,} images {labels} at {summary['sites']} sites, as {summary['format']}.",
        "#",
        f"#   fieldtune inspect {quoted(tidy(target.name))}          # the classes, and what would be skipped",
        f"#   fieldtune run {quoted(tidy(target.name))} --dry-run    # the split, the disk and the time",
        f"#   fieldtune run {quoted(tidy(target.name))}",
        "#",
        "# Paths start from this file's folder.",
        *_yaml({"name": given.pop("name")}),
        "data:",
        "  field:",
        *_yaml([source], indent=4),
        *(
            f"      # Its columns: {tidy(describe_columns(own))}. `columns` changes that."
            for own in summary["columns"]
            if own
        ),
    ]
    if "detector" in source and not summary["boxed_images"]:
        choices = detector_choices(recipe, summary["images"])
        lines += [f"      # {line}" for line in choices]
        log.info("\n".join(choices))
    if not (summary["images_on_disk"] or summary["images_to_download"]):
        lines.append(
            "      # images: FOLDER   # NO IMAGE WAS FOUND: say where the paths start, in a folder or by https"
        )
    if not (summary["boxed_images"] or "detector" in source):
        lines.append("      # detections: megadetector.json   # there are no boxes, and crops matter most of all")
        lines.append("      # detector: megadetector         # or have fieldtune find them")
    if split.get("by") == "random":
        lines.append("      # site_pattern: '*/{site}/*'   # if paths name the camera; or `columns: {site: NAME}`")
    lines += _yaml(data, indent=2)
    lines += [f"  # {line}" for key, advice in _advice(summary).items() if key not in data for line in advice]
    if split.get("by") == "random":
        lines.append("  # A RANDOM SPLIT OVERSTATES ACCURACY AT A NEW SITE. Remove it once every image has a site.")
    elif split.get("folds"):
        lines.append("  # With folds, every site is tested once, by a model that never saw it. That suits few sites.")
    elif not holds_sites_back:
        lines.append("  # Every answer teaches, unless you hold sites back for testing with `test_sites: [NAME]`.")
    else:
        lines.append("  # Shares of the images. Whole sites go to each split.")
    lines += _yaml({"split": split}, indent=2)
    return "\n".join(lines + about_model + _yaml(given)) + "\n"


def detector_choices(recipe: Recipe, frames: int) -> list[str]:
    """Return a table of MegaDetector's models, with the time that a run with each would take here."""
    pace = Pace.of(recipe.machine)
    lines = ["detector               accuracy  licence  the whole run, on this computer"]
    for model in (model for model in PUBLISHED if model.name not in ("MDV5B", "redwood")):
        name = "megadetector" if model is PUBLISHED[0] else f"megadetector:{model.name}"
        time = in_words(pace.of_a_run(recipe, frames, name))
        needs = "" if model.file else "; needs the megadetector package"
        lines.append(f"{name:<23}{model.accuracy:<10.0%}{model.licence:<9}about {time}{needs}")
    return [
        *lines,
        "Accuracy is relative to the first, by its makers, who advise the largest model that you have time for.",
    ]


def _suits_folds(recipe: Recipe, summary: CorpusSummary) -> bool:
    is_split = summary["images_with_a_split"] or recipe.data.field[0].split
    is_labelled = bool(summary["learned"]) and not (recipe.data.species or recipe.data.field[0].format == "cards")
    return summary["sites"] < _FEW_SITES and is_labelled and not (is_split or recipe.distill.student)


def _with_suggested_model(recipe: Recipe, images: int) -> tuple[Recipe, str]:
    """Choose the backbone, and the method too unless the recipe asks for one."""
    has_gpu = recipe.machine.accelerator == "cuda"
    if recipe.machine.accelerator == "auto":
        import torch

        from trainer.runtime.gpu_check import check_gpu

        check_gpu(recipe.machine)
        has_gpu = torch.cuda.is_available()
    given, train = recipe.given_keys(), recipe.train
    asks_to_tune = recipe.model.tune != "probe" and bool(given & {*TUNING_KEYS, "model.tune", "train.teacher"})
    keys, reason = suggested_model(images, has_gpu, usable_cores(), asks_to_tune)
    if (recipe.data.species or recipe.data.field[0].format == "cards") and not asks_to_tune:
        keys, reason = _model_for_few_labels(has_gpu and recipe.data.taxonomy is not None, bool(recipe.data.species))
    elif recipe.data.species and keys["model.backbone"] == SMALL:  # it has no text tower to make a first model with
        keys |= {"model.namer": SIGLIP}
    given.remove("model.backbone")
    # These bring a method, and its rate.
    if "model.tune" in given or train.teacher or (train.labels == "clean" and not asks_to_tune):
        given |= {"model.tune", "train.lr"}
    if train.labels == "clean" or train.teacher:
        given.add("model.namer")
    if train.labels == "clean" or train.init_from or recipe.data.species or recipe.data.are_cards:
        given.add("model.alternative")
    return recipe.with_keys({key: value for key, value in keys.items() if key not in given}), reason


def _with_a_namer(recipe: Recipe) -> Recipe:
    """Keep the first model's knowledge of the species' names, if the backbone that was asked for may lack it."""
    model, train = recipe.model, recipe.train
    reads_text = model.backbone.startswith("open_clip:") or re.search("(?i)clip|siglip", model.backbone)
    is_wanted = recipe.data.species and train.use_names and train.labels == "all" and not train.teacher
    if model.namer or reads_text or not is_wanted or "local-dir:" in model.backbone:
        return recipe
    log.info("%s knows no names, so SigLIP names the species for it. To do without, delete `namer`.", model.backbone)
    return recipe.with_keys({"model.namer": SIGLIP})


def _model_for_few_labels(suits_bioclip: bool, has_names: bool) -> tuple[Keys, str]:
    if suits_bioclip:
        keys = {"model.backbone": _BIOCLIP, "model.tune": "probe"}
        return keys, "Chosen for a GPU. BioCLIP also knows the species' names."
    keys, reason = (
        {"model.backbone": BASE, "model.tune": "probe"},
        "Chosen for few labels: the backbone learns quickly",
    )
    if has_names:
        return keys | {"model.namer": SIGLIP}, f"{reason}, and the namer knows the species' names."
    return keys, f"{reason}."


def _advice(summary: CorpusSummary) -> dict[str, list[str]]:
    tail = summary["long_tail"]
    is_large = max(summary["images"], 10 * summary["images_to_download"]) > _MANY_IMAGES
    return {
        "species": []
        if summary["classes"]
        else ["species: species.txt   # one name on each line, for a first model without labels"],
        "clean": [
            "clean: [{path: photos}]   # ordinary photos of the same species, to measure the gap",
            "clean: [{path: online:inaturalist}]   # or fetch them, which needs a taxonomy",
        ],
        "taxonomy": ["taxonomy: taxonomy.csv   # label, kingdom ... species, common_name; or `gbif: true`"],
        "labels": [
            *[f"Too rare to score: {name_some(tail)[:90]}."] * bool(tail),
            "labels: {rename: {old: new}, merge: {new: [one, another]}, drop: [unwanted], min_images: 10}",
        ],
        "caps": [f"caps: {{per_class: 2000, per_burst: 2}}   # {'advised here' if is_large else 'for a large corpus'}"],
    }


def _relative(node: Any, base: Path) -> Any:
    if isinstance(node, Mapping):
        return {key: _relative(value, base) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_relative(item, base) for item in node]
    if not isinstance(node, Path):
        return node
    # A path far from the recipe is clearer, and safer, left whole.
    is_near = node.is_absolute() and node.is_relative_to(base.parent)
    return Path(os.path.relpath(node, base) if is_near else node).as_posix()


def _yaml(content: Any, indent: int = 0) -> list[str]:
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=10**6) if content else ""
    return [" " * indent + line for line in text.splitlines()]
