"""Erases samples from finished shards. Every other sample keeps its place, so other indexes of those tars hold."""

import tarfile
from collections.abc import Collection
from tarfile import BLOCKSIZE

import pandas as pd

from data_prep.io.folders import Folder
from data_prep.io.storage import write_json
from data_prep.shards.integrity import bytes_digest
from data_prep.shards.reading import INDEX, MANIFEST, Manifest, Shards, read_whole_index

_FILLER = "__erased__"
"""WebDataset passes over a member with such a name."""


def erase_samples(shards: Shards, keys: Collection[str]) -> None:
    """Erase the samples with these keys from the tars and the index, and finish an erasure that was cut short."""
    manifest = shards.manifest.copy()
    if not keys and not manifest.get("is_erasing"):
        return
    # Once the manifest names them, no reader sees them.
    manifest["erased"] = sorted({*manifest.get("erased", ()), *keys})
    manifest.pop("index_digest", None)
    _write_manifest(shards.files, manifest | {"is_erasing": True})

    index = read_whole_index(shards.files, manifest)
    is_erased = index["key"].isin(manifest["erased"])
    for tar, rows in index[is_erased].groupby("shard"):
        _blank_out(shards.tars, tar, rows)
    with shards.files.writing(INDEX) as partial:
        index[~is_erased].reset_index(drop=True).to_parquet(partial)
    manifest.pop("is_erasing", None)
    _write_manifest(shards.files, manifest | {"index_digest": bytes_digest(shards.files.read(INDEX))})


def _blank_out(folder: Folder, tar: str, rows: pd.DataFrame) -> None:
    content = bytearray(folder.read(tar))
    for offset, length in zip(rows["offset"], rows["length"], strict=True):
        start = offset - BLOCKSIZE
        if content.startswith(_FILLER.encode(), start):
            continue
        metadata_at = offset + _padded(length)
        metadata = tarfile.TarInfo.frombuf(bytes(content[metadata_at : metadata_at + BLOCKSIZE]), "utf-8", "strict")
        filler = tarfile.TarInfo(_FILLER)
        filler.size = metadata_at + BLOCKSIZE + _padded(metadata.size) - offset
        content[start : offset + filler.size] = filler.tobuf(tarfile.USTAR_FORMAT) + bytes(filler.size)
    with folder.writing(tar) as partial:
        partial.write_bytes(content)


def _padded(size: int) -> int:
    return -(-size // BLOCKSIZE) * BLOCKSIZE


def _write_manifest(folder: Folder, manifest: Manifest) -> None:
    with folder.writing(MANIFEST) as partial:
        write_json(partial, manifest)
