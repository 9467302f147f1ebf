"""A user's own trainer.py or data_prep.py hides one of fieldtune's internal packages."""

import subprocess
import sys

import pytest

from tests.builders import put


def run_script(script):
    return subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=script.parent)


@pytest.mark.parametrize("name", ["trainer.py", "data_prep.py", "trainer/__init__.py"])
def test_their_file_is_named_and_never_run(tmp_path, name):
    put(tmp_path / name, "print('it ran')")
    done = run_script(put(tmp_path / "analysis.py", "import fieldtune"))
    message = done.stderr.splitlines()[-1]
    assert str(tmp_path / name.removesuffix("/__init__.py")) in message and "Rename" in message
    assert done.stdout == ""


def test_a_script_that_has_the_name_itself_is_named(tmp_path):
    script = put(tmp_path / "trainer.py", "import fieldtune")
    assert f"{script} hides" in run_script(script).stderr.splitlines()[-1]


def test_a_folder_of_data_with_the_name_is_no_clash(tmp_path):
    put(tmp_path / "data_prep/labels.csv", "file,label")
    assert run_script(put(tmp_path / "analysis.py", "import fieldtune")).returncode == 0
