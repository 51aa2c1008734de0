#!/usr/bin/env bash
# Submit a sweep to Slurm: an array with a job for each cell, then a job that writes the summary.
#   [AT_ONCE=8] launch/slurm-sweep.sh [--SBATCH-OPTION=VALUE ...] FILE DIR [--SETTING VALUE ...]
# Run it directly, not with sbatch. Each job is one process of slurm.sh, and requeues as that does.
set -euo pipefail
submit=(sbatch --parsable --nodes=1 --ntasks=1)
while [[ ${1-} == -* ]]; do
    submit+=("$1")
    shift
done
file=${1:?give a sweep file}
out=${2:?give a directory for the sweep}
job=("$(dirname "$0")/slurm.sh" --sweep "$file" "$out" "${@:3}")

# This also detects an invalid file or flag before anything is submitted.
cells=$(sst-jax sweep "$file" "${@:3}" --list | wc -l)
array=$("${submit[@]}" --array="0-$((cells - 1))${AT_ONCE:+%$AT_ONCE}" "${job[@]}")
array=${array%%;*} # sbatch may add ";CLUSTER"
# afterany, since the summary omits and reports failed cells.
summary=$("${submit[@]}" --dependency="afterany:$array" "${job[@]}")
summary=${summary%%;*}
echo "Job $array runs $((cells)) cells, then job $summary the summary. To stop: scancel $summary $array"
