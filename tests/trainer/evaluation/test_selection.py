from tests.trainer.evaluation.test_scores import simulated
from trainer.evaluation.selection import keep_unless_costly, simplest_near_best


def test_tuning_must_beat_the_simpler_candidate_by_more_than_chance():
    def field(accuracy, seed=0):
        return simulated(accuracy, seed=seed).query("domain == 'field'")

    barely = field(0.7)
    right = barely["prediction"] == barely["label"]
    barely.loc[barely[~right & (barely["label"] == "deer")].index[:6], "prediction"] = "deer"
    barely.loc[barely[right & (barely["label"] == "deer")].index[:5], "prediction"] = "fox"
    barely_better = simplest_near_best({"untuned": field(0.3), "probe": field(0.7), "tuned": barely})
    assert barely_better.scores["tuned"] > barely_better.scores["probe"]
    assert barely_better.name == "probe"
    assert simplest_near_best({"untuned": field(0.3), "probe": field(0.7), "tuned": field(0.85, 1)}).name == "tuned"


def test_without_field_labels_the_method_ships_unless_clean_photos_suffer():
    def clean(accuracy):
        return simulated(0, accuracy).query("domain == 'clean'")

    assert keep_unless_costly({"untuned": clean(1), "probe": clean(1), "tuned": clean(0.995)}).name == "tuned"
    assert keep_unless_costly({"untuned": clean(1), "probe": clean(1), "tuned": clean(0.8)}).name == "probe"
