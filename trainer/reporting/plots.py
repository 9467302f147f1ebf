"""The report's plots, as SVG. Class names appear only in its HTML, where they are escaped."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, Final, Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from trainer.reporting.text import CHANGES, FIGURES, LEGIBILITY
from trainer.schema.results import Breakdown, Calibration
from trainer.schema.training import Point

_TITLES = FIGURES | {key: name for key, (name, _) in CHANGES.items()}
_COLOURS = {"baseline": "#8a8f98", "tuned": "#2b6cb0"}
_ENDS: Final = ("value", "low", "high")


def comparison_plot(
    rows: Sequence[Mapping[str, Any]], keys: Sequence[str] = ("clean", "field", "gap", "closure")
) -> bytes | None:
    """Draw the models' accuracies, by their number in the table beside the plot."""
    if not (shown := [key for key in keys if any(row.get(key) for row in rows)]):
        return None
    titles = [f"{_TITLES[key]} (%)" for key in shown]
    figure, panels = _panels(titles, (9, 1.0 + 0.32 * len(rows)), grid="x", left=0.35, bottom=0.3, sharey=True)
    for axes, key in zip(panels, shown, strict=True):
        for place, row in enumerate(rows):
            if found := row.get(key):
                colour = _COLOURS["baseline" if place else "tuned"]
                axes.plot([100 * found["low"], 100 * found["high"]], [place] * 2, color=colour, linewidth=2)
                axes.plot(100 * found["value"], place, "o", color=colour)
    axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=range(len(rows)), yticklabels=range(1, len(rows) + 1))
    return _svg(figure)


def legibility_plot(where: dict[str, Breakdown]) -> bytes | None:
    """Draw accuracy against each measure of legibility."""
    if not (shown := [key for key in LEGIBILITY if where["tuned"].get("groups", {}).get(key)]):
        return None
    figure, panels = _panels([LEGIBILITY[key] for key in shown], (9, 2.6), grid="y", bottom=0.62, sharey=True)
    for axes, key in zip(panels, shown, strict=True):
        for offset, (model, colour) in zip((-0.08, 0.08), _COLOURS.items(), strict=True):
            groups = where[model]["groups"][key]
            value, low, high = ([100 * group["field"][end] for group in groups.values()] for end in _ENDS)
            places = [place + offset for place in range(len(groups))]
            axes.vlines(places, low, high, color=colour)
            axes.plot(places, value, "o-", color=colour, label=model if key == shown[0] else None)
        axes.set_xticks(range(len(groups)), [name.partition(" (")[0].split()[-1] for name in groups], fontsize=8)
        axes.set(ylim=(0, 102), xlim=(-0.5, len(groups) - 0.5))
    panels[0].set_ylabel("Accuracy (%)")
    figure.legend(loc="lower center", ncols=2, frameon=False)
    return _svg(figure)


def calibration_plot(calibration: dict[str, dict[str, Calibration | None]]) -> bytes | None:
    """Draw accuracy against confidence."""
    if not calibration["tuned"]["field"]:
        return None
    figure, (axes,) = _panels([""], (4.6, 3), grid="both", right=1.3)
    axes.plot([0, 100], [0, 100], ":", color="#444")
    for model, colour in _COLOURS.items():
        if found := calibration[model]["field"]:
            bins = pd.DataFrame(found["bins"])
            sizes = 10 + 300 * bins["images"] / bins["images"].sum()
            axes.scatter(100 * bins["confidence"], 100 * bins["accuracy"], sizes, colour, alpha=0.8, label=model)
    axes.set(xlabel="Confidence (%)", ylabel="Right (%)")
    figure.legend(loc="center right", frameon=False)
    return _svg(figure)


def curves_plot(history: list[Point]) -> bytes | None:
    """Draw the loss, the validation accuracy and the learning rate over the steps."""
    if not history:
        return None
    points = pd.DataFrame(history, columns=["step", "train/loss", "train/lr", "val/accuracy"]).set_index("step")
    titles = ["Training loss", "Validation accuracy (%)", "Learning rate"]
    figure, (loss, accuracy, rate) = _panels(titles, (9, 2.7), grid="y", left=0.55, sharex=True)
    colour = _COLOURS["tuned"]
    loss.plot(points["train/loss"], color=colour, alpha=0.25, linewidth=0.8)
    loss.plot(points["train/loss"].rolling(max(len(points) // 12, 1), min_periods=1, center=True).mean(), color=colour)
    accuracy.plot(100 * points["val/accuracy"].dropna(), "o-", color=colour)
    rate.plot(points["train/lr"], color=colour)
    rate.ticklabel_format(axis="y", scilimits=(0, 0))
    for axes in figure.axes:
        axes.set_xlabel("Step")
        axes.ticklabel_format(useOffset=False)  # an offset would run into the title
    return _svg(figure)


def accumulation_plot(start: pd.Timestamp, firsts: Sequence[pd.Timestamp], end: pd.Timestamp) -> bytes:
    """Draw the number of species that had been seen by each day of a survey."""
    figure, (axes,) = _panels([""], (5, 2.4), grid="y")
    days = [(time - start) / pd.Timedelta(days=1) for time in (start, *firsts, end)]
    axes.step(days, [*range(len(firsts) + 1), len(firsts)], where="post", color=_COLOURS["tuned"], linewidth=2)
    axes.set(xlabel=f"Days since {start:%Y-%m-%d}", ylabel="Species seen", ylim=(0, len(firsts) + 1))
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _svg(figure)


def _panels(
    titles: Sequence[str],
    size: tuple[float, float],
    grid: Literal["x", "y", "both"],
    left: float = 0.65,
    right: float = 0.2,
    bottom: float = 0.5,
    **shared: Any,
) -> tuple[Figure, list[Axes]]:
    """Return a row of panels, within margins in inches. To fit the margins, matplotlib would draw everything twice."""
    figure, (width, height) = Figure(figsize=size, layout="none"), size  # type: ignore[arg-type]
    top, between = 0.3 if any(titles) else 0.1, 0.1 if shared.get("sharey") else 0.25
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height, between)
    figure.subplots(1, len(titles), **shared)
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set_title(title, fontsize=10, y=1)  # without `y`, every tick is measured to place it
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis=grid, color="#e6e6e6")
        axes.set_axisbelow(True)
    return figure, figure.axes


def _svg(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return drawn.getvalue()
