"""Figures and their names in words, for the terminal and the report alike."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from math import ceil, floor
from typing import Literal

from data_prep.common.errors import name_some
from trainer.schema.results import TRUST_BAR, Analysis, Automation, Interval, Results, TableResults, Trust, Unscored
from trainer.schema.studies import Ablation
from trainer.schema.training import Preview

FIGURES = {
    "clean": "Clean photos",
    "field": "Field frames",
    "gap": "Gap",
    "field_boxed": "Field frames with a box",
    "field_own_boxes": "With the data set's own box",
    "field_detector_boxes": "With a detector's box",
    "field_all": "Field frames, every class",
    "top1": "Top-1, every class",
    "macro_f1": "Macro-F1, every class",
    "events": "Events, every species",
    "events_top1": "Top-1 of events",
    "blanks_as_animals": "Blanks taken for animals",
    "animals_as_blanks": "Animals taken for blanks",
    "events_as_blanks": "Events taken for blanks",
}
CHANGES: dict[Literal["field_gain", "clean_change", "gap_reduction", "closure"], tuple[str, str]] = {
    "field_gain": ("Field gain", "points"),
    "clean_change": ("Clean change", "points"),
    "gap_reduction": ("Gap reduction", "points"),
    "closure": ("Gap closed", "%"),
}
LEGIBILITY = {
    "size_px": "Size in pixels",
    "sharpness": "Sharpness",
    "exposure": "Exposure",
    "contrast": "Contrast",
    "truncated": "Truncation",
}
GROUPINGS = {"collection": "Collection", "light": "Day and night", "frequency": "Class frequency", "box": "Boxes"}
REGIMES = ("zero-shot", "clean photos", "1-shot", "5-shot", "10-shot", "all labels")
ANSWER_KINDS = ("right", "synonym", "another taxon", "fabricated", "unverified", "no animal", "unparsable")
BASELINES = {
    "zero-shot": "zero-shot, from the classes' names",
    "clean-probe": "a linear probe on the clean photos",
    "field-probe": "a linear probe on the field labels",
}


def percent(value: float, signed: bool = False) -> str:
    """Format a share as a percentage with one decimal."""
    return f"{100 * value:{'+' if signed else ''}z.1f}"


def bounds(figure: Interval) -> str:
    """Format an interval's two ends."""
    if not figure.get("estimable", True):
        return "range cannot be estimated"
    return f"{percent(figure['low'])} to {percent(figure['high'])}"


def whole_percent(figure: Interval) -> str:
    """Format a share as a whole percentage, which is 0 or 100 only if the share is."""
    value = figure["value"]
    return f"{min(max(100 * value, 1), 99) if 1e-9 < value < 1 - 1e-9 else 100 * value:z.0f}%"


def likely(figure: Interval) -> str:
    """Put a share's interval in plain words."""
    if not figure.get("estimable", True):
        return "with so few sites, its range cannot be estimated"
    return f"likely {floor(100 * figure['low'] + 1e-9)} to {ceil(100 * figure['high'] - 1e-9)}"


def with_bounds(figure: Interval | None, signed: bool = False, unit: str = "") -> str:
    """Format a figure with its interval, or a dash if it is missing."""
    return "-" if figure is None else f"{percent(figure['value'], signed)}{unit} ({bounds(figure)})"


def notes(caveats: Iterable[str]) -> list[str]:
    """Format each caveat as a note for the terminal."""
    return [textwrap.fill(f"Note: {caveat}", 110) for caveat in caveats]


def shipped_candidates(results: Results) -> str:
    """Name the candidate that was shipped, or count those of the folds."""
    if "folds" not in results:
        return results["selected"]
    chosen = Counter(fold["selected"] for fold in results["folds"])
    return ", ".join(f"{name} in {folds} of {chosen.total()}" for name, folds in chosen.most_common())


def describe_results(results: Results | TableResults) -> str:
    """Return what `evaluate` and `score` print."""
    counts = results["counts"]
    where = "sites" if results.get("split_by", "site") == "site" else "sites or bursts"
    lines = [
        f"Balanced accuracy in percent, with 95% intervals, on {counts['field_images']} field frames at "
        f"{counts['field_sites']} {where} and {counts['clean_images']} clean photos",
        f"{'':<30}{'baseline':<25}tuned",
    ]
    for key, name in FIGURES.items():
        if results["tuned"].get(key):
            lines.append(f"{name:<30}{with_bounds(results['baseline'][key]):<24} {with_bounds(results['tuned'][key])}")
    lines.append("")
    for change, (name, unit) in CHANGES.items():
        said = with_bounds(results[change], True, unit if unit == "%" else f" {unit}")
        lines.append(f"{name:<16}{said if results[change] else 'none. ' + results['reasons'][change]}")
    if results["selected"] is not None and results["rare"]:
        lines.append(f"{'Rare species':<16}{with_bounds(results['rare']['closure'], True, '%')} of their gap closed")
    lines += ["", f"Gap classes: {', '.join(results['gap_classes']) or 'none'}"]
    if results["left_out"] and results["gap_classes"]:
        lines.append(
            'The gap, and each accuracy of frames or photos that does not say "every class", cover only those.'
        )
    if results["left_out"]:
        lines.append("Left out: " + ", ".join(f"{label} ({why})" for label, why in results["left_out"].items()))
    lines += _species_lines(results)
    if results["selected"] is not None:
        lines += decision_lines(results["decisions"]) + _external_lines(results)
        lines.append(f"Baseline: {BASELINES[results['baseline_kind']]}. Shipped: {shipped_candidates(results)}.")
    return "\n".join(lines + notes(results["caveats"]))


def describe_unscored(results: Unscored) -> str:
    """Return what `run` prints while there is no score."""
    classes, answers = results["classes"]["tuned"], sum(results["learned_from"].values())
    not_known, *caveats = results["caveats"]
    learned = f"The model has {len(classes)} classes, and has learned from {answers} labelled bursts."
    return "\n".join([learned, not_known, *notes(caveats)])


def describe_student(student: Results, teacher: Results) -> str:
    """Compare a student's accuracy with its teacher's, in words."""
    own, theirs = (
        with_bounds(results["tuned"]["field"] or results["tuned"]["field_all"]) for results in (student, teacher)
    )
    lines = [f"Field frames: {own}, against its teacher's {theirs}. Shipped: {student['selected']}."]
    caveats = [caveat for caveat in student["caveats"] if caveat not in teacher["caveats"]]
    return "\n".join(lines + decision_lines(student["decisions"]) + notes(caveats))


def decision_lines(decisions: Automation | None) -> list[str]:
    """Say how many frames need no review, and how often those are right."""
    if not decisions:
        return []
    line = (
        f"Asked for a precision of {percent(decisions['precision_asked'])}: "
        f"{with_bounds(decisions['automated'], unit='%')} of frames need no review"
    )
    if decisions["precision"]:
        line += f", and {with_bounds(decisions['precision'], unit='%')} of those are right"
    return [line, *filter(None, [precision_shortfall(decisions)])]


def precision_shortfall(decisions: Automation) -> str | None:
    """Return a warning if the decisions missed the precision that was asked for."""
    if not (reached := decisions["precision"]):
        return "No threshold reaches that precision. Add validation images, or lower decide.precision."
    if reached["value"] >= decisions["precision_asked"]:
        return None
    doubt = "" if reached["high"] < decisions["precision_asked"] else ", which could be chance"
    return f"In all, that is less than the {100 * decisions['precision_asked']:g}% that was asked for{doubt}."


def with_verdict(results: Analysis, verdict: str) -> list[str]:
    """List the species that have this verdict of trust."""
    return [name for name, row in results["trust"].items() if row["verdict"] == verdict]


def unproven_by_reason(results: Analysis) -> dict[str, list[str]]:
    """List the species that are not proved yet, under the reason."""
    names: dict[str, list[str]] = {}
    for name in with_verdict(results, "unproven"):
        names.setdefault(results["trust"][name]["why_unproven"] or "the test is too small", []).append(name)
    return names


def why_poor(row: Trust) -> str:
    """Say what is wrong with a species' records, and how many of them `predict` sends to review."""
    recall, precision, checking = row["recall"], row["precision"], row["checking"]
    decided = checking and checking["precision"]
    if not recall:
        fault = "no test frame shows one, yet the model reports it."
    elif not precision:
        fault = "the model never gave this name in the test."
    elif min(recall["value"], precision["value"]) >= TRUST_BAR:
        fault = "it is also given to other animals' second boxes."
    elif recall["value"] <= precision["value"]:
        mistake = f", and takes some for {row['taken_for']}" if row["taken_for"] else ""
        fault = f"it finds {whole_percent(recall)} of them{mistake}."
    else:
        mistake = f", and some are really {row['really']}" if row["really"] else ""
        fault = f"{whole_percent(precision)} of its records are right{mistake}."
    if not checking:
        return fault
    if not decided:
        return f"{fault} It sends them all to review."
    sent = f"It sends {checking['to_review']:.0%} to review"
    return f"{fault} {sent}, and {whole_percent(decided)} of the rest are right."


def _species_lines(results: Analysis) -> list[str]:
    census = results["census"]["tuned"]
    named = {
        "Do not trust (recall or precision under 80%)": with_verdict(results, "poor"),
        "A census would wrongly add": census["added"] if census else [],
        "A census would miss, before review": census["missed"] if census else [],
    }
    lines = [f"{title}: {name_some(names, 12)}" for title, names in named.items() if names]
    if ranks := results["where"]["tuned"].get("ranks"):
        lines.append(
            "Field, by rank: " + ", ".join(f"{rank} {percent(row['field']['value'])}" for rank, row in ranks.items())
        )
    counts = results["counts"]
    if counts["several_species"] or counts["unlabelled"]:
        lines.append(
            f"Not scored here: {counts['several_species']} images of several species, {counts['unlabelled']} unlabelled"
        )
    return lines


def _external_lines(results: Analysis) -> list[str]:
    external = {name: row for name, row in results["against_tuned"].items() if name != "baseline"}
    if not external:
        return []
    width = max(map(len, [*external, "Other models"])) + 2
    lines = ["", f"{'Other models':<{width}}{'clean':<25}{'field':<25}field, minus tuned"]
    for name, row in external.items():
        figures = "".join(f"{with_bounds(figure):<25}" for figure in (row["clean"], row["field"]))
        lines.append(f"{name:<{width}}{figures}{with_bounds(row['difference']['field'], signed=True)}")
    return [*lines, ""]


def describe_ablation(ablation: Ablation) -> str:
    """Return what `ablate` prints."""
    gains = f"{'gain on the step before':<26}{'on the baseline':<24}"
    lines = [f"{'step':<14}{'clean':>7}{'field':>7}{'boxed':>7}{'rare':>7}   {gains}shipped"]
    for row in ablation["steps"]:
        values = "".join(
            f"{percent(figure['value']) if figure else '-':>7}"
            for figure in (row["clean"], row["field"], row["field_boxed"], row["rare_f1"])
        )
        step, overall = (with_bounds(gain, signed=True) for gain in (row["step_gain"], row["field_gain"]))
        lines.append(f"{row['step']:<14}{values}   {step:<26}{overall:<24}{row['shipped'] or ''}")
    return "\n".join(lines + notes(ablation["caveats"]))


def describe_camera(camera: Preview) -> str:
    """Return what `preview` prints."""
    if not camera["shots"]:
        return "No camera was fitted: it needs field frames at the training sites."
    lines = [f"{'The fitted camera':<20}{'10%':>10}{'median':>10}{'90%':>10}"]
    for name in camera["shots"][0]:
        if values := sorted(float(value) for shot in camera["shots"] if (value := shot[name]) is not None):
            lines.append(f"{name:<20}" + "".join(f"{values[int(len(values) * q)]:>10.2f}" for q in (0.1, 0.5, 0.9)))
    lines += ["", f"{'Distance to real crops (0 is alike)':<38}{'statistics':>11}{'features':>10}"]
    names = {"clean": "clean photos", "unfitted": "through an unfitted camera", "fitted": "through the fitted camera"}
    for key, distance in camera["distances"].items():
        lines.append(f"{names[key]:<38}{distance['statistics']:>11.2f}{distance['features']:>10.2f}")
    return "\n".join(lines)
