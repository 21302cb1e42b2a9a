#!/bin/sh
# Tunes models on a Slurm job array, one shard for each task, and merges the shards' winners.
#
# Usage: slurm-tune.sh SHARDS OUTPUT.db [MODEL.gguf...] [OPTION OF bespoke tune...]
#
# Run it on a login node, once for each kind of machine. OUTPUT.db keeps what it held, and its
# folder must be one that the nodes share. Choose the nodes with sbatch's own variables, such as
# SBATCH_PARTITION, SBATCH_CONSTRAINT and SBATCH_TIMELIMIT. Users then set BESPOKE_SHARED=OUTPUT.db.
set -eu
bespoke=${BESPOKE_COMMAND:-bespoke}

# One task of the array: slurm-tune.sh --task FOLDER OUTPUT.db ARGUMENT...
if [ "${1:-}" = --task ]; then
    parts=$2
    # What an earlier run tuned is not repeated, and its settings are followed.
    unset BESPOKE_SHARED
    [ ! -s "$3" ] || export BESPOKE_SHARED="$3"
    shift 3
    # A cache of its own, so that the export holds only this shard.
    BESPOKE_CACHE=$(mktemp -d)
    export BESPOKE_CACHE
    trap 'rm -rf "$BESPOKE_CACHE"' EXIT
    "$bespoke" tune --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
    "$bespoke" cache export "$parts/$SLURM_ARRAY_TASK_ID.db"
    exit
fi

if [ $# -lt 2 ]; then
    sed -n 's/^# \(Usage: .*\)/\1/p' "$0" >&2
    exit 2
fi
shards=$1
output=$(realpath "$2")
shift 2
parts=$(mktemp -d "$(dirname "$output")/bespoke-shards-XXXXXX")

# Each task has a whole node, because other jobs would disturb its timing.
if ! sbatch --wait --exclusive --array="1-$shards" --job-name=bespoke-tune \
    --output="$parts/%a.log" "$0" --task "$parts" "$output" "$@"; then
    echo "A shard failed. The logs and the other shards are in $parts" >&2
    exit 1
fi
set -- "$parts"/*.db
[ ! -s "$output" ] || set -- "$@" "$output"
"$bespoke" cache export "$output" "$@"
cat "$parts"/*.log
rm -r "$parts"
