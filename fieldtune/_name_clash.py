"""Stops the import of fieldtune if a user's own module hides one of its two internal packages."""

import sys
from importlib.util import find_spec
from pathlib import Path

_HOME = Path(__file__).resolve().parent.parent


def _check(name: str) -> None:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = spec.origin if (spec := find_spec(name)) else None  # this finds the file without running it
    if origin and (found := Path(origin).resolve()) != _HOME / name / "__init__.py":
        theirs = found.parent if found.name == "__init__.py" else found
        raise ImportError(
            f"fieldtune cannot be imported, because {theirs} hides its own package '{name}'. "
            f"Rename that, for example to my_{theirs.name}, or if it belongs to another library, "
            "install fieldtune in an environment of its own.",
            name=name,
            path=str(theirs),
        )


_check("data_prep")
_check("trainer")
