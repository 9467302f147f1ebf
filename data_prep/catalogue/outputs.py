"""The folders that were written from the catalogue, so that a person who is found later can be marked in them."""

from pathlib import Path

from data_prep.catalogue.database import Catalogue

SORTED, PACKAGE = "sorted files", "Camtrap DP"


def record_output(catalogue: Catalogue, kind: str, folder: Path) -> None:
    """Note a folder of this kind."""
    catalogue.write("INSERT OR IGNORE INTO outputs VALUES (?, ?)", [(kind, str(folder.resolve()))])


def output_folders(catalogue: Catalogue, kind: str) -> list[Path]:
    """Return the folders of this kind that are still there."""
    folders = (Path(folder) for (folder,) in catalogue.rows("SELECT folder FROM outputs WHERE kind = ?", kind))
    return [folder for folder in folders if folder.is_dir()]
