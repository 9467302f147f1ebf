import pandas as pd
import torch

import fieldtune


def test_folds_test_every_image_once_on_a_model_that_never_saw_its_site(recipe, corpus, tmp_path, command):
    results = fieldtune.run(recipe, overrides={"data.split.folds": 3, "model.tune": "probe"}, out=tmp_path)
    pooled = pd.read_csv(tmp_path / "predictions/tuned.csv", dtype={"site": str})
    assert pooled.groupby("domain")["file"].nunique().to_dict() == {"clean": 48, "field": 288} and len(pooled) == 336
    for fold, rows in pooled.query("domain == 'field'").groupby("fold"):
        split = pd.read_csv(tmp_path / f"folds/{fold}/data/split.csv", dtype=str)
        assert set(rows["site"]) == set(split.query("split == 'test'")["site"])
    assert (results["counts"]["field_sites"], len(results["folds"])) == (12, 3)
    assert len(pd.read_parquet(tmp_path / "predictions/tuned.parquet")) == 336
    assert "pool 3 folds" in (tmp_path / "report.html").read_text()
    assert len(fieldtune.predict(tmp_path, corpus / "photos")) == 48
    assert "Nothing to do" in command("run", tmp_path)[1]

    model = fieldtune.load_model(tmp_path / "model").state_dict()
    assert command("run", tmp_path, "--set", "data.split.folds=")[0] == 0
    kept = fieldtune.load_model(tmp_path / "previous/1/model").state_dict()
    torch.testing.assert_close(kept, model, rtol=0, atol=0)
