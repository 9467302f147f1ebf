"""Measure each kind of work against its peer in the same run, as a ratio. It exits with 1 if a target is missed.

python -m benchmarks.speed [ROW...] --frames DIR --recipe RECIPE --zamba ENVIRONMENT
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import hardware
from benchmarks.speed.setting import NotMeasuredError, Setting

ROWS = ("preparation", "loader", "accuracy", "prediction", "runtimes", "folds", "growth", "gpu")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--frames", type=Path, help="a folder with some JPEGs of 2 to 3 megapixels")
    parser.add_argument("--recipe", type=Path, help="a recipe with real labels")
    parser.add_argument("--zamba", type=Path, help="a virtual environment that has zamba[image]")
    options, missed = parser.parse_args(), False
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        given = (path and path.absolute() for path in (options.frames, options.recipe, options.zamba))
        setting = Setting(Path(scratch), *given)
        for row in options.rows or ROWS:
            print(f"\n== {row}", flush=True)
            try:
                for figure in importlib.import_module(f"benchmarks.speed.{row}").measure(setting):
                    print(figure, flush=True)
                    missed |= figure.is_missed
            except NotMeasuredError as error:
                print(f"Not measured: {error}.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
