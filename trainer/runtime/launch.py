"""Detects whether torchrun or SLURM started this process as one of several."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    """This process's rank, and the number of processes."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    by_slurm: bool = False


def launch() -> Launch:
    """Read the launcher's environment variables."""
    variables = os.environ

    def number(name: str, default: int) -> int:
        digits = variables.get(name, "").partition("(")[0].partition(",")[0]  # SLURM writes `4(x2),1`
        return int(digits) if digits.isdecimal() else default

    if "RANK" in variables and "WORLD_SIZE" in variables:
        return Launch(
            number("RANK", 0), number("WORLD_SIZE", 1), number("LOCAL_RANK", 0), number("LOCAL_WORLD_SIZE", 1)
        )
    # A job's script and its interactive shell also see SLURM_NTASKS, though each is one process.
    is_shell = variables.get("ENVIRONMENT") == "BATCH" or variables.get("SLURM_JOB_NAME") in ("bash", "interactive")
    tasks = number("SLURM_STEP_NUM_TASKS", 1 if is_shell else number("SLURM_NTASKS", 1))
    if tasks > 1 and "SLURM_PROCID" in variables:
        on_node = number("SLURM_STEP_TASKS_PER_NODE", 1)
        return Launch(number("SLURM_PROCID", 0), tasks, number("SLURM_LOCALID", 0), on_node, by_slurm=True)
    return Launch()
