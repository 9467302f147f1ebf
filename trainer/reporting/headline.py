"""What a user first asks of a run, answered in plain sentences for the report and the terminal."""

import textwrap
from dataclasses import dataclass

from data_prep.common.errors import name_some
from data_prep.common.quoting import quoted
from trainer.reporting.text import (
    likely,
    percent,
    precision_shortfall,
    unproven_by_reason,
    whole_percent,
    with_bounds,
    with_verdict,
)
from trainer.schema.results import TRUST_BAR, Interval, Results
from trainer.schema.training import LearningCurves

VERDICTS = {"good": "Reliable", "unproven": "Not proved yet", "poor": "Do not trust"}
_NEARLY = 0.03
_REASONS_SHOWN = 2


@dataclass(frozen=True)
class Answer:
    """A figure, the words that follow it, and further sentences."""

    figure: str
    words: str
    more: list[str]

    def __str__(self) -> str:
        return " ".join([self.figure, self.words, *self.more]).strip()


@dataclass(frozen=True)
class NextStep:
    """Advice in a sentence, and the command that follows it."""

    advice: str
    command: str


def in_short(results: Results) -> str:
    """Say in one sentence how far the model can be trusted."""
    decisions = results["decisions"]
    precision = decisions and decisions["species_precision"]
    if not (decisions and precision):
        return "Treat its answers as suggestions, and check them all."
    checked = {name: row["checking"] for name, row in results["trust"].items()}
    wrong = [
        name for name, own in checked.items() if own and own["precision"] and own["precision"]["value"] < TRUST_BAR
    ]
    if wrong:
        return f"Check its decisions of {name_some(wrong, 3)}, which are often wrong, and all that it sends to review."
    if precision["low"] >= TRUST_BAR and precision["value"] >= decisions["precision_asked"] - _NEARLY:
        return "You can trust the frames that it decides alone, and must check those that it sends to review."
    if precision["high"] < decisions["precision_asked"] or precision["value"] < decisions["precision_asked"] - _NEARLY:
        return "Its own decisions fall short of the precision that was asked for, so check a sample of them too."
    return "Its own decisions look good, but rest on a small test, so check a sample of them too."


def how_often_right(results: Results) -> Answer:
    """Say how often the model is right on the test frames, and what training added."""
    right, balanced = results["tuned"]["top1"], results["tuned"]["field_all"]
    if not (right and balanced):
        return Answer("", "It is not known, since the test set has no labelled field frames.", [])
    classes = sum(bool(row["field_images"]) for row in results["per_class"].values())
    more = [
        *_without_empty_frames(results, right),
        f"With each of the {classes} classes counted equally, it is {whole_percent(balanced)} ({likely(balanced)}).",
    ]
    gain, before = results["field_all_gain"], results["baseline"]["field_all"]
    if gain and before:
        more += _what_training_added(results, before, gain)
    events, counts = results["tuned"].get("events_top1"), results["counts"]
    if events and counts["field_events"] < counts["field_images"]:
        more.append(f"Its best guesses give the right species, and no other, for {whole_percent(events)} of events.")
    return Answer(whole_percent(right), f"of frames ({likely(right)}).", more)


def _without_empty_frames(results: Results, right: Interval) -> list[str]:
    decisions = results["decisions"]
    others = decisions["top1_of_the_others"] if decisions else None
    if not (decisions and others and decisions["empty_in_bursts"]) or whole_percent(others) == whole_percent(right):
        return []
    return [
        f"It is {whole_percent(others)} without the {decisions['empty_in_bursts']:,} frames that have an animal's "
        "label and seem to be the empty ones of its burst."
    ]


def _what_training_added(results: Results, before: Interval, gain: Interval) -> list[str]:
    is_a_probe = results["baseline_kind"] == "field-probe"
    if abs(gain["value"]) < 1e-9:
        return [] if is_a_probe else ["Training did not change that."]
    said = f"{'Without tuning' if is_a_probe else 'Before training'} that was {whole_percent(before)}"
    if gain["high"] < 0:
        return [f"{said}, so training made it worse."]
    if gain["value"] < 0:
        return [f"{said}, so training may have made it worse. The test is too small to be sure."]
    return [f"{said}, and the difference could be chance." if gain["low"] <= 0 else f"{said}."]


def how_much_to_check(results: Results) -> Answer:
    """Say what share of frames goes to review, and how often the other decisions are right."""
    decisions = results["decisions"]
    if not (decisions and (automated := decisions["automated"])):
        return Answer(
            "All", "frames of animals. It has no thresholds, which need field labels at its validation sites.", []
        )
    share = whole_percent({**automated, "value": 1 - automated["value"]})
    reasons = list(decisions["review_reasons"].items())[:_REASONS_SHOWN]
    why = [f"The main reasons: {'; '.join(f'{reason} ({count:,})' for reason, count in reasons)}."] if reasons else []
    if not decisions["precision"]:
        rest = ["The rest are empty frames in the bursts of animals."] if decisions["empty_in_bursts"] else []
        return Answer(share, "of frames.", [*why, *rest])
    kinds = {
        "the species that it names": decisions["species_precision"],
        "its blanks": decisions["blank_precision"],
    }
    if not any(kinds.values()):
        kinds = {"those": decisions["precision"]}
    right = [f"Of {kind}, {whole_percent(own)} are right ({likely(own)})." for kind, own in kinds.items() if own]
    more = [*why, "It decides the rest alone.", *right, precision_shortfall(decisions)]
    return Answer(share, "of frames.", list(filter(None, more)))


def about_rare_species(results: Results) -> list[str]:
    """Say how the species with photos and few field frames fare, if there are any."""
    rare = results["rare"]
    untested = [name for name in results["rare_species"] if not (rare and name in rare["species"])]
    lines = []
    if rare and (before := rare["baseline"]["field"]) and (after := rare["tuned"]["field"]):
        closed = f" Gap closed: {with_bounds(rare['closure'], unit='%')}." if rare["closure"] else ""
        lines.append(
            f"Of the rare species ({name_some(rare['species'], 12)}), it finds {whole_percent(after)} of frames, "
            f"against {whole_percent(before)} before training.{closed}"
        )
    if untested:
        lines.append(f"No test frame shows {name_some(untested, 12)}, which it knows mostly from photos.")
    return lines


def what_more_would_buy(curves: LearningCurves) -> str:
    """Say what the last doubling of the labels, and of the cameras, added to the probe."""
    labels, cameras = (own[-1]["accuracy"] - own[-2]["accuracy"] for own in (curves["labels"], curves["cameras"]))
    return (
        f"Doubling each camera's labels, from half to all, changed accuracy by {percent(labels, signed=True)} points. "
        f"Doubling the cameras, with their labels, changed it by {percent(cameras, signed=True)}. "
        "The next doubling usually adds less, and a difference of under 2 points may be chance."
    )


def next_step(results: Results, run: str, is_synthetic: bool = False) -> NextStep:
    """Return the most useful thing to do with a run."""
    run = quoted(run)
    predict = f"fieldtune predict {run} SEASON --out answers.csv"
    if is_synthetic:
        return NextStep("Try it on your own labels or camera cards.", "fieldtune init FOLDER --out mine.yaml")
    if results["split_by"] == "random":
        advice = "Give each frame its site and run it again, since these figures do not hold for a new camera."
        return NextStep(advice, 'fieldtune init LABELS --set "site_pattern=*/{site}/*" --out by-site.yaml')
    if not ((decisions := results["decisions"]) and decisions["precision"]):
        advice = "Run it on a season of cards, and check its answers. With more labels, it could decide some alone."
        return NextStep(advice, predict)
    advice = "Run it on a season of cards, and check the frames that it sends to review."
    if poor := with_verdict(results, "poor"):
        advice += f" More labels of {name_some(poor, 3)} would help it most."
    return NextStep(advice, predict)


def describe_run(results: Results) -> str:
    """Return what `run` prints."""
    where = "at new cameras" if results["split_by"] == "site" else "on held-out frames"
    lines = [f"How often it is right {where}: {how_often_right(results)}"]
    if closure := results["closure"]:
        over = name_some(results["gap_classes"], 12)
        lines.append(f"Gap closed between clean photos and field frames: {with_bounds(closure, unit='%')}, for {over}.")
    lines += about_rare_species(results)
    named = {VERDICTS["good"]: with_verdict(results, "good")}
    named |= {f"{VERDICTS['unproven']}, since {why}": names for why, names in unproven_by_reason(results).items()}
    named[f"{VERDICTS['poor']} its best guess"] = with_verdict(results, "poor")
    lines += [f"{title}: {name_some(names, 12)}." for title, names in named.items() if names]
    lines.append(f"What you must still check: {how_much_to_check(results)}")
    lines += [f"Note: {caveat}" for caveat in results["caveats"]]
    return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in lines)
