"""Time `fieldtune score` on two tables of a million rows, with every column that a run writes.

    python -m benchmarks.scoring

The answers are made up: 100 classes, 2,000 sites, and a tenth of the rows clean photos.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

MOST_SECONDS = 60


def write_tables(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    is_field, label = rng.random(rows) < 0.9, (100 * rng.random(rows) ** 3).astype(int)
    names, numbers = np.array([f"species {number}" for number in range(100)]), pd.Series(np.arange(rows))
    table = pd.DataFrame(
        {
            "source": np.where(is_field, "field-" + rng.integers(1, 7, rows).astype(str), "clean-1"),
            "file": "frames/IMG_" + numbers.astype(str) + ".JPG",
            "domain": np.where(is_field, "field", "clean"),
            "site": np.where(is_field, rng.integers(2000, size=rows).astype(str), ""),
            "label": names[label],
            "sequence": numbers // 3,
            "observation": np.where(is_field, "", numbers.astype(str)),
            "time": pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rng.integers(10**7, size=rows), "s"),
            "box_origin": "detector",
            "size_px": rng.integers(20, 900, rows),
        }
        | {name: rng.random(rows) < share for name, share in (("night", 0.5), ("boxed", 0.9), ("truncated", 0.2))}
        | {name: rng.random(rows).round(6) for name in ("confidence", "sharpness", "exposure", "contrast")}
    )
    for name, accuracy in (("baseline", 0.6), ("tuned", 0.8)):
        is_right = rng.random(rows) < np.where(is_field, accuracy, 0.95)
        answers = names[np.where(is_right, label, rng.integers(100, size=rows))]
        table.assign(prediction=answers).to_csv(folder / f"{name}.csv", index=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10**6)
    rows, seconds = parser.parse_args().rows, []
    with tempfile.TemporaryDirectory() as folder:
        write_tables(Path(folder), rows)
        for name, more in (("one table", []), ("with a baseline", ["--baseline", "baseline.csv"])):
            start = time.perf_counter()
            command = [sys.executable, "-m", "fieldtune", "score", "tuned.csv", "--json", *more]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
            print(f"{rows:,} rows, {name}: {seconds[-1]:.0f} s", flush=True)
    return int(max(seconds) > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
