"""Read a recipe from a file or by a built-in name, and apply overrides to it."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from data_prep.common.errors import UserError, did_you_mean
from data_prep.io.buckets import is_bucket
from data_prep.io.folders import Location
from data_prep.io.text import read_text
from data_prep.io.web import is_url
from data_prep.sources.box_folders import lists_classes
from trainer.config.builtin import builtin_recipes
from trainer.config.data_section import BUILTIN, SYNTHETIC_SOURCES, SourceSection
from trainer.config.own_code import OWN_CODE_KEYS, anchored
from trainer.config.recipe import Recipe
from trainer.config.section import Keys
from trainer.config.settings import with_defaults

RECIPE_FILE = "recipe.yaml"
_PATH_KEYS = {
    *("field", "clean", "path", "images", "detections", "join", "taxonomy", "earlier"),
    *("init_from", "teacher", "cache", "downloads", "file", "checklist", "weights"),
}
_USERS_NAMES = {"labels", "columns", "rename"}
"""Keys under these are the user's own words, whatever they look like."""
_MOST_BYTES, _MOST_VALUES = 10**6, 10**5


class _TextLoader(yaml.SafeLoader):
    """Leaves values as text for the recipe's types to read. YAML would take site 010 for 8, and site NO for false."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases let a few lines stand for billions of values."""
        waiting, seen = [node], 0
        while waiting:
            if (seen := seen + 1) + len(waiting) > _MOST_VALUES:
                raise yaml.MarkedYAMLError(problem=f"it expands to over {_MOST_VALUES:,} values")
            if isinstance(item := waiting.pop(), yaml.MappingNode):
                waiting += [part for pair in item.value for part in pair]
            elif isinstance(item, yaml.SequenceNode):
                waiting += item.value
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_recipe(where: str) -> tuple[dict[str, Any], Path]:
    """Return the content of a recipe's file or of a built-in one, with absolute paths, and where that file is."""
    path, base = _locate(where)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".zip"):
        raise UserError(f"{path} is not a recipe. If it holds labels, `fieldtune init` writes a recipe for it.")
    content = parse_yaml(read_text(path, _MOST_BYTES), str(path))
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a recipe. It needs name, data and model; `fieldtune init` writes one.")
    return _anchored(content, base), path


def is_set_by(overrides: Iterable[str], key: str) -> bool:
    """Return whether an override sets this key, a section that holds it, or a part of it."""
    return any(f"{key}.".startswith(f"{given}.") or given.startswith(f"{key}.") for given in overrides)


def recipe_for(labels: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Return the least recipe for a labels file. An override may be one of the source's own keys, such as `images`."""
    path = local_path(labels, Path.cwd())
    is_generic = path.stem.lower() in ("labels", "datapackage", "images", "metadata", "annotations", "occurrence")
    name = re.sub(r"[^\w-]+", "-", path.parent.name if is_generic else path.stem).strip("-")[:60] or "my-region"
    content = {
        "name": name,
        "data": {"field": [{"path": str(path)}]},
        "model": {"backbone": "transformers:facebook/dinov2-small"},
    }
    in_full = {
        f"data.field.0.{key}" if key.partition(".")[0] in SourceSection.model_fields else key: value
        for key, value in (overrides or {}).items()
    }
    return overridden(content, in_full, f"for {labels}")


def is_recipe(where: str | Path) -> bool:
    """Return whether this names a recipe or a run, and not a labels file or folder."""
    path = Path(where)
    if lists_classes(path):
        return False
    return path.suffix.lower() in (".yaml", ".yml") or (str(where) in builtin_recipes() and not path.exists())


def parse_assignments(assignments: Iterable[str]) -> Keys:
    """Parse `KEY=VALUE` arguments into overrides."""
    overrides = {}
    for assignment in assignments:
        dotted, equals, text = assignment.partition("=")
        if not equals or not dotted.strip():
            raise UserError(f"--set {assignment} is not an assignment. Write it like --set train.epochs=3.")
        is_pattern = dotted.strip().endswith("site_pattern") and text.startswith(("*", "{"))  # not YAML's * or {
        overrides[dotted.strip()] = text if is_pattern else parse_yaml(text, f"--set {dotted}")
    return overrides


def parse_yaml(text: str, origin: str, loader: type[yaml.SafeLoader | yaml.CSafeLoader] = _TextLoader) -> Any:
    """Parse a recipe's YAML, and refuse a key that is given twice."""
    try:
        return yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise UserError(
            f"{origin}{place} is not valid YAML: {getattr(error, 'problem', error)}. "
            "Indent with spaces, and put single quotes around values that hold punctuation."
        ) from error


def locate(text: str | Path, base: Path | None = None) -> Location:
    """Return a bucket's URL as text, and anything else as an absolute path."""
    text = str(text).removeprefix("file://")
    if re.match(r"[a-z][a-z0-9]+:/(?!/)", text):  # it would quietly become a local folder, on a machine that may vanish
        raise UserError(f"{text} lacks a slash. Write it like s3://bucket/run, and in Python as text, not as a Path.")
    return text.rstrip("/") if is_bucket(text) else local_path(text, base or Path.cwd())


def local_path(text: str | Path, base: Path) -> Path:
    """Return an absolute path, for something that cannot be in a bucket."""
    if "://" in str(text):
        raise UserError(f"{text} is a URL, and only local paths are supported here. Download it, and give that path.")
    return Path(os.path.normpath(base / Path(text).expanduser()))


def _locate(where: str) -> tuple[Path, Path]:
    """Return the file, and the folder that its relative paths start from."""
    path = local_path(where.removeprefix("file://"), Path.cwd())
    for candidate in (path, path / RECIPE_FILE):
        if candidate.is_file():
            return candidate, candidate.parent
    builtins = builtin_recipes()
    if where in builtins:
        return builtins[where], Path.cwd()
    raise UserError(
        f"'{where}' is not a recipe file, a run's folder or a built-in recipe. {did_you_mean(where, builtins)}"
    )


def overridden(content: dict[str, Any], overrides: Mapping[str, Any], origin: str) -> Recipe:
    """Return the recipe that a file's content gives, with these dotted keys set."""
    for dotted, value in overrides.items():
        _override(content, dotted, value)
    # The file's paths are absolute by now, so this reaches only those of the overrides.
    recipe = Recipe.checked(_anchored(content, Path.cwd()), origin)
    if not any(is_set_by(overrides, key) for key in ("model.tune", "train.labels", "data.species")):
        return recipe
    # Another way of learning takes the place of the file's, and of the keys that only that one uses.
    ignored = with_defaults(recipe).ignored_in(recipe)
    return recipe.with_keys({key: None for key in ignored if not is_set_by(overrides, key)})


def _override(content: dict[str, Any], dotted: str, value: Any) -> None:
    node: Any = content
    *parents, last = dotted.split(".")
    try:
        for part in parents:
            if isinstance(node, dict) and node.get(part) is None:
                node[part] = {}
            node = node[int(part) if isinstance(node, list) else part]
        node[int(last) if isinstance(node, list) else last] = value
    except (IndexError, TypeError, ValueError) as error:
        raise UserError(
            f"--set {dotted} leads nowhere in the recipe. Items of a list go by number, as in data.field.0.path."
        ) from error


def _anchored(node: Any, base: Path, key: str = "", depth: int = 0, is_in_data: bool = False) -> Any:
    if depth > 4 or key in _USERS_NAMES:  # validation says what is wrong with a key that deep
        return node
    if (
        (key in ("images", "checklist") and is_url(str(node)))
        or (key, node) == ("checklist", "gbif")
        or (key == "taxonomy" and str(node).startswith(BUILTIN))
    ):
        return node
    if isinstance(node, Mapping):
        return {name: _anchored(value, base, name, depth + 1, key == "data") for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [_anchored(item, base, key, depth + 1) for item in node]
    if key == "species" and is_in_data and isinstance(node, str | Path):
        return str(local_path(str(node).replace("\\", "/"), base))
    if key == "store" and isinstance(node, str | Path):
        return str(locate(node, base))
    if (
        key in _PATH_KEYS
        and isinstance(node, str | Path)
        and not (node in SYNTHETIC_SOURCES or str(node).startswith("online:"))
    ):
        return str(local_path(str(node).replace("\\", "/"), base))
    if f"train.{key}" in OWN_CODE_KEYS and isinstance(node, str):
        return anchored(node, base)
    if key == "detector" and (named := re.fullmatch(r"(megadetector(?=:.*\.pt$)|onnx):(.+)", str(node))):
        return f"{named[1]}:{local_path(named[2], base)}"
    if key in ("backbone", "alternative", "namer", "student", "detector") and isinstance(node, str):
        head, marker, folder = node.partition("local-dir:")
        return f"{head}{marker}{local_path(folder, base)}" if marker else node
    return node
