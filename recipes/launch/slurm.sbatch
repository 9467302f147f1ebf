#!/bin/bash
# sbatch recipes/launch/slurm.sbatch RUN_OR_RECIPE [more arguments for `fieldtune run`]
#
# Activate fieldtune's environment first: the job inherits it, and WANDB_API_KEY if that is set.
# Keep the run in a bucket or on a shared disk, because a requeued job may land on other nodes.
# To scale, keep one task per GPU, as in `sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 ...`;
# the batch size (64 by default) must divide by the total number of tasks.
#SBATCH --job-name=fieldtune
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
# Saving takes up to 20 s. Keep --time well above this warning, or the job will only ever requeue.
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
# A requeued job keeps its id, and could otherwise overwrite its log.
#SBATCH --open-mode=append

set -u
if (($# == 0)); then
    echo "Usage: sbatch recipes/launch/slurm.sbatch RUN_OR_RECIPE [more arguments]" >&2
    exit 2
fi

# The warning comes to this shell alone (B:), so that it can be told from any other stop.
warned=false
trap 'warned=true; scancel --signal=USR1 "$SLURM_JOB_ID"' USR1
# The tasks get their own SIGTERM. This shell must outlive it, or the job would end while they save.
trap : TERM

# In the background, because bash holds back traps during a foreground command. Some versions of srun do not
# inherit --cpus-per-task. Once one task has ended, the others get a minute to save rather than being killed.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=60 fieldtune run "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done # each signal interrupts `wait`
wait "$step"
status=$?

if ((status != 0 && status != 2)); then
    # A job that was cancelled, or that SLURM has already requeued, is no longer RUNNING. One that is in a
    # pre-emption's grace time still is, and has a PreemptTime.
    job=$(scontrol show job "$SLURM_JOB_ID")
    if [[ $job == *JobState=RUNNING* ]] && [[ $warned == true || ($status == 143 && $job == *PreemptTime=[0-9]*) ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit "$status"
