"""Measure how many of a corpus's own boxes a detector finds.

    python -m benchmarks.detector RECIPE DETECTOR [--frames N]

A box is found if one of the detector's animals, at its usual threshold, overlaps it by an IoU of 0.5 or more.
"""

import argparse
import random
import sys
import time
from pathlib import Path

from data_prep.corpus.listing import read_sources
from data_prep.detection.detecting import Detecting, Shot
from data_prep.io.disk_cache import open_cache
from data_prep.schema.records import overlap
from trainer.models.detectors import open_detector
from trainer.runs.locating import load_recipe
from trainer.stages.preparation import corpus_plan

_LEAST_OVERLAP = 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("detector", metavar="DETECTOR")
    parser.add_argument("--frames", type=int, default=500, metavar="N")
    options = parser.parse_args()
    listings = read_sources(corpus_plan(load_recipe(options.recipe)[0], Path()))
    boxed = [record for listing in listings for record in listing.records if record.boxes]
    frames = random.Random(0).sample(boxed, min(options.frames, len(boxed)))
    start, images = time.perf_counter(), [[Shot(frame.path, [frame.name])] for frame in frames]
    with open_cache(None) as cache:
        results = list(Detecting(open_detector(options.detector), cache, lambda _, files: files).detect(images, None))
    seconds = (time.perf_counter() - start) / len(frames)
    found = [
        any(overlap(box.rect, theirs.rect) >= _LEAST_OVERLAP for theirs in result.boxes)
        for frame, result in zip(frames, results, strict=True)
        for box in frame.boxes
    ]
    print(f"Found {sum(found)} of {len(found)} boxes in {len(frames)} frames, in {seconds:.2f} s a frame.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
