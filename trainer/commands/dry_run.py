"""`run --dry-run`: the split, the disk needed and the time, measured on a few images. It leaves nothing behind."""

import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch

from data_prep.common.durations import in_words
from data_prep.common.errors import name_some
from data_prep.common.progress import say
from data_prep.common.throughput import least_seconds
from data_prep.corpus.downloads import download
from data_prep.corpus.splits import SPLITS
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.folders import Location
from data_prep.schema.labels import is_animal
from data_prep.schema.records import Record
from data_prep.shards.samples import make_samples
from trainer.config.recipe import Recipe
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.loading import load_backbone, load_pretrained
from trainer.models.tuning import Tuning, frozen_blocks
from trainer.runs.locating import Overrides, locate_run
from trainer.runs.resolving import resolve
from trainer.runs.run_folder import RunFolder
from trainer.runtime.gpu_check import check_gpu
from trainer.runtime.machine import Machine
from trainer.runtime.ranks import world_size
from trainer.schema.training import BLENDS
from trainer.stages.estimates import Pace
from trainer.stages.preparation import DataPlan, plan_data, preparation_workers, warn_of_uncovered
from trainer.stages.tuner import refit_steps
from trainer.training.micro_batch import choose_micro_batch
from trainer.training.module import total_steps

_RECORDS_TRIED = 24
_TAR_OVERHEAD = 2560
"""Bytes per sample: two headers, the metadata and padding."""


def estimate(where: Location, overrides: Overrides, out: Location | None) -> None:
    """Describe the split, with estimates of the disk and the time that the run needs."""
    recipe, run = locate_run(where, overrides, out)
    check_gpu(recipe.machine)
    folds = recipe.data.split.folds if recipe.has_folds else None
    settings = resolve(recipe, run.stored())
    settings.refuse_to_ignore(recipe, run.begun_settings())
    recipe = settings.of_one_split()
    with tempfile.TemporaryDirectory() as scratch:
        plan = plan_data(recipe, run, RunFolder(Path(scratch)))
        shard_bytes, download_bytes, shard_seconds = _cost_of_sharding(plan.corpus.records, Path(scratch))
    warn_of_uncovered(plan.split.uncovered)
    samples: Counter[str] = Counter()
    for record, split in zip(plan.corpus.records, plan.split.of_record, strict=True):
        if split != "train" or recipe.train.labels == "all" or record.domain == "clean":
            samples[split] += max(len(record.boxes), 1)
    model_bytes, cache_bytes, seconds, micro_batch = _cost_of_training(recipe, samples)
    detecting = _seconds_of_detecting(recipe, plan.corpus.records)
    namer_bytes, naming = _cost_of_naming(recipe, plan.corpus.records)
    model_bytes += namer_bytes
    seconds += detecting + naming + shard_seconds / preparation_workers(recipe)
    machine = Machine.detect(recipe.machine, only_infers=recipe.model.tune == "probe")
    sources = (*recipe.data.field, *recipe.data.clean)
    others = (
        "share its shards and features, and take little time" if recipe.model.tune == "probe" else "each train as long"
    )
    notes = {
        f"The downloads, about {download_bytes / 1e6:,.0f} MB, are not counted.": download_bytes,
        "Distillation is not counted: each of its steps runs the teacher too.": recipe.distill.student
        or recipe.train.teacher,
        "Probing model.alternative is not counted: it reads most crops once more.": recipe.model.alternative,
        "Rare species are not counted: with any, 60 views of each and of 8 others are read.": recipe.data.clean
        and recipe.train.labels == "all",
        "The photos from iNaturalist are not counted: they are listed later.": any(own.is_online for own in sources),
        f"Of that, the detector takes {in_words(detecting)}, to judge by its size.": detecting,
        f"That is the first of {folds} folds. The others {others}.": folds,
    }
    lines = [
        *_split_table(plan),
        f"{len(plan.corpus.skipped)} images would be skipped, and any more that turn out to be damaged.\n",
        *(textwrap.fill(line, 110) for line in _what_can_be_measured(plan, recipe, tests_every_site=bool(folds))),
        f"\nTuning: {recipe.model.tune}, on {machine.device_name}, in {machine.precision}, in passes of {micro_batch}",
        f"Disk:   about {shard_bytes / 1e6:,.0f} MB of shards, {model_bytes / 1e6:,.0f} MB of models and "
        f"checkpoints, and {cache_bytes / 1e6:,.0f} MB of cache while training",
        f"Time:   about {max(seconds / 60, 1):,.0f} min for a whole run, from timing one batch here",
        *(note for note, applies in notes.items() if applies),
        "\nNext: the same command without --dry-run",
    ]
    say("\n".join(lines))


def _split_table(plan: DataPlan) -> list[str]:
    lines = [f"{'split':<8}{'sites':>7}{'field images':>14}{'clean photos':>14}"]
    for name in SPLITS:
        records = plan.records_in(name)
        domains = Counter(record.domain for record in records)
        sites = len({record.site for record in records if record.domain == "field"} - {None})
        lines.append(f"{name:<8}{sites:>7}{domains['field']:>14}{domains['clean']:>14}")
    return lines


def _what_can_be_measured(plan: DataPlan, recipe: Recipe, tests_every_site: bool) -> list[str]:
    records = plan.corpus.records if tests_every_site else plan.records_in("test")
    tested = [record for record in records if len(record.labels) == 1 and is_animal(record.labels[0])]
    frames = [record for record in tested if record.domain == "field"]
    if not frames:
        return ["Accuracy will not be measured, since the test sites have no labels. `fieldtune review` gathers them."]
    floor, photographed = recipe.evaluate, {record.labels[0] for record in tested if record.domain == "clean"}
    images = Counter(record.labels[0] for record in frames)
    sites = Counter(label for label, _ in {(record.labels[0], record.site or record.name) for record in frames})
    labels = {label for record in plan.corpus.records if record.domain == "field" for label in record.labels}
    rare = {
        label
        for label in filter(is_animal, labels)
        if images[label] < floor.min_images or sites[label] < floor.min_sites
    }
    count = len({record.site for record in frames} - {None})
    lines = [f"Accuracy will be measured on {len(frames):,} frames of animals{f' at {count} site(s)' * bool(count)}."]
    if rare:
        remedy = "Label more of them." if tests_every_site else "To test every site, add --set data.split.folds=5."
        lines.append(
            f"No species can be proved reliable with fewer than {floor.min_images} test frames or {floor.min_sites} "
            f"test sites, as with {name_some(sorted(rare), 12)}. {remedy}"
        )
    if not recipe.data.clean:
        lines.append("The gap to clean photos will not be measured, since the recipe has no data.clean.")
    elif not images.keys() - rare:
        lines.append("The gap to clean photos will not be measured, since no species has enough test frames.")
    elif (unpaired := images.keys() - rare - photographed) and not any(own.is_online for own in recipe.data.clean):
        lines.append(f"The gap will leave out {name_some(sorted(unpaired), 12)}, for want of clean test photos.")
    return lines


def _cost_of_sharding(records: list[Record], scratch: Path) -> tuple[float, float, float]:
    """Bytes of shards, bytes of downloads, and seconds."""
    tried = records[:: max(len(records) // _RECORDS_TRIED, 1)]
    download([record.url for record in tried if record.url], scratch, 4)
    tried = [record._replace(root=scratch) if record.url else record for record in tried]
    downloaded = sum(record.path.stat().st_size for record in tried if record.url and record.path.exists())
    size, start = 0, time.perf_counter()
    for record in tried:
        try:
            size += sum(len(sample.jpeg) + _TAR_OVERHEAD for sample in make_samples(record))
        except UnreadableImageError:
            continue
    scale = len(records) / len(tried)
    return size * scale, downloaded * scale, (time.perf_counter() - start) * scale


def _seconds_of_detecting(recipe: Recipe, records: list[Record]) -> float:
    due = Counter(record.source for record in records if not (record.boxes or record.detector_answer))
    return sum(
        Pace.of(recipe.machine).detecting(source.detector, due[name])
        for name, source in recipe.data.named_sources().items()
        if source.detector
    )


def _cost_of_naming(recipe: Recipe, records: list[Record]) -> tuple[float, float]:
    """Bytes of the namer, and seconds."""
    namer = recipe.model.namer
    if namer is None or namer == recipe.model.backbone:
        return 0, 0
    bursts = len({record.burst or record.name for record in records})
    return _bytes_of(load_pretrained(namer).backbone), Pace.of(recipe.machine).classifying(namer, bursts, 1)


def _bytes_of(net: torch.nn.Module) -> int:
    return 4 * sum(parameter.numel() for parameter in net.parameters())


def _cost_of_training(recipe: Recipe, samples: Counter[str]) -> tuple[float, float, float, int]:
    """Bytes of models, bytes of cache, seconds, and the samples in a pass."""
    machine, settings = Machine.detect(recipe.machine, only_infers=recipe.model.tune == "probe"), recipe.train
    pretrained = load_backbone(recipe.model)
    encoder = Encoder(pretrained.backbone, pretrained.preprocessing).to(machine.device)
    side = pretrained.preprocessing.size
    pixels = torch.zeros(machine.micro_batch, side, side, 3, dtype=torch.uint8, device=machine.device)

    def per_sample(work: Callable[[], torch.Tensor], count: int = len(pixels)) -> float:
        return least_seconds(lambda: work().sum().item(), tries=2) / count

    backbone_bytes = _bytes_of(encoder)
    with machine.autocast(), machine.advising_on_memory(len(pixels)):
        whole = per_sample(lambda: encoder(pixels))
        seconds = samples.total() * whole
        if recipe.model.tune == "probe":
            return backbone_bytes, 0, seconds, len(pixels)
        block = frozen_blocks(encoder.backbone, recipe.model) if settings.views else None
        inputs = pixels if block is None else encoder.hidden_before(pixels, block)
        rest = per_sample(lambda: encoder(inputs, block))
        model = Classifier(encoder, Head(["any"], encoder(inputs, block)[:1], torch.zeros(1)))
    Tuning(model.to(machine.device), recipe.model, seed=0)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def forward(batch: torch.Tensor) -> torch.Tensor:
        return model(batch, block, settings.patch_dropout)

    encoder.backbone.recomputes = machine.wanted.gradient_checkpointing
    share = max(settings.batch_size // world_size(recipe.machine), 1)
    size = choose_micro_batch(model, lambda: inputs[0], forward, share, machine, saved=None)

    def step() -> torch.Tensor:
        with machine.advising_on_memory(size, is_training=True):
            with machine.autocast():
                loss = forward(inputs[0].expand(size, *inputs.shape[1:]).contiguous()).sum()
            loss.backward()
        return loss

    views = settings.views * samples["train"]
    seconds += views * (whole - rest) + (len(BLENDS) + 3) * samples["val"] * rest + samples["test"] * whole
    steps = total_steps(settings, samples["train"])
    steps += settings.refit * refit_steps(settings, samples["train"] + 2 * samples["val"])
    steps += settings.final * refit_steps(settings, samples.total() + samples["test"])
    seconds += steps * settings.batch_size * per_sample(step, size)
    cache_bytes = 0 if block is None else (views + samples["train"] + samples["val"]) * inputs[0].numel() * 2
    checkpoints = 2 * (1 + settings.refit + settings.final)  # each has AdamW's two moments beside the weights
    model_bytes = (2 + settings.final) * backbone_bytes
    model_bytes += checkpoints * 3 * 4 * sum(parameter.numel() for parameter in trained)
    return model_bytes, cache_bytes, seconds, size
