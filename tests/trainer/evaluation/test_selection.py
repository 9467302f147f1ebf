import pytest

from tests.trainer.evaluation.test_scores import simulated
from trainer.evaluation.selection import keep_unless_beaten, keep_unless_costly


def field(accuracy, seed=0):
    return simulated(accuracy, seed=seed).query("domain == 'field'")


def test_tuned_weights_ship_although_a_simpler_candidate_leads_by_chance():
    barely = field(0.7)
    right = barely["prediction"] == barely["label"]
    barely.loc[barely[~right & (barely["label"] == "deer")].index[:6], "prediction"] = "deer"
    barely.loc[barely[right & (barely["label"] == "deer")].index[:5], "prediction"] = "fox"
    selection = keep_unless_beaten({"untuned": field(0.3), "probe": barely, "blend-75": field(0.7)})
    assert selection.scores["probe"] > selection.scores["blend-75"]
    assert selection.name == "blend-75"


@pytest.mark.parametrize("best", ["untuned", "probe", "tuned"])
def test_a_candidate_that_is_clearly_better_ships_if_it_is_eligible(best):
    tables = dict.fromkeys(["untuned", "probe", "blend-75", "tuned"], field(0.6)) | {best: field(0.85, 1)}
    assert keep_unless_beaten(tables).name == best
    assert keep_unless_beaten(tables, ineligible=[best]).name == "blend-75"


def test_without_field_labels_the_method_ships_unless_clean_photos_suffer():
    def clean(accuracy):
        return simulated(0, accuracy).query("domain == 'clean'")

    assert keep_unless_costly({"untuned": clean(1), "probe": clean(1), "tuned": clean(0.995)}).name == "tuned"
    assert keep_unless_costly({"untuned": clean(1), "probe": clean(1), "tuned": clean(0.8)}).name == "probe"
