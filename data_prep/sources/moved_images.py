"""Finds listed images that are not at their path: spelled otherwise, sorted by species, or sharing a name."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.common.progress import log
from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import open_header
from data_prep.imaging.media_files import UnreadableImageError, read_bytes
from data_prep.io.pairing import path_key
from data_prep.io.user_files import children, is_file, is_folder, walk
from data_prep.schema.bursts import instant
from data_prep.schema.labels import label_key, parse_label
from data_prep.schema.records import Record

_LEAST_SECONDS_APART = 600
"""Rows for one image may give its time or its event's, and a new card comes much later."""
_ONE_NAME = "its name is also that of a frame from another time"


def found_elsewhere(records: list[Record], root: Path, is_named: bool) -> list[Record]:
    """Return the records under the paths that their images have. `is_named` says that the recipe gave `root`."""
    restarted = _with_several_times(records)
    on_disk = _files_near(records, root, is_named)
    present, labels = set(on_disk), {label_key(label) for own in {record.labels for record in records} for label in own}
    lost = [place for place, record in enumerate(records) if not record.url and record.file not in present]
    if not restarted and not (on_disk and lost):
        return records

    def key(file: str) -> str:
        *folders, name = path_key(file).split("/")
        return "/".join([*(folder for folder in folders if label_key(parse_label(folder) or "") not in labels), name])

    listed, records, moved = {record.file for record in records} - restarted, list(records), []
    by_key, by_name = defaultdict(list), defaultdict(list)
    for file in on_disk:
        if file not in listed:
            by_key[key(file)].append(file)
            by_name[path_key(file.rpartition("/")[2])].append(file)
    claims = Counter(map(key, listed))
    for place in lost:
        if (record := records[place]).file in restarted or is_file(root / record.file):
            continue
        files = by_key.get(key(record.file)) or by_key.get(key(f"{record.site}/{record.file}"), [])
        if claims[key(record.file)] > 1 or len(files) > 1:
            files = [file for file in files if _is_filed_under(file, record)]
        if len(files) == 1:
            records[place] = record._replace(file=files[0], root=root, alias=record.alias or record.file)
            moved.append(f"{record.file} at {files[0]}")
    if moved:
        log.info("%d image(s) were found under other paths, such as %s.", len(moved), moved[0])
    return _by_their_times(records, restarted, by_name, root) if restarted else records


def _files_near(records: Sequence[Record], root: Path, is_named: bool) -> list[str]:
    """List the images' folder. If that is only where the labels happen to be, list just the folders that they name."""
    if not is_folder(root) or all(record.url for record in records):
        return []
    if is_named:
        return walk(root)
    named = {record.file.partition("/")[0] for record in records if "/" in record.file}
    named |= {name for site, own in {(record.site, record.labels) for record in records} for name in (site or "", *own)}
    keys, files = set(map(label_key, named)), []
    with suppress(OSError):
        for path in children(root):
            if label_key(parse_label(path.name) or path.name) in keys and is_folder(path):
                files += [f"{path.name}/{file}" for file in walk(path)]
            elif "." in path.name:
                files.append(path.name)
    return files


def _is_filed_under(file: str, record: Record) -> bool:
    folders = {label_key(parse_label(folder) or "") for folder in file.split("/")[:-1]}
    return not folders.isdisjoint(map(label_key, record.labels))


def _with_several_times(records: Sequence[Record]) -> set[str]:
    """Return the names that are listed at times far apart, since a camera counts from 1 again on each card."""
    first: dict[str, str] = {}
    return {
        record.file
        for record in records
        if record.time
        and not record.url
        and (earlier := first.setdefault(record.file, record.time)) != record.time
        and abs(instant(record.time) - instant(earlier)) > _LEAST_SECONDS_APART
        and (len(earlier) > 10) == (len(record.time) > 10)
    }


def _by_their_times(
    records: list[Record], restarted: set[str], by_name: dict[str, list[str]], root: Path
) -> list[Record]:
    """Give each record with such a name the one file of that name whose EXIF has its time, or else skip it."""
    sites, unplaced, taken_at = {label_key(record.site) for record in records if record.site}, [], dict[str, str]()

    def is_its_frame(file: str, record: Record) -> bool:
        if file not in taken_at:
            taken_at[file] = ""
            with suppress(UnreadableImageError):
                taken_at[file] = exif_time(open_header(read_bytes(root / file))) or ""
        at_sites = sites.intersection(map(label_key, file.split("/")))
        is_at_its_site = not at_sites or label_key(record.site or "") in at_sites
        return is_at_its_site and bool(record.time) and taken_at[file][:16].startswith(str(record.time)[:16])

    for place, record in enumerate(records):
        if record.file in restarted:
            namesakes = by_name.get(path_key(record.file.rpartition("/")[2]), ())
            if len(files := [file for file in namesakes if is_its_frame(file, record)]) == 1:
                records[place] = record._replace(file=files[0], root=root)
            else:
                records[place] = record._replace(file=f"{record.file} ({record.time})").skipped(_ONE_NAME)
                unplaced.append(records[place].file)
    if unplaced:
        caveat(
            f"{len(unplaced)} row(s) give one file name to frames from different times, and no file of that name has "
            f"their time: {name_some(unplaced, 3)}. They are skipped. "
            "Give each image's whole path, with its card's folder."
        )
    return records
