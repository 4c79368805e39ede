"""What `cluster/local.sh` runs."""

import signal
import subprocess
import sys
import time
from contextlib import suppress

from tests.cluster import RAY, Cluster


def main(workers: int = 2, gpus: int = 1) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The user's own Ray token, which `ray job submit` in another terminal will find too.
    token = subprocess.run([RAY, "get-auth-token", "--generate"], check=True, capture_output=True, text=True).stdout
    with Cluster(jobs=True, head_cpus=2, token=token.split()[-1]) as cluster:
        for _ in range(workers):
            node = cluster.add_node(gpus)
            print(f"A worker with {gpus} logical GPU(s) is process {cluster.nodes[node].pid}")
        print(
            f"In another terminal:\n  export RAY_API_SERVER_ADDRESS=http://127.0.0.1:{cluster.dashboard_port}",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            time.sleep(1e9)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
