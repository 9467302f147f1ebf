"""Cross-validate each method on each corpus, and print the main table of docs/figures.md.

    python -m benchmarks.corpora RECIPE... --out DIR [--methods NAME...] [--folds N] [--set KEY=VALUE]

Each RECIPE gives a corpus with clean photos. The runs are kept in DIR, so the same command resumes, and prints what
is finished at once.
"""

import argparse
import sys
from pathlib import Path

import fieldtune
from trainer.config.recipe_files import parse_assignments
from trainer.config.section import Keys
from trainer.reporting.text import percent, shipped_candidates, with_bounds
from trainer.runs.locating import load_recipe
from trainer.schema.results import Figures, Results

_SMALL, _BASE = "transformers:facebook/dinov2-small", "transformers:facebook/dinov2-base"
_LARGE = "transformers:facebook/dinov2-large"
_SIGLIP, _SIGLIP_2 = "transformers:google/siglip-base-patch16-224", "transformers:google/siglip2-base-patch16-224"
METHODS: dict[str, Keys] = {
    "small": {"model.backbone": _SMALL},
    "small-probe": {"model.backbone": _SMALL, "model.tune": "probe"},
    "base-probe": {"model.backbone": _BASE, "model.tune": "probe"},
    "large-probe": {"model.backbone": _LARGE, "model.tune": "probe"},
    "siglip": {"model.backbone": _SIGLIP},
    "siglip-probe": {"model.backbone": _SIGLIP, "model.tune": "probe"},
    "siglip2-probe": {"model.backbone": _SIGLIP_2, "model.tune": "probe"},
    "small-no-labels": {"model.backbone": _SMALL, "train.labels": "clean"},
    "base-no-labels": {"model.backbone": _BASE, "train.labels": "clean"},
    "siglip-no-labels": {"model.backbone": _SIGLIP, "train.labels": "clean"},
}
_COLUMNS = (
    "corpus",
    "method",
    "baseline",
    "shipped",
    "gap closed",
    "clean change",
    "decided",
    "precision",
    "candidates",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="+", metavar="RECIPE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    shared = {"data.store": options.out / "shards", "machine.cache": options.out / "cache", "wandb.mode": "disabled"}
    shared |= {"data.split.folds": options.folds} | parse_assignments(options.set)
    print(f"| {' | '.join(_COLUMNS)} |\n|{'---|' * len(_COLUMNS)}")
    for method in options.methods:
        for recipe in options.recipes:
            corpus = load_recipe(recipe)[0].name
            out = options.out / f"{corpus}-{method}-{options.folds}"
            results = fieldtune.run(recipe, overrides=METHODS[method] | shared, out=out)
            print(f"| {' | '.join([corpus, method, *_cells(results)])} |", flush=True)
    return 0


def _cells(results: Results) -> list[str]:
    decisions, change = results["decisions"], results["clean_change"]
    return [
        _all_and_boxed(results["baseline"]),
        _all_and_boxed(results["tuned"]),
        with_bounds(results["closure"]),
        percent(change["value"], signed=True) if change else "-",
        percent(decisions["automated"]["value"]) if decisions and decisions["automated"] else "-",
        with_bounds(decisions["precision"] if decisions else None),
        shipped_candidates(results),
    ]


def _all_and_boxed(figures: Figures) -> str:
    return " / ".join(percent(figure["value"]) if (figure := figures[key]) else "-" for key in ("field", "field_boxed"))


if __name__ == "__main__":
    sys.exit(main())
