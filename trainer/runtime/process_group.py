"""The processes that train one model. Rank 0 alone touches the run's folder, and hands out jobs.

They talk through a key-value store that they poll, so that a signal is never stuck behind a blocking call.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import distributed

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from trainer.config.recipe import MachineSection
from trainer.runtime.launch import Launch, launch
from trainer.runtime.stopping import Stopped, on_stop_signal, stop

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 0.5
_SILENCE_SECONDS = 5
_TIMEOUT = timedelta(minutes=30)


class ProcessGroup:
    """One rank's handle on the group, with its collective operations."""

    def __init__(self, rank: int = 0, size: int = 1, store: Any = None) -> None:
        self.rank, self.size, self._store = rank, size, store
        self.was_signalled = False
        self._calls = self._orders = 0
        self._is_running = False
        self._control: Any = None

    def run(self, work: Callable[[], _Result]) -> _Result:
        if self._is_running:
            return work()
        self._calls, self._is_running, self.was_signalled = self._calls + 1, True, False
        try:
            with self._sending_heartbeats():
                return self._run_jobs() if self.rank else self._run_rank_zero(work)
        finally:
            self._is_running = False

    def broadcast_job(self, job: Callable[["ProcessGroup"], object], on_gpu: bool) -> None:
        """Send `job` to every other rank, which calls it."""
        self._order("job", on_gpu)
        self._connect(on_gpu)
        distributed.broadcast_object_list([job], src=0, group=self._control)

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

    def _run_rank_zero(self, work: Callable[[], _Result]) -> _Result:
        done = threading.Event()
        threading.Thread(target=self._relay_signals, args=[done, f"stop-{self._calls}"], daemon=True).start()
        outcome: tuple[str, Any] = "error", UserError("Rank 0 failed; see its output.")
        try:
            with on_stop_signal(stop), self._stopping_if_one_is_lost():
                outcome = "result", work()
            return outcome[1]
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
                    time.sleep(_POLL_SECONDS)

    @contextmanager
    def _stopping_if_one_is_lost(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # gloo reports a lost rank as a plain RuntimeError, like any other fault.
            if not isinstance(error, distributed.DistError) and self._all_are_alive():
                raise
            log.warning("Rank %d has lost touch with another: %s", self.rank, str(error).splitlines()[0][:200])
            raise Stopped from error

    @contextmanager
    def _sending_heartbeats(self) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            with suppress(distributed.DistError):
                while not done.wait(_HEARTBEAT_SECONDS):
                    self._store.add(f"heartbeats-{self.rank}", 1)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(1)

    def _all_are_alive(self) -> bool:
        """Whether every other rank sends two more heartbeats. One may have been on its way when a rank died."""
        keys = [f"heartbeats-{rank}" for rank in range(self.size) if rank != self.rank]
        deadline = time.monotonic() + _SILENCE_SECONDS
        with suppress(distributed.DistError):
            awaited = {key: self._store.add(key, 0) + 2 for key in keys}
            while time.monotonic() < deadline:
                if all(self._store.add(key, 0) >= count for key, count in awaited.items()):
                    return True
                time.sleep(_POLL_SECONDS)
        return False

    def _relay_signals(self, done: threading.Event, key: str) -> None:
        with suppress(distributed.DistError):
            while not done.wait(5 * _POLL_SECONDS):
                if self._store.check([key]):
                    os.kill(os.getpid(), signal.SIGTERM)
                    return

    def _run_jobs(self) -> Any:
        with on_stop_signal(self.note_signal):
            while True:
                kind, value = self._next_order()
                if kind != "job":
                    break
                self._connect(on_gpu=value)
                job: list[Any] = [None]
                distributed.broadcast_object_list(job, src=0, group=self._control)
                # Rank 0 meets these too, and says so once it has saved.
                with suppress(Stopped, UserError), self._stopping_if_one_is_lost():
                    job[0](self)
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
                time.sleep(_POLL_SECONDS)
            return pickle.loads(self._store.get(key))
        except distributed.DistError as error:
            log.warning("Rank 0 has gone.")
            raise Stopped from error

    def _connect(self, on_gpu: bool) -> None:
        if self._control is None:
            store = distributed.PrefixStore("group", self._store)
            backend = "nccl" if on_gpu else "gloo"
            distributed.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=_TIMEOUT)
            self._control = distributed.new_group(backend="gloo", timeout=_TIMEOUT)  # for what is not a gradient


@cache
def launched_group() -> ProcessGroup:
    """Join the processes that torchrun or SLURM started."""
    launched = launch()
    if launched.by_slurm:
        from lightning.pytorch.plugins.environments import SLURMEnvironment

        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "127.0.0.1")
        os.environ.setdefault("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(nodes))
        os.environ.setdefault("MASTER_PORT", str(15000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 10000))
    if not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise UserError("RANK and WORLD_SIZE are set, but not MASTER_ADDR and MASTER_PORT. Set all four, or none.")
    store, *_ = next(distributed.rendezvous("env://", launched.rank, launched.size, timeout=_TIMEOUT))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives its workers
    return ProcessGroup(launched.rank, launched.size, distributed.PrefixStore(f"fieldtune-{attempt}", store))


def world_size(wanted: MachineSection) -> int:
    """Return the number of processes that will train."""
    launched, asked = launch().size, (wanted.devices or 1) * (wanted.nodes or 1)
    if launched == 1 and (wanted.nodes or 1) > 1:
        raise UserError("machine.nodes needs a launcher. Start the command with torchrun or srun, or remove the key.")
    if launched > 1 and wanted.devices and wanted.nodes and asked != launched:
        raise UserError(f"machine.devices and machine.nodes make {asked} processes, not {launched}. Remove them.")
    return launched if launched > 1 else asked


def with_process_group(wanted: MachineSection, work: Callable[[ProcessGroup], _Result]) -> _Result:
    """Call `work` as rank 0 of the launcher's processes, of processes started here, or alone."""
    if launch().size > 1:
        return work(launched_group())
    if (size := world_size(wanted)) == 1:
        return work(ProcessGroup())
    results = []  # the other ranks have no use for it
    with _started_ranks(size) as group:
        group.run(lambda: results.append(work(group)))
    return results[0]


@contextmanager
def _started_ranks(size: int) -> Iterator[ProcessGroup]:
    store = distributed.TCPStore("127.0.0.1", 0, size, is_master=True, timeout=_TIMEOUT, wait_for_workers=False)
    threads = torch.get_num_threads()
    share = str(max(threads // size, 1))
    shared = {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size), "OMP_NUM_THREADS": share}
    processes = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", "trainer.runtime.process_group", str(store.port)],
            env=os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
        )
        for rank in range(1, size)
    ]
    torch.set_num_threads(int(share))
    try:
        while store.add("ready", 0) < size - 1:
            if any(process.poll() is not None for process in processes):
                raise UserError("A process for another device failed to start; see above. Or set machine.devices to 1.")
            time.sleep(_POLL_SECONDS)
        yield ProcessGroup(0, size, store)
    except Stopped:
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                if process.wait(2) == 1:  # exit 143 would have a scheduler restart the same crash for ever
                    raise RuntimeError("The process for another device crashed; its traceback is above.") from None
        raise
    finally:
        torch.set_num_threads(threads)
        if distributed.is_initialized():
            distributed.destroy_process_group()
        for process in processes:
            process.kill()
            process.wait()


def _serve(port: int, launched: Launch) -> None:
    store = distributed.TCPStore("127.0.0.1", port, launched.size, timeout=_TIMEOUT)
    store.add("ready", 1)
    with suppress(KeyboardInterrupt, UserError):  # rank 0 reports them
        ProcessGroup(launched.rank, launched.size, store).run(lambda: None)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), launch())
