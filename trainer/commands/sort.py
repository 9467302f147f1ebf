"""`sort`: copies or links a season's files into a folder for each species and site."""

from collections import Counter
from pathlib import Path

import pandas as pd

from data_prep.catalogue.outputs import SORTED, record_output
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log, progress, say
from data_prep.io.file_names import safe_names
from data_prep.io.tables import read_table
from data_prep.schema.labels import PERSON
from data_prep.schema.paths import as_text, site_of
from trainer.inference.rows import picture_in
from trainer.project.sorted_folder import Placed, SortedFolder, picture_of
from trainer.project.table import files_in, open_table
from trainer.survey.frames import COLUMNS, by_label


def sort(answers: Path, images: Path, out: Path, link: bool) -> dict[str, int]:
    """Put each file under LABEL/SITE/, and return the number for each label. The originals are only ever read."""
    images, out = images.resolve(), out.resolve()
    if not images.is_dir():
        raise UserError(f"{images} is not a folder. Give the one that `predict` was given.")
    if out.is_relative_to(images) or images.is_relative_to(out):
        raise UserError(
            f"One of {out} and {images} is inside the other, so copies would mix with originals. Give another --out."
        )
    table = read_table(answers, ("file", "decision"), COLUMNS)
    with open_table(table, answers) as (rows, memory):
        folder = SortedFolder(out)
        rows = _with_pictures(_present(rows, answers, images), answers, images, folder.pictures())
        rows = by_label(rows.assign(labels=rows["labels"].mask(rows["person_in_burst"], PERSON)))
        if memory:
            record_output(memory.catalogue, SORTED, out)
        folder.arrange(_places(rows, images), images, link)
    counts = dict(Counter(rows["label"]).most_common())
    say("".join(f"{count:>9,}  {label}\n" for label, count in counts.items()) + f"Sorted into {out}")
    return counts


def _present(rows: pd.DataFrame, answers: Path, images: Path) -> pd.DataFrame:
    """Return the rows whose files are there, with each one's exact `name`."""
    rows = rows.assign(name=files_in(images, rows["file"]))
    missing = rows.loc[rows["name"] == "", "file"].unique()
    if (rows["name"] == "").all():
        raise UserError(
            f"No file of {answers} is in {images}: one should be at {images / missing[0]}. Check the folder."
        )
    if len(missing):
        log.warning(
            "%d file(s) of %s are missing, and are not sorted: %s. If they were moved, run `predict` again.",
            len(missing),
            answers,
            name_some(missing, 3),
        )
    return rows[rows["name"] != ""]


def _with_pictures(rows: pd.DataFrame, answers: Path, images: Path, already_sorted: set[str]) -> pd.DataFrame:
    """Return the rows whose files hold the pictures that the table is about."""
    stated = rows["picture"].map(picture_in)
    names = progress("Checking images", rows["name"].tolist())
    found = [
        picture if picture and picture in already_sorted else picture_of(images / name)
        for name, picture in zip(names, stated, strict=True)
    ]
    rows = rows.assign(picture=found)
    is_another = ((stated != "") & (stated != rows["picture"])) | (rows["picture"] == "")
    message = f"{is_another.sum()} file(s) in {images} cannot be read, or are other pictures than {answers} is about"
    if is_another.all():
        raise UserError(f"{message}. Give the folder that `predict` was given, or run it on this one.")
    if is_another.any():
        log.warning("%s, and are not sorted: %s.", message, name_some(rows.loc[is_another, "file"], 3))
    return rows[~is_another]


def _places(rows: pd.DataFrame, images: Path) -> list[Placed]:
    sites = [site or site_of(name, images.name) for site, name in zip(rows["site"], rows["name"], strict=True)]
    label_folders, site_folders = safe_names(rows["label"]), safe_names(sites)
    # The folders below the site stay, since names restart on each card.
    places = []
    for row, site in zip(rows.itertuples(), sites, strict=True):
        below = as_text(row.name.removeprefix(f"{site}/"))
        places.append(Placed(f"{label_folders[row.label]}/{site_folders[site]}/{below}", row.name, row.picture))
    return places
