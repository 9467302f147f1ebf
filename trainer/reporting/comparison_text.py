"""The text that `compare` and `probe` print."""

import textwrap
from typing import Final

from trainer.reporting.text import REGIMES, percent, with_bounds
from trainer.schema.studies import Category, Comparison, Ranking

_FIGURES: Final = ("clean", "field", "gap", "closure")


def describe_comparison(comparison: Comparison) -> str:
    """Return the runs' scores and their paired differences, as text."""
    runs, reference = comparison["runs"], comparison["reference"]
    others = {name: row for name, row in runs.items() if name != reference}
    own = [[name, *(with_bounds(row[key]) for key in _FIGURES)] for name, row in runs.items()]
    paired = [
        [name, *(with_bounds(row["difference"][key], signed=True) for key in _FIGURES), _p(row["gaps_differ_p"])]
        for name, row in others.items()
    ]
    keys = [[key, *(str(row["keys"][key])[:40] for row in runs.values())] for key in runs[reference]["keys"]]
    parts = [
        [f"Balanced accuracy in percent, with 95% intervals, at {comparison['sites']} test sites"],
        _aligned([["run", *_FIGURES], *own]),
        _aligned([[f"minus {reference}", *_FIGURES, "p, gaps"], *paired]),
        _aligned([["keys that differ", *runs], *keys]) if keys else ["The recipes do not differ."],
        _notes(comparison),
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
        _notes(ranking),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _upset(category: Category) -> str:
    loss = category["winner_loses_to"]
    return f"the winner loses to {loss['backbone']} by {with_bounds(loss['by'])}" if loss else ""


def _p(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _notes(content: Comparison | Ranking) -> list[str]:
    return [textwrap.fill(f"Note: {caveat}", 110) for caveat in content["caveats"]]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ["".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
