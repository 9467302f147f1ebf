"""A bundle's figures in words, for the terminal and the model card alike."""

from trainer.reporting.text import percent, with_bounds
from trainer.schema.model import BundleDescription, OnnxModel, OnnxResults
from trainer.schema.results import Interval, Results


def named_figures(results: OnnxResults | Results) -> dict[str, Interval | None]:
    """Return the accuracies that a model card shows."""
    return {
        "Field frames": results["tuned"]["field"],
        "Field frames, every class": results["tuned"]["field_all"],
        "Clean photos": results["tuned"]["clean"],
        "Gap": results["tuned"]["gap"],
        "Gap before tuning": results["baseline"]["gap"],
        "Field gain": results["field_gain"],
        "Gap closed": results["closure"],
    }


def bundle_rows(about: BundleDescription) -> list[list[str]]:
    """Return a table with a column for each of its models, without the figures that were not measured."""

    def column(form: OnnxModel) -> dict[str, str]:
        results, decisions = form["results"], form["results"]["decisions"]
        figures = named_figures(results) | {
            "Frames that need no review": decisions["automated"] if decisions else None,
            "Precision on those": decisions["precision"] if decisions else None,
        }
        if "cross_validated" in about and "method" in form:  # no fold's model was quantised
            figures = dict.fromkeys(figures)
        return (
            {"Size in MB": f"{form['bytes'] / 1e6:,.1f}"}
            | {name: with_bounds(figure) for name, figure in figures.items()}
            | {"Same top class as torch": "-" if form["agreement"] is None else percent(form["agreement"])}
        )

    columns = [column(form) for form in about["models"].values()]
    rows = [[name, *(own[name] for own in columns)] for name in columns[0]]
    title = "Cross-validated, in percent" if "cross_validated" in about else "On the test frames, in percent"
    return [[title, *about["models"]], *(row for row in rows if set(row[1:]) != {"-"})]


def int8_verdict(about: BundleDescription) -> str:
    """Say whether an int8 model was kept, and what each method cost."""
    if not about["int8_trials"]:
        return "These are the run's own scores. It had no held-out frames at hand, so no int8 file could be tried."
    costs = "; ".join(
        f"{method} {'failed' if cost is None else percent(-cost, signed=True)}"
        for method, cost in about["int8_trials"].items()
    )
    verdict = "kept" if "int8" in about["models"] else "refused, since it may cost at most 1 point"
    return f"int8 is {verdict}. Its change in validation accuracy, in points: {costs}."


def describe_bundle(about: BundleDescription) -> str:
    """Return what `export` prints."""
    lines = [f"{row[0]:<32}" + "".join(f"{cell:<25}" for cell in row[1:]).rstrip() for row in bundle_rows(about)]
    return "\n".join([*lines, "", int8_verdict(about)])
