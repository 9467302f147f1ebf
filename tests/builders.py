"""Small corpora and tiny models, made on the spot.

The corpus holds a constructed shift. In clean photos a class shows in its colour. In the field, frames are grey and
the class shows only in a texture that the tiny CLIP was never asked to notice.
"""

import csv
import io
import json
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.database import Catalogue
from data_prep.corpus.listing import CorpusPlan
from data_prep.corpus.loading import Workspace, load_corpus

COLOURS = {"fox": (200, 70, 40), "frog": (50, 180, 60), "jay": (50, 80, 210)}
CLASSES = sorted(COLOURS)
TAXONOMY = """label,kingdom,phylum,class,order,family,genus,species,common_name
fox,Animalia,Chordata,Mammalia,Carnivora,Canidae,Vulpes,Vulpes vulpes,red fox
frog,Animalia,Chordata,Amphibia,Anura,Ranidae,,,true frog
jay,Animalia,Chordata,Aves,Passeriformes,Corvidae,Cyanocitta,cristata,blue jay
"""
SIDE = 32
CLIP_CONFIG = {
    "model_cfg": {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": {"image_size": SIDE, "layers": 3, "width": 48, "head_width": 16, "patch_size": 8},
        "text_cfg": {"context_length": 48, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    },
    "preprocess_cfg": {"mean": [0.3, 0.5, 0.7], "std": [0.2, 0.3, 0.4], "interpolation": "bilinear"},
}


def blotches(seed, size=(64, 48)):
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def jpeg(image, **options):
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", **{"quality": 95} | options)
    return encoded.getvalue()


def taken_at(image, time):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = time
    return jpeg(image, exif=exif)


def megadetector(found):
    """`found` has each file's (category, confidence, box)s."""
    images = [
        {"file": file, "detections": [dict(zip(("category", "conf", "bbox"), box, strict=True)) for box in boxes]}
        for file, boxes in found.items()
    ]
    return {"images": images}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content = jpeg(content)
    elif isinstance(content, dict):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def clean_photo(label, rng):
    shade = np.asarray(blotches(rng.integers(2**32), (SIDE, SIDE)), dtype=float) - 128
    return Image.fromarray((np.array(COLOURS[label]) + 0.3 * shade).clip(0, 255).astype(np.uint8))


def field_frame(label, rng):
    """A frame, and the box in pixels."""
    wave = np.sin(np.arange(SIDE) * np.pi / 4 + rng.uniform(0, 2 * np.pi))
    texture = {"fox": np.tile(wave, (SIDE, 1)), "frog": np.tile(wave, (SIDE, 1)).T, "jay": np.zeros((SIDE, SIDE))}
    frame = np.full((48, 64, 3), rng.uniform(85, 170)) + rng.normal(0, 6, (48, 64, 3))
    x, y = int(rng.integers(3, 29)), int(rng.integers(3, 13))
    frame[y : y + SIDE, x : x + SIDE] += 50 * texture[label][..., None]
    return Image.fromarray(frame.clip(0, 255).astype(np.uint8)), [x + 2, y + 2, SIDE - 4, SIDE - 4]


def coco(frames):
    """`frames` are dicts of an image's keys, with `animals`: a list of labels or of (label, annotation keys)."""
    categories, images, annotations = {}, [], []
    for number, frame in enumerate(frames):
        images.append({"id": number, "width": 64, "height": 48} | {k: v for k, v in frame.items() if k != "animals"})
        for animal in frame.get("animals", []):
            label, more = (animal, {}) if isinstance(animal, str) else animal
            annotations.append(
                {"image_id": number, "category_id": categories.setdefault(label, len(categories))} | more
            )
    named = [{"id": number, "name": name} for name, number in categories.items()]
    return {"images": images, "annotations": annotations, "categories": named}


def loaded(folder, *field, **plan):
    cache = folder / ".cache"
    with Catalogue(cache, is_a_copy=True) as catalogue:
        return load_corpus(CorpusPlan(field, answers=Answers(catalogue), **plan), Workspace(cache, cache / "downloads"))


def table(header, *rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header.split(","), *rows])
    return text.getvalue()


def zipped(target, members):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


def write_corpus(folder, sites=12, frames_per_site=24, photos_per_class=16):
    rng = np.random.default_rng(0)
    frames = []
    for site in range(sites):
        for number in range(frames_per_site):
            label = CLASSES[number % len(CLASSES)]
            frame, box = field_frame(label, rng)
            file = f"cám {site}.1/IMG_{number:04d}.JPG"
            put(folder / "images" / file, frame)
            animal = label if number == frames_per_site - 1 else (label, {"bbox": box})
            frames.append({"file_name": file, "location": f"{site:03d}", "animals": [animal]})
    put(folder / "labels.json", coco(frames))
    put(folder / "taxonomy.csv", TAXONOMY)
    for label in CLASSES:
        for number in range(photos_per_class):
            put(folder / "photos" / label / f"{number}.jpg", clean_photo(label, rng))
    return folder


def write_tiny_clip(folder, taxonomy):
    """A CLIP in open_clip's format, trained briefly to match clean photos to their taxonomic names."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    from data_prep.schema.taxonomy import taxonomic_name

    torch.manual_seed(0)
    rng = np.random.default_rng(1)
    put(folder / "open_clip_config.json", CLIP_CONFIG)
    clip, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
    optimizer = torch.optim.AdamW(clip.parameters(), lr=2e-3)
    targets = torch.arange(24) % len(CLASSES)
    for _ in range(40):
        template = open_clip.OPENAI_IMAGENET_TEMPLATES[rng.integers(80)]
        texts = tokenizer([template(taxonomic_name(label, taxonomy[label])) for label in CLASSES])
        photos = torch.stack([preprocess(clean_photo(CLASSES[target], rng)) for target in targets])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(clip.get_logits(photos, texts)[0], targets).backward()
        optimizer.step()
    save_file(clip.state_dict(), folder / "open_clip_model.safetensors")
    return f"open_clip:local-dir:{folder}"


def write_timm(folder, architecture, side=SIDE, **arguments):
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    net = timm.create_model(architecture, **arguments)
    net.pretrained_cfg["input_size"] = (3, side, side)
    save_for_hf(net, folder, model_args=arguments, safe_serialization=True)
    return f"timm:local-dir:{folder}"


def write_transformers(folder: Path, config):
    import torch
    import transformers

    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE}).save_pretrained(folder)
    if config.model_type == "siglip2":
        transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=16).save_pretrained(folder)
    if config.model_type in ("clip", "siglip", "siglip2"):
        letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz." for end in ("", "</w>")]
        vocabulary = {token: number for number, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
        transformers.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    return f"transformers:local-dir:{folder}"


def write_open_clip_siglip(folder):
    """SigLIP in open_clip's format: a timm ViT with attention pooling, and a logit bias."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    trunk = {"img_size": SIDE, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2}
    vision = {"timm_model_name": "vit_base_patch16_siglip_224", "timm_pool": "map", "timm_proj": "none"}
    config = {
        "embed_dim": 16,
        "init_logit_bias": -10,
        "custom_text": True,
        "vision_cfg": vision | {"image_size": SIDE, "timm_model_kwargs": trunk},
        "text_cfg": CLIP_CONFIG["model_cfg"]["text_cfg"] | {"no_causal_mask": True, "pool_type": "last"},
    }
    put(folder / "open_clip_config.json", {"model_cfg": config})
    torch.manual_seed(0)
    save_file(open_clip.create_model(f"local-dir:{folder}").state_dict(), folder / "open_clip_model.safetensors")
    return f"open_clip:local-dir:{folder}"


def evidence_of_frames(logits, labels, is_empty):
    """Each row is a frame, and a burst of its own."""
    from trainer.evaluation.evidence import Evidence

    numbers, is_empty = np.arange(len(labels)), np.full(len(labels), is_empty)
    return Evidence(logits, labels, numbers, numbers, np.ones(len(labels)), ~is_empty, is_empty)
