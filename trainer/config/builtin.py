"""The recipes and taxonomies that ship with fieldtune."""

from pathlib import Path

from data_prep.common.errors import UserError, did_you_mean


def builtin_recipes() -> dict[str, Path]:
    """Return the file of each built-in recipe, by name."""
    return {path.stem: path for path in sorted(_folder().glob("*.yaml"))}


def builtin_taxonomy(name: str) -> Path:
    """Return the file of a built-in taxonomy."""
    taxonomies = {path.stem: path for path in (_folder() / "taxonomies").glob("*.csv")}
    if name not in taxonomies:
        raise UserError(f"There is no built-in taxonomy '{name}'. {did_you_mean(name, taxonomies)}")
    return taxonomies[name]


def _folder() -> Path:
    package = Path(__file__).parent.parent
    # A wheel carries them inside the package; a checkout keeps them at its top level.
    return package / "builtin_recipes" if (package / "builtin_recipes").is_dir() else package.parent / "recipes"
