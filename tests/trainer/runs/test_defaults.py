from contextlib import contextmanager

import pytest

import fieldtune
from trainer.config.settings import with_defaults
from trainer.runs.locating import load_recipe
from trainer.runs.run_folder import RunFolder


def defaults(backbone):
    return with_defaults(load_recipe("cct20", {"model": {"backbone": backbone}, "train": {}})[0])


@pytest.mark.parametrize("name", ["timm:vit_small_resnet26d_224", "timm:densenet121", "open_clip:convnext_base/laion"])
def test_a_backbone_that_may_have_no_blocks_gets_lora(name):
    assert defaults(name).model.tune == "lora"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("resnet10t", "seresnext26d_32x4d", "tf_efficientnetv2_b0", "convnext_atto", "regnety_002"),
        *("mobilenetv2_035", "mobilenetv3_small_050", "mobilenetv4_conv_small_035"),
    ],
)
def test_a_convolutional_backbone_gets_a_method_that_it_can_take(name, tmp_path):
    from tests.builders import write_timm
    from trainer.models.loading import load_backbone
    from trainer.models.tuning import frozen_blocks

    recipe = defaults(write_timm(tmp_path, name))
    assert (recipe.model.tune, recipe.train.lr) == ("last-blocks", 3e-4) == (defaults(f"timm:{name}").model.tune, 3e-4)
    backbone = load_backbone(recipe.model).backbone
    assert len(backbone.blocks()) - frozen_blocks(backbone, recipe.model) == 4


@pytest.mark.parametrize(
    ("train", "augment"),
    [({}, "framing"), ({"labels": "clean"}, "field"), ({"augment": "field"}, "field"), ({"other_cameras": 1}, "field")],
)
def test_the_camera_model_is_on_when_it_is_asked_for_or_no_field_frame_is_learned(train, augment):
    assert with_defaults(load_recipe("demo", {"train": train})[0]).train.augment == augment


OTHER_DEFAULTS = {"model.pool_bursts": False, "train.refit": False, "train.other_cameras": 0.0}


@contextmanager
def with_other_defaults():
    """Resolve recipes as a release would that has other defaults."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "trainer.runs.resolving.with_defaults", lambda recipe, **_: with_defaults(recipe).with_keys(OTHER_DEFAULTS)
        )
        yield


def test_a_student_keeps_to_its_teachers_defaults(tmp_path):
    teacher = defaults("timm:resnet50").with_keys(OTHER_DEFAULTS | {"distill.student": "timm:resnet18"})
    student = with_defaults(teacher.of_the_student(tmp_path))
    assert not (student.model.pool_bursts or student.train.refit or student.train.other_cameras)


def test_later_folds_keep_to_the_first_ones_defaults(recipe, tmp_path):
    keys = {"model.tune": "probe", "data.split.folds": 3}
    with with_other_defaults():
        fieldtune.train(recipe, overrides=keys | {"data.split.fold": 1}, out=tmp_path / "folds/1")
    fieldtune.run(recipe, overrides=keys, out=tmp_path)
    assert not list(tmp_path.rglob("previous"))
    assert RunFolder(tmp_path / "folds/3").record().settings.model.pool_bursts is False


def test_later_steps_of_an_ablation_gain_nothing_from_new_defaults(recipe, tmp_path):
    skip = ["stretch", "tuning", "camera", "other-cameras"]
    with with_other_defaults():
        before = fieldtune.ablate(recipe, out=tmp_path, skip=[*skip, "boxed"])
    assert fieldtune.ablate(recipe, out=tmp_path, skip=skip)["steps"][:2] == before["steps"]
    assert not list(tmp_path.rglob("previous"))
    assert RunFolder(tmp_path / "ablation/boxed").record().settings.train.refit is False
