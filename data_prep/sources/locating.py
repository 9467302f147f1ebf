"""Find a labels file's images, though its paths may have been written on another machine."""

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from data_prep.io.user_files import is_file, is_folder
from data_prep.schema.records import Record
from data_prep.sources.moved_images import found_elsewhere
from data_prep.sources.source import Source

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_FILES_TRIED = 60
_MOST_FOLDERS_DROPPED = 8


def located(records: list[Record], source: Source, layouts: Sequence[Callable[[Record], str]] = ()) -> list[Record]:
    """Set each record's `root`, which a reader leaves at the labels' folder, or its `url`.

    `layouts` give other paths that an image may have been saved under. They are tried if its own leads nowhere.
    """
    if not records:
        return records
    home = records[0].root
    roots = [source.images] if source.images else [home, home / "images"]
    layouts = [*layouts, partial(_with_suffix, str.upper), partial(_with_suffix, str.lower)]
    if all(_ABSOLUTE.match(record.file) for record in records):
        layouts += [partial(_without_folders, count) for count in range(1, _MOST_FOLDERS_DROPPED)]
        if prefix := _absolute_prefix([record.file for record in records]):
            records = [record._replace(file=record.file.removeprefix(prefix)) for record in records]
            folders = prefix.split("/")
            moved = [root.joinpath(*folders[start:]) for root in roots for start in range(1, len(folders))]
            roots = moved if source.images else [Path(prefix), *moved]
    if source.base_url:
        address, mark, query = source.base_url.partition("?")  # a signed address keeps its query at the end
        return [
            record if record.url else record._replace(url=f"{address.rstrip('/')}/{quote(record.file)}{mark}{query}")
            for record in records
        ]

    # An image that is known only by its address is looked for on disk only if the recipe says where.
    local = [record for record in records if source.images or record.url != record.file]
    tried = local[:: len(local) // _FILES_TRIED + 1]
    options = [(root, layout) for layout in (None, *layouts) for root in roots]

    def found(option: tuple[Path, Callable[[Record], str] | None]) -> int:
        root, layout = option
        files = [layout(record) if layout else record.file for record in tried]
        return sum(is_file(root / file) for file in set(files))

    root, layout = best = max(options, key=found)
    if not found(best):
        root = source.images or (home / "images" if is_folder(home / "images") else home)
    if layout and len(set(map(layout, local))) < len({record.file for record in local}):
        layout = None  # every camera has an IMG_0001.JPG, and one must not pass for another

    def moved_there(record: Record) -> Record:
        file = layout(record) if layout else record.file
        if record.url and not ((source.images or record.url != record.file) and is_file(root / file)):
            return record
        is_in_place = root == home and file == record.file and not record.url
        return record if is_in_place else record._replace(root=root, file=file, url=None)

    return found_elsewhere(list(map(moved_there, records)), root, is_named=bool(source.images))


def _absolute_prefix(files: list[str]) -> str:
    """Return the folder that absolute paths share. Names leave it out, so moving a corpus changes none."""
    # Each keeps its own folder, which tells one camera's IMG_0001.JPG from another's in a detector's file.
    folder, slash, _ = posixpath.commonprefix([file.rpartition("/")[0] for file in files]).rpartition("/")
    return folder + slash


def _without_folders(count: int, record: Record) -> str:
    return record.file.split("/", count)[-1]


def _with_suffix(case: Callable[[str], str], record: Record) -> str:
    """Windows finds a.JPG under the name a.jpg, and so tables made there mix the two."""
    stem, dot, suffix = record.file.rpartition(".")
    return stem + dot + case(suffix)
