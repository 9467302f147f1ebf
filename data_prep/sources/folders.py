"""The readers of folders of images: with labels in their paths, or as cards without labels."""

import re
from collections.abc import Collection, Sequence

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.imaging.media_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_images
from data_prep.io.user_files import is_folder
from data_prep.schema.labels import label_key, parse_label
from data_prep.schema.names import is_card_folder, looks_like_a_camera, looks_like_a_label
from data_prep.schema.paths import path_expression, site_of
from data_prep.schema.records import Record, frame_labels
from data_prep.sources.source import Listing, Source

_SPLIT_FOLDER = re.compile(
    r"(train(ing)?|val(id(ation)?)?|test(ing)?|eval)([ _-]?(set|data|images|\d{4}))?", re.IGNORECASE
)
_WITH_PEOPLE = re.compile(r"/((with|and)[ _-])?(humans?|people|persons?)/", re.IGNORECASE)


def read_folders(source: Source) -> Listing:
    """List a folder's images, with the labels that their paths give."""
    files = find_images(source.path, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    pattern = source.site_pattern if "{label}" in (source.site_pattern or "") else None
    if not pattern and (source.site_pattern or "").startswith("{site}/"):
        raise UserError(
            f"The top folders of {source.path} cannot be both its sites and its labels. Say where the label is, as in "
            "site_pattern: '{site}/{label}/*', or give a labels file."
        )
    expression = path_expression(pattern or _usual_pattern(files, source))
    labels = [match["label"] if (match := expression.fullmatch(file)) else "" for file in files]
    if not any(labels):
        remedy = f"Make site_pattern fit paths like '{files[0]}'" if pattern else "Put them in a folder per label"
        raise UserError(f"The images in {source.path} have no label in their paths. {remedy}, or give a labels file.")
    records = [
        Record(
            file, source.path, labels=frame_labels([parse_label(label)]), shows_person=bool(_WITH_PEOPLE.search(file))
        )
        for file, label in zip(files, labels, strict=True)
    ]
    return Listing("folders", records)


def read_cards(source: Source) -> Listing:
    """List a folder's images without labels. Each top folder is a site, unless the source has a `site_pattern`."""
    if not is_folder(source.path):
        raise UserError(
            f"{source.path} is not a folder, so it cannot be read as cards. Give the folder that holds them."
        )
    files, name = find_images(source.path, IMAGE_SUFFIXES | VIDEO_SUFFIXES), source.path.name
    return Listing("cards", [Record(file, source.path, site=site_of(file, name)) for file in files])


def are_cards(files: Sequence[str], species: Collection[str] = ()) -> bool:
    """Return whether some folders are cameras and none is a label. With `species`, any other name is a camera's."""
    folders = {folder for parts in {file.rpartition("/")[0] for file in files} for folder in parts.split("/")} - {""}
    keys = set(map(label_key, species))
    if any(
        looks_like_a_label(folder) or label_key(folder) in keys or _SPLIT_FOLDER.fullmatch(folder) for folder in folders
    ):
        return False
    return bool(keys) or any(map(is_card_folder, folders)) or (bool(folders) and all(map(looks_like_a_camera, folders)))


def _usual_pattern(files: list[str], source: Source) -> str:
    """Return where the labels are, unless the folders there are cameras. A stated `format` is taken at its word."""
    paths = [parts for file in files if (parts := file.split("/")[:-1])]

    def names_at(depth: int) -> set[str]:
        return {parts[depth] for parts in paths if len(parts) > depth}

    def are_splits(names: set[str]) -> bool:
        return 2 * sum(bool(_SPLIT_FOLDER.fullmatch(name)) for name in names) > len(names)

    is_alone = len(names_at(0)) == 1 and not looks_like_a_label(paths[0][0]) and not looks_like_a_camera(paths[0][0])
    depth = int(is_alone and (are_splits(names_at(1)) or (paths[0][0].lower() == "images" and bool(names_at(1)))))
    if are_splits(splits := names_at(depth)):
        if names_at(depth := depth + 1) <= {"images"}:
            raise UserError(
                f"{source.path} is divided into {name_some(sorted(splits))}, which are not labels. "
                "Give each one's labels file as a source, or put a folder for each label in them."
            )
        log.info("The labels of %s are the folders within its train and validation folders.", source.path)
    top, below = names_at(depth), names_at(depth + 1)
    is_unclear = not any(map(looks_like_a_label, top)) and any(
        looks_like_a_label(name) or is_card_folder(name) for name in below
    )
    has_cameras = 2 * sum(map(looks_like_a_camera, top)) > len(top)
    if not (source.format or source.site_pattern) and (has_cameras or is_unclear):
        raise UserError(
            f"The folders of {source.path} ({name_some(sorted(top), 3)}) look like cameras, and not like labels. "
            "If each has a folder for each label, set site_pattern to '{site}/{label}/*'. If they are labels, set "
            "`format` to folders. If nothing is labelled, set `format` to cards."
        )
    return "*/" * depth + "{label}/*"
