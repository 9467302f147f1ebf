"""Figures and their names in words, for the terminal and the report alike."""

import textwrap
from typing import Any

Interval = dict[str, float] | None

FIGURES = {
    "clean": "Clean photos",
    "field": "Field frames",
    "gap": "Gap",
    "field_boxed": "Field frames with a box",
    "field_all": "Field frames, every class",
    "top1": "Top-1, every class",
    "macro_f1": "Macro-F1, every class",
    "blanks_as_animals": "Blanks taken for animals",
    "animals_as_blanks": "Animals taken for blanks",
}
CHANGES = {
    "field_gain": ("Field gain", "points"),
    "clean_change": ("Clean change", "points"),
    "gap_reduction": ("Gap reduction", "points"),
    "closure": ("Gap closed", "%"),
}
BASELINES = {
    "zero-shot": "zero-shot, from the classes' taxonomic names",
    "clean-probe": "a linear probe on the clean photos",
    "field-probe": "a linear probe on the field labels",
}


def percent(value: float, signed: bool = False) -> str:
    return f"{100 * value:{'+' if signed else ''}z.1f}"


def bounds(figure: dict[str, float]) -> str:
    return f"{percent(figure['low'])} to {percent(figure['high'])}"


def with_bounds(figure: Interval, signed: bool = False, unit: str = "") -> str:
    return "-" if figure is None else f"{percent(figure['value'], signed)}{unit} ({bounds(figure)})"


def describe_results(results: dict[str, Any]) -> str:
    counts = results["counts"]
    where = "sites" if results.get("split_by", "site") == "site" else "sites or bursts"
    lines = [
        f"Balanced accuracy in percent, with 95% intervals, on {counts['field_images']} field frames at "
        f"{counts['field_sites']} {where} and {counts['clean_images']} clean photos",
        f"{'':<28}{'baseline':<25}tuned",
    ]
    for key, name in FIGURES.items():
        if results["tuned"][key] is not None:
            lines.append(f"{name:<28}{with_bounds(results['baseline'][key]):<25}{with_bounds(results['tuned'][key])}")
    lines.append("")
    for key, (name, unit) in CHANGES.items():
        said = with_bounds(results[key], True, unit if unit == "%" else f" {unit}")
        lines.append(f"{name:<16}{said if results[key] else 'none. ' + results['reasons'][key]}")
    lines += ["", f"Gap classes: {', '.join(results['gap_classes']) or 'none'}"]
    if results["left_out"]:
        lines.append("Left out: " + ", ".join(f"{label} ({why})" for label, why in results["left_out"].items()))
    if results["selected"]:
        lines.append(f"Baseline: {BASELINES[results['baseline_kind']]}. Shipped: {results['selected']}.")
    lines += [textwrap.fill(f"Note: {caveat}", 110) for caveat in results.get("caveats", [])]
    return "\n".join(lines)


def describe_labels(summary: dict[str, Any]) -> str:
    counts = {key: value for key, value in summary.items() if not isinstance(value, dict)}
    lines = [f"{key.replace('_', ' '):<30}{value}" for key, value in counts.items()]
    width = max([len(label) for label in summary["classes"]] + [5]) + 2
    lines += ["", f"{'class':<{width}}{'images':>8}{'sites':>7}"]
    for label, images in summary["classes"].items():
        lines.append(f"{label:<{width}}{images:>8}{summary['sites_by_class'][label]:>7}")
    return "\n".join(lines)
