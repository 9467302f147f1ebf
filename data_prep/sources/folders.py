"""The reader of labels in paths: `<label>/.../<image>`, or wherever the source's `site_pattern` has `{label}`."""

import re

from data_prep.common.errors import UserError
from data_prep.imaging.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_images
from data_prep.schema.labels import parse_label
from data_prep.schema.records import Record, frame_labels
from data_prep.sources.source import Listing, Source


def read_folders(source: Source) -> Listing:
    """List a folder's images, with the labels that their paths give."""
    files = find_images(source.path, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    pattern = source.site_pattern if "{label}" in (source.site_pattern or "") else None
    if not pattern and (source.site_pattern or "").startswith("{site}/"):
        raise UserError(
            f"The top folders of {source.path} cannot be both its sites and its labels. Say where the label is, as in "
            "site_pattern: '{site}/{label}/*', or give a labels file."
        )
    expression = path_expression(pattern or "{label}/*")
    labels = [match["label"] if (match := expression.fullmatch(file)) else "" for file in files]
    if not any(labels):
        remedy = f"Make site_pattern fit paths like '{files[0]}'" if pattern else "Put them in a folder per label"
        raise UserError(f"The images in {source.path} have no label in their paths. {remedy}, or give a labels file.")
    records = [
        Record(file, source.path, labels=frame_labels([parse_label(label)]))
        for file, label in zip(files, labels, strict=True)
    ]
    return Listing("folders", records)


def path_expression(pattern: str) -> re.Pattern[str]:
    """Compile a `site_pattern` to a regular expression.

    `*/{site}/*` finds `cam 4` in `deer/cam 4/2024/a.jpg`. A star stops at a slash, unless it ends the pattern.
    """
    expression = re.escape(re.sub(r"\*+", "*", pattern.replace("\\", "/"))).replace(r"\*", "[^/]*?")
    for name in ("site", "label"):
        expression = expression.replace(rf"\{{{name}\}}", f"(?P<{name}>[^/]+?)")
    return re.compile(expression + (".*" if pattern.endswith("*") else ""))
