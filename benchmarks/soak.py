"""Kill a run at seeded random moments, and check that it ends with the weights of a run that was left alone.

    python -m benchmarks.soak                # a tiny random ViT on the demo's corpus, on local disk and on S3
    python -m benchmarks.soak --recipe FILE  # give it train.checkpoint_every_steps, and a few dozen steps at least

The moments are spread over the phases of a run, since by the clock alone nearly all would fall in a step.
Each restart has another number of workers and, on S3, every other one is on a machine with an empty cache.
"""

import argparse
import io
import os
import random
import signal
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.processes import Trigger, exit_status, start
from benchmarks.s3_server import BUCKET, s3_server
from data_prep.io.folders import Location, open_folder

PHASES = {
    "preparation": ("data_prep.shards.tasks:make_samples", 150),
    "features": ("trainer.models.classifier:Encoder.forward", 4),
    "a step": ("trainer.training.module:TuningModule.training_step", 12),
    "a checkpoint write": ("torch:save", 2),
    "validation": ("trainer.training.callbacks:Curves._validate", 1),
    "model selection": ("trainer.models.tuning:Tuning.blend", 3),
    "saving the model": ("trainer.stages.training:save_model", 2),
    "evaluation": ("trainer.models.saved:load_model", 2),
    "the report": ("trainer.reporting.publishing:write_report", 1),
}
"""In order, each with a function that it calls, and how many calls it is sure to make."""
_ORDER = {"a step": 2, "a checkpoint write": 2, "validation": 2}


def moments(count: int, seed: int) -> list[tuple[str, Trigger]]:
    rng = random.Random(seed)
    phases = [*PHASES, *rng.choices([*PHASES, *["a step"] * 4], k=count)][:count]
    rng.shuffle(phases)
    phases.sort(key=lambda phase: _ORDER.get(phase, list(PHASES).index(phase)))
    return [(name, Trigger(PHASES[name][0], rng.randint(1, PHASES[name][1]), rng.uniform(0, 0.01))) for name in phases]


def soak(
    arguments: Sequence[object],
    out: Location,
    kills: Iterable[Trigger],
    folder: Path,
    variables: Mapping[str, str],
    new_machines: bool = False,
    workers: Sequence[int] = (0, 1, 2),
) -> int:
    """Run to the end through the kills. Returns how many of them struck."""
    struck = 0
    for number, trigger in enumerate([*kills, None]):
        machine = {"XDG_CACHE_HOME": str(folder / f"machine-{number // 2 if new_machines else 0}")}
        command = ["run", *arguments, "--out", out, f"--set=machine.workers={workers[number % len(workers)]}"]
        status = exit_status(start(command, folder / "log", {**variables, **machine}, trigger), patience=3600)
        if status not in (0, -signal.SIGKILL):
            raise RuntimeError(f"The run ended with {status}:\n{(folder / 'log').read_text()[-3000:]}")
        struck += status != 0
    return struck


def differences(first: Location, second: Location) -> list[str]:
    import torch

    folders = open_folder(first), open_folder(second)
    names = ("model/model.safetensors", "training.json", "predictions/tuned.csv", "results.json")
    differing = [name for name in names if folders[0].read(name) != folders[1].read(name)]
    # The model that ships may be the probe, which would hide a difference in the tuned weights.
    one, other = (torch.load(io.BytesIO(folder.read("last.ckpt")), weights_only=True)["weights"] for folder in folders)
    return differing + [name for name in one if not torch.equal(one[name], other[name])]


def _tiny_run(folder: Path) -> list[str]:
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 3, "num_heads": 2, "proj_drop_rate": 0.1}
    net = timm.create_model("vit_tiny_patch16_224", **shape)
    net.pretrained_cfg["input_size"] = (3, 32, 32)
    save_for_hf(net, folder, model_args=shape, safe_serialization=True)
    keys = [f"model={{backbone: 'timm:local-dir:{folder}'}}", "train={max_steps: 150, checkpoint_every_steps: 2}"]
    return ["demo", *(f"--set={key}" for key in keys)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--recipe")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    planned, failed = moments(options.kills, options.seed), False
    print("Kills in: " + ", ".join(phase for phase, _ in planned), flush=True)
    with tempfile.TemporaryDirectory() as scratch, s3_server() as variables:
        folder = Path(scratch)
        os.environ.update(variables)
        arguments = [options.recipe] if options.recipe else _tiny_run(folder / "backbone")
        arguments += ["--set=machine.accelerator=cpu", "--set=wandb.mode=offline"]
        soak(arguments, folder / "whole", [], folder, variables)
        places: dict[str, Location] = {"local disk": folder / "killed", "S3": f"s3://{BUCKET}/killed"}
        for name, out in places.items():
            struck = soak(arguments, out, [kill for _, kill in planned], folder, variables, new_machines=True)
            differing = differences(folder / "whole", out)
            verdict = f"DIFFERENT: {', '.join(differing[:5])}" if differing else "identical weights, curves and results"
            print(f"{name}: {struck} of {len(planned)} kills struck; {verdict}", flush=True)
            failed |= bool(differing)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
