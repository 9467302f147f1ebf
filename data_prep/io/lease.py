"""A lock on a folder in a bucket. The holder renews its lease, and one that stops doing so is replaced.

Each holder creates the next numbered object, which only one can do, and has lost once a later one exists.
No clocks are compared, since two machines' need not agree.
"""

import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.buckets import Bucket, BucketError

RENEW_SECONDS = 4.0
STALE_SECONDS = 20.0


class Lease:
    """The right to be the only writer of a folder in a bucket."""

    def __init__(self, bucket: Bucket, machine: str = "") -> None:
        """Give `machine` only if no other process with that name can be alive: its lease is then taken at once."""
        self._location, self._folder = bucket.location, bucket / ".lease"
        self._token = uuid.uuid4().hex
        self._machine = machine or self._token
        self._name = ""
        self._ended = threading.Event()
        self.is_lost = False

    @contextmanager
    def held(self, wait: bool = False) -> Iterator[None]:
        while not self._try_to_take():
            if not wait:
                raise UserError(f"Another process is working in {self._location}. Wait for it to end, or stop it.")
        renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            self._ended.set()
            renewing.join(2)  # unless it is ended by then, it goes stale

    def check(self) -> None:
        """Raise if the lease was lost. Call it before writing."""
        if self.is_lost or not self._is_ours():
            self.is_lost = True
            raise UserError(f"Another process has taken over {self._location}, so this one stops. Let that one finish.")

    def _try_to_take(self) -> bool:
        name, state = seen = self._newest()
        if state and not state.get("ended") and state.get("machine") != self._machine:
            log.info(
                "Waiting up to %d s to see whether another process is still using %s.", STALE_SECONDS, self._location
            )
            deadline = time.monotonic() + STALE_SECONDS
            while time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 4)
                if (now := self._newest()) != seen:
                    return bool(now[1].get("ended")) and self._try_to_take()
        self._name = f"{int(name or 0) + 1:08d}"
        with suppress(FileExistsError):  # the check below tells whose it is, even if a retry made it ours
            self._write(only_if_new=True)
        if not self._is_ours():
            return False
        self._folder.remove(older for older in self._folder.listing() if older < self._name)
        return True

    def _keep_renewing(self) -> None:
        while not self._ended.wait(RENEW_SECONDS):
            with suppress(BucketError):  # an outage must not stop training
                if not self._is_ours():
                    self.is_lost = True
                    return
                self._write()
        with suppress(BucketError):
            self._write(ended=True)

    def _write(self, only_if_new: bool = False, ended: bool = False) -> None:
        state = {"token": self._token, "machine": self._machine, "renewal": uuid.uuid4().hex, "ended": ended}
        self._folder.write(self._name, json.dumps(state).encode(), only_if_new)

    def _is_ours(self) -> bool:
        return self._newest()[1].get("token") == self._token

    def _newest(self) -> tuple[str, dict[str, object]]:
        while name := max(filter(str.isdecimal, self._folder.listing()), default=""):
            try:
                return name, json.loads(self._folder.read(name))
            except FileNotFoundError:
                continue  # replaced just now
            except ValueError:
                break
        return name, {}
