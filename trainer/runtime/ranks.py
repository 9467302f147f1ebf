"""Joins the processes that a launcher has started, or starts one for each of this computer's devices."""

import atexit
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache

import torch
from torch import distributed

from data_prep.common.errors import UserError
from trainer.config.recipe import MachineSection
from trainer.runtime.garbage import collect_seldom
from trainer.runtime.launch import Launch, launch
from trainer.runtime.process_group import POLL_SECONDS, TIMEOUT, ProcessGroup
from trainer.runtime.stopping import Stopped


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
    store, *_ = next(distributed.rendezvous("env://", launched.rank, launched.size, timeout=TIMEOUT))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives its workers
    group = ProcessGroup(launched.rank, launched.size, distributed.PrefixStore(f"fieldtune-{attempt}", store))
    atexit.register(group.close)
    return group


def world_size(wanted: MachineSection) -> int:
    """Return the number of processes that will train."""
    launched, asked = launch().size, (wanted.devices or 1) * (wanted.nodes or 1)
    if launched == 1 and (wanted.nodes or 1) > 1:
        raise UserError("machine.nodes needs a launcher. Start the command with torchrun or srun, or remove the key.")
    if launched > 1 and wanted.devices and wanted.nodes and asked != launched:
        raise UserError(f"machine.devices and machine.nodes make {asked} processes, not {launched}. Remove them.")
    return launched if launched > 1 else asked


def process_group(wanted: MachineSection) -> AbstractContextManager[ProcessGroup]:
    """Give rank 0's handle on the launcher's processes, on processes started here, or on itself alone."""
    if launch().size > 1:
        return nullcontext(launched_group())
    return nullcontext(ProcessGroup()) if (size := world_size(wanted)) == 1 else _started_ranks(size)


@contextmanager
def _started_ranks(size: int) -> Iterator[ProcessGroup]:
    store = distributed.TCPStore("127.0.0.1", 0, size, is_master=True, timeout=TIMEOUT, wait_for_workers=False)
    threads = torch.get_num_threads()
    share = str(max(threads // size, 1))
    shared = {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size), "OMP_NUM_THREADS": share}
    with closing(ProcessGroup(0, size, store)) as group:
        processes = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(store.port)],
                env=os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            )
            for rank in range(1, size)
        ]
        torch.set_num_threads(int(share))
        try:
            while store.add("ready", 0) < size - 1:
                if any(process.poll() is not None for process in processes):
                    raise UserError("A process for another device did not start; see above. Or set machine.devices=1.")
                time.sleep(POLL_SECONDS)
            with group.leading():
                yield group
        except Stopped:
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    if process.wait(2) == 1:  # exit 143 would have a scheduler restart the same crash for ever
                        raise RuntimeError("The process for another device crashed; its traceback is above.") from None
            raise
        finally:
            torch.set_num_threads(threads)
            for process in processes:
                process.kill()
                process.wait()


def _serve(port: int, launched: Launch) -> None:
    store = distributed.TCPStore("127.0.0.1", port, launched.size, timeout=TIMEOUT)
    group = ProcessGroup(launched.rank, launched.size, store)
    store.add("ready", 1)
    with closing(group), suppress(KeyboardInterrupt, UserError):  # rank 0 reports them
        group.run(lambda: None)


if __name__ == "__main__":
    collect_seldom()
    _serve(int(sys.argv[1]), launch())
