"""A real `ray job submit` that goes from 1 to 4 to 2 GPU nodes under Ray's own autoscaler, on one machine.

python -m scripts.autoscale
"""

import json
import logging
import tempfile
import time
from pathlib import Path

import matheval_ray as me
from tests.cluster import Cluster
from tests.scripted import read_meters
from tests.support import Experiment, wait_for

PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider"


def autoscaling(cluster: Cluster, file: Path) -> None:
    """Ray's test provider starts real nodes as local processes."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE

    provider = {"type": "external", "module": f"{PROVIDER}.FakeMultiNodeProvider", "gcs_address": cluster.address}
    provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    gpu = {"resources": {"CPU": 0, "GPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 8}
    config = {
        "cluster_name": "local",
        "provider": provider | {"launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID},
        "max_workers": 8,
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 1.0,
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "gpu": gpu | {"min_workers": 0},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    commands = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
    file.write_text(json.dumps(config | {f"{name}_commands": [] for name in commands.split()}))
    cluster.head_arguments = [f"--autoscaling-config={file}"]
    cluster.head_environment = {
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_enable_autoscaler_v2": "1",
    }
    cluster.head_environment |= dict.fromkeys(
        ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID
    )


def main() -> None:
    cluster = Cluster(jobs=True)
    with tempfile.TemporaryDirectory() as scratch:
        import ray

        autoscaling(cluster, Path(scratch, "autoscaling.json"))
        settings = {"gpus_per_replica": 1, "max_replicas": 1, "commit_seconds": 2}
        experiment = Experiment(
            scratch, [0.5] * 10, 128, cluster=settings, length=20, token_seconds=0.05, max_num_seqs=8
        )
        with cluster:
            ray.init(logging_level=logging.ERROR, log_to_driver=False)
            job, began = cluster.job("run", experiment.path), time.monotonic()
            wait_for(experiment.committed)
            for nodes in (1, 4, 2):
                me.scale(experiment.path, replicas=nodes)
                wait_for(lambda: me.status(experiment.path)["replicas"] == ray.cluster_resources().get("GPU") == nodes)
                print(f"{time.monotonic() - began:4.0f} s: {nodes} node(s), {experiment.committed()} samples")
            output = job.communicate()[0]
            ray.shutdown()
        assert job.returncode == 0, output
        experiment.assert_exact()
        ready, tokens = read_meters(experiment.desk, "ready"), read_meters(experiment.desk)
        delay = max(float(tokens[name][0][0]) - float(ready[name][0][0]) for name in ready)
        print(f"{experiment.committed()} samples, each once. A ready engine waited at most {delay:.2f} s for work.")


if __name__ == "__main__":
    main()
