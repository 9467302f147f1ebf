"""Trap-trained classifiers as a start. The weights are random, in the form in which they are published."""

import io

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import fieldtune
from data_prep.imaging.images import Crop, model_view
from tests.builders import blotches, jpeg
from trainer.config.recipe import ModelSection
from trainer.models.classifier import Encoder
from trainer.models.loading import load_backbone

pytestmark = pytest.mark.slow
AS_SPECIESNET = {"mean": (0, 0, 0), "std": (1, 1, 1), "crop": "box", "margin": 1}


def classifier(architecture, **arguments):
    torch.manual_seed(1)
    return timm.create_model(architecture, num_classes=7, **arguments).eval()


def test_speciesnets_form_gives_its_own_features_of_a_squashed_box(tmp_path):
    net = classifier("tf_efficientnetv2_m")
    torch.save({"state_dict": net.state_dict()}, file := tmp_path / "speciesnet_timm.pt")
    loaded = load_backbone(ModelSection(backbone="timm:tf_efficientnetv2_m", weights=file, size=480, **AS_SPECIESNET))
    crop = Crop(jpeg(blotches(0, (400, 300))), (0.25, 0.2, 0.5, 0.2))
    view = model_view(crop, loaded.preprocessing)
    box = Image.open(io.BytesIO(crop.jpeg)).resize((480, 480), Image.Resampling.BICUBIC, (100, 60, 300, 120))
    assert np.abs(view.astype(int) - np.asarray(box)).max() <= 1
    pixels = torch.from_numpy(view[None])
    with torch.no_grad():
        own = net.forward_head(net.forward_features(pixels.permute(0, 3, 1, 2) / 255), pre_logits=True)
        found = Encoder(loaded.backbone, loaded.preprocessing)(pixels)
    torch.testing.assert_close(found, 10 * torch.nn.functional.normalize(own), atol=1e-4, rtol=1e-3)


def test_deepfaunes_form_is_unwrapped_and_runs_at_its_own_size(tmp_path):
    net = classifier("vit_small_patch14_dinov2", dynamic_img_size=True)
    wrapped = {f"base_model.{name}": tensor for name, tensor in net.state_dict().items()}
    torch.save({"args": {"num_classes": 7}, "state_dict": wrapped}, file := tmp_path / "deepfaune.pt")
    loaded = load_backbone(ModelSection(backbone="timm:vit_small_patch14_dinov2", weights=file, size=182))
    images = torch.randn(1, 3, 182, 182)
    with torch.no_grad():
        torch.testing.assert_close(loaded.backbone(images)[:, :384], net.forward_features(images)[:, 0])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda: classifier("resnet10t").state_dict(), "it lacks"),
        (lambda: classifier("resnet34").state_dict(), "it also has layer1.2"),
        (lambda: classifier("resnet18", in_chans=1).state_dict(), "another shape for conv1.weight"),
        (lambda: classifier("resnet18"), "whole saved model"),
    ],
    ids=["another network", "a deeper one", "another shape", "pickled code"],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, content, complaint):
    torch.save(content(), file := tmp_path / "weights.pt")
    with pytest.raises(fieldtune.UserError, match=complaint):
        load_backbone(ModelSection(backbone="timm:resnet18", weights=file))


def test_a_run_keeps_the_preprocessing_and_knows_the_file_by_its_content(recipe, corpus, tmp_path, command):
    torch.save(classifier("test_efficientnet").state_dict(), file := tmp_path / "weights.pt")
    model, run = {"backbone": "timm:test_efficientnet", "weights": file, "size": 48} | AS_SPECIESNET, tmp_path / "run"
    fieldtune.run(recipe, overrides={"model": model, "train.augment": "field"}, out=run)
    page = (run / "report.html").read_text()
    assert "with the weights of weights.pt" in page and "Training started from weights.pt" in page
    moved = file.rename(tmp_path / "moved.pt")
    assert "weights.pt is not a file" in command("run", run)[2]
    assert "Nothing to do" in command("run", run, f"--set=model.weights={moved}")[1]
    tested = pd.read_csv(run / "predictions/tuned.csv").query("domain == 'clean'").set_index("file")
    answered = fieldtune.predict(run, corpus / "photos").set_index("file").loc[tested.index]
    assert (answered["confidence"] - tested["confidence"]).abs().max() < 1e-4
    bundle = fieldtune.export(run, out=tmp_path / "bundle")
    assert bundle["preprocessing"]["squash"] and bundle["preprocessing"]["std"] == [1, 1, 1]
    assert bundle["models"]["fp32"]["agreement"] == 1
