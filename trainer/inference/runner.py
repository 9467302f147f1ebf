"""The command line of a bundle's run.py."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args, get_type_hints

from data_prep.common.progress import log
from data_prep.detection.detector_files import parse_detections
from data_prep.io.text import read_json
from trainer.inference.bundle import bundled_detector, load_bundle
from trainer.inference.job import Job, run_job
from trainer.runtime.exit_status import exit_status

FLAGS = "flags.json"
"""What `fieldtune predict` says of each flag. A bundle has no library with which to read its docstring."""
_SECONDS_BETWEEN_REPORTS = 15


def main(bundle: Path) -> int:
    """Classify a folder with this bundle, and return the exit status."""
    parser = argparse.ArgumentParser(description="Name the animals in a folder of images.", allow_abbrev=False)
    helps, types = json.loads((bundle / "runtime" / FLAGS).read_bytes()), get_type_hints(Job)
    parser.add_argument("images", type=Path, help=helps["images"])
    parser.add_argument("--out", dest="outs", type=Path, action="append", required=True, help=helps["out"])
    for name in [name for name in helps if name in {*types, "weights"} - {"images", "detector"}]:
        kinds = get_args(types.get(name)) or [types.get(name, str)]
        parser.add_argument(f"--{name.replace('_', '-')}", type=kinds[0], help=helps[name])
    options = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    weights = options.pop("weights", None)

    def run() -> None:
        summary = run_job(
            Job(**options),
            lambda: load_bundle(bundle, weights),
            lambda path, threshold: parse_detections(read_json(path), path, threshold),
            _progress,
            None if "detections" in options else bundled_detector(bundle),
        )
        print(summary)

    return exit_status(run)


def _progress(description: str, files: Sequence[str]) -> Iterator[str]:
    reported_at = time.monotonic()
    for done, file in enumerate(files):
        if not done or time.monotonic() - reported_at > _SECONDS_BETWEEN_REPORTS:
            log.info("%s: %d of %d", description, done, len(files))
            reported_at = time.monotonic()
        yield file
