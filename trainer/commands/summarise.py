"""`summarise`: a season's answers as the tables that ecologists analyse."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from data_prep.catalogue.answer import AUDIT
from data_prep.catalogue.outputs import PACKAGE, record_output
from data_prep.common.caveats import caveat, collecting_caveats
from data_prep.common.errors import UserError, did_you_mean
from data_prep.common.progress import say
from data_prep.io.file_names import safe_names
from data_prep.io.tables import Table, column_key, read_table, write_table
from data_prep.io.text import read_json
from data_prep.io.time_columns import time_columns
from data_prep.schema.labels import UNKNOWN
from data_prep.schema.taxonomy import Taxon
from data_prep.schema.times import DAY_ZERO
from data_prep.sources.taxonomy_files import read_taxonomy
from trainer.inference.rows import picture_in
from trainer.project.memory import Memory
from trainer.project.summary_folder import SummaryFolder
from trainer.project.table import open_table
from trainer.reporting.survey_page import write_survey_page
from trainer.runs.run_folder import RunFolder
from trainer.schema.survey import FORMAT_VERSION, SurveySummary
from trainer.survey import individuals
from trainer.survey.events import Independence, as_text, record_table
from trainer.survey.field_sheet import read_field_sheet
from trainer.survey.frames import COLUMNS
from trainer.survey.package import DESCRIPTOR, write_package
from trainer.survey.seasons import joined, season_in
from trainer.survey.sheet_remarks import refuse_halves_of_the_day
from trainer.survey.survey import Survey

_NEEDED = ("file", "site", "decision")
_OF_UNDECIDED = "They are in to_review.csv and in no count, and where they may hide a species its history has NA."
_PAGE, _PACKAGE = "summary.html", "camtrap-dp"
_OF_PACKAGE = [
    f"{_PACKAGE}/{name}" for name in ("datapackage.json", "deployments.csv", "media.csv", "observations.csv")
]


def summarise(
    answers: Sequence[Path],
    out: Path,
    deployments: Path | None,
    gap_minutes: float,
    occasion_days: int,
    independence: str,
    taxonomy: Path | None,
    utc_offset: float | None,
    day_first: bool | None,
) -> SurveySummary:
    """Write the tables and the page, and return the content of summary.json."""
    rules = {column_key(name): name for name in get_args(Independence)}
    if not (rule := rules.get(column_key(independence))):
        raise UserError(
            f"'{independence}' is not a rule for independence. {did_you_mean(independence, rules.values())}"
        )
    if not gap_minutes >= 0 or occasion_days < 1 or not -14 <= (utc_offset or 0) <= 14:
        raise UserError("--gap-minutes must be 0 or more, --occasion-days 1 or more, and --utc-offset within 14 hours.")
    if not answers:
        raise UserError("There is nothing to summarise. Give the CSV file that `predict` wrote.")
    with collecting_caveats() as caveats, ExitStack() as stack:
        sheet = read_field_sheet(deployments, day_first, utc_offset) if deployments else None
        opened = {path: stack.enter_context(open_table(_read(path), path)) for path in answers}
        memories = [memory for _, memory in opened.values() if memory]
        record = joined([season_in(_with_audit(*own), path, day_first) for path, own in opened.items()])
        survey = Survey(record, sheet, utc_offset, gap_minutes, occasion_days, rule, _taxa(taxonomy, memories))
        title = ", ".join(dict.fromkeys(path.stem for path in answers))
        tables, places = _tables(survey), survey.occasions.spells[["latitude", "longitude"]].notna().all(axis=1)
        if to_review := int((survey.undecided_events["label"] != UNKNOWN).sum()):
            caveat(f"{to_review} event(s) still need review. {_OF_UNDECIDED}")
        if places.any() and not places.all():
            caveat(f"No Camtrap DP is written, since {(~places).sum()} deployment(s) lack a latitude or a longitude.")

        files = [*tables, _PAGE, *_OF_PACKAGE * bool(places.all())]
        folder = SummaryFolder(out, _frame_keys(record.frames))
        kept = folder.make_way(files)
        for name, own in tables.items():
            write_table(out / name, own)
        if places.all():
            details = {} if folder.is_another_season else _details_in(out / _PACKAGE / DESCRIPTOR)
            write_package(survey, out / _PACKAGE, title, details)
        for memory in memories:
            for package in filter(Path.is_dir, (own / _PACKAGE for own in (out, kept) if own)):
                record_output(memory.catalogue, PACKAGE, package)
    write_survey_page(out / _PAGE, survey, f"Survey of {title}", caveats)
    summary: SurveySummary = {
        "format_version": FORMAT_VERSION,
        "files": files,
        "gap_minutes": gap_minutes,
        "independence": rule,
        "occasion_days": occasion_days,
        "sites": len(survey.occasions.effort),
        "camera_days": float(survey.occasions.effort.to_numpy().sum()),
        "events": {label: int(count) for label, count in survey.events["label"].value_counts().items()},
        "events_to_review": to_review,
        "audited_visits": survey.audit[0],
        "caveats": caveats,
    }
    folder.finish(summary)
    days = f"{summary['camera_days']:,.1f}".removesuffix(".0")
    of_animals = int(survey.events["label"].isin(survey.species).sum())
    others = f" {of_animals:,} of the events are of animals." if of_animals < len(survey.events) else ""
    say(f"{len(survey.events):,} events at {summary['sites']} sites, in {days} camera days.{others}")
    say(f"Tables: {out}\nPage:   {out / _PAGE}")
    return summary


def _read(path: Path) -> pd.DataFrame:
    """Read a table of answers, whose times may be under any heading."""
    header = Table(path, [*_NEEDED, "time"])
    refuse_halves_of_the_day(path, header.header)
    if header.has("time") and not header.has("date"):
        return read_table(path, [*_NEEDED, "time"], [*COLUMNS, *filter(individuals.is_about_details, header.header)])
    table = read_table(path, _NEEDED)
    found = time_columns({name: table[name] for name in table}, path, "Head the right column `time`.")
    if not (found or "time" in table):
        header.require(["time"])
    times = table[found.get("time", "time")]
    if "date" in found:
        clocks = times.str.replace(f"^{DAY_ZERO}", "", regex=True)
        times = (table[found["date"]].str.removesuffix(" 00:00:00") + " " + clocks).str.strip()
    return table.assign(time=times)


def _with_audit(rows: pd.DataFrame, memory: Memory | None) -> pd.DataFrame:
    audited = {answer.picture for answer in memory.answers if answer.queue == AUDIT} if memory else set()
    return rows.assign(from_the_audit=rows["picture"].map(picture_in).isin(audited))


def _taxa(taxonomy: Path | None, memories: Sequence[Memory]) -> dict[str, Taxon]:
    if taxonomy:
        return read_taxonomy(RunFolder(taxonomy).taxonomy if taxonomy.is_dir() else taxonomy)
    return {key: taxon for memory in memories for key, taxon in memory.run.record().taxonomy.items()}


def _frame_keys(rows: pd.DataFrame) -> list[str]:
    """Return a short key for each frame, which another season's frame of the same name does not have."""
    names = rows["picture"].where(rows["picture"] != "", rows["file"] + " " + rows["given_time"])
    return [f"{key >> 16:x}" for key in pd.util.hash_pandas_object(names, index=False)]


def _details_in(descriptor: Path) -> dict[str, Any]:
    """Return an earlier datapackage.json, which people fill in. If they have broken it, its copy still has that."""
    with suppress(UserError, TypeError, ValueError):
        return dict(read_json(descriptor))
    return {}


def _tables(survey: Survey) -> dict[str, pd.DataFrame]:
    def listed(events: pd.DataFrame) -> pd.DataFrame:
        return events.filter(["site", "label", "start", "end", "frames", *individuals.COLUMNS]).assign(
            start=as_text(events["start"]), end=as_text(events["end"])
        )

    tables = {
        "events.csv": listed(survey.events),
        "to_review.csv": listed(survey.undecided_events),
        "counts.csv": survey.counts(),
        "sites.csv": survey.sites(),
        "effort.csv": survey.occasions.effort.reset_index(),
        "occasions.csv": survey.occasions.dates(),
        "recordTable.csv": record_table(survey.events),
        "left_out.csv": survey.left_out,
    }
    for label, name in sorted(safe_names(survey.events["label"].unique()).items()):
        tables[f"histories/{name}.csv"] = survey.history(label).reset_index()
    return tables | ({} if (totals := survey.audit[1]) is None else {"totals.csv": totals})
