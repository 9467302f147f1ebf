"""The results and the report of a run whose test sites have too few labels for a score."""

from data_prep.common.quoting import quoted
from data_prep.io.storage import write_json
from data_prep.shards.reading import Shards
from trainer.data.samples import burst_names
from trainer.reporting.report import write_page
from trainer.runs.run_folder import RunFolder
from trainer.schema.results import FORMAT_VERSION, Unscored

_NOT_KNOWN = "No accuracy at new cameras is known yet, because too few bursts of the random sample have a label."
_ONE_SITE = "No accuracy at new cameras can be known from one camera. data.split.by: random gives an optimistic one."


def publish_unscored(run: RunFolder, shards: Shards) -> None:
    """Write results.json and report.html."""
    training, record = run.read_training(), run.record()
    frames = shards.index.query("domain == 'field' and box_number == 0 and not background")
    labelled = frames.query("split != 'test' and label != ''")
    bursts = burst_names(labelled).groupby(labelled["label"]).nunique()
    is_one_site = frames["site"].nunique() == 1 and record.settings.data.split.by == "site"
    results: Unscored = {
        "format_version": FORMAT_VERSION,
        "name": record.settings.name,
        "baseline": None,
        "tuned": None,
        "field_gain": None,
        "closure": None,
        "classes": training["classes"],
        "learned_from": {label: int(bursts.get(label, 0)) for label in training["classes"]["tuned"]},
        "caveats": [_ONE_SITE if is_one_site else _NOT_KNOWN, *record.caveats, *training["caveats"]],
    }
    write_json(run.results, results)
    write_page(
        run.report,
        "unscored.html",
        title=record.settings.name,
        results=results,
        has_names=training["baseline_kind"] == "zero-shot",
        frames=len(frames),
        boxed=int(frames["boxed"].sum()),
        sites=frames.groupby("split")["site"].nunique().to_dict(),
        folder=quoted(run.root.name),
    )
