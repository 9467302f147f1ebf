"""What becomes of labels, sites and times between the sources and the split."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from data_prep.common.errors import UserError
from data_prep.corpus.caps import Caps, capped
from data_prep.corpus.classes import LabelRules
from data_prep.corpus.listing import CorpusPlan, list_corpus, read_sources
from data_prep.corpus.splits import SplitPlan, split_records
from data_prep.schema.records import Record
from data_prep.sources.source import Source
from tests.builders import TAXONOMY, blotches, coco, jpeg, loaded, put, table


def listed(folder, *sources, **plan):
    plan = CorpusPlan(sources, **plan)
    return list_corpus(plan, read_sources(plan), folder)


def source(path, *animals, sites="x", **keys):
    frames = [
        {"file_name": f"{site}{number}.jpg", "location": site, "animals": [seen] if isinstance(seen, str) else seen}
        for site in sites
        for number, seen in enumerate(animals)
    ]
    return Source(put(path, coco(frames)), **keys)


def fates(result):
    return [record.skip or "|".join(record.labels) for record in result.records]


def test_rename_merge_drop_and_rare_classes(tmp_path, caplog):
    labels = source(tmp_path / "a.json", "Lion_Male", "lioncub", "leo", "fire", "wind", "wind", "hm", "aardvark")
    rules = LabelRules(
        rename={"leo": "Lion", "wind": "empty", "hm": "unknown", "lino": "Lion"},
        merge={"Lion": ["lion male", "LionCub"]},
        drop=["Fire"],
        min_images=2,
    )
    expected = ["Lion"] * 3 + ["dropped by the recipe", "blank", "blank", "", "rare class"]
    assert fates(listed(tmp_path, labels, labels=rules)) == expected
    assert "names lino, which no image has" in caplog.text


def test_no_rule_lets_a_person_through(tmp_path):
    labels = source(tmp_path / "a.json", "Human-Hunter", ["person", "dog"], "ranger", "poacher", "hummingbird")
    taxonomy = put(tmp_path / "t.csv", "label,species\npoacher,Homo sapiens\n")
    rules = LabelRules(rename={"person": "dog", "ranger": "human"})
    assert fates(listed(tmp_path, labels, labels=rules, taxonomy=taxonomy)) == ["shows a person"] * 4 + ["hummingbird"]


def test_a_coarse_label_is_a_class_unless_finer_ones_outnumber_it(tmp_path):
    taxonomy = put(tmp_path / "t.csv", TAXONOMY + "bird,,,Aves,,,,,\nmammal,,,Mammalia,,,,,\n")
    box = {"bbox": [1, 1, 9, 9]}
    labels = source(tmp_path / "a.json", "bird", "bird", "jay", "fox", "fox", "mammal", [("mammal", box), "fox"])
    result = listed(tmp_path, labels, taxonomy=taxonomy)
    assert fates(result) == ["bird", "bird", "jay", "fox", "fox", "", "fox"]
    assert result.records[-1].boxes == ()  # or that mammal would be taught as a fox
    assert fates(listed(tmp_path, labels, taxonomy=taxonomy, labels=LabelRules(above_species="keep")))[5] == "mammal"


@pytest.mark.parametrize(("policy", "fate"), [("unlabel", ""), ("keep", "Red Fox")])
def test_machine_made_labels_are_unlabelled_unless_kept(tmp_path, policy, fate):
    rows = [("d", f"{name}.jpg", 0, "Computer Vision", name) for name in ("Human", "Red Fox")]
    path = put(tmp_path / "images.csv", table("deployment_id,filename,is_blank,identified_by,common_name", *rows))
    assert fates(listed(tmp_path, Source(path), labels=LabelRules(machine_made=policy))) == ["shows a person", fate]


def test_later_sources_meet_earlier_classes_by_taxon(tmp_path):
    field, clean = source(tmp_path / "a.json", "fox", "frog"), source(tmp_path / "b.json", "Vulpes vulpes", "Ranidae")
    result = listed(tmp_path, field, clean=[clean], taxonomy=put(tmp_path / "t.csv", TAXONOMY))
    assert fates(result) == ["fox", "frog", "fox", "Ranidae"]


def test_a_merged_class_is_the_taxon_that_holds_its_parts(tmp_path):
    taxonomy = put(
        tmp_path / "t.csv", "label,family,species\nstoat,Mustelidae,Mustela erminea\nmink,Mustelidae,Neogale vison"
    )
    rules = LabelRules(merge={"weasels": ["stoat", "mink"]})
    result = listed(tmp_path, source(tmp_path / "a.json", "stoat", "mink"), labels=rules, taxonomy=taxonomy)
    assert result.taxa == {"weasels": {"family": "Mustelidae"}}


def test_a_speciesnet_taxonomy_answers_to_common_and_scientific_names(tmp_path):
    lines = ["mammalia;carnivora;canidae;vulpes;vulpes;red fox", "aves;;corvidae;pica;pica;magpie", ";;;;;blank"]
    path = put(
        tmp_path / "labels.txt", "".join(f"{n:08d}-0000-0000-0000-{n:012d};{line}\n" for n, line in enumerate(lines))
    )
    taxa = listed(tmp_path, source(tmp_path / "a.json", "Red Fox", "Pica pica", "empty"), taxonomy=path).taxa
    assert {label: taxon["family"] for label, taxon in taxa.items()} == {"red fox": "Canidae", "pica pica": "Corvidae"}


@pytest.mark.parametrize(("names", "sites"), [((None, None), 12), (("north", "south"), 12), (("park", "park"), 6)])
def test_site_ids_of_two_corpora(tmp_path, names, sites):
    result = listed(tmp_path, *[source(tmp_path / f"{n}.json", "fox", sites="abcdef", corpus=names[n]) for n in (0, 1)])
    of_site = split_records(result.records, SplitPlan(ties=result.ties)).of_site
    assert len(of_site) == sites
    if names == (None, None):  # they may be two seasons, so neither side of a pair may test the other
        assert all(of_site[f"field-2/{site}"] == of_site[site] for site in "abcdef")
    else:
        assert result.ties == {}


def test_a_source_can_be_a_whole_split(tmp_path):
    train, test = source(tmp_path / "a.json", "fox", sites="abcd"), source(tmp_path / "b.json", "fox", split="test")
    records = listed(tmp_path, train, test).records
    assert [site for site, split in split_records(records, SplitPlan()).of_site.items() if split == "test"] == ["x"]
    with pytest.raises(UserError, match="'x' is put in both test and val"):
        split_records(records, SplitPlan(val_sites=["x"]))


def test_times_come_from_exif_and_bursts_from_times(tmp_path):
    for number, clock in enumerate(["04:00:00", "04:00:50", "04:01:40", "04:03:00"]):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:03 {clock}"
        for site in "xy":
            put(tmp_path / f"{site}{number}.jpg", jpeg(blotches([number, ord(site)]), exif=exif))
    labels = source(tmp_path / "a.json", *["fox"] * 4, sites="xy")
    records = loaded(tmp_path, labels).records
    assert records[1].time == "2024-05-03 04:00:50"
    assert list(Counter(record.sequence for record in records).values()) == [3, 1, 3, 1]
    assert len(loaded(tmp_path, labels, caps=Caps(per_burst=1)).records) == 4


cap = st.none() | st.integers(1, 6)


@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 3), max_size=40), cap, cap, cap, st.randoms())
def test_caps_hold_keep_variety_and_ignore_order(rows, per_burst, per_site, per_class, random):
    records = [
        Record(f"{number}.jpg", Path(), labels=(label,), site=site, sequence=burst)
        for number, (label, site, burst) in enumerate(rows)
    ]
    caps = Caps(per_burst, per_site, per_class)
    result = capped(records, caps)
    kept = [record for record in result if not record.skip]
    groups = {"site": per_site, "labels": per_class}
    for name, most in groups.items():
        assert max(Counter(getattr(record, name) for record in kept).values(), default=0) <= (most or 40)
    assert max(Counter((record.site, record.sequence) for record in kept).values(), default=0) <= (per_burst or 40)
    if not per_burst and min(per_site or 3, per_class or 3) >= 3:
        assert {(record.site, record.labels) for record in kept} == {(record.site, record.labels) for record in records}
    assert set(capped(random.sample(records, len(records)), caps)) == set(result)


@pytest.mark.parametrize("label", ["dog, human", "Human/dog", "dog and person", "Human(hiker)", "Homo_sapiens"])
def test_a_person_within_a_label(tmp_path, label):
    labels = source(tmp_path / "a.json", label, "non-human primate")
    assert fates(listed(tmp_path, labels)) == ["shows a person", "non-human primate"]


def test_a_frame_filed_under_two_species_is_one_image(tmp_path):
    files = {"Dog/1.jpg": 1, "Human/1.jpg": 1, "Deer/2.jpg": 2, "Fox/2.jpg": 2, "Hare/2.jpg": 3}
    for file, seed in files.items():
        put(tmp_path / "A" / file, blotches(seed))
    corpus = loaded(tmp_path, Source(tmp_path, site_pattern="{site}/{label}/*"))
    assert [record.labels for record in corpus.records] == [("Deer", "Fox"), ("Hare",)]
    reasons = [item.reason.partition(":")[0] for item in corpus.skipped]
    assert reasons == ["shows a person", "copy of another image", "copy of another image"]
    with pytest.raises(UserError, match="both its sites and its labels"):
        loaded(tmp_path, Source(tmp_path, site_pattern="{site}/*"))


def test_rules_reach_synonyms_blanks_and_unknowns(tmp_path):
    field = source(tmp_path / "a.json", "fox", "jay", "Empty", "unknown")
    rules = LabelRules(merge={"thieves": ["fox", "jay"]}, drop=["empty", "unknown"])
    clean, taxonomy = source(tmp_path / "b.json", "Vulpes vulpes"), put(tmp_path / "t.csv", TAXONOMY)
    result = listed(tmp_path, field, clean=[clean], labels=rules, taxonomy=taxonomy)
    assert fates(result) == ["thieves", "thieves", "dropped by the recipe", "dropped by the recipe", "thieves"]
