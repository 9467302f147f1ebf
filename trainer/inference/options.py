"""The flags that `fieldtune predict` and a bundle's runner share. It imports nothing heavy, so --help is quick."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from data_prep.schema.bursts import BURST_GAP_SECONDS


def add_job_arguments(parser: ArgumentParser) -> None:
    """Add the shared flags to a parser."""
    add = parser.add_argument
    add("images", metavar="IMAGES", type=Path, help="a folder, searched at any depth")
    outs = "a .csv file, or a .json file in MegaDetector's format; give it twice for both"
    add("--out", metavar="FILE", type=Path, action="append", required=True, help=outs)
    add("--camtrap-dp", metavar="DIR", type=Path, help="also write Camtrap DP observations and media in this folder")
    add("--utc-offset", metavar="HOURS", type=float, help="of the cameras' clocks, for Camtrap DP; as in -8 or 5.5")
    add("--detections", metavar="FILE", type=Path, help="boxes: MegaDetector or SpeciesNet JSON")
    add("--detection-threshold", metavar="P", type=float, help="ignore less confident boxes (default: the detector's)")
    add("--species", metavar="FILE", type=Path, help="those in the region, one on each line; no other is a decision")
    add(
        "--site-pattern",
        metavar="PATTERN",
        help="where the site is in a path, as in '*/{site}/*' (default: the top folder)",
    )
    bursts = "the most between a burst's frames (%(default)s); 0 averages nothing"
    add("--burst-seconds", metavar="S", type=float, default=BURST_GAP_SECONDS, help=bursts)
    weights = "int8 is a bundle's small model; fp32 keeps a run's model from using a faster precision"
    add("--weights", choices=("fp32", "int8"), help=weights)


def job_keywords(options: Namespace) -> dict[str, Any]:
    """Return the parsed flags as the keyword arguments of a Job."""
    names = ("images", "detections", "detection_threshold", "species", "burst_seconds", "camtrap_dp", "utc_offset")
    return {name: getattr(options, name) for name in names} | {
        "outs": options.out,
        "site_pattern": options.site_pattern,
    }
