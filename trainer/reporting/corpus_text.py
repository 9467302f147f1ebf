"""The text that `inspect` prints."""

import textwrap

from data_prep.common.errors import name_some
from data_prep.corpus.inspection import CorpusSummary

_COLUMNS, _ROWS, _CELL = 8, 30, 11


def describe_corpus(summary: CorpusSummary) -> str:
    """Return a corpus's counts, classes and sites, as text."""
    counts = [f"{key.replace('_', ' '):<30}{value}" for key, value in summary.items() if isinstance(value, int | str)]
    parts = [counts, _columns(summary), _classes(summary), _classes_by_site(summary), _fate(summary)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _columns(summary: CorpusSummary) -> list[str]:
    rows = [(role, name_some(names, 12)) for columns in summary["columns"] for role, names in columns.items()]
    return [f"{role:<30}{names}" for role, names in [("role", "column"), *rows]] if rows else []


def _classes(summary: CorpusSummary) -> list[str]:
    listed, learned = summary["classes"], summary["learned"]
    width = max(map(len, ["class", *listed, *learned])) + 2
    lines = [f"{'class':<{width}}{'images':>8}{'sites':>7}{'used':>8}"]
    for label in listed | learned:
        given = f"{listed.get(label, '-'):>8}{summary['sites_by_class'].get(label, '-'):>7}"
        lines.append(f"{label:<{width}}{given}{learned.get(label, '-'):>8}")
    return lines


def _classes_by_site(summary: CorpusSummary) -> list[str]:
    if not (by_site := summary["classes_by_site"]):
        return []
    labels, sites = list(summary["classes"])[:_COLUMNS], list(by_site)[:_ROWS]
    width = max(map(len, ["site", *sites])) + 1
    # Two lines for each name, since Mustela and Mustela would otherwise be all that is seen.
    names = [[*textwrap.wrap(label, _CELL - 1, max_lines=2, placeholder="~"), ""] for label in labels]
    lines = [
        f"{corner:<{width}}" + "".join(f"{name[line]:>{_CELL}}" for name in names).rstrip()
        for line, corner in enumerate(("site", ""))
    ]
    lines += [
        f"{site:<{width}}" + "".join(f"{by_site[site].get(label, '.'):>{_CELL}}" for label in labels) for site in sites
    ]
    if len(by_site) > _ROWS or len(summary["classes"]) > _COLUMNS:
        lines.append(f"That is {len(sites)} of the sites and the {len(labels)} commonest classes; --json has them all.")
    return [line for line in lines if line.strip()]


def _fate(summary: CorpusSummary) -> list[str]:
    lines = []
    if tail := summary["long_tail"]:
        lines += textwrap.wrap(f"The long tail, with too few images or sites to score: {name_some(tail, 30)}.", 110)
    skipped = summary["skipped"]
    lines.append(f"{sum(skipped.values())} image(s) would be skipped, and any that turn out to be damaged.")
    lines += [f"{count:>8}  {reason}" for reason, count in skipped.items()]
    if not (summary["images_on_disk"] or summary["images_to_download"]):
        lines.append("No image was found on disk. Before a run, set the source's `images` to where its paths start.")
    return lines
