"""The processes that work on one run. Rank 0 alone touches the run's folder, and calls the others to each job.

Between jobs they talk through a key-value store that they poll, so that a signal is never stuck behind a blocking call.
"""

import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from trainer.runtime.heartbeats import Heartbeats
from trainer.runtime.stopping import Stopped, on_stop_signal, stop

_Result = TypeVar("_Result")
Job = Callable[["ProcessGroup"], object]
POLL_SECONDS = 0.05
TIMEOUT = timedelta(minutes=30)


class ProcessGroup:
    """One rank's handle on the group, with its collective operations."""

    def __init__(self, rank: int = 0, size: int = 1, store: Any = None) -> None:
        self.rank, self.size, self._store = rank, size, store
        self.was_signalled = False
        self._calls = self._orders = 0
        self._is_running = False
        self._result: Any = None
        self._control: Any = None
        if size > 1:
            self._heartbeats = Heartbeats(rank, size, store)

    def run(self, work: Callable[[], _Result]) -> _Result:
        """Call `work` on rank 0. The other ranks take part in its jobs, and end with its result or its error."""
        if self._is_running:
            return work()
        if self.rank:
            with self._running(self.note_signal):
                return self._follow()
        with self.leading():
            self._result = work()
        return self._result

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Be rank 0 for the length of the block, and then tell the other ranks how it ended."""
        done = threading.Event()
        outcome: tuple[str, Any] = "error", UserError("Rank 0 failed; see its output.")
        with self._running(stop):
            relay = threading.Thread(target=self._relay_signals, args=[done, f"stop-{self._calls}"], daemon=True)
            relay.start()
            try:
                yield
                outcome = "result", self._result
            except KeyboardInterrupt:
                outcome = "error", Stopped()
                raise
            except UserError as error:
                outcome = "error", UserError(str(error))
                raise
            finally:
                done.set()
                with suppress(distributed.DistError):
                    self._order(*outcome)
                    deadline = time.monotonic() + 5  # the store may end with this process
                    while self._store.add(f"left-{self._calls}", 0) < self.size - 1 and time.monotonic() < deadline:
                        time.sleep(POLL_SECONDS)
                relay.join(1)

    @contextmanager
    def together(self, job: Job, on_gpu: bool) -> Iterator[None]:
        """Have every other rank call `job` while rank 0 runs the block.

        A signal only sets `was_signalled` meanwhile, so that the ranks can agree on a place to stop.
        """
        with on_stop_signal(self.note_signal), self._in_a_job() if self.size > 1 else nullcontext():
            if self.size > 1:
                self._order("job", on_gpu)
                self._connect(on_gpu)
                self.broadcast_object(job)
            yield
        if self.was_signalled:
            raise Stopped

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Fill a tensor, on this rank's device, with rank 0's values."""
        distributed.broadcast(tensor, src=0)
        return tensor

    def broadcast_object(self, value: Any = None) -> Any:
        """Return the value that rank 0 gives."""
        values = [value]
        distributed.broadcast_object_list(values, src=0, group=self._control)
        return values[0]

    def totals(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(summed, group=self._control)
        return summed.tolist()

    def gathered(self, own: Any) -> list[Any]:
        """Return each rank's value, in order of rank."""
        if self.size == 1:
            return [own]
        values = [None] * self.size
        distributed.all_gather_object(values, own, group=self._control)
        return values

    def note_signal(self) -> None:
        self.was_signalled = True

    def close(self) -> None:
        """End the group's threads. One that is in a call to torch while Python exits aborts the process."""
        self._heartbeats.stop()
        if self._control is not None:
            distributed.destroy_process_group()

    @contextmanager
    def _running(self, on_signal: Callable[[], None]) -> Iterator[None]:
        self._calls, self._is_running, self.was_signalled = self._calls + 1, True, False
        try:
            with on_stop_signal(on_signal), self._heartbeats.watching_for_silence(_signal_this_process):
                yield
        finally:
            self._is_running = False

    @contextmanager
    def _in_a_job(self) -> Iterator[None]:
        """Make one rank's failure, or its loss, end the job on the others too."""
        heartbeats = self._heartbeats
        try:
            with heartbeats.watching_for_failure():
                yield
        except UserError as error:
            heartbeats.report_failure(f"Rank {self.rank}: {error}")
            raise
        except RuntimeError as error:
            if failure := heartbeats.failure():
                raise UserError(failure) from error
            # gloo reports a lost rank as a plain RuntimeError, like any other fault.
            if not isinstance(error, distributed.DistError) and heartbeats.all_are_alive():
                raise
            log.warning("Rank %d has lost touch with another: %s", self.rank, str(error).splitlines()[0][:200])
            raise Stopped from error

    def _relay_signals(self, done: threading.Event, key: str) -> None:
        with suppress(distributed.DistError):
            while not done.wait(10 * POLL_SECONDS):
                if self._store.check([key]):
                    _signal_this_process()
                    return

    def _follow(self) -> Any:
        try:
            kind, value = self._next_order()
            while kind == "job":
                with suppress(Stopped), self._in_a_job():  # rank 0 stops too, and says so once it has saved
                    self._connect(on_gpu=value)
                    job = self.broadcast_object()
                    job(self)
                kind, value = self._next_order()
        finally:
            with suppress(distributed.DistError):
                self._store.add(f"left-{self._calls}", 1)
        if kind == "error":
            raise value
        return value

    def _order(self, kind: str, value: Any) -> None:
        self._orders += 1
        self._store.set(f"order-{self._orders}", pickle.dumps((kind, value)))

    def _next_order(self) -> tuple[str, Any]:
        self._orders += 1
        try:
            while not self._store.check([key := f"order-{self._orders}"]):
                if self.was_signalled:
                    self._store.set(f"stop-{self._calls}", "")
                time.sleep(POLL_SECONDS)
            return pickle.loads(self._store.get(key))
        except distributed.DistError as error:
            log.warning("Rank 0 has gone.")
            raise Stopped from error

    def _connect(self, on_gpu: bool) -> None:
        if self._control is None:
            store = distributed.PrefixStore("group", self._store)
            backend = "nccl" if on_gpu else "gloo"
            distributed.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=TIMEOUT)
            self._control = distributed.new_group(backend="gloo", timeout=TIMEOUT)  # for what is not on the device


def _signal_this_process() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
