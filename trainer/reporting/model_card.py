"""Writes model cards. They name no site, file or folder, since an exported model is made to be passed on."""

import re
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from data_prep.common.errors import UserError, name_some
from data_prep.io.text import read_json
from data_prep.schema.taxonomy import scientific_name
from data_prep.shards.reading import Manifest, Shards
from trainer.config.data_section import SourceSection
from trainer.reporting import text
from trainer.reporting.bundle_text import bundle_rows, int8_verdict, named_figures
from trainer.reporting.caveats import caveats, repeated_crops
from trainer.runs.run_folder import RunFolder
from trainer.schema.model import BundleDescription, HubDescription

_MOST_NAMED = 30
_COLUMNS = ["source", "domain", "split", "site", "credit", "licence"]


def model_card(about: BundleDescription, run: RunFolder, shards: Shards | None, is_scored: bool) -> str:
    """Return a bundle's model card, in Markdown."""
    content = {"rows": bundle_rows(about), "int8_verdict": int8_verdict(about), "is_scored": is_scored}
    return _card("model_card.md", run, shards, about=about, **content)


def hub_card(about: HubDescription, usage: str, run: RunFolder, shards: Shards | None) -> str:
    """Return the model card of a folder for the Hub. `usage` is the Python that runs the model."""
    results = run.read_any_results()
    figures = named_figures(results) if results["tuned"] else {}
    return _card("hub_card.md", run, shards, about=about, figures=figures, usage=usage)


def _card(template: str, run: RunFolder, shards: Shards | None, **content: object) -> str:
    record, results, training = run.record(), run.read_any_results(), run.read_training()
    recipe = record.with_chosen_backbone(record.settings)
    images = shards.index.query("box_number == 0 and not background") if shards else pd.DataFrame(columns=_COLUMNS)
    if run.ships_final:
        images = images.assign(split="train")
    # The card describes one model, and names neither a site nor a file of the run.
    has_seen_test_sites, training["test_sites_seen_before"] = bool(training["test_sites_seen_before"]), []
    training.pop("folds", None)
    manifest: Manifest | None = {**shards.manifest, "skipped": 0} if shards else None
    frames = images.query("domain == 'field' and split == 'train'")
    sources = recipe.data.named_sources()
    pages = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, finalize=_as_text, trim_blocks=True
    )
    pages.filters.update(percent=text.percent, bounded=text.with_bounds, scientific_name=scientific_name)
    return pages.get_template(template).render(
        recipe=recipe,
        results=results,
        backbone=re.sub(r"local-dir:.*[/\\]", "local-dir:", recipe.model.backbone)
        + (f" with the weights of {recipe.model.weights.name}" if recipe.model.weights else ""),
        whose_model="This model then learned from every site." if run.ships_final else "This is the first fold's.",
        sources=[_about_source(name, source, images[images["source"] == name]) for name, source in sources.items()],
        night_share=frames["night"].mean() if len(frames) else None,
        poor=text.with_verdict(results, "poor") if results["tuned"] else [],
        has_seen_test_sites=has_seen_test_sites,
        caveats=caveats(recipe, None if run.ships_final else manifest, training)
        + (repeated_crops(shards.index) if shards else []),
        **content,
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
    if hasattr(value, "__html__"):  # text of our own, which the template marks as `safe`
        return str(value)
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(value)))
