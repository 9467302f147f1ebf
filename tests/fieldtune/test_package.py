import json
import os
import zipfile

import pytest

import fieldtune
from tests.conftest import ROOT, new_process


def imported_by(statement):
    script = f"import json, sys\n{statement}\nprint(json.dumps(list(sys.modules)))"
    return {name.partition(".")[0] for name in json.loads(new_process("-c", script).stdout.splitlines()[-1])}


@pytest.mark.parametrize(
    ("package", "forbidden"), [("data_prep", {"torch", "trainer"}), ("trainer.evaluation", {"torch"})]
)
@pytest.mark.slow
def test_imports_run_one_way(package, forbidden):
    everything = (
        f"import pkgutil, {package}\n"
        f"for module in pkgutil.walk_packages({package}.__path__, '{package}.'): __import__(module.name)"
    )
    assert not imported_by(everything) & forbidden


def test_help_imports_nothing_heavy():
    loaded = imported_by(
        "import fieldtune, trainer.cli.main as cli; cli.main(['--help']); cli.main(['predict', '--help'])"
    )
    assert not loaded & {"torch", "numpy", "pandas", "pydantic", "PIL", "wandb"}


def test_onnxruntimes_telemetry_is_off_before_export_imports_it():
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    script = "import fieldtune, os; print(os.environ.get('ORT_DISABLE_TELEMETRY'))"
    assert new_process("-c", script, env=variables).stdout.strip() == "1"


def test_the_public_api_is_documented():
    manual = (ROOT / "docs/commands.md").read_text()
    assert [name for name in fieldtune.__all__ if f"`{name}" not in manual] == []


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path, tiny_vit):
    new_process("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    overrides = {"model": {"backbone": tiny_vit, "tune": "probe"}, "wandb.mode": "disabled"}
    script = f"import fieldtune, trainer; print(trainer.__file__); fieldtune.run('demo', overrides={overrides})"
    done = new_process("-c", script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert (tmp_path / "checkpoints/demo/report.html").exists()
