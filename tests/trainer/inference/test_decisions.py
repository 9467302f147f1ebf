import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fieldtune
from data_prep.imaging import legibility
from data_prep.schema.taxonomy import make_taxon
from tests.builders import evidence_of_frames, put
from trainer.evaluation.automation import automation
from trainer.evaluation.evidence import Evidence
from trainer.evaluation.tables import predictions_table
from trainer.evaluation.thresholds import fit_rules, fit_temperature, fit_threshold
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Option, Rules, softmax
from trainer.inference.species import absent_classes, read_species

CLASSES = ["coyote", "dog", "fox", "lynx", "deer", "blank"]
TAXA = {
    label: make_taxon(dict(zip(("order", "family", "genus", "species", "common_name"), names.split(","), strict=True)))
    for label, names in {
        "coyote": "Carnivora,Canidae,Canis,latrans,",
        "dog": "Carnivora,Canidae,Canis,familiaris,",
        "fox": "Carnivora,Canidae,Vulpes,vulpes,red fox",
        "lynx": "Carnivora,Felidae,Lynx,lynx,",
        "deer": "Artiodactyla,Cervidae,Odocoileus,,",
    }.items()
}


def survey(images, seed, overconfidence=3.0):
    """Labels are drawn from the true probabilities, which the logits overstate. The two Canis look alike."""
    rng = np.random.default_rng(seed)
    true = rng.normal(0, 4, (images, len(CLASSES)))
    true[:, 1] = true[:, 0] + rng.normal(0, 2, images)
    labels = (softmax(true).cumsum(axis=1) < rng.random((images, 1))).sum(axis=1)
    return evidence_of_frames(true * overconfidence, labels, is_empty=False)


def even_rules(threshold=0.9):
    options = fit_rules(survey(50, 0), CLASSES, TAXA, 0.9).options
    return Rules(0.9, 1.0, tuple(Option(option.name, option.level, option.members, threshold) for option in options))


def test_the_temperature_undoes_overconfidence_and_stays_finite_without_a_mistake():
    evidence = survey(5000, 0)
    assert fit_temperature(evidence.logits, evidence.labels, np.arange(len(evidence.labels))) == pytest.approx(
        3, rel=0.05
    )
    perfect = np.eye(3).repeat(4, axis=0) * 30
    assert (
        0.9 < softmax(perfect / fit_temperature(perfect, perfect.argmax(axis=1), np.arange(len(perfect)))).max() < 0.99
    )


@pytest.mark.parametrize("precision", [0.8, 0.95])
def test_each_name_reaches_the_precision_on_fresh_images(precision):
    rules, fresh = fit_rules(survey(20000, 0), CLASSES, TAXA, precision), survey(40000, 1)
    said = np.array([decision.name for decision in rules.decide(rules.probabilities(fresh.logits))])
    for option in rules.options:
        if (count := (decided := said == option.name).sum()) > 500:
            error = np.sqrt(precision * (1 - precision) * 3 / count)  # of both samples; the first has half as many
            assert np.isin(fresh.labels[decided], option.members).mean() > precision - 3 * error
    assert (said != "review").mean() > 0.6 and (said == "Canis").sum() > 500


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), max_size=60), st.floats(0.5, 0.99))
def test_a_threshold_passes_at_least_five_answers_that_reach_the_precision(answers, precision):
    confidence, right = map(np.array, zip(*answers, *[(1.0, True)] * 4, strict=True))
    threshold = fit_threshold(confidence, right, precision, np.arange(len(right)))
    if threshold is not None:
        assert (confidence >= threshold).sum() >= 5 and right[confidence >= threshold].mean() >= precision
    # With enough sure and right answers above the others, there must be a threshold.
    confidence, right = np.append(confidence * 0.99, [1.0] * 5), np.append(right, [True] * 5)
    assert fit_threshold(confidence, right, precision, np.arange(len(right))) is not None


def test_a_class_that_is_confidently_wrong_or_barely_seen_gets_no_threshold():
    assert fit_threshold(np.full(40, 0.99), np.arange(40) % 4 > 0, 0.9, np.arange(40)) is None
    assert fit_threshold(np.full(4, 0.99), np.ones(4, bool), 0.9, np.arange(4)) is None
    assert fit_threshold(np.full(5, 0.99), np.ones(5, bool), 0.9, np.arange(5)) == 0.9


def test_one_burst_is_one_trial_for_a_threshold():
    assert fit_threshold(np.full(40, 0.99), np.ones(40, bool), 0.9, np.arange(40) // 10) is None
    one_long_burst_and_two_mistakes = np.maximum(np.arange(100), 94)
    assert fit_threshold(np.full(100, 0.99), np.arange(100) < 98, 0.9, one_long_burst_and_two_mistakes) is None
    assert fit_threshold(np.full(50, 0.99), np.ones(50, bool), 0.9, np.arange(50) // 10) == 0.9


@pytest.mark.parametrize(
    ("probabilities", "name", "level"),
    [
        ([0.95, 0.05, 0, 0, 0, 0], "coyote", "label"),
        ([0.5, 0.45, 0.05, 0, 0, 0], "Canis", "genus"),
        ([0.5, 0, 0.45, 0.05, 0, 0], "Canidae", "family"),
        ([0.5, 0, 0, 0.45, 0.05, 0], "Carnivora", "order"),
        ([0.5, 0, 0, 0, 0.5, 0], "review", "review"),
    ],
)
def test_an_answer_rolls_up_no_further_than_it_must(probabilities, name, level):
    assert even_rules().decide(np.array([probabilities]))[0][:2] == (name, level)


def test_an_absent_species_is_never_named_and_is_no_proof_of_another():
    rules = even_rules().without(absent_classes(["Coyote"], CLASSES, TAXA))
    sure_of = 0.96 * np.eye(6) + 0.04 * np.eye(6)[0]
    assert [one.name for one in rules.decide(sure_of)] == ["coyote", "Canis", "Canidae", "Carnivora", "review", "blank"]


def test_a_list_of_species_may_use_any_of_their_names(tmp_path):
    text = 'name;notes\r\nRed_Fox;\r\n"Canis latrans Say, 1823"\r\nOdocoileus hemionus\r\nLynx rufus\r\n'
    assert absent_classes(read_species(put(tmp_path / "here.csv", text.encode("utf-16"))), CLASSES, TAXA) == (1, 3)
    text = "genus,species,here\nVulpes,vulpes,yes\nLynx,rufus,yes\nCanis,latrans,no\n,Domestic dog (Canis familiaris)"
    assert absent_classes(read_species(put(tmp_path / "here.csv", text)), CLASSES, TAXA) == (0, 3, 4)
    with pytest.raises(fieldtune.UserError, match="None of the species"):
        absent_classes(["zebra", ""], CLASSES, {})


def test_the_figures_count_rolled_up_answers_the_detectors_and_every_box():
    rows = [  # file, box, label, the detector's answer, probabilities
        ("a", 0, "fox", "", [0, 0, 1, 0, 0, 0]),
        ("b", 0, "fox", "", [0.5, 0, 0.5, 0, 0, 0]),
        ("c", 0, "fox", "", [0.5, 0.5, 0, 0, 0, 0]),
        ("d", 0, "fox", "blank", [0, 0, 1, 0, 0, 0]),
        ("e", 0, "deer", "", [0, 0, 0, 0, 1, 0]),
        ("e", 1, "deer", "", [0, 0, 0.95, 0, 0.05, 0]),
    ]
    samples = pd.DataFrame(rows, columns=["file", "box_number", "image_label", "detector_answer", "p"])
    unknown = dict.fromkeys(["sequence", "observation", "time", "burst", "doubt", "box_origin"], "")
    unknown |= dict.fromkeys(["night", *legibility.COLUMNS], 0)
    samples = samples.assign(source="s", domain="field", site=samples["file"], boxed=True, **unknown)
    samples["box_in_frame"] = [None if answer else (0.1, 0.1, 0.5, 0.5) for answer in samples["detector_answer"]]
    logits = np.log(np.array(list(samples["p"])) + 1e-9)
    table = predictions_table(samples.assign(detector_confidence=0.9), logits, Decider(CLASSES, even_rules()))
    assert list(table["all_decisions"]) == ["fox", "Canidae", "Canis", "blank", "deer|review"]
    figures = automation(table, even_rules(), TAXA)
    assert [figures[key]["value"] for key in ("automated", "precision", "rolled_up")] == pytest.approx([0.4, 0.5, 0.4])


def test_test_labels_move_no_threshold(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    index = pd.read_parquet(run / "data/index.parquet")
    index.loc[index["split"] == "test", ["label", "image_label"]] = "jay"
    index.to_parquet(run / "data/index.parquet")
    manifest = json.loads((run / "data/manifest.json").read_text())
    (run / "data/manifest.json").write_text(json.dumps(manifest | {"index_digest": None}))
    (run / "training.json").unlink()  # so that the model and its evidence are made again
    before = json.loads((finished_run / "results.json").read_text())["decisions"]
    after = fieldtune.run(run, overrides={"wandb.mode": "disabled"})["decisions"]
    assert (run / "model/model.json").read_text() == (finished_run / "model/model.json").read_text()
    assert after["precision"]["value"] < 0.5 < 0.9 < before["precision"]["value"]


def test_a_new_precision_or_list_retrains_nothing_and_predict_agrees_with_the_report(finished_run, corpus, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    keys = {"decide.precision": 0.8, "decide.species": ["Vulpes vulpes", "blue jay"], "wandb.mode": "disabled"}
    assert fieldtune.run(run, overrides=keys)["decisions"]["precision_asked"] == 0.8
    assert not (run / "previous").exists() and "Precision of all decisions" in (run / "report.html").read_text()
    reported = pd.read_csv(run / "decisions.csv")
    predicted = fieldtune.predict(run, corpus / "images", detections=corpus / "labels.json").set_index("file")
    assert list(predicted.loc[reported["file"], "decision"]) == list(reported["decision"])
    assert set(predicted["decision"]) == {"fox", "jay", "review"}
    strict = fieldtune.predict(run, corpus / "images", detections=corpus / "labels.json", precision=0.9999)
    assert strict["needs_review"].mean() > predicted["needs_review"].mean()


def test_without_field_labels_nothing_is_decided(recipe, corpus, tmp_path, caplog):
    assert fieldtune.run(recipe, overrides={"train.labels": "clean"}, out=tmp_path)["decisions"] is None
    assert fieldtune.predict(tmp_path, corpus / "photos")["needs_review"].all() and "no thresholds" in caplog.text


def test_the_classes_share_a_threshold_and_a_rare_one_gets_none():
    evidence = survey(600, 0)
    labels = np.where((evidence.labels == 3) & ((evidence.labels == 3).cumsum() > 2), 4, evidence.labels)
    logits = evidence.logits.copy()
    logits[labels != evidence.labels] = logits[labels != evidence.labels][:, [0, 1, 2, 4, 3, 5]]
    rules = fit_rules(evidence_of_frames(logits, labels, is_empty=False), CLASSES, {}, 0.9)
    thresholds = {option.name: option.threshold for option in rules.options}
    assert thresholds["lynx"] is None and thresholds["fox"] == thresholds["deer"] == thresholds["blank"] < 0.9


def test_whole_frames_that_go_to_review_anyway_do_not_move_the_thresholds():
    boxed, whole = survey(2000, 0), survey(300, 1)
    whole = replace(whole, labels=np.zeros(300, dtype=int), is_boxed=np.zeros(300, dtype=bool))
    assert fit_rules(Evidence.joined([boxed, whole]), CLASSES, TAXA, 0.95) == fit_rules(boxed, CLASSES, TAXA, 0.95)
