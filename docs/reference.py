"""Writes keys.md from the recipe's schema, and the table of commands.md from the API: `python -m docs.reference`."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

import fieldtune
from trainer.cli.main import COMMANDS
from trainer.config.data_section import SourceSection
from trainer.config.recipe import ExternalSection, Recipe
from trainer.config.section import Section
from trainer.config.settings import VARYING

_OPENING = """# Recipe keys

This page lists every key of a [recipe](recipes.md). Where a default has several cases, the first that holds decides.
"""
_FUNCTIONS = "| function | what it does |\n|---|---|\n"
_DOCS = Path(__file__).parent


def pages() -> dict[Path, str]:
    """Return the text that each page should have."""
    commands = _DOCS / "commands.md"
    opening = commands.read_text(encoding="utf-8").partition(_FUNCTIONS)[0]
    return {_DOCS / "keys.md": _keys(), commands: opening + _FUNCTIONS + "".join(_functions())}


def _functions() -> Iterator[str]:
    public: list[Any] = [*COMMANDS, *(getattr(fieldtune, name) for name in fieldtune.__all__)]
    for function in dict.fromkeys(filter(inspect.isfunction, public)):
        parameters = inspect.signature(function).parameters.values()
        bare = inspect.Signature([own.replace(annotation=own.empty, default=own.empty) for own in parameters])
        yield f"| `{function.__name__}{bare}` | {(function.__doc__ or '').splitlines()[0]} |\n"


def _keys() -> str:
    parts = [_OPENING, _table(_rows(Recipe, "", nested=False))]
    for name, field in Recipe.model_fields.items():
        section = field.annotation
        if isinstance(section, type) and issubclass(section, Section):
            parts += [f"## {name}\n\n{section.__doc__}\n", _table(_rows(section, f"{name}."))]
    for title, entry in (("A source", SourceSection), ("Another model", ExternalSection)):
        parts += [f"## {title}\n\n{entry.__doc__}\n", _table(_rows(entry, ""))]
    return "\n".join(parts)


def _table(rows: list[str]) -> str:
    return "\n".join(["| key | default | what it sets |", "|---|---|---|", *rows, ""])


def _rows(section: type[Section], prefix: str, nested: bool = True) -> list[str]:
    statements = ast.parse(inspect.getsource(section)).body[0].body  # type: ignore[attr-defined]
    descriptions = {
        ast.unparse(key.target): ast.literal_eval(below.value)
        for key, below in pairwise(statements)
        if isinstance(key, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    rows = []
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            rows += _rows(field.annotation, f"{prefix}{name}.") if nested else []
            continue
        cases = [f"{_shown(value)} {' '.join(sorted(case))}" for case, value in VARYING.get(prefix + name, {}).items()]
        default = "required" if field.is_required() else _shown(field.default)
        default = "; ".join([*cases, f"otherwise {default}"]) if cases else default
        rows.append(f"| `{prefix}{name}` | {default} | {descriptions[name]} |")
    return rows


def _shown(value: object) -> str:
    if value in (None, (), {}):
        return "none"
    return f"`{yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}`"


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
