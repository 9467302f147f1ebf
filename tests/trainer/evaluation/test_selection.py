import numpy as np
import pandas as pd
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


def at_sites(cells):
    """The probe's and the namer's tables. A cell is a site, a class, its bursts, and how many each model gets right."""
    rows = [
        (str(site), label, label if burst < probe else "other", label if burst < namer else "other")
        for site, label, bursts, probe, namer in cells
        for burst in range(bursts)
    ]
    table = pd.DataFrame(rows, columns=["site", "label", "probe", "namer"]).assign(domain="field")
    return {name: table.assign(file=table.index.astype(str), prediction=table[name]) for name in ("probe", "namer")}


def test_one_lucky_burst_is_no_clear_lead_although_no_class_varies_between_sites():
    cells = [(site, f"species {site}", 6, 3 + (site < 3), 3 + (site < 4)) for site in range(6)]
    selection = keep_unless_beaten(at_sites(cells))
    assert selection.scores == pytest.approx({"probe": 0.583, "namer": 0.611}, abs=1e-3)
    assert selection.name == "probe"


def test_many_bursts_at_one_site_make_a_small_lead_no_clearer():
    assert keep_unless_beaten(at_sites([(0, "fox", 500, 350, 400), (0, "hare", 500, 350, 400)])).name == "probe"
    assert keep_unless_beaten(at_sites([(0, "fox", 50, 20, 45), (0, "hare", 50, 20, 45)])).name == "namer"


def test_equally_good_candidates_at_three_sites_seldom_change_places():
    rng, changes = np.random.default_rng(0), 0
    for _ in range(60):
        cells = [(rng.integers(3), f"species {n % 6}", 4, *rng.binomial(4, rng.beta(5, 3, 2))) for n in range(8)]
        changes += keep_unless_beaten(at_sites(cells)).name == "namer"
    assert changes <= 6
