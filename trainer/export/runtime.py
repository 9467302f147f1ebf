"""The part of fieldtune that travels with an exported model, so that it cuts crops and decides as fieldtune does."""

import shutil
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path

from data_prep.io.storage import write_json
from trainer.inference.runner import FLAGS

PIXELS = ("data_prep/common", "data_prep/schema", "data_prep/io", "data_prep/imaging")
"""The packages that turn a file into a model's input."""
_RUNNER = (*PIXELS, "data_prep/detection", "trainer/schema", "trainer/runtime", "trainer/inference")
"""Those from which a bundle's run.py imports."""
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
    copy_packages(_RUNNER, bundle / "runtime")
    write_json(bundle / "runtime" / FLAGS, flags)
    (bundle / "run.py").write_text(_RUN)
    packages = [*_PACKAGES, *["opencv-python-headless>=4.10"] * has_detector]
    (bundle / "requirements.txt").write_text("".join(f"{package}\n" for package in sorted(packages)))
    for name, line_end in (("run.sh", "\n"), ("run.bat", "\r\n")):
        (bundle / name).write_text((files(__package__) / "launchers" / name).read_text(), newline=line_end)
    (bundle / "run.sh").chmod((bundle / "run.sh").stat().st_mode | 0o111)


def copy_packages(packages: Iterable[str], target: Path) -> None:
    """Copy these packages' modules under `target`, with the `__init__.py` of the package above each."""
    home = Path(__file__).parents[2]
    for package in packages:
        (target / package).mkdir(parents=True, exist_ok=True)
        for module in [(home / package).with_name("__init__.py"), *(home / package).glob("*.py")]:
            shutil.copyfile(module, target / module.relative_to(home))
