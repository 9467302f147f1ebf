"""The text that `compare` and `probe` print."""

import textwrap
from typing import Literal

from data_prep.common.errors import name_some
from trainer.reporting.text import REGIMES, notes, percent, with_bounds
from trainer.schema.studies import Category, ComparedRun, Comparison, Ranking

_FIGURES: tuple[Literal["clean", "field", "gap", "closure"], ...] = ("clean", "field", "gap", "closure")


def verdict(name: str, reference: str, row: ComparedRun) -> str:
    """Say in a sentence whether a run names field frames better than the reference does."""
    if not (lead := row["difference"]["field"]):
        return f"{name} cannot be compared with {reference}, since there are no labelled field frames to test them on."
    points, ahead = f"{percent(abs(lead['value']))} points", "ahead of" if lead["value"] > 0 else "behind"
    if abs(lead["value"]) < 1e-9:
        doubt = "" if lead.get("estimable", True) else ", but too few sites were tested to tell"
        return f"{name} and {reference} are level on field frames{doubt}."
    if not lead.get("estimable", True):
        return (
            f"{name} is {points} {ahead} {reference} on field frames, but too few sites were tested to rule out chance."
        )
    if lead["low"] <= 0 <= lead["high"]:
        return f"{name} is {points} {ahead} {reference} on field frames, which could be chance."
    return (
        f"{name} is clearly {'better' if lead['value'] > 0 else 'worse'} than {reference} on field frames, by {points}."
    )


def describe_comparison(comparison: Comparison) -> str:
    """Return the runs' scores and their paired differences, as text."""
    runs, reference = comparison["runs"], comparison["reference"]
    others = {name: row for name, row in runs.items() if name != reference}
    shown = [key for key in _FIGURES if any(row[key] for row in runs.values())]
    own = [[name, *(with_bounds(row[key]) for key in shown)] for name, row in runs.items()]
    paired = [
        [name, *(with_bounds(row["difference"][key], signed=True) for key in shown)]
        + [_p(row["gaps_differ_p"])] * ("gap" in shown)
        for name, row in others.items()
    ]
    keys = [[key, *(str(row["keys"][key])[:40] for row in runs.values())] for key in runs[reference]["keys"]]
    over = f", over {name_some(comparison['gap_classes'], 12)}" if comparison["gap_classes"] else ""
    parts = [
        [f"Balanced accuracy in percent, with 95% intervals, at {comparison['sites']} test sites{over}"],
        _aligned([["run", *shown], *own]),
        _aligned([[f"minus {reference}", *shown, *["p, gaps"] * ("gap" in shown)], *paired]),
        _aligned([["keys that differ", *runs], *keys]) if keys else ["The recipes do not differ."],
        notes(comparison["caveats"]),
        [textwrap.fill(comparison["verdict"], 110)],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts)


def describe_ranking(ranking: Ranking) -> str:
    """Return the backbones' scores and ranks, as text."""
    backbones = ranking["backbones"]
    regimes = [name for name in REGIMES if any(name in row["accuracy"] for row in backbones.values())]
    scores = [
        [
            f"{number}. {name}",
            *(percent(row["accuracy"][key]["value"]) if key in row["accuracy"] else "-" for key in regimes),
            f"{row['parameters'] / 1e6:.0f}M",
            f"{row['images_per_second']:.0f}",
            row["pretraining"],
        ]
        for number, (name, row) in enumerate(backbones.items(), start=1)
    ]
    ranks = [
        [name, str(category["frames"]), *(str(category["rank"][backbone]) for backbone in backbones), _upset(category)]
        for name, category in ranking["categories"].items()
    ]
    parts = [
        [
            f"Balanced accuracy in percent on {ranking['frames']} frames at {ranking['sites']} sites, none of them a "
            f"test site; the mean of {ranking['seeds']} seeds"
        ],
        _aligned([["backbone", *regimes, "size", "images/s", "pretrained on"], *scores]),
        _aligned([["rank in", "frames", *(f"{number + 1}." for number in range(len(backbones))), ""], *ranks]),
        notes(ranking["caveats"]),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _upset(category: Category) -> str:
    loss = category["winner_loses_to"]
    return f"the winner loses to {loss['backbone']} by {with_bounds(loss['by'])}" if loss else ""


def _p(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ["".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
