"""Write a predictions table for each of `evaluate.others`, unless it is up to date."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.storage import file_digest, fingerprint
from data_prep.io.tables import write_table
from data_prep.schema.labels import BLANK, label_key
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Shards
from data_prep.sources import gbif
from trainer.config.recipe import ExternalSection, Recipe
from trainer.data.tested import tested_samples
from trainer.evaluation.judging import answers
from trainer.evaluation.tables import image_rows
from trainer.external.checklist import check_names
from trainer.external.classifications import answers_from_file
from trainer.external.open_answers import sort_answers
from trainer.external.vlm import OPEN_PROMPT, ask, closed_prompt
from trainer.external.vocabulary import Vocabulary
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules
from trainer.models.description import read_description
from trainer.runs.run_folder import RunFolder

if TYPE_CHECKING:
    from trainer.data.forward import ForwardPass


def check_external_files(recipe: Recipe) -> None:
    """Check that the other models' files can be read, before hours of training."""
    checklist = recipe.evaluate.checklist
    for path in [checklist, *(external.file for external in recipe.evaluate.others)]:
        if isinstance(path, Path) and not path.exists():
            log.warning("%s, which `evaluate` names, does not exist. It will be needed after training.", path)


def write_external_tables(
    recipe: Recipe, run: RunFolder, shards: Shards, taxa: Mapping[str, Taxon], forward: Callable[[], "ForwardPass"]
) -> list[str]:
    """Write each other model's table, and return a fingerprint of each."""
    samples = tested_samples(shards, run)
    images = samples.query("box_number == 0")
    # The classes that our models choose among, so that no model knows which of them the test sites have.
    classes = sorted({*shards.samples("train")["label"], *read_description(run.model)["classes"]} - {""})
    for external in recipe.evaluate.others:
        vocabulary = Vocabulary(classes, taxa, external.rename)
        for name, question in external.tables().items():
            table, stage = run.table(name), f"answers of {name}"
            given = external.file or (recipe.evaluate.checklist if question == "open" else None)
            asked = external.model_dump(mode="json", include={"vlm", "backbone", "max_tokens", "rename"})
            asked |= external.reasoning()
            identity = recipe_id = fingerprint(shards.fingerprint, taxa, asked, str(given))
            if isinstance(given, Path):
                if not given.exists() and run.is_done(f"recipe of {name}", recipe_id, table):
                    continue  # this machine has the run, but not the file
                identity = fingerprint(recipe_id, _content_of(given))
            if not run.is_done(stage, identity, table):
                if external.backbone:
                    found = _zero_shot(external.backbone, forward(), samples, vocabulary, _baseline_rules(run)).loc[
                        images.index
                    ]
                else:
                    found = _answers(recipe, external, question, run, shards, images, vocabulary)
                write_table(table, image_rows(images, found))
                run.mark_done(stage, identity)
                run.mark_done(f"recipe of {name}", recipe_id)
                run.push()
    return [file_digest(run.table(name)) for name in recipe.evaluate.other_tables()]


def _content_of(path: Path) -> object:
    """Identify what an external model's files hold. A backbone of gigabytes is known by its size."""
    files = sorted(file for file in (path, *path.rglob("*")) if file.is_file())
    return [file_digest(file) if file.stat().st_size < 10**9 else file.stat().st_size for file in files]


def _answers(
    recipe: Recipe,
    external: ExternalSection,
    question: str | None,
    run: RunFolder,
    shards: Shards,
    images: pd.DataFrame,
    vocabulary: Vocabulary,
) -> pd.DataFrame:
    if external.file:
        return answers_from_file(external.file, images, vocabulary, list(shards.index["file"].unique()))
    shown = images[images["detector_answer"].isin(["", BLANK] if _baseline_rules(run).second_look else [""])]
    prompt = OPEN_PROMPT if question == "open" else closed_prompt(vocabulary.classes)
    texts = ask(external, prompt, shards.crops(shown), list(shown["digest"]), run.answers, run.push_soon)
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


def _baseline_rules(run: RunFolder) -> Rules:
    """Return our baseline's rules. Where the detector's answer stands for it, it does for the other models too."""
    return Rules.from_json(read_description(run.baseline)["decisions"])


def _zero_shot(
    name: str, forward: "ForwardPass", samples: pd.DataFrame, vocabulary: Vocabulary, rules: Rules
) -> pd.DataFrame:
    from trainer.models.classifier import Encoder
    from trainer.models.heads import zero_shot_head
    from trainer.models.loading import load_pretrained

    pretrained, machine = load_pretrained(name), forward.machine
    if pretrained.text is None:
        raise UserError(f"{name} has no text tower, so it cannot answer zero-shot. Compare it with `fieldtune probe`.")
    taxa = {label_key(label): taxon for label, taxon in vocabulary.taxa.items()}
    head = zero_shot_head(pretrained.text, vocabulary.classes, taxa, machine.device)
    encoder = Encoder(pretrained.backbone, pretrained.preprocessing)
    features = forward.features(encoder, samples, f"Testing {name}")
    return answers(samples, head(features).detach().numpy(), Decider(head.classes, rules.unfitted()))
