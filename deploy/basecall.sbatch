#!/bin/bash
# Basecalls an archive as a Slurm array, one file for each shard.
#
#     sbatch deploy/basecall.sbatch INPUT OUTPUT_FOLDER [basecall-client's options]
#
#SBATCH --job-name=porecall
#SBATCH --array=0-7
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -eu

# Not Slurm's count of tasks, which is another when one task is submitted again.
shards=${SHARDS:-8}
shard=$SLURM_ARRAY_TASK_ID
input=${1:?name the input}
output=${2:?name the output folder}/shard-$shard
mkdir -p -- "$2"
shift 2

# Nodes with unlike processors must not write to one cache of compiled kernels at once.
NUMBA_CACHE_DIR=$(mktemp -d)
export NUMBA_CACHE_DIR
trap 'rm -rf "$NUMBA_CACHE_DIR"' EXIT

# Only status 1, a fault of a disk, network or server, is worth another try. Each one resumes.
for _ in 1 2 3; do
    status=0
    basecall-client "$input" --shard "$shard/$shards" -o "$output.bam" --summary "$output.tsv" "$@" ||
        status=$?
    [ "$status" = 1 ] || break
done
exit "$status"
