"""The public functions that take a season of cards to its tables."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from data_prep.common.errors import UserError
from data_prep.schema.bursts import BURST_GAP_SECONDS
from trainer.api.arguments import Location, Overrides, path_of
from trainer.schema.survey import SurveySummary

if TYPE_CHECKING:
    from pandas import DataFrame
else:  # the command line evaluates the annotations
    DataFrame = Any


def app(
    folder: Location | None = None,
    *,
    projects: Location | None = None,
    port: int = 0,
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
    overrides: Overrides = None,
) -> None:
    """Go from a folder of cards to events, counts and detection histories, all in your browser.

    Args:
        folder: The cards, or a project. By default, you choose on the page.
        projects: Where projects are kept. By default, in the folder `fieldtune projects` of your home.
        port: The page's port. With 0, it is any free one.
        browser: Whether to open the page, or only to give its address.
        overrides: Keys for a new project's recipe, as in machine.accelerator=cpu.
    """
    if not find_spec("flask"):
        raise UserError("The app needs Flask. Run `pip install '.[app]'` in fieldtune's checkout.")
    from trainer.app import serving

    home = path_of(projects) or Path.home() / "fieldtune projects"
    serving.app(path_of(folder), home, overrides or {}, port, browser)


def predict(
    model: Location,
    images: Location,
    *,
    out: Annotated[Sequence[Location] | Location | None, Parameter(required=True, metavar="FILE")] = None,
    detections: Location | None = None,
    detector: str | None = None,
    detection_threshold: float | None = None,
    precision: float | None = None,
    species: Annotated[Location | Sequence[str] | None, Parameter(n_tokens=1, metavar="FILE")] = None,
    site_pattern: str | None = None,
    burst_seconds: float = BURST_GAP_SECONDS,
    camtrap_dp: Location | None = None,
    utc_offset: float | None = None,
    weights: str | None = None,
    overrides: Overrides = None,
    keep_rows: Annotated[bool, Parameter(parse=False)] = True,
) -> DataFrame:
    """Name the animal in each image of a folder.

    Args:
        model: A run's folder or URL, its model/ folder, or a bundle.
        images: A folder, searched at any depth.
        out: A .csv file, or a .json file in MegaDetector's format. Give two for both.
        detections: A file of boxes, in MegaDetector's or SpeciesNet's JSON.
        detector: megadetector, onnx:FILE, transformers:NAME or none. By default, the run's.
        detection_threshold: Less confident boxes are ignored. By default, the detector's usual one.
        precision: Fit the thresholds for this precision, not for the run's own.
        species: A file of those in the region, one on each line. No other is a decision.
        site_pattern: Where the site is in a path, as in '*/{site}/*'. By default, the run's, or the top folder.
        burst_seconds: The most between a burst's frames. With 0, nothing is averaged.
        camtrap_dp: A folder in which to write Camtrap DP observations and media too.
        utc_offset: The hours by which the cameras' clocks are ahead of UTC, as in -8 or 5.5, for Camtrap DP.
        weights: int8 is a bundle's small model. fp32 keeps a run's model from using a faster precision.
        overrides: Keys of `machine`, as in machine.accelerator=cpu.
        keep_rows: Whether to return a row for each image. Without them, a large season takes much less memory.
    """
    from trainer.commands import predict as command
    from trainer.inference.job import Job

    job = Job(
        Path(images),
        _paths(out or []),
        detections=path_of(detections),
        detector=detector,
        detection_threshold=detection_threshold,
        species=Path(species) if isinstance(species, str | os.PathLike) else species,
        burst_seconds=burst_seconds,
        camtrap_dp=path_of(camtrap_dp),
        utc_offset=utc_offset,
        site_pattern=site_pattern,
    )
    return command.predict(model, job, precision, weights, keep_rows, overrides)


def review(
    run: Location,
    images: Location | None = None,
    *,
    answers: Location | None = None,
    list: int | None = None,
    out: Location | None = None,
    import_: Location | None = None,
    queue: str | None = None,
    port: int = 0,
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
    reviewer: str | None = None,
    overrides: Overrides = None,
) -> str:
    """Finish some cards: answer the bursts that need a person, on a page or in a table.

    Args:
        run: A finished run's folder.
        images: A season's folder. By default, the run's own frames are reviewed.
        answers: The CSV file that `predict` wrote for that season.
        list: In place of the page, write this many bursts to `out`.
        out: The CSV file for `list`.
        import_: In place of the page, save the labels of this table, which has the columns file and label.
        queue: For `list`: next (the default), teach, score, check or people. A season has doubtful and audit.
        port: The page's port. With 0, it is any free one.
        browser: Whether to open the page, or only to give its address.
        reviewer: Who answers. By default, your user name.
        overrides: Keys of `machine`, as in machine.accelerator=cpu.
    """
    from trainer.commands import review as command

    files = (Path(path).absolute() if path else None for path in (images, answers, out, import_))
    images, answers, out, import_ = files
    request = command.Request(images, answers, list, out, import_, queue, port, browser, reviewer, overrides)
    return command.review(run, request)


def summarise(
    answers: Annotated[Sequence[Location] | Location, Parameter(consume_multiple=True, metavar="FILE")],
    *,
    out: Location,
    deployments: Location | None = None,
    gap_minutes: float = 30,
    occasion_days: int = 7,
    independence: str = "lastRecord",
    taxonomy: Location | None = None,
    utc_offset: float | None = None,
    day_first: Annotated[bool | None, Parameter(negative="--no-day-first")] = None,
) -> SurveySummary:
    """Turn one or more seasons' answers into events, counts, effort and detection histories, and write summary.json.

    Args:
        answers: For each season, a CSV file with file, site, time and decision, as `predict` writes it.
        out: The folder for the tables.
        deployments: A table with site, start and end, or Camtrap DP's.
        gap_minutes: A longer pause ends an event.
        occasion_days: The length of an occasion in the histories.
        independence: Whether a pause counts from the lastRecord or from the lastIndependentRecord.
        taxonomy: A taxonomy, or a run's folder, for Camtrap DP's scientific names.
        utc_offset: The hours by which the cameras' clocks are ahead of UTC. Times in other zones are converted.
        day_first: Whether 03/05/2024 is in May. By default, that is inferred.
    """
    from trainer.commands import summarise as command

    rules = gap_minutes, occasion_days, independence
    return command.summarise(
        _paths(answers), Path(out), path_of(deployments), *rules, path_of(taxonomy), utc_offset, day_first
    )


def sort(answers: Location, images: Location, *, out: Location, link: bool = False) -> dict[str, int]:
    """Copy or link a season's files into folders by species and site.

    Args:
        answers: The CSV file that `predict` wrote.
        images: The folder that it was given.
        out: The folder to sort into.
        link: Make symbolic links, which take no room, in place of copies.
    """
    from trainer.commands import sort as command

    return command.sort(Path(answers), Path(images), Path(out), link)


def _paths(given: Sequence[Location] | Location) -> list[Path]:
    return [Path(file) for file in ([given] if isinstance(given, str | os.PathLike) else given)]
