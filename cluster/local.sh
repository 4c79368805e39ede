#!/usr/bin/env bash
# Several Ray nodes on this machine, on loopback, for trying jobs and faults. Its GPUs are only labels.
#   cluster/local.sh [WORKERS] [GPUS_EACH]
# It prints the variables for another terminal, and runs until Ctrl-C.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/environment.sh
. scripts/environment.sh
install_extra dev
exec .venv/bin/python -m scripts.local_cluster "$@"
