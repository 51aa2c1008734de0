#!/usr/bin/env bash
# Train under Slurm. At the time limit or on pre-emption, the job saves and is requeued.
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=4 --time=4:00:00 \
#       launch/slurm.sh yelp runs/yelp [--SETTING VALUE ...]
# Request one task per GPU, without --gpus-per-task: JAX selects each task's GPU on its node.
# Submit with sst-jax on PATH. It and the run directory must be accessible on every node.
#SBATCH --job-name=sst-jax
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time limit, SIGTERM goes to the tasks, and not to this script.
#SBATCH --signal=TERM@300
set -euo pipefail
job=${SLURM_JOB_ID:?submit this script with sbatch}
# One task of an array has the id of the whole array, so a plain id could requeue them all.
[[ ! ${SLURM_ARRAY_TASK_ID-} ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

if [[ ${1-} == --sweep ]]; then # from slurm-sweep.sh: a cell, or outside an array the summary
    command=(sweep "$2" --out "$3" "${@:4}" ${SLURM_ARRAY_TASK_ID:+--cell "$SLURM_ARRAY_TASK_ID"})
else
    command=(train "${1:?give a preset or a TOML file}" --out "${2:?give a run directory}" "${@:3}")
    command+=(--distributed)
fi

# This script gets SIGTERM only once Slurm has itself cancelled or requeued the job. The tasks get
# it directly, so the script does not forward it, and only waits until they have saved.
sigterm_received='' status=0
trap 'sigterm_received=1' TERM
# The first task to exit must not kill one that is still saving.
srun --kill-on-bad-exit=0 --wait=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    sst-jax "${command[@]}" || status=$?

if ((status == 143)) && [[ ! $sigterm_received ]]; then
    # Without a bound, a job too short to make progress would be requeued indefinitely.
    if ((${SLURM_RESTART_COUNT:-0} < ${MAX_REQUEUES:-100})); then
        echo "Requeueing job $job"
        scontrol requeue Incomplete "$job" # Incomplete: not if it was cancelled meanwhile
    else
        echo "Job $job has reached MAX_REQUEUES; submit it again to resume" >&2
    fi
fi
exit "$status"
