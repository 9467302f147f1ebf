import copy
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import open_clip
import pytest
import torch
import transformers
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from data_prep.common.errors import UserError
from data_prep.imaging.images import Crop, model_view
from data_prep.schema.taxonomy import taxonomic_name
from data_prep.sources.taxonomy_files import read_taxonomy
from tests import builders
from tests.conftest import new_process
from trainer.config.recipe import ModelSection
from trainer.export.hub import write_hub_model
from trainer.export.onnx_files import write_fp32
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.heads import probe_head, prompts_of, with_names, zero_shot_head
from trainer.models.loading import load_pretrained
from trainer.models.pretraining import prompts_for
from trainer.models.saved import SavedModel, load_model, save_model
from trainer.models.standalone import SpeciesModel
from trainer.models.tuning import Tuning, frozen_blocks

pytestmark = pytest.mark.slow
TOKENS = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
PATCHES = TOKENS | {"image_size": 32, "patch_size": 8}
WORDS = TOKENS | {"vocab_size": 56, "bos_token_id": 0, "eos_token_id": 1}
OTHERS = {
    "timm resnet": lambda folder: builders.write_timm(folder, "test_resnet"),
    "timm convnext": lambda folder: builders.write_timm(folder, "test_convnext"),
    "timm efficientnet": lambda folder: builders.write_timm(folder, "test_efficientnet"),
    "timm eva, one block": lambda folder: builders.write_timm(
        folder, "eva02_tiny_patch14_224", img_size=32, patch_size=8, embed_dim=32, depth=2, num_heads=2
    ),
    "dinov2": lambda folder: builders.write_transformers(folder, transformers.Dinov2Config(**PATCHES)),
    "vit": lambda folder: builders.write_transformers(folder, transformers.ViTConfig(**PATCHES)),
    "resnet": lambda folder: builders.write_transformers(
        folder, transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 16, 32], depths=[1, 1, 1])
    ),
    "swin, one block": lambda folder: builders.write_transformers(
        folder, transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4)
    ),
    "clip": lambda folder: builders.write_transformers(
        folder, transformers.CLIPConfig(text_config=WORDS, vision_config=PATCHES, projection_dim=8)
    ),
    "siglip": lambda folder: builders.write_transformers(
        folder, transformers.SiglipConfig(text_config=WORDS, vision_config=PATCHES)
    ),
    "siglip2 naflex": lambda folder: builders.write_transformers(
        folder,
        transformers.Siglip2Config(text_config=WORDS, vision_config=TOKENS | {"patch_size": 8, "num_patches": 16}),
    ),
    "open_clip siglip": builders.write_open_clip_siglip,
}
PIXELS = torch.randint(0, 256, (3, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=["tiny_clip", "tiny_vit", *OTHERS])
def backbone_name(request, tmp_path_factory):
    if request.param in OTHERS:
        return OTHERS[request.param](tmp_path_factory.mktemp("undivided" if "one block" in request.param else "model"))
    return request.getfixturevalue(request.param)


def classifier(name, size=None):
    pretrained = load_pretrained(name, size)
    encoder = Encoder(pretrained.backbone, pretrained.preprocessing)
    width = encoder(torch.zeros(1, size or 32, size or 32, 3, dtype=torch.uint8)).shape[1]
    weight = torch.randn(2, width, generator=torch.Generator().manual_seed(0))
    return Classifier(encoder, Head(["b", "a"], weight, torch.zeros(2))).eval()


def take_steps(model):
    optimizer = torch.optim.Adam([parameter for parameter in model.parameters() if parameter.requires_grad], lr=0.01)
    for _ in range(2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(PIXELS), torch.tensor([0, 1, 0])).backward()
        optimizer.step()


def test_every_backbone_can_be_entered_at_any_block(backbone_name):
    encoder = classifier(backbone_name).encoder
    blocks = len(encoder.backbone.blocks())
    assert (blocks == 1) == ("undivided" in backbone_name)
    for block in range(blocks):
        torch.testing.assert_close(encoder(encoder.hidden_before(PIXELS, block), block), encoder(PIXELS))


def test_in_bf16_no_backbone_repeats_a_weight_for_each_token(backbone_name):
    encoder, repeated = classifier(backbone_name).encoder.requires_grad_(False), []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, inputs=(), options=None):
            if operation is torch.ops.aten.bmm.default and inputs[1].stride(0) == 0:
                repeated.append(inputs[1].shape)
            return operation(*inputs, **options or {})

    with torch.autocast("cpu"), Products():
        features = encoder(PIXELS)
    assert not repeated
    assert torch.cosine_similarity(features, encoder(PIXELS)).min() > 0.99


def test_every_backbone_merges_its_adapters_and_survives_saving(backbone_name, tmp_path):
    model = classifier(backbone_name)
    untuned, names = model(PIXELS), set(model.state_dict())
    tuning = Tuning(model, ModelSection(backbone=backbone_name, tune="lora"), seed=0)
    torch.testing.assert_close(model(PIXELS), untuned)
    take_steps(model)
    adapted = model(PIXELS)
    tuning.finish()
    assert set(model.state_dict()) == names
    torch.testing.assert_close(model(PIXELS), adapted)

    save_model(SavedModel(model, backbone_name, {"a": {"genus": "Vulpes"}}, True), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert (loaded.classifier.head.classes, loaded.taxonomy["a"]) == (["b", "a"], {"genus": "Vulpes"})
    torch.testing.assert_close(loaded.classifier(PIXELS), adapted)

    tuning.blend(0.0)
    torch.testing.assert_close(model(PIXELS), untuned)


def test_every_backbone_takes_another_input_size(backbone_name, tmp_path):
    model = classifier(backbone_name, size=64)
    save_model(SavedModel(model, backbone_name, {}, True), tmp_path / "model")
    larger = PIXELS.repeat(1, 2, 2, 1)
    torch.testing.assert_close(load_model(tmp_path / "model").classifier(larger), model(larger))


def test_patch_dropout_shortens_a_plain_vits_input_and_leaves_other_backbones_alone(backbone_name):
    encoder, lengths = classifier(backbone_name).encoder, []
    whole = encoder(PIXELS)
    if encoder.backbone.prefix_tokens is None:
        assert torch.equal(encoder(PIXELS, patch_dropout=0.75), whole)
        return
    encoder.backbone.blocks()[0].register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    assert encoder(PIXELS, patch_dropout=0.75).shape == whole.shape
    assert lengths == [encoder.backbone.prefix_tokens + 4]


def test_every_adapter_takes_part(backbone_name):
    model = classifier(backbone_name)
    for parameter in model.parameters():  # some layers start at zero, and would pass no gradient back
        parameter.data += 0.01
    Tuning(model, ModelSection(backbone=backbone_name, tune="lora"), seed=0)
    model(PIXELS).sum().backward()
    updates = [parameter for name, parameter in model.named_parameters() if name.endswith(".up")]
    assert updates and all(update.grad is not None for update in updates)


def changed_by(name, **settings):
    model = classifier(name)
    before = copy.deepcopy(model.encoder.backbone.net.state_dict())
    tuning = Tuning(model, ModelSection(backbone=name, **settings), seed=0)
    take_steps(model)
    tuning.finish()
    changes = {key: value - before[key] for key, value in model.encoder.backbone.net.state_dict().items()}
    return {key: change for key, change in changes.items() if change.any()}


def test_lora_reaches_q_k_and_v_in_open_clips_fused_weight(tiny_clip):
    changes = changed_by(tiny_clip, tune="lora", lora_rank=2)
    for block in range(3):
        fused = changes[f"transformer.resblocks.{block}.attn.in_proj_weight"]
        assert all(part.abs().max() > 1e-4 for part in fused.chunk(3))
        assert torch.linalg.matrix_rank(fused, atol=1e-5) == 2


def test_last_blocks_changes_only_those_and_full_changes_everything(tiny_vit):
    assert {key[:8] for key in changed_by(tiny_vit, tune="last-blocks", blocks=2)} == {"blocks.1", "blocks.2"}
    assert {"patch_embed.proj.weight", "blocks.0.attn.qkv.weight", "norm.bias"} <= set(
        changed_by(tiny_vit, tune="full")
    )


def test_zero_shot_logits_are_open_clips_own_and_better_than_chance(tiny_clip, corpus):
    taxonomy = read_taxonomy(corpus / "taxonomy.csv")
    rng = np.random.default_rng(7)
    photos = [builders.clean_photo(label, rng) for label in builders.CLASSES * 10]
    pretrained = load_pretrained(tiny_clip)
    head = zero_shot_head(pretrained.text, builders.CLASSES, taxonomy)
    ours = Classifier(Encoder(pretrained.backbone, pretrained.preprocessing), head)(torch.from_numpy(np.stack(photos)))

    name = tiny_clip.removeprefix("open_clip:")
    clip, _, preprocess = open_clip.create_model_and_transforms(name)
    prompts = [taxonomic_name(label, taxonomy[label]) for label in builders.CLASSES]
    tokenizer = open_clip.get_tokenizer(name)
    weights = open_clip.build_zero_shot_classifier(clip.eval(), tokenizer, prompts, open_clip.OPENAI_IMAGENET_TEMPLATES)
    features = clip.encode_image(torch.stack([preprocess(photo) for photo in photos]), normalize=True)
    torch.testing.assert_close(ours, clip.logit_scale.exp() * features @ weights, atol=1e-4, rtol=1e-4)
    assert (ours.argmax(dim=1) == torch.arange(30) % 3).float().mean() > 0.9


def test_a_transformers_clip_scores_as_its_own_forward_pass_does(tmp_path):
    pretrained = load_pretrained(OTHERS["clip"](tmp_path))
    texts, images = ["a fox.", "a blue jay."], torch.randn(2, 3, 32, 32)
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(tmp_path)(pixel_values=images, **tokens).logits_per_image
    unit = torch.nn.functional.normalize
    ours = pretrained.text.logit_scale * unit(pretrained.backbone(images)) @ unit(pretrained.text.embed(texts)).T
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("kind", ["siglip", "siglip2 naflex", "open_clip siglip"])
def test_a_siglip_scores_as_its_own_forward_pass_does(tmp_path, kind):
    pretrained, texts = load_pretrained(OTHERS[kind](tmp_path)), ["a fox.", "a blue jay."]
    encoder, text = Encoder(pretrained.backbone, pretrained.preprocessing), pretrained.text
    if kind == "open_clip siglip":
        model, tokenizer = open_clip.create_model(f"local-dir:{tmp_path}"), open_clip.get_tokenizer("ViT-B-16")
        images = (PIXELS.permute(0, 3, 1, 2) - encoder.mean) / encoder.std
        theirs = model.eval().get_logits(images, tokenizer(texts, context_length=48))[0]
    else:
        inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(list(PIXELS.numpy()), return_tensors="pt")
        tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts, padding="max_length", max_length=64)
        model = transformers.AutoModel.from_pretrained(tmp_path)
        theirs = model(input_ids=torch.tensor(tokens["input_ids"]), **inputs).logits_per_image
    unit = torch.nn.functional.normalize
    torch.testing.assert_close(
        text.logit_scale * unit(encoder(PIXELS)) @ unit(text.embed(texts)).T + text.logit_bias, theirs
    )
    assert encoder.backbone.prefix_tokens == 0 and text.prompts == "common"


@pytest.mark.parametrize("kind", ["siglip", "siglip2 naflex", "open_clip siglip"])
def test_a_siglip_gives_the_same_logits_in_onnx(tmp_path, kind):
    model = classifier(OTHERS[kind](tmp_path))
    write_fp32(model, tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": PIXELS.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(PIXELS), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("hf-hub:imageomics/bioclip-2", "taxonomic"),
        ("local-dir:/hub/models--openai--clip/snapshots/0123", "common"),
        ("local-dir:/bioclip-study/siglip-base", "common"),
        ("local-dir:/models/mine", "taxonomic"),
        ("ViT-B-16/openai", "common"),
        ("google/siglip-base-patch16-224", "common"),
        ("local-dir:/models/clip-laion2b/", "common"),
    ],
)
def test_prompts_suit_what_the_backbone_was_trained_on(name, prompts):
    assert prompts_for(name, unknown_folder="taxonomic") == prompts


def test_a_quick_gelu_model_reloads_in_a_new_process_with_nothing_else(tiny_clip, tmp_path):
    source = shutil.copytree(tiny_clip.partition("local-dir:")[2], tmp_path / "source")
    model = classifier(f"open_clip:local-dir:{source}")
    save_model(SavedModel(model, f"open_clip:local-dir:{source}", {}, True), tmp_path / "model")
    shutil.rmtree(source)
    torch.save(PIXELS, tmp_path / "pixels.pt")
    script = (
        "import pathlib, torch; from trainer.models.saved import load_model;"
        "model = load_model(pathlib.Path('model')).classifier; print(model.encoder.preprocessing);"
        "torch.save(model(torch.load('pixels.pt')), 'logits.pt')"
    )
    assert "std=(0.2, 0.3, 0.4), interpolation='bilinear'" in new_process("-c", script, cwd=tmp_path).stdout
    torch.testing.assert_close(torch.load(tmp_path / "logits.pt"), model(PIXELS))


def test_missing_weights_are_an_error_not_a_random_model(tmp_path):
    builders.put(tmp_path / "open_clip_config.json", builders.CLIP_CONFIG)
    with pytest.raises(UserError, match="Cannot load the backbone"):
        load_pretrained(f"open_clip:local-dir:{tmp_path}")


@pytest.mark.parametrize("classes", [["a", "b"], ["a", "b", "c"]])
def test_the_probe_gives_a_rare_class_its_due(classes):
    numbers = torch.tensor([0] * 200 + list(range(1, len(classes))) * 4)
    head = probe_head(torch.eye(3)[numbers], [classes[number] for number in numbers])
    assert head(torch.eye(3)[: len(classes)]).softmax(dim=1).diagonal().min() > 0.85


def test_names_settle_what_the_labels_leave_open_and_their_leaning_is_removed():
    probe = Head(["a", "b"], torch.zeros(2, 3), torch.zeros(2))
    leaning = Head(["a", "b"], torch.tensor([[1, 0, 0], [0.0, 1, 5]]), torch.zeros(2))
    features = torch.tensor([[1.0, 0, 1], [0, 1, 1]])
    assert leaning(features).argmax(dim=1).tolist() == [1, 1]
    assert with_names(probe, leaning, features.mean(dim=0))(features).argmax(dim=1).tolist() == [0, 1]


def test_a_general_model_is_prompted_with_common_names(corpus):
    taxon = read_taxonomy(corpus / "taxonomy.csv")["fox"]
    assert all("red fox" in prompt and "Vulpes" not in prompt for prompt in prompts_of("fox", taxon, "common"))


@pytest.mark.parametrize(("blocks", "frozen"), [(None, 0), (1, 2)])
def test_an_open_clip_siglip_gets_adapters_in_the_blocks_that_are_asked_for(tmp_path, blocks, frozen):
    name = builders.write_open_clip_siglip(tmp_path)
    settings = ModelSection(backbone=name, tune="lora", blocks=blocks)
    assert frozen_blocks(load_pretrained(name).backbone, settings) == frozen


@pytest.mark.parametrize(("size", "stretch"), [(None, False), (48, True)])
def test_every_backbone_gives_the_same_logits_in_its_own_library(backbone_name, size, stretch, tmp_path, monkeypatch):
    if size and "undivided" in backbone_name:
        size = None
    model = classifier(backbone_name, size)
    model.encoder.preprocessing = replace(model.encoder.preprocessing, stretch=stretch)
    with torch.no_grad():
        for parameter in model.parameters():  # or a library that fetched the first weights again would pass
            parameter.add_(0.02 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0)))
    saved = SavedModel(model, backbone_name, {}, trained_on_crops=True)
    _, usage = write_hub_model(saved, "tiny", tmp_path)
    monkeypatch.chdir(tmp_path)
    picture = builders.put(tmp_path / "crop.jpg", builders.blotches(0, (60, 50)).point(lambda level: level // 2))
    exec(usage, names := {})
    expected = model(torch.from_numpy(model_view(Crop(picture.read_bytes(), None), model.encoder.preprocessing))[None])
    torch.testing.assert_close(names["logits"][None], expected, atol=1e-3, rtol=1e-4)
    standalone = SpeciesModel(saved)
    torch.testing.assert_close(standalone(standalone.transform(Image.open(picture))[None]), expected, atol=1e-3, rtol=0)
