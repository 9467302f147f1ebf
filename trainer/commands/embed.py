"""`embed`: the features of every animal's box in a folder, found and cut as `predict` does."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log, progress, say
from data_prep.common.throughput import Throughput
from data_prep.io.disk_cache import open_cache
from data_prep.io.storage import atomic
from data_prep.schema.paths import as_text
from data_prep.schema.records import Box
from trainer.commands.predict import model_at_hand, setting_of, torch_predictor
from trainer.inference.deciding import views_due
from trainer.inference.features import crop_key
from trainer.inference.job import Job, laid_out
from trainer.inference.observation import Observation
from trainer.inference.outputs import PROGRESS_SUFFIX
from trainer.inference.predictor import Predictor
from trainer.inference.stream import Classifying
from trainer.runs.locating import Overrides

_ROWS_AT_ONCE = 4096
_EDGES = ("x", "y", "width", "height")
_SCHEMA = pa.schema(
    [
        ("file", pa.string()),
        ("frame", pa.int64()),
        *((name, pa.float64()) for name in (*_EDGES, "box_confidence")),
        ("embedding", pa.list_(pa.float32())),
    ],
    metadata={"format_version": "1"},
)


def embed(model: Path | str, job: Job, out: Path, overrides: Overrides) -> Path:
    """Write a row for each box, or for each frame without one. A burst that shows a person has none."""
    if out.suffix.lower() != ".parquet" or out.is_dir():
        raise UserError(f"{out} is not a .parquet file. Give a name like embeddings.parquet.")
    with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch, setting_of(model, job, overrides) as setting:
        with model_at_hand(model) as folder:
            predictor = torch_predictor(folder, str(model), setting.machine, setting.feature_cache or Path(scratch))
        with open_cache(out.with_suffix(PROGRESS_SUFFIX) if setting.detector else None) as cache:
            season = laid_out(setting.job, setting.read, progress, setting.detector, setting.project, cache)
        shown = [observation for observation in season if not observation.person_in_burst]
        with atomic(out) as partial, pq.ParquetWriter(partial, _SCHEMA) as table:
            rows, written = _rows(shown, job.images, predictor), 0
            while part := list(islice(rows, _ROWS_AT_ONCE)):
                table.write_table(pa.Table.from_pylist(part, _SCHEMA))
                written += len(part)
    if unread := [observation.file for observation in shown if observation.error]:
        log.warning("%d file(s) could not be read, and have no row: %s.", len(unread), name_some(unread))
    if len(shown) < len(season):
        log.info("%d file(s) are in bursts that show a person, and have no row.", len(season) - len(shown))
    say(f"Wrote {written:,} embeddings to {out}.")
    return out


def _rows(season: list[Observation], images: Path, model: Predictor) -> Iterator[dict[str, Any]]:
    assert model.halves
    for observation in season:
        observation.gets_second_look = True  # a frame without a box is taken whole
    with open_cache(None) as logits, ExitStack() as stack:
        stream = Classifying(images, model, logits, Throughput()).stream(
            ([observation] for observation in season), lambda alone: views_due(alone, None)
        )
        for (seen,) in progress("Embedding", stack.enter_context(closing(stream)), total=len(season)):
            for box in [] if seen.error else seen.shown:
                (embedding,) = model.halves.store.get([crop_key(seen.identity.content, box)])
                for file in (seen, *seen.of_copies()):
                    yield {"file": as_text(file.file), **_place_of(box), "embedding": embedding}


def _place_of(box: Box | None) -> dict[str, object]:
    if box is None:
        return {}
    return {"frame": box.frame, **dict(zip(_EDGES, box.rect, strict=True)), "box_confidence": box.confidence}
