"""Describe a labels file or folder, without needing its images."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from data_prep.labels import common_spellings
from data_prep.sources import Source, read_labels


def inspect_labels(path: Path) -> dict[str, Any]:
    name, records = read_labels(Source(path))
    spellings = common_spellings(label for record in records for label in record.labels)
    records = [record.renamed(spellings) for record in records]
    images = Counter(label for record in records for label in record.labels)
    sites = defaultdict(set)
    for record in records:
        for label in record.labels:
            sites[label].add(record.site)
    classes = sorted(images, key=lambda label: (-images[label], label))
    return {
        "format": name,
        "images": len(records),
        "sites": len({record.site for record in records} - {None}),
        "classes": {label: images[label] for label in classes},
        "sites_by_class": {label: len(sites[label] - {None}) for label in classes},
        "sequences": len({record.sequence for record in records} - {None}),
        "boxes": sum(len(record.boxes) for record in records),
        "boxed_images": sum(bool(record.boxes) for record in records),
        "unlabelled_images": sum(not record.labels for record in records),
        "images_with_several_classes": sum(len(record.labels) > 1 for record in records),
        "images_without_site": sum(record.site is None for record in records),
    }
