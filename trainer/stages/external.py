"""Write a predictions table for each of `evaluate.others`, unless it is up to date."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from data_prep import gbif
from data_prep.errors import UserError
from data_prep.progress import log
from data_prep.shards import Shards
from data_prep.storage import file_digest, fingerprint
from data_prep.tables import write_table
from data_prep.taxonomy import Taxon
from trainer.evaluation.tables import answers, image_rows
from trainer.recipe import Recipe, RivalSection
from trainer.rivals.checklist import check_names
from trainer.rivals.classifications import answers_from_file
from trainer.rivals.open_answers import sort_answers
from trainer.rivals.vlm import OPEN_PROMPT, ask, closed_prompt
from trainer.rivals.vocabulary import Vocabulary
from trainer.run_folder import RunFolder


def check_rivals(recipe: Recipe) -> None:
    """Before hours of training, not after."""
    checklist = recipe.evaluate.checklist
    for path in [checklist, *(rival.file for rival in recipe.evaluate.others)]:
        if isinstance(path, Path) and not path.exists():
            log.warning("%s, which `evaluate` names, does not exist. It will be needed after training.", path)


def write_rival_tables(recipe: Recipe, run: RunFolder, shards: Shards, taxa: Mapping[str, Taxon]) -> list[str]:
    """Returns a fingerprint of each table."""
    images = shards.samples("test").query("box_number == 0")
    # The classes that our models choose among, so that no model knows which of them the test sites have.
    classes = sorted(set(shards.samples("train")["label"]) - {""})
    for rival in recipe.evaluate.others:
        vocabulary = Vocabulary(classes, taxa, rival.rename)
        for name, question in rival.tables().items():
            table, stage = run.table(name), f"answers of {name}"
            given = rival.file or (recipe.evaluate.checklist if question == "open" else None)
            asked = rival.model_dump(mode="json", include={"vlm", "backbone", "max_tokens", "rename"})
            identity = recipe_id = fingerprint(shards.fingerprint, taxa, asked, str(given))
            if isinstance(given, Path):
                if not given.exists() and run.is_done(f"recipe of {name}", recipe_id, table):
                    continue  # this machine has the run, but not the file
                identity = fingerprint(recipe_id, _content_of(given))
            if not run.is_done(stage, identity, table):
                found = _answers(recipe, rival, question, run, shards, images, vocabulary)
                write_table(table, image_rows(images, found))
                run.mark_done(stage, identity)
                run.mark_done(f"recipe of {name}", recipe_id)
                run.push()
    return [file_digest(run.table(name)) for name in recipe.evaluate.other_tables()]


def _content_of(path: Path) -> object:
    """A backbone of gigabytes is known by its size."""
    files = sorted(file for file in (path, *path.rglob("*")) if file.is_file())
    return [file_digest(file) if file.stat().st_size < 10**9 else file.stat().st_size for file in files]


def _answers(
    recipe: Recipe,
    rival: RivalSection,
    question: str | None,
    run: RunFolder,
    shards: Shards,
    images: pd.DataFrame,
    vocabulary: Vocabulary,
) -> pd.DataFrame:
    if rival.file:
        return answers_from_file(rival.file, images, vocabulary, list(shards.index["file"].unique()))
    if rival.backbone:
        return _zero_shot(recipe, rival.backbone, shards, images, vocabulary)

    # Where the detector found no animal, its answer stands, as it does for our own models.
    shown = images[images["detector_answer"] == ""]
    prompt = OPEN_PROMPT if question == "open" else closed_prompt(vocabulary.classes)
    texts = ask(rival, prompt, shards.crops(shown), list(shown["digest"]), run.answers, run.push_soon)
    if question == "open":
        checklist = gbif.API if recipe.evaluate.checklist == "gbif" else recipe.evaluate.checklist
        check = partial(check_names, checklist=checklist, cache=run.cache)
        rows = sort_answers(texts, list(shown["image_label"]), vocabulary, check)
    else:
        named = map(vocabulary.named_in, texts)
        rows = [{"prediction": name or "", "answer_kind": "a class" if name else "unparsable"} for name in named]
    found = pd.DataFrame(rows or None, index=shown.index).assign(answer=texts).reindex(images.index)
    return found.assign(prediction=found.get("prediction", pd.Series(dtype="str"))).fillna(
        {"prediction": images["detector_answer"]}
    )


def _zero_shot(recipe: Recipe, name: str, shards: Shards, images: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    from data_prep.labels import label_key
    from trainer.deploy.inference import features_of
    from trainer.machine import Machine
    from trainer.models.classifier import Encoder
    from trainer.models.heads import zero_shot_head
    from trainer.models.loading import load_pretrained

    pretrained, machine = load_pretrained(name), Machine.detect(recipe.machine)
    if pretrained.text is None:
        raise UserError(f"{name} has no text tower, so it cannot answer zero-shot. Compare it with `fieldtune probe`.")
    taxa = {label_key(label): taxon for label, taxon in vocabulary.taxa.items()}
    head = zero_shot_head(pretrained.text, vocabulary.classes, taxa, machine.device)
    encoder = Encoder(pretrained.backbone, pretrained.preprocessing)
    features = features_of(encoder, shards, images, machine, f"Testing {name}")
    return answers(images, head.probabilities(features).numpy(), head.classes)
