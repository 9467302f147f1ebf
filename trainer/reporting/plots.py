"""The report's plots, as SVG. Class names appear only in its HTML, where they are escaped."""

import io
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_COLOURS = {"baseline": "#8a8f98", "tuned": "#1b6e5a"}


def gap_plot(results: dict[str, Any]) -> bytes | None:
    """Clean and field accuracy, before and after."""
    names = {"clean": "Clean photos", "field": "Field frames", "field_boxed": "Field frames\nwith a box"}
    shown = [key for key in names if results["tuned"][key]]
    if not shown:
        return None
    figure = Figure(figsize=(9, 0.85 + 0.6 * len(shown)), layout="constrained")
    axes = _plain(figure.subplots(), grid="x")
    for offset, (model, colour) in zip((-0.17, 0.17), _COLOURS.items(), strict=True):
        for row, key in enumerate(shown):
            value, low, high = (100 * results[model][key][part] for part in ("value", "low", "high"))
            axes.plot([low, high], [row + offset] * 2, color=colour, linewidth=2)
            axes.plot(value, row + offset, "o", color=colour, label=None if row else model)
            axes.annotate(
                f"{value:.1f}", (low, row + offset), (-8, 0), textcoords="offset points", ha="right", va="center"
            )
    axes.set(xlim=(0, 102), ylim=(len(shown) - 0.5, -0.5), xlabel="Balanced accuracy (%), with 95% intervals")
    axes.set_yticks(range(len(shown)), [names[key] for key in shown])
    figure.legend(loc="outside right center", frameon=False)
    return _svg(figure)


def curves_plot(history: list[dict[str, float]]) -> bytes | None:
    if not history:
        return None
    points = pd.DataFrame(history).set_index("step")
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    loss, accuracy, rate = (_plain(axes, grid="y") for axes in figure.subplots(1, 3, sharex=True))
    colour = _COLOURS["tuned"]
    loss.plot(points["train/loss"], color=colour, alpha=0.25, linewidth=0.8)
    loss.plot(points["train/loss"].rolling(max(len(points) // 12, 1), min_periods=1, center=True).mean(), color=colour)
    accuracy.plot(100 * points["val/accuracy"].dropna(), "o-", color=colour)
    rate.plot(points["train/lr"], color=colour)
    rate.ticklabel_format(axis="y", scilimits=(0, 0))
    for axes, title in ((loss, "Training loss"), (accuracy, "Validation accuracy (%)"), (rate, "Learning rate")):
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("Step")
    return _svg(figure)


def _plain(axes: Axes, grid: Any) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="#e6e6e6")
    axes.set_axisbelow(True)
    return axes


def _svg(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return drawn.getvalue()
