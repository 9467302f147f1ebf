"""The part of fieldtune that travels with an exported model, so that it cuts crops and decides as fieldtune does."""

import shutil
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from pkgutil import iter_modules

from data_prep.io.storage import write_json
from trainer import inference
from trainer.inference.runner import FLAGS

PIXELS = {
    "data_prep.common": ["caveats", "errors", "progress"],
    "data_prep.schema": ["labels", "records"],
    "data_prep.io": ["user_files"],
    "data_prep.imaging": ["images", "jpeg", "media_files"],
}
"""The modules that turn a file into a model's input, by package."""
RUNNER = {
    "data_prep.common": ["caveats", "cores", "errors", "progress", "quoting", "throughput", "workers"],
    "data_prep.schema": ["bursts", "copies", "details", "labels", "names", "paths", "records", "taxonomy", "times"],
    "data_prep.io": [
        "array_cache",
        "disk_cache",
        "formulas",
        "pairing",
        "species_lists",
        "storage",
        "text",
        "user_files",
    ],
    "data_prep.imaging": ["crops", "exif", "identity", "images", "jpeg", "media_files", "small_frames", "video"],
    "data_prep.detection": [
        "detecting",
        "detections",
        "detector_files",
        "in_between",
        "letterbox",
        "onnx_detector",
        "weights",
        "windows",
    ],
    "trainer.schema": ["model", "results", "training"],
    "trainer.runtime": ["exit_status", "stopping"],
    "trainer.inference": [module.name for module in iter_modules(inference.__path__)],
}
"""The modules that a bundle's run.py imports, by package."""

_PACKAGES = ("av>=14", "chardet>=7.8", "numpy>=1.26", "onnxruntime>=1.23", "pillow>=10", "python-dateutil>=2.9")
_RUN = '''"""python run.py IMAGES --detections megadetector.json --out answers.csv"""

import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 11):
        sys.exit("This needs Python 3.11 or newer.")
    here = Path(__file__).resolve().parent
    sys.path.insert(0, str(here / "runtime"))
    try:
        from trainer.inference.runner import main
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Run `pip install -r requirements.txt`, and keep runtime/ beside run.py.")
    sys.exit(main(here))
'''


def write_runner(bundle: Path, has_detector: bool, flags: Mapping[str, str]) -> None:
    """Write a bundle's run.py and its launchers, with the modules and the list of packages that they need."""
    copy_modules(RUNNER, bundle / "runtime")
    write_json(bundle / "runtime" / FLAGS, flags)
    (bundle / "run.py").write_text(_RUN)
    packages = [*_PACKAGES, *["opencv-python-headless>=4.10"] * has_detector]
    (bundle / "requirements.txt").write_text("".join(f"{package}\n" for package in sorted(packages)))
    for name, line_end in (("run.sh", "\n"), ("run.bat", "\r\n")):
        (bundle / name).write_text((files(__package__) / "launchers" / name).read_text(), newline=line_end)
    (bundle / "run.sh").chmod((bundle / "run.sh").stat().st_mode | 0o111)


def copy_modules(modules: dict[str, list[str]], target: Path) -> None:
    """Copy these modules under `target`, with the `__init__.py` of every package above them."""
    for package, names in modules.items():
        top, folder = package.split(".")
        (target / top / folder).mkdir(parents=True, exist_ok=True)
        for file in ("__init__.py", *(f"{folder}/{name}.py" for name in ("__init__", *names))):
            shutil.copyfile(str(files(top) / file), target / top / file)
