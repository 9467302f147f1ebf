"""Sort a language model's free answers: right, synonym, another taxon, fabricated, unverified or unparsable."""

import re
from collections.abc import Callable, Collection, Sequence

from data_prep.schema.labels import BLANK, SEPARATOR, label_key, parse_label
from data_prep.schema.taxonomy import Taxon, make_taxon, scientific_name
from trainer.evaluation.breakdown import to_lineage
from trainer.external.checklist import Checked
from trainer.external.vocabulary import Vocabulary

_BINOMIAL = re.compile(r"\b([A-Z][a-z]{2,})[*_]* [*_]*([a-z]{3,})\b")
_LATIN_GENUS = re.compile(r".*(us|a|um|is|es|on|ys|ops|x|o|ur|er|as)")
_LATIN_EPITHET = re.compile(r".*(us|a|um|is|ae|i|es|ns|or|x|o|er|on|as|ops)")
_ENGLISH = {
    *("this", "there", "these", "other", "another", "under", "over", "after", "photo", "camera", "area", "image"),
    *("species", "genus", "resembles", "features", "appears", "does", "looks", "seems", "shows", "contains"),
    *("includes", "lies", "moves", "comes", "has", "was", "also", "into", "for", "color", "fur"),
    *("opossum", "possum", "deer", "fox", "tiger", "beaver", "badger", "otter", "panther", "cougar", "llama", "zebra"),
    *("hyena", "impala", "koala", "panda", "hippopotamus", "ibex", "lion", "baboon", "raccoon", "heron", "falcon"),
    *("pigeon", "cobra", "buffalo", "armadillo", "kangaroo", "rhino", "hippo", "dingo", "flamingo", "gecko"),
    *("anteater", "woodpecker", "warbler", "spider"),
}
_ENGLISH_AND_A_GENUS = {"puma", "lynx", "bison", "gorilla", "iguana", "alligator"}


def sort_answers(
    texts: Sequence[str], labels: Sequence[str], vocabulary: Vocabulary, check: Callable[[Collection[str]], Checked]
) -> list[dict[str, str]]:
    """Return each answer's `prediction`, `predicted_taxon` and `answer_kind`. Only the last uses the label."""
    own = {name: taxon for taxon in vocabulary.taxa.values() if (name := scientific_name(taxon))}
    candidates = {text: _candidates(text, own) for text in set(texts)}
    checked = check({name for names in candidates.values() for name in names} | own.keys())
    # A class's own name may be the outdated one, and the checklist knows its lineage either way.
    current = {
        scientific_name(checked.accepted[name]): taxon for name, taxon in own.items() if name in checked.accepted
    }

    def resolve(text: str) -> tuple[str, Taxon, str]:
        real: dict[str, tuple[str, Taxon, str]] = {}
        for name in candidates[text]:
            if taxon := own.get(name) or checked.accepted.get(name):
                is_other_name = name not in own and (scientific_name(taxon) != name or name in current)
                taxon = current.get(scientific_name(taxon), taxon)
                prediction = vocabulary.class_of("", taxon)
                kind = "synonym" if is_other_name and (checked.is_complete or _looks_latin(name)) else "right"
                real.setdefault(prediction, (prediction, taxon, kind))
        if real:
            return next(iter(real.values())) if len(real) == 1 else ("", {}, "unparsable")
        if invented := next(filter(_looks_latin, candidates[text]), None):
            if checked.is_complete:
                return invented, {}, "fabricated"
            return vocabulary.class_of("", taxon := make_taxon({}, invented)), taxon, "unverified"
        says_no_animal = re.search(r"(?<!if there is )\bno animals?\b", text, re.IGNORECASE)
        if says_no_animal or parse_label(text.strip(" .*\n")) == BLANK:
            return BLANK, {}, "right"
        named = vocabulary.named_in(text, strictly=True)
        return (named, vocabulary.taxa[named], "right") if named else ("", {}, "unparsable")

    resolved = {text: resolve(text) for text in candidates}
    rows = []
    for text, label in zip(texts, labels, strict=True):
        prediction, taxon, kind = resolved[text]
        if kind in ("right", "synonym") and label_key(prediction) not in map(label_key, label.split(SEPARATOR)):
            kind = "" if not label else "no animal" if prediction == BLANK else "another taxon"
        rows.append({"prediction": prediction, "predicted_taxon": to_lineage(taxon), "answer_kind": kind})
    return rows


def _candidates(text: str, own: Collection[str]) -> list[str]:
    """Find what could be a scientific name: `Genus species` anywhere, or a whole answer of one or two words."""
    names = [f"{genus} {epithet}" for genus, epithet in _BINOMIAL.findall(text[:1000])]
    names += re.findall(r"\b([A-Z][a-z]{2,})[*_]* spp?\b", text)
    names += [name for name in own if " " in name and f"{name[0]}. {name.split()[1]}" in text]
    if re.fullmatch(r"[A-Za-z]{3,}( [A-Za-z]{3,})?", bare := text.strip(" .*_\n\"'")):
        names.append(bare.capitalize())
    return list(dict.fromkeys(names))


def _looks_latin(name: str) -> bool:
    """`Virginia opossum` is no invented species. In doubt an answer is unparsable, which errs toward the model."""
    genus, _, epithet = name.lower().partition(" ")
    is_english = genus in _ENGLISH or epithet in _ENGLISH | _ENGLISH_AND_A_GENUS
    return bool(_LATIN_GENUS.fullmatch(genus) and _LATIN_EPITHET.fullmatch(epithet)) and not is_english
