"""The part of fieldtune that travels with an exported model, so that it cuts crops and decides as fieldtune does."""

import shutil
from importlib.resources import files
from pathlib import Path

PIXELS: dict[str, tuple[str, ...]] = {
    "data_prep": ("__init__", "errors", "images", "jpeg", "labels", "records", "user_files")
}
RUNNER = {
    "data_prep": (
        *PIXELS["data_prep"],
        *("cores", "detecting", "detections", "exif", "formulas", "ledger", "pace", "pairing", "progress"),
        *("storage", "taxonomy"),
    ),
    "trainer": ("__init__", "stopping"),
    "trainer.cli": ("__init__", "status"),
    "trainer.offline": (
        *(
            "__init__",
            "bundle",
            "camtrap_dp",
            "decisions",
            "job",
            "megadetector_json",
            "options",
            "outputs",
            "predictor",
        ),
        *("rows", "runner", "season", "species"),
    ),
}
_RUN = '''"""python run.py IMAGES --detections megadetector.json --out answers.csv"""

import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 11):
        sys.exit("This needs Python 3.11 or newer.")
    here = Path(__file__).resolve().parent
    sys.path.insert(0, str(here / "runtime"))
    try:
        from trainer.offline.runner import main
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Run `pip install -r requirements.txt`, and keep runtime/ beside run.py.")
    sys.exit(main(here))
'''


def write_runner(bundle: Path) -> None:
    copy_modules(RUNNER, bundle / "runtime")
    (bundle / "run.py").write_text(_RUN)
    (bundle / "requirements.txt").write_text("numpy>=1.26\nonnxruntime>=1.23\npillow>=10\n")


def copy_modules(modules: dict[str, tuple[str, ...]], target: Path) -> None:
    for package, names in modules.items():
        folder = target.joinpath(*package.split("."))
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copyfile(str(files(package) / f"{name}.py"), folder / f"{name}.py")
