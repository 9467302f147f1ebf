"""Times a season through the public commands, against a loop that detects every frame and classifies every box.

    python -m benchmarks.overnight CARDS DETECTOR --out DIR

CARDS is a folder as `benchmarks.finishing` takes it. Both sides load their models, but neither starts Python.
"""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import fieldtune
from benchmarks.finishing import finish
from benchmarks.measuring import hardware
from benchmarks.speed.preparation import plain_crop
from data_prep.imaging.images import open_image
from data_prep.schema.labels import BLANK, UNKNOWN
from trainer.inference.decisions import blank_among
from trainer.inference.pooling import NO_GROUP, Views, pool
from trainer.models.detectors import open_detector
from trainer.models.saved import load_model

_BATCH = 8
_Boxes = dict[str, list[dict[str, Any]]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("season", type=Path, metavar="CARDS")
    parser.add_argument("detector", metavar="DETECTOR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    options = parser.parse_args()
    season, out, seconds = options.season.absolute(), options.out.absolute(), dict[str, float]()
    cards, run = season / "cards", out / "run"
    out.mkdir(parents=True)

    @contextmanager
    def timing(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - start
        print(f"{name}: {seconds[name]:.0f} s", flush=True)

    print(hardware())
    with timing("run"):
        keys = {"detector": options.detector, "machine.accelerator": "cpu", "wandb.mode": "disabled"}
        fieldtune.init(cards, species=season / "species.txt", overrides=keys, out=out / "recipe.yaml")
        fieldtune.run(out / "recipe.yaml", out=run)
    with timing("review and tables"):
        outcome = finish(season, out, is_a_later_season=False)
        fieldtune.summarise(out / f"{season.name}.csv", out=out / "tables")
    with timing("a model from the answers"):
        fieldtune.run(run)
    with timing("predict on seen cards"):
        fieldtune.predict(run, cards, out=out / "seen.csv")

    truth = pd.read_csv(season / "truth.csv", index_col="file")["label"]
    with timing("the loop's detector"):
        boxes = _every_frames_boxes(options.detector, cards, list(truth.index))
    with timing("the loop's classifier"):
        species_in = _classifier_of_every_box(run / "model", cards, boxes)
    images = [{"file": file, "detections": own} for file, own in boxes.items()]
    (out / "boxes.json").write_text(json.dumps({"images": images}))
    alone = shutil.copytree(run / "model", out / "alone" / "copy")  # outside its run, it knows no feature or answer
    with timing("predict on new bursts"):
        rows = fieldtune.predict(alone, cards, detections=out / "boxes.json", out=out / "new.csv")

    loop = seconds["the loop's detector"] + seconds["the loop's classifier"]
    classifying = seconds["the loop's classifier"]
    print(f"new bursts, over the loop's classifier: {classifying / seconds['predict on new bursts']:.2f} (target 2.5)")
    print(f"cards to tables, over the loop: {loop / (seconds['run'] + seconds['review and tables']):.2f} (target 2)")
    print(f"seen cards, over the loop: {loop / seconds['predict on seen cards']:.1f} (target 20)")
    print(f"cards to tables: {outcome}")
    _compare_bursts(rows, truth, species_in)
    _compare_boxes(pd.read_csv(out / "seen.csv"), truth, boxes)
    files = {file.stat().st_ino: file.stat().st_size for file in run.rglob("*") if file.is_file()}
    print(f"the run's folder: {sum(files.values()) / 1e6:.0f} MB")
    return 0


def _every_frames_boxes(name: str, cards: Path, files: list[str]) -> _Boxes:
    detector = open_detector(name)
    found = {file: detector.detect([open_image(cards / file)])[0] for file in files}
    return {file: [box for box in own if box["conf"] >= detector.usual_threshold] for file, own in found.items()}


@torch.inference_mode()
def _classifier_of_every_box(model: Path, cards: Path, boxes: _Boxes) -> Callable[[list[str]], set[str]]:
    """Classify every box, and return a function that pools some files' boxes as a burst's are."""
    saved, every = load_model(model), [(file, box) for file, own in boxes.items() for box in own]
    classifier, parts = saved.classifier, []
    views = (plain_crop(cards / file, box["bbox"], classifier.encoder.preprocessing.size) for file, box in every)
    while batch := list(islice(views, _BATCH)):
        parts.append(classifier(torch.from_numpy(np.stack(list(map(np.asarray, batch))))).numpy())
    logits, classes = np.concatenate(parts), classifier.head.classes

    def species_in(files: list[str]) -> set[str]:
        rows = [row for row, (file, _) in enumerate(every) if file in files]
        frames = pd.factorize(pd.Series([every[row][0] for row in rows]))[0]
        confidences, is_boxed = np.array([every[row][1]["conf"] for row in rows]), np.ones(len(rows), bool)
        burst = Views(logits[rows], frames, confidences, is_boxed, ~is_boxed)
        pooled = pool(burst, saved.rules.temperature, blank_among(classes))
        return {classes[number] for number in pooled.species if number != NO_GROUP}

    return species_in


def _compare_bursts(rows: pd.DataFrame, truth: pd.Series, species_in: Callable[[list[str]], set[str]]) -> None:
    ours, theirs, bursts = 0, 0, rows[rows["boxed"]].groupby("burst")
    for _, burst in bursts:
        true = set(truth[burst["file"]]) - {BLANK, UNKNOWN}
        ours += set(burst["prediction"]) - {BLANK} == true
        theirs += species_in(list(burst["file"])) == true
    print(f"of {len(bursts)} bursts with a box, predict names {ours} rightly, and the loop {theirs}")


def _compare_boxes(rows: pd.DataFrame, truth: pd.Series, boxes: _Boxes) -> None:
    rows = rows.assign(label=rows["file"].map(truth), has_a_box=[bool(boxes[file]) for file in rows["file"]])
    events = rows[rows["label"] != BLANK].groupby(["burst", "label"])[["has_a_box", "boxed"]].any()
    people = rows[rows["label"] == "person"]
    lost_events, lost_people = ((own["has_a_box"] & ~own["boxed"]).sum() for own in (events, people))
    print(f"skipping the detector lost {lost_events} species of a burst, and the box of {lost_people} frames of people")


if __name__ == "__main__":
    sys.exit(main())
