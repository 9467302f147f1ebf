"""The recipes that ship with fieldtune."""

from pathlib import Path


def builtin_recipes() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel carries them inside the package; a checkout keeps them at its top level.
    folder = package / "builtin_recipes" if (package / "builtin_recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
