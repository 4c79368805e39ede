#!/usr/bin/env bash
# A Ray cluster for one run: sbatch cluster/slurm.sbatch CONFIG... Activate matheval's environment first, and keep
# output.root on a shared filesystem. Near its time limit, or when pre-empted, the job is requeued and resumes.
#SBATCH --job-name=matheval
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail

head=$(hostname)
export RAY_ADDRESS="$head:6379" RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

step() { srun --nodes=1 --ntasks=1 --overlap --nodelist="$1" ray start --block "${@:2}" & }
step "$head" --head --port=6379 --include-dashboard=false
timeout 300 bash -c 'until ray status >/dev/null 2>&1; do sleep 2; done'
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST" | tail -n +2); do
    step "$node" --address="$RAY_ADDRESS"
done

matheval run "$@" &
driver=$!
trap 'kill "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$driver"
