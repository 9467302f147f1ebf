"""The `fieldtune` command, which cyclopts makes from the public functions."""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from data_prep.common.errors import UserError
from data_prep.common.progress import summaries
from trainer.api import seasons, taking_away, training
from trainer.runtime.exit_status import STOPPED, exit_status

COMMANDS: Sequence[Callable[..., object]] = (
    seasons.app,
    *(training.init, training.inspect, training.recipes, training.run, training.prepare, training.train),
    *(training.evaluate, seasons.predict, seasons.review, seasons.summarise, seasons.sort),
    *(taking_away.export, taking_away.embed),
    *(training.preview, training.ablate, training.probe, training.trial, training.compare, training.score),
)
_OWN_DEFAULTS: dict[str, dict[str, object]] = {"init": {"out": "recipe.yaml"}, "predict": {"keep_rows": False}}
"""Where a terminal needs another default than a script does."""
_JSON, _WITH_JSON = "--json", ("inspect", "score", "compare")


def entry() -> None:
    """Run the command line, and exit with its status."""
    status = main(sys.argv[1:])
    if status == STOPPED:
        # All is saved. A library that is waiting for its server must not keep a pre-empted machine from stopping.
        deadline = threading.Timer(3, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    sys.exit(status)


def main(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    return exit_status(lambda: _call(arguments))


def _call(arguments: Sequence[str]) -> None:
    app = App(
        "fieldtune",
        "Fine-tune a species classifier for camera traps, and measure the gap it closed at unseen sites.",
        help_epilogue=f"Start with `fieldtune app` or `fieldtune run demo`. {', '.join(_WITH_JSON)} also take {_JSON}.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=(), allow_repeating=True),
    )
    for place, function in enumerate(COMMANDS):
        app.command(function, sort_key=place)
    summaries.disabled = _JSON in arguments and arguments[0] in _WITH_JSON
    words = [word for word in arguments if not (summaries.disabled and word == _JSON)]
    try:
        function, given, _ = app.parse_args(words, print_error=False, exit_on_error=False, verbose=False)
    except CycloptsError as error:
        raise UserError(f"{error} See `fieldtune --help`.") from error
    result = function(*given.args, **_OWN_DEFAULTS.get(function.__name__, {}) | given.kwargs)
    if summaries.disabled:
        print(json.dumps(result, indent=2))


def _version() -> str:
    from importlib.metadata import version

    return f"fieldtune {version('fieldtune')}"
