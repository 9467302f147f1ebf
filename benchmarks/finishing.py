"""How many answers finish a set of cards, through the public commands, with the true labels as the answers.

    python -m benchmarks.finishing CARDS... --out DIR [--seeds N] [--halves] [--set KEY=VALUE]

Each of CARDS is a folder with cards/, detections.json, species.txt and truth.csv, which has the columns file and label.
Or it is the recipe of a labelled corpus, whose boxed frames are laid out so. With --halves, the later half of the first
one's cameras is also finished, both after the earlier half and from a cold start. The features are kept in DIR.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import fieldtune
from data_prep.io.tables import flags
from data_prep.schema.labels import BLANK, SEPARATOR, is_animal
from trainer.config.recipe_files import parse_assignments
from trainer.config.section import Keys
from trainer.runs.locating import load_recipe
from trainer.runs.run_folder import RunFolder
from trainer.stages.preparation import read_corpus

_ASKED_AT_ONCE = 12


class Outcome(NamedTuple):
    """What finishing some cards took, in bursts."""

    bursts: int
    answered: int
    """Each question counts, and so does each burst with people that is left undecided."""
    decided: int
    right: int
    """Those of the decided in which exactly the true species were named."""
    species_missed: int


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path, metavar="CARDS")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--halves", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    out = options.out.absolute()
    keys = {"machine.accelerator": "cpu", "machine.cache": out / "cache", "wandb.mode": "disabled"}
    keys |= parse_assignments(options.set)
    sets = [given.absolute() if given.is_dir() else _laid_out(given, out) for given in options.sets]

    outcomes: list[dict[str, Any]] = []
    for seed in range(options.seeds):
        seeded = keys | {"data.split.seed": seed, "train.seed": seed}
        found = {cards.name: _from_a_cold_start(cards, out / f"{cards.name}-{seed}", seeded) for cards in sets}
        if options.halves:
            found |= _later_half(sets[0], out, seed, seeded)
        outcomes += [{"cards": name, "seed": seed, **outcome._asdict()} for name, outcome in found.items()]
        pd.DataFrame(outcomes).to_csv(out / "outcomes.csv", index=False)

    print("| cards | bursts | answered | share (%) | each seed | decisions right (%) | species missed |")
    for name, rows in pd.DataFrame(outcomes).groupby("cards", sort=False):
        mean, each = rows.mean(numeric_only=True), ", ".join(map(str, rows["answered"]))
        share, right = 100 * mean["answered"] / mean["bursts"], 100 * (rows["right"] / rows["decided"]).mean()
        missed = rows["species_missed"].sum()
        cells = [name, f"{mean['bursts']:.0f}", f"{mean['answered']:.0f}", f"{share:.1f}", each, f"{right:.1f}", missed]
        print(f"| {' | '.join(map(str, cells))} |")
    return 0


def _from_a_cold_start(cards: Path, home: Path, keys: Keys) -> Outcome:
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    overrides = keys | {"detections": str(cards / "detections.json")}
    fieldtune.init(cards / "cards", species=cards / "species.txt", overrides=overrides, out=home / "recipe.yaml")
    fieldtune.run(home / "recipe.yaml", out=home / "run")
    return finish(cards, home, is_a_later_season=False)


def _later_half(cards: Path, out: Path, seed: int, keys: Keys) -> dict[str, Outcome]:
    cameras = sorted(path.name for path in (cards / "cards").iterdir())
    middle = len(cameras) // 2
    earlier, later = _part(cards, cameras[:middle], out / "earlier"), _part(cards, cameras[middle:], out / "later")
    home = out / f"earlier-{seed}"
    _from_a_cold_start(earlier, home, keys)
    fieldtune.run(home / "run")
    return {
        "the later half, after the earlier": finish(later, home, is_a_later_season=True),
        "the later half, from a cold start": _from_a_cold_start(later, out / f"later-{seed}", keys),
    }


def finish(cards: Path, home: Path, is_a_later_season: bool) -> Outcome:
    """Answer what `review` asks until it lists nothing, and score the table that `predict` then writes."""
    run, asked, table = home / "run", home / "asked.csv", home / f"{cards.name}.csv"

    def predict() -> pd.DataFrame:
        boxes = cards / "detections.json" if is_a_later_season else None
        fieldtune.predict(run, cards / "cards", detections=boxes, out=table)
        rows = _read(table).merge(_read(cards / "truth.csv")[["file", "label"]], on="file").set_index("file")
        return rows.assign(burst=rows["site"] + "/" + rows["burst"].where(rows["burst"] != "", rows.index))

    frames, answered = predict(), 0
    season: dict[str, Any] = {"images": cards / "cards", "answers": table} if is_a_later_season else {}
    fieldtune.review(run, list=_ASKED_AT_ONCE, out=asked, **season)
    while len(questions := _read(asked)):
        labels = [_true_answer(frames, row.file, int(row.frames)) for row in questions.itertuples()]
        questions.assign(label=labels).to_csv(asked, index=False)
        answered += len(questions)
        fieldtune.review(run, import_=asked, list=_ASKED_AT_ONCE, out=asked, **season)
    return _scored(predict(), answered)


def _true_answer(frames: pd.DataFrame, file: str, count: int) -> str:
    """Return what a person would say of a burst, or of some frames that are asked about apart from it."""
    burst = frames[frames["burst"] == frames.loc[file, "burst"]]
    is_apart = count < len(burst) and (count == 1 or frames.loc[file, "label"] != BLANK)
    return SEPARATOR.join(_names([frames.loc[file, "label"]] if is_apart else burst["label"])) or BLANK


def _scored(frames: pd.DataFrame, answered: int) -> Outcome:
    decided, right, found = 0, 0, set[str]()
    for _, burst in frames.groupby("burst"):
        named, true = _names(burst["all_decisions"]), _names(burst["label"])
        found |= set(named) & set(true)
        if flags(burst["needs_review"]).any():
            answered += 1
        elif not flags(burst["reviewed"]).any():
            decided += 1
            right += named == true
    missed = set(filter(is_animal, _names(frames["label"]))) - found
    return Outcome(frames["burst"].nunique(), answered, decided, right, len(missed))


def _names(cells: Iterable[str]) -> list[str]:
    return sorted({name for cell in cells for name in cell.split(SEPARATOR)} - {BLANK})


def _laid_out(recipe: Path, out: Path) -> Path:
    """Copy a corpus's boxed frames into a folder for each site, without their labels."""
    loaded = load_recipe(recipe)[0]
    home, images, truth = out / loaded.name, [], {}
    for record in read_corpus(loaded, RunFolder(out / f"{loaded.name}-reading")).records:
        if record.domain == "field" and record.boxes and record.labels:
            file = f"site {record.site}/{record.content}{record.path.suffix}"
            _copy(record.path, home / "cards" / file)
            boxes = [{"category": "1", "conf": box.confidence or 1.0, "bbox": box.rect} for box in record.boxes]
            images.append({"file": file, "detections": boxes})
            truth[file] = SEPARATOR.join(record.labels)
    _describe(home, images, truth, "\n".join(filter(is_animal, _names(truth.values()))))
    return home


def _part(cards: Path, cameras: Collection[str], home: Path) -> Path:
    truth = {
        row.file: row.label for row in _read(cards / "truth.csv").itertuples() if row.file.split("/")[0] in cameras
    }
    for file in truth:
        _copy(cards / "cards" / file, home / "cards" / file)
    images = [
        image for image in json.loads((cards / "detections.json").read_text())["images"] if image["file"] in truth
    ]
    _describe(home, images, truth, (cards / "species.txt").read_text())
    return home


def _describe(home: Path, images: list[dict[str, Any]], truth: Mapping[str, str], species: str) -> None:
    (home / "detections.json").write_text(json.dumps({"images": images}))
    (home / "species.txt").write_text(species)
    pd.DataFrame({"file": list(truth), "label": list(truth.values())}).to_csv(home / "truth.csv", index=False)


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


if __name__ == "__main__":
    sys.exit(main())
