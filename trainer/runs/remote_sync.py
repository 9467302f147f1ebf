"""Keeps a run in a bucket in step with the local folder in which it is worked on.

Whenever a machine vanishes, the bucket holds a state that the local folder could have been killed in.
Shards are not synced: they are written to the bucket, and read through a cache.
"""

import os
import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from data_prep.common.errors import UserError
from data_prep.common.progress import log, progress
from data_prep.io.buckets import CONNECTIONS, Bucket, BucketError, Entry, local_cache
from data_prep.io.lease import Lease
from data_prep.io.storage import fingerprint, remove, write_json, write_text
from data_prep.io.text import read_json

_NOT_SYNCED = re.compile(r"(.*/)?(\.[^/]*|data|shards|synthetic|cache|wandb|ablation|trials)(/.*)?")
_WANDB = re.compile(r"(.*/)?wandb/offline-run-[^/]*/([^/]*\.wandb|files/.*)")
_FEATURES = re.compile(r"(.*/)?cache/activations/[^/]*/(features|heads)/[^.][^/]*\.npy")
_PREVIOUS = re.compile(r"(.*/)?previous/\d+(?=/)")
LAST_UPLOAD_SECONDS = 9.0
_LEAST_BYTES_PER_SECOND = 10**7
_MARKS = ("recipe.yaml", "split.csv", "training.json", "stages.json")
"""Each vouches for other files, so they are uploaded last, in this order."""


class RemoteSync:
    """A run's bucket and its local copy."""

    def __init__(self, url: str) -> None:
        self.bucket = Bucket(url)
        self.root = local_cache() / "runs" / fingerprint(url)
        self._record = self.root / ".mirror.json"
        self._remote: dict[str, Entry] = {}
        self._sent: dict[str, str] = {}
        """Each local file's stamp when it was last the same as the bucket's."""
        self._sound_checkpoints: set[str] = set()
        self._waiting: dict[Path, Callable[[], None]] = {}
        self._turn = threading.Lock()
        self._uploader: threading.Thread | None = None
        self._failure: Exception | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Take the bucket's lease, and bring the local folder up to date.

        The caller holds the local folder's lock, so any lease taken from that folder is a dead process's.
        """
        if not (machine := self.root / ".machine").exists():
            write_text(machine, uuid.uuid4().hex)
        self._lease = Lease(self.bucket, machine.read_text())
        with self._lease.held():
            self._pull()
            try:
                yield
            except BaseException:
                self._finish_uploads_in_time()
                raise
            self.push(is_last=True)

    def push(self, is_last: bool = False) -> None:
        """Make the bucket what the folder is. Call it between stages."""
        self._wait_for_uploads()
        local = {name: stamp for name, stamp in self._local().items() if is_last or not _WANDB.fullmatch(name)}
        changed = [name for name in local if self._sent.get(name) != local[name] and not _FEATURES.fullmatch(name)]
        gone = [name for name in self._remote if not (self.root / name).exists() and not _PREVIOUS.match(name)]
        if not changed and not gone:
            return
        self._lease.check()
        for name in filter(_PREVIOUS.match, changed):  # before the finished model that they keep is removed
            self._upload(self.root / name, name)
        outdated = [name for name in changed if name in self._remote and _mark(name) in (1, 2)]
        for name in sorted(gone + outdated, key=lambda name: (-_mark(name), "model" in name.split("/"), name)):
            self.bucket.remove([name])
            self._note(name, None, "")
        rest = sorted((name for name in changed if not _PREVIOUS.match(name)), key=lambda name: (_mark(name), name))
        for name in progress("Uploading", rest, unit="file"):
            self._upload(self.root / name, name)

    def fetch_folder(self, folder: Path) -> None:
        """Download the files of a folder that the local copy lacks."""
        for name in list(self._remote):
            if (path := self.root / name).is_relative_to(folder) and not path.exists():
                self.bucket.fetch(name, path)
                self._note(name, self._remote[name], _stamp(path))

    def push_soon(self, path: Path, keep_older_as: Path | None = None) -> None:
        """Upload a file while work goes on. If it changes again before its turn, only the newest is sent."""
        if self._lease.is_lost:
            self._lease.check()
        if not path.is_relative_to(self.root) or self._sent.get(self._name(path)) == _stamp(path):
            return
        held = self.root / f".{uuid.uuid4().hex}.partial"
        _keep_version(path, held)
        with self._turn:
            if isinstance(superseded := self._waiting.get(path), partial):
                remove(superseded.args[0])
            self._waiting[path] = partial(self._upload_held, held, path, keep_older_as)
            if self._uploader is None:
                self._uploader = threading.Thread(target=self._upload_waiting, daemon=True)
                self._uploader.start()

    def _upload_waiting(self) -> None:
        while True:
            with self._turn:
                if not self._waiting:
                    self._uploader = None
                    return
                upload = self._waiting.pop(next(iter(self._waiting)))
            try:
                upload()
                self._failure = None
            except (OSError, UserError) as error:
                self._failure = error
                log.warning("An upload failed; the next checkpoint will try again. %s", error)

    def _upload_held(self, held: Path, path: Path, keep_older_as: Path | None) -> None:
        try:
            self._lease.check()
            name = self._name(path)
            # One that this process did not send may be damaged, and must not replace the sound one before it.
            if keep_older_as and name in self._sound_checkpoints:
                older = self._name(keep_older_as)
                self._note(older, self.bucket.copy(name, older), self._sent[name])
            self._upload(held, name)
            self._sound_checkpoints.add(name)
        finally:
            remove(held)

    def _finish_uploads_in_time(self) -> None:
        """Wait a limited time for uploads, since a pre-empted machine cannot sit out an outage."""
        if uploader := self._uploader:
            log.info("Saved on this machine; uploading to %s.", self.bucket.location)
            waiting = 0
            for held in self.root.glob(".*.partial"):
                with suppress(FileNotFoundError):
                    waiting += held.stat().st_size
            uploader.join(LAST_UPLOAD_SECONDS + waiting / _LEAST_BYTES_PER_SECOND)
        if self._failure or self._uploader:
            log.warning(
                "The newest work is only on this machine, in %s. The same command here will upload it.", self.root
            )

    def _wait_for_uploads(self) -> None:
        if uploader := self._uploader:
            uploader.join()

    def _upload(self, path: Path, name: str) -> None:
        stamp = _stamp(path)
        self._note(name, self.bucket.put(path, name), stamp)

    def _pull(self) -> None:
        self._remote = {name: entry for name, entry in self.bucket.listing().items() if _is_synced(name)}
        record = read_json(self._record) if self._record.exists() else {"remote": None, "sent": {}}
        known = {name: Entry(*entry) for name, entry in (record["remote"] or {}).items()}
        self._sent, local = record["sent"], self._local()
        if record["remote"] is not None and known == self._remote and not record.get("is_pulling"):
            return  # nobody else has been there, so this folder is the same or further on
        if self._remote and not any(PurePosixPath(name).name == "stages.json" for name in self._remote):
            raise BucketError(
                f"{self.bucket.location} holds files, and is not a fieldtune run. Give --out a new place."
            )
        same = {name for name in local if self._sent.get(name) == local[name]}
        same &= {name for name, entry in self._remote.items() if known.get(name) == entry}
        self._sent = {name: local[name] for name in same}
        self._save_record(is_pulling=True)
        self._remove_local(local.keys() - same)
        due = []
        for name in sorted(self._remote.keys() - same):
            if previous := _PREVIOUS.match(name):
                (self.root / previous[0]).mkdir(parents=True, exist_ok=True)  # only its number matters here
            else:
                due.append(name)
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            arrivals = pool.map(self.bucket.fetch, due, [self.root / name for name in due])
            for name, _ in zip(progress("Downloading the run", due, unit="file"), arrivals, strict=True):
                self._sent[name] = _stamp(self.root / name)
        self._save_record()

    def _remove_local(self, names: Iterable[str]) -> None:
        for name in names:
            (self.root / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:  # an empty model/ would pass for a model
                if not any((self.root / parent).iterdir()):
                    (self.root / parent).rmdir()

    def _local(self) -> dict[str, str]:
        stamps = {}
        for parent, folders, files in os.walk(self.root):
            folders[:] = [name for name in folders if name not in ("downloads", "synthetic")]
            for path in (Path(parent, file) for file in files):
                if _is_synced(self._name(path)) and not path.is_symlink():
                    stamps[self._name(path)] = _stamp(path)
        return stamps

    def _note(self, name: str, entry: Entry | None, stamp: str) -> None:
        if entry:
            self._remote[name], self._sent[name] = entry, stamp
        else:
            self._remote.pop(name, None)
            self._sent.pop(name, None)
            self._sound_checkpoints.discard(name)
        self._save_record()

    def _save_record(self, is_pulling: bool = False) -> None:
        write_json(self._record, {"remote": self._remote, "sent": self._sent, "is_pulling": is_pulling})

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _keep_version(path: Path, held: Path) -> None:
    """Keep a file's present content: by a link if it is replaced whole, and by a copy if it changes in place."""
    if path.suffix != ".sqlite":
        with suppress(OSError):
            return os.link(path, held)
    shutil.copy2(path, held)
    return None


def _is_synced(name: str) -> bool:
    if {"", ".", ".."} & set(name.split("/")) or "\\" in name:  # an object's name must not lead out of the folder
        return False
    return bool(not _NOT_SYNCED.fullmatch(name) or _WANDB.fullmatch(name) or _FEATURES.fullmatch(name))


def _mark(name: str) -> int:
    base = PurePosixPath(name).name
    return _MARKS.index(base) if base in _MARKS and not _PREVIOUS.match(name) else -1


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"
