"""Writes MODEL_CARD.md. It names no site, file or folder, since a bundle is made to be passed on."""

import re
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from data_prep.common.errors import UserError, name_some
from data_prep.io.text import read_json
from data_prep.schema.taxonomy import scientific_name
from data_prep.shards.reading import Shards
from trainer.config.data_section import SourceSection
from trainer.config.recipe import Recipe
from trainer.reporting import text
from trainer.reporting.bundle_text import bundle_rows, int8_verdict
from trainer.reporting.caveats import caveats, repeated_crops
from trainer.schema.model import BundleDescription
from trainer.schema.results import Results

_MOST_NAMED = 30
_COLUMNS = ["source", "domain", "split", "site", "credit", "licence"]


def model_card(about: BundleDescription, recipe: Recipe, results: Results, shards: Shards | None) -> str:
    """Return a bundle's model card, in Markdown."""
    images = shards.index.query("box_number == 0 and not background") if shards else pd.DataFrame(columns=_COLUMNS)
    # The card describes one model, and names neither a site nor a file of the run.
    training = results.copy()
    training["test_sites_seen_before"] = []
    training.pop("folds", None)
    frames = images.query("domain == 'field' and split == 'train'")
    sources = {
        f"{domain}-{number}": source
        for domain in ("field", "clean")
        for number, source in enumerate(getattr(recipe.data, domain), start=1)
    }
    pages = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, finalize=_as_text, trim_blocks=True
    )
    pages.filters.update(percent=text.percent, bounded=text.with_bounds, scientific_name=scientific_name)
    return pages.get_template("model_card.md").render(
        about=about,
        recipe=recipe,
        results=results,
        backbone=re.sub(r"local-dir:.*[/\\]", "local-dir:", recipe.model.backbone)
        + (f" with the weights of {recipe.model.weights.name}" if recipe.model.weights else ""),
        rows=bundle_rows(about),
        int8_verdict=int8_verdict(about),
        sources=[_about_source(name, source, images[images["source"] == name]) for name, source in sources.items()],
        night_share=frames["night"].mean() if len(frames) else None,
        poor=text.with_verdict(results, "poor"),
        caveats=caveats(recipe, {**shards.manifest, "skipped": 0} if shards else None, training)
        + (repeated_crops(shards.index) if shards else []),
        is_scored=shards is not None,
    )


def _about_source(name: str, source: SourceSection, images: pd.DataFrame) -> dict[str, object]:
    def commonest(column: str) -> str:
        return name_some(images.loc[images[column] != "", column].value_counts().index, _MOST_NAMED)

    return {
        "name": name,
        "images": {
            split: int((images["split"] == split).sum()) if len(images) else "" for split in ("train", "val", "test")
        },
        "sites": images.loc[images["site"] != "", "site"].nunique(),
        "credit": "; ".join(filter(None, [source.credit or _own_credit(source.path), commonest("credit")])),
        "licences": commonest("licence"),
    }


def _own_credit(path: Path) -> str:
    """Return what a COCO or Camtrap DP file says of itself, if it is at hand."""
    path = path if path.suffix.lower() == ".json" else path / "datapackage.json"
    try:
        content = read_json(path, lambda node: None if "file_name" in node or "image_id" in node else node)
        info = content.get("info") or {}
        said = [info.get(key) for key in ("description", "contributor", "license", "licence", "url")]
        said += [content.get("bibliographicCitation"), *(entry.get("name") for entry in content.get("licenses") or [])]
    except (AttributeError, TypeError, UserError):
        return ""
    return "; ".join(dict.fromkeys(part for part in said if isinstance(part, str) and part))


def _as_text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value)))
