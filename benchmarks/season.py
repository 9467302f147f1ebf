"""What a season of many frames costs: the memory of each command, and the time of a page and of an answer.

    python -m benchmarks.season RUN --out FOLDER [--frames N]

RUN is any finished run with a small model, and is copied. The frames are small and made up, in bursts of three.
"""

import argparse
import json
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import requests
from PIL import Image

from benchmarks.measuring import cost_of, hardware

_COMMAND = [sys.executable, "-m", "fieldtune"]
_AT_A_SITE, _ANSWERS, _A_PERSON_IN = 2000, 20, 30
_PAGES, _SECONDS_TO_ANSWER, _SPECIES = 5, 0.5, ("fox", "frog", "jay")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="its frames are used again")
    parser.add_argument("--frames", type=int, default=200_000)
    options = parser.parse_args()
    season, home = options.out.absolute() / f"season-{options.frames}", options.out / "work"
    if not (detections := season.with_suffix(".json")).exists():
        detections.write_text(json.dumps({"images": list(_drawn(season, options.frames))}))
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(options.run, home / "run")

    print(f"{options.frames:,} frames on {hardware()}")
    cost = cost_of([*_COMMAND, "predict", "run", season, "--detections", detections, "--out", "answers.csv"], home)
    print(f"predict: {cost.seconds:.0f} s, {cost.peak_mb:.0f} MB", flush=True)
    with _page(home, season) as address:
        for what, seconds in _timed_requests(address).items():
            print(f"{what}: a median of {statistics.median(seconds):.3f} s, at most {max(seconds):.3f}", flush=True)
    cost = cost_of([*_COMMAND, "summarise", "answers.csv", "--out", "tables"], home)
    print(f"summarise: {cost.seconds:.0f} s, {cost.peak_mb:.0f} MB")
    return 0


def _drawn(season: Path, count: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    for number in range(count):
        site, place = divmod(number, _AT_A_SITE)
        path = season / f"site {site}/DCIM/100RECNX/IMG_{place:04d}.JPG"
        path.parent.mkdir(parents=True, exist_ok=True)
        exif, taken = Image.Exif(), datetime(2025, 1, 1) + timedelta(hours=place // 3, seconds=place % 3)
        exif.get_ifd(0x8769)[0x9003] = f"{taken:%Y:%m:%d %H:%M:%S}"
        Image.fromarray(rng.integers(0, 255, (48, 64, 3), np.uint8)).save(path, exif=exif)
        box = {"category": "1" if number % _A_PERSON_IN else "2", "conf": 0.9}
        rect = rng.uniform(0.1, 0.5, 4).round(3).tolist()
        yield {"file": path.relative_to(season).as_posix(), "detections": [box | {"bbox": rect}]}


@contextmanager
def _page(home: Path, season: Path) -> Iterator[str]:
    start, command = time.perf_counter(), [*_COMMAND, "review", "run", str(season), "--answers", "answers.csv"]

    def heed_ctrl_c() -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*command, "--no-browser"], cwd=home, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        assert process.stdout
        address = process.stdout.readline().split()[-1]
        print(f"review opens in {time.perf_counter() - start:.0f} s", flush=True)
        try:
            yield address
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()


def _timed_requests(address: str) -> dict[str, list[float]]:
    client, seconds = requests.Session(), dict[str, list[float]]()
    client.trust_env = False

    def call(what: str, path: str, body: object = None) -> Any:
        start = time.perf_counter()
        reply = client.request("POST" if body else "GET", address + path, json=body)
        seconds.setdefault(what, []).append(time.perf_counter() - start)
        reply.raise_for_status()
        return reply.json()

    for _ in range(_PAGES):
        for card in call("a page of Next", "api/page")["cards"]:
            said = {"burst": card["id"], "names": [_SPECIES[int(card["id"], 16) % 3]], "seen": ""}
            call("an answer in Next", "api/answers", {"queue": "next", "answers": [said]})
            time.sleep(_SECONDS_TO_ANSWER)
        call("a page of Browse", "api/page?queue=browse&species=fox&most=99")
        call("similar bursts", f"api/page?queue=browse&like={card['id']}")
    for name in ("fox", "person"):
        for _ in range(_ANSWERS):
            call("a page of Doubtful", "api/page?queue=doubtful")
            card = call("a page of Audit", "api/page?queue=audit")["cards"][0]
            said = {"burst": card["id"], "names": [name], "seen": ""}
            call(f"the answer {name}", "api/answers", {"queue": "audit", "answers": [said]})
    return seconds


if __name__ == "__main__":
    sys.exit(main())
