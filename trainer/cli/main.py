"""Parse the command line, and turn what happens into an exit status."""

import argparse
import errno
import io
import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence

from data_prep.errors import UserError
from trainer.api import COMPARISON
from trainer.cli import commands
from trainer.stopping import on_stop_signal, stop

MISTAKE, STOPPED = 2, 143
_REMEDIES = {
    errno.ENOSPC: "Free some space and run the same command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the same command again; finished work is kept.",
    errno.EACCES: "Check its permissions, or choose another place.",
    errno.EROFS: "Choose a place that can be written to.",
    errno.ENOTDIR: "Part of that path is a file; choose another place.",
    errno.EEXIST: "Part of that path is a file; choose another place.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
}


def entry() -> None:
    if (status := main()) == STOPPED:
        # All is saved. A library that is waiting for its server must not keep a pre-empted machine from stopping.
        deadline = threading.Timer(3, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the console cannot show must not lose the results
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("fieldtune"), logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with on_stop_signal(stop):
            options.command(options)
    except UserError as error:
        log.error("%s", error)
        return MISTAKE
    except KeyboardInterrupt:
        log.info("Stopped. Run the same command again to carry on.")
        return STOPPED
    except BrokenPipeError:  # as in `fieldtune inspect labels.json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        if error.errno not in _REMEDIES:
            raise
        log.error("%s: %s. %s", error.filename or "Cannot write", error.strerror, _REMEDIES[error.errno])
        return MISTAKE
    finally:
        log.removeHandler(handler)
    return 0


def build_parser() -> argparse.ArgumentParser:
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
        help="save a run: probe, boxed, stretch, align, tuning or camera",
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
    predict.add_argument("model", metavar="MODEL", help="a run's folder, or its model/ folder")
    predict.add_argument("images", metavar="IMAGES", help="a folder, searched at any depth")
    predict.add_argument("--detections", metavar="FILE", help="MegaDetector or SpeciesNet JSON, or COCO with boxes")
    predict.add_argument(
        "--detection-threshold", type=float, metavar="P", help="ignore less confident boxes (default: the detector's)"
    )
    predict.add_argument("--out", metavar="FILE", required=True, help="the CSV file to write")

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

    init = labels_command("init", commands.init, "an export, a labels file, or a folder per label")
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


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()
