"""The arguments that several public functions take."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter


def _assignments(_: type, tokens: Sequence[Any]) -> dict[str, Any]:
    from trainer.config.recipe_files import parse_assignments

    return parse_assignments([token.value for token in tokens])


SEVERAL = Parameter(consume_multiple=True, show_default=False)
Location = Annotated[str | Path, Parameter(metavar="PATH")]
Recipe = Annotated[Location, Parameter(help="A YAML file, a built-in recipe's name, or a run's folder or URL.")]
Out = Annotated[Location | None, Parameter(help="The run's folder or URL. By default it is checkpoints/NAME.")]
Overrides = Annotated[
    Mapping[str, Any] | None,
    Parameter(
        "--set",
        help="Keys of the recipe to set, as in machine.accelerator=cpu. Give the flag once for each.",
        metavar="KEY=VALUE",
        converter=_assignments,
        accepts_keys=False,
        n_tokens=-1,
    ),
]


def path_of(location: Location | None) -> Path | None:
    """Return a path, if one is given."""
    return Path(location) if location else None
