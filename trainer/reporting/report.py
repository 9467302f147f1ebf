"""`report.html`: one page that needs no other file and no network."""

import base64
import io
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from data_prep.imaging.images import Preprocessing, model_view
from data_prep.io.storage import write_text
from data_prep.schema.labels import BLANK, has_one_label
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.reporting import headline, plots, text
from trainer.reporting.caveats import OF_UNREVIEWED_CARDS, overstatements
from trainer.reporting.methods import methods_paragraph
from trainer.runs.run_folder import RunFolder
from trainer.schema.results import Results
from trainer.schema.training import Point

_EXAMPLES, _MISTAKES = 9, 18
_CLASSES_IN_MATRIX = 25
_OTHER = "(other)"
_THUMBNAIL = Preprocessing(size=192, mean=(), std=(), stretch=True)
_PAGES = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
_PAGES.filters.update(percent=text.percent, bounds=text.bounds, whole=text.whole_percent)
_PAGES.filters["data_uri"] = lambda content, kind: f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def write_report(
    run: RunFolder, recipe: Recipe, results: Results, history: list[Point], tuned: pd.DataFrame, shards: Shards
) -> None:
    """Write a run's report.html."""
    frames = tuned[(tuned["domain"] == "field") & has_one_label(tuned["label"])].astype({"confidence": float})
    own = {**results["tuned"], "field": results["tuned"]["field"] or results["tuned"]["field_all"]}
    models = [own, *results["against_tuned"].values()]
    mistakes = frames[frames["prediction"] != frames["label"]].nlargest(_MISTAKES, "confidence")
    splits = _splits(shards)
    write_page(
        run.report,
        "report.html",
        title=recipe.name,
        recipe=recipe,
        results=results,
        external_plot=plots.comparison_plot(models) if recipe.evaluate.others else None,
        legibility_plot=plots.legibility_plot(results["where"]),
        calibration_plot=plots.calibration_plot(results["calibration"]),
        headline=headline,
        overstatements=overstatements(recipe, results)
        + [OF_UNREVIEWED_CARDS] * (OF_UNREVIEWED_CARDS in results["caveats"]),
        methods=methods_paragraph(recipe, results, splits),
        curves_plot=plots.curves_plot(history),
        confusion=_confusion(frames),
        examples=_with_pictures(_examples(frames), shards),
        mistakes=_with_pictures(mistakes, shards),
        splits=splits,
        speed=run.read_speed(),
    )


def render_page(template: str, **content: Any) -> str:
    """Render a template as HTML, with all text escaped."""
    return _PAGES.get_template(template).render(text=text, **content)


def write_page(target: Path, template: str, **content: Any) -> None:
    """Render a template to an HTML file."""
    write_text(target, render_page(template, **content))


def _confusion(frames: pd.DataFrame) -> dict[str, object]:
    """Build the confusion matrix of the commonest classes, with every other answer in one column."""
    labels = sorted(frames["label"].value_counts().index[:_CLASSES_IN_MATRIX])
    shown = frames[frames["label"].isin(labels)]
    extra = [name for name in shown["prediction"].value_counts().index if name not in labels][:3]
    answers = shown["prediction"].where(shown["prediction"].isin(labels + extra), _OTHER)
    columns = labels + extra + [_OTHER] * bool((answers == _OTHER).any())
    counts = pd.crosstab(shown["label"], answers).reindex(index=labels, columns=columns, fill_value=0)
    return {"columns": columns, "rows": dict(zip(labels, counts.to_numpy().tolist(), strict=True))}


def _examples(frames: pd.DataFrame) -> pd.DataFrame:
    """Return typical answers for frames of animals, with about as many wrong ones as the model's share."""
    animals = frames[frames["label"] != BLANK]
    animals = animals[animals["boxed"]] if animals["boxed"].any() else animals
    is_right = animals["prediction"] == animals["label"]
    wrong = _typical(animals[~is_right]).head(round(_EXAMPLES * (~is_right).sum() / max(len(animals), 1)))
    return pd.concat([_typical(animals[is_right]).head(_EXAMPLES - len(wrong)), wrong])


def _typical(frames: pd.DataFrame) -> pd.DataFrame:
    """Return each species' frame of middling confidence, the commonest species first."""
    ordered = frames.sort_values(["confidence", "file"])
    species = ordered.groupby("label")
    sizes = species["file"].transform("size")
    middle = ordered.assign(frames=sizes)[species.cumcount() == sizes // 2]
    return middle.sort_values(["frames", "label"], ascending=[False, True])


def _with_pictures(frames: pd.DataFrame, shards: Shards) -> list[dict[str, object]]:
    samples = shards.index.query("box_number == 0 and not background")
    chosen = frames[["source", "file", "prediction", "confidence"]].merge(samples)
    crops, rows = shards.crops(chosen), chosen.to_dict("records")
    for position, row in enumerate(rows):
        picture = io.BytesIO()
        Image.fromarray(model_view(crops[position], _THUMBNAIL)).save(picture, "JPEG", quality=85)
        row["picture"] = picture.getvalue()
    return rows


def _splits(shards: Shards) -> dict[str, dict[str, int]]:
    counts = {}
    for split in ("train", "val", "test"):
        images = shards.samples(split).query("box_number == 0")
        frames = images[images["domain"] == "field"]
        sites = len(set(frames["site"]) - {""})
        counts[split] = {"sites": sites, "frames": len(frames), "photos": len(images) - len(frames)}
        counts[split]["labelled"] = int((frames["image_label"] != "").sum())
    return counts
