"""Time and peak memory of reading and splitting 100,000 records and ten times as many.

    python -m benchmarks.scale

The corpus is made up: 2,000 sites, 100 classes with a long tail, bursts of three, and a box on half of the images.
Each measurement is a fresh process. No image is opened.
"""

import argparse
import csv
import json
import random
import resource
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from data_prep.corpus.listing import CorpusPlan, list_corpus, read_sources
from data_prep.corpus.splits import SplitPlan, split_records
from data_prep.sources.source import Source

MOST_SECONDS, MOST_GB, MOST_RATIO = 120, 2.0, 12


def frames(count: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    for burst in range(-(-count // 3)):
        site, label = rng.randrange(2000), int(100 * rng.random() ** 3)
        start = datetime(2020, 1, 1) + timedelta(seconds=rng.randrange(10**8))
        for number in range(3 * burst, min(3 * burst + 3, count)):
            yield {
                "id": str(uuid.UUID(int=rng.getrandbits(128))),
                "file_name": f"season {start.year}/site {site}/IMG_{number:07d}.JPG",
                "location": site,
                "seq_id": f"burst {burst}",
                "datetime": str(start + timedelta(seconds=number % 3)),
                "width": 2048,
                "height": 1536,
                "label": label,
            }


def write_coco(path: Path, count: int) -> None:
    with path.open("w") as file:
        categories = [{"id": number, "name": f"species {number}"} for number in range(100)]
        file.write(f'{{"categories": {json.dumps(categories)}, "images": [')
        for number, frame in enumerate(frames(count)):
            file.write("," * bool(number) + json.dumps({key: frame[key] for key in frame if key != "label"}))
        file.write('], "annotations": [')
        for number, frame in enumerate(frames(count)):
            annotation = {"id": number, "image_id": frame["id"], "category_id": frame["label"]}
            box = {"bbox": [number % 1000 + 0.5, 300.5, 400.25, 350.25]} if number % 2 else {}
            file.write("," * bool(number) + json.dumps(annotation | box))
        file.write("]}")


def write_table(path: Path, count: int) -> None:
    """Without sequences, so that the bursts have to be found."""
    with path.open("w", newline="") as file:
        rows = ((f["file_name"], f["location"], f["datetime"], f"species {f['label']}") for f in frames(count))
        csv.writer(file).writerow(["file", "site", "datetime", "species"])
        csv.writer(file).writerows(rows)


def read_and_split(path: Path) -> tuple[float, float]:
    """Seconds, and peak GB."""
    start, plan = time.perf_counter(), CorpusPlan([Source(path)])
    split_records(list_corpus(plan, read_sources(plan), path.parent).records, SplitPlan())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak / 1e9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=10**6, help="the larger size")
    records, missed = parser.parse_args().records, False
    for name, write in (("labels.json", write_coco), ("labels.csv", write_table)):
        figures = []
        for count in (records // 10, records):
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                write(Path(folder, name), count)
                figures.append(fresh.submit(read_and_split, Path(folder, name)).result())
            print(f"{name:<12}{count:>10,} records{figures[-1][0]:>7.1f} s{figures[-1][1]:>6.2f} GB", flush=True)
        (small, _), (seconds, gb) = figures
        print(f"{name:<12}ten times the records take {seconds / small:.1f} times as long")
        missed |= seconds > MOST_SECONDS or gb > MOST_GB or seconds / small > MOST_RATIO
    print(f"Target ({MOST_SECONDS} s, {MOST_GB} GB, {MOST_RATIO} times): {'missed' if missed else 'met'}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
