"""A folder per label: `<label>/.../<image>`."""

from collections.abc import Iterator
from pathlib import Path

from data_prep.errors import UserError
from data_prep.images import find_images
from data_prep.labels import parse_label
from data_prep.records import Record, frame_labels


def read_folders(root: Path) -> Iterator[Record]:
    files = find_images(root)
    if not any("/" in file for file in files):
        raise UserError(f"The images in {root} are not in folders, so they have no labels. Put them in one per label.")
    for file in files:
        folder, inside_folder, _ = file.partition("/")
        yield Record(file, root, labels=frame_labels([parse_label(folder)] if inside_folder else []))
