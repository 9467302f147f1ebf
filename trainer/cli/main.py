"""Parse the command line."""

import argparse
import os
import sys
import threading
from collections.abc import Callable, Sequence

from trainer.api import COMPARISON
from trainer.cli import commands
from trainer.inference.options import add_job_arguments
from trainer.runtime.exit_status import STOPPED, exit_status


def entry() -> None:
    """Run the command line, and exit with its status."""
    if (status := main()) == STOPPED:
        # All is saved. A library that is waiting for its server must not keep a pre-empted machine from stopping.
        deadline = threading.Timer(3, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = build_parser().parse_args(arguments)
    return exit_status(lambda: options.command(options))


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command and flag."""
    parser = argparse.ArgumentParser(
        prog="fieldtune",
        description="Fine-tune a species classifier for camera traps, and measure the gap it closed at unseen sites.",
        epilog="Start with `fieldtune run demo`.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        # Without abbreviations, a flag added later cannot break a script.
        sub = choices.add_parser(name, help=action.__doc__, description=action.__doc__, allow_abbrev=False)
        sub.set_defaults(command=action)
        return sub

    def recipe_command(name: str, action: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        sub = command(name, action)
        sub.add_argument(
            "recipe", metavar="RECIPE", help="a YAML file, a built-in recipe's name, or a run's folder or URL"
        )
        sub.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key, as in train.epochs=3"
        )
        sub.add_argument("--out", metavar="DIR", help="the run's folder or URL (default: checkpoints/<name>)")
        return sub

    run = recipe_command("run", commands.run)
    run.add_argument("--dry-run", action="store_true", help="only show the split, the disk needed and the time")
    recipe_command("prepare", commands.prepare)
    recipe_command("train", commands.train)
    recipe_command("evaluate", commands.evaluate)

    recipe_command("preview", commands.preview)
    recipe_command("ablate", commands.ablate).add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="STEP",
        help="save a run: probe, boxed, stretch, align, tuning, camera or other-cameras",
    )

    probe = recipe_command("probe", commands.probe)
    probe.add_argument("--backbone", action="extend", nargs="+", default=[], metavar="B", help="as in model.backbone")
    probe.add_argument("--seeds", type=int, default=5, metavar="N", help="draws of the folds and the shots (5)")
    recipe_command("trial", commands.trial).add_argument("keys", nargs="*", metavar="KEY=VALUE", help="as for --set")

    compare = command("compare", commands.compare)
    compare.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder or URL; the first is the reference")
    compare.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in wandb.mode=disabled")
    compare.add_argument("--out", metavar="DIR", default=COMPARISON, help=f"where to write (default: {COMPARISON})")
    compare.add_argument("--json", action="store_true", help="print JSON")

    predict = command("predict", commands.predict)
    predict.add_argument("model", metavar="MODEL", help="a run's folder or URL, its model/ folder, or a bundle")
    add_job_arguments(predict)
    predict.add_argument(
        "--detector", metavar="NAME", help="megadetector, onnx:FILE, transformers:NAME or none (default: the run's)"
    )
    export = command("export", commands.export)
    export.add_argument("run", metavar="RUN", help="a finished run's folder or URL")
    export.add_argument("--out", metavar="DIR", required=True, help="the bundle's folder, or a .zip file")
    export.add_argument("--detector", metavar="NAME", help="megadetector, onnx:FILE or none (default: the run's)")
    for sub in (predict, export):
        sub.add_argument("--precision", type=float, metavar="P", help="fit the thresholds for this, not the run's own")

    review = command("review", commands.review)
    review.add_argument("run", metavar="RUN", help="a finished run's folder")
    review.add_argument("images", metavar="IMAGES", nargs="?", help="a season's folder (default: the run's own frames)")
    review.add_argument("--answers", metavar="FILE", help="the CSV file that `predict` wrote for that season")
    review.add_argument("--list", type=int, metavar="N", help="no page: write the next N bursts to --out")
    review.add_argument("--out", metavar="FILE", help="the CSV file for --list")
    review.add_argument(
        "--queue", metavar="NAME", help="for --list: teach, score, check or people; a season has doubtful and audit"
    )
    review.add_argument(
        "--import", dest="import_", metavar="FILE", help="no page: save the labels of a table with file and label"
    )
    review.add_argument("--reviewer", metavar="NAME", help="who answers (default: your user name)")
    review.add_argument("--port", type=int, default=0, metavar="N", help="the page's port (default: any free one)")
    review.add_argument("--no-browser", dest="browser", action="store_false", help="only print the page's address")

    summarise = command("summarise", commands.summarise)
    add = summarise.add_argument
    add("answers", metavar="ANSWERS", help="CSV with file, site, time and decision, as `predict` writes it")
    add("--out", metavar="DIR", required=True, help="the folder for the tables")
    add("--deployments", metavar="FILE", help="a table with site, start and end, or Camtrap DP's")
    add("--gap-minutes", type=float, default=30, metavar="M", help="a longer pause ends an event (30)")
    add("--occasion-days", type=int, default=7, metavar="D", help="the length of an occasion in the histories (7)")
    add(
        "--independence", default="lastRecord", metavar="RULE", help="lastRecord (the default) or lastIndependentRecord"
    )
    add("--taxonomy", metavar="FILE", help="a taxonomy, or a run's folder, for Camtrap DP's scientific names")
    add("--utc-offset", type=float, metavar="HOURS", help="of the cameras' clocks, for Camtrap DP")
    add("--day-first", action=argparse.BooleanOptionalAction, help="whether 03/05/2024 is in May (default: inferred)")
    sort = command("sort", commands.sort)
    sort.add_argument("answers", metavar="ANSWERS", help="the CSV file that `predict` wrote")
    sort.add_argument("images", metavar="IMAGES", help="the folder that it was given")
    sort.add_argument("--out", metavar="DIR", required=True, help="the folder to sort into")
    sort.add_argument("--link", action="store_true", help="make symbolic links, which take no room, in place of copies")

    score = command("score", commands.score)
    score.add_argument("predictions", metavar="PREDICTIONS", help="CSV with file, domain, site, label and prediction")
    score.add_argument("--baseline", metavar="PREDICTIONS", help="another model's table of the same images")
    score.add_argument(
        "--min-images", type=int, default=10, metavar="N", help="field images that a gap class needs (10)"
    )
    score.add_argument("--min-sites", type=int, default=3, metavar="N", help="sites that a gap class needs (3)")
    score.add_argument("--taxonomy", metavar="FILE", help="to score at each rank too")
    score.add_argument("--json", action="store_true", help="print JSON")

    def labels_command(name: str, action: Callable[[argparse.Namespace], None], what: str) -> argparse.ArgumentParser:
        sub = command(name, action)
        sub.add_argument("labels", metavar="LABELS", help=what)
        example = "set a key of the source or the recipe, as in images=frames or columns.label=Species"
        sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=example)
        return sub

    init = labels_command("init", commands.init, "an export, a labels file, a folder per label, or a folder of cards")
    init.add_argument("--species", metavar="FILE", help="the region's species, one on each line; they need no labels")
    init.add_argument("--out", metavar="FILE", default="recipe.yaml", help="recipe.yaml by default; - prints it")
    inspect = labels_command("inspect", commands.inspect, "an export, a labels file, a folder per label, or a recipe")
    inspect.add_argument("--json", action="store_true", help="print JSON")

    command("recipes", commands.recipes).add_argument("name", metavar="NAME", nargs="?")
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"fieldtune {version('fieldtune')}")
        parser.exit()
