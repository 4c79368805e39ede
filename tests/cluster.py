"""A real multi-node Ray on loopback with logical GPUs, and a stand-in S3. Only processes started here are ended."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
import pyarrow.fs

from tests.support import QUIET, wait_for

RAY = str(Path(sys.executable).with_name("ray"))
_NODE = """
import json, sys, time
from ray._private import node, parameter
settings = json.loads(sys.argv[1])
started = node.Node(parameter.RayParams(**settings), head=False, shutdown_at_exit=True, spawn_reaper=False)
print(started.node_id, flush=True)
time.sleep(1e6)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        family = [root, *root.children(recursive=True)]
        for act in (psutil.Process.suspend, psutil.Process.kill):  # none gets to see another die
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    act(process)


class Cluster:
    """While it is open, this process's environment points at it."""

    def __init__(self, jobs=False, head_cpus=1, head_arguments=(), head_environment=(), token=None):
        self.jobs, self.head_cpus = jobs, head_cpus
        self.head_arguments, self.head_environment = list(head_arguments), dict(head_environment)
        self.port, self.dashboard_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.nodes, self.token = {}, token or secrets.token_hex(32)

    def __enter__(self):
        self._stack = ExitStack()
        self.home = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        Path(self.home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = QUIET | {"RAY_ADDRESS": self.address, "RAY_AUTH_TOKEN": self.token}
        self._stack.enter_context(mock.patch.dict(os.environ, variables))
        self.start_head()
        return self

    def __exit__(self, *_):
        self.kill_all()
        self._stack.close()

    def _spawn(self, command, **variables):
        environment = os.environ | {"HOME": self.home, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        errors = self._stack.enter_context(open(Path(self.home, "errors"), "a"))  # noqa: SIM115
        return subprocess.Popen(command, env=environment | variables, stdout=subprocess.PIPE, stderr=errors, text=True)

    def start_head(self):
        command = [RAY, "start", "--head", "--block", f"--port={self.port}", f"--num-cpus={self.head_cpus}"]
        command += [f"--include-dashboard={self.jobs}", f"--dashboard-port={self.dashboard_port}"]
        command += [f"--dashboard-agent-listen-port={free_port()}", f"--ray-client-server-port={free_port()}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--node-ip-address=127.0.0.1"]
        command += ["--object-store-memory=100000000", f"--temp-dir={self.home}", *self.head_arguments]
        self.head = self._spawn(command, **self.head_environment)
        assert any("--block" in line for line in self.head.stdout), Path(self.home, "errors").read_text()

    def add_node(self, gpus=1, cpus=0, prefix=(), **variables):
        """`prefix` is a command to run the node under."""
        settings = {"gcs_address": self.address, "num_cpus": cpus, "num_gpus": gpus, "node_ip_address": "127.0.0.1"}
        settings |= {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
        settings |= {"object_store_memory": 100_000_000}
        process = self._spawn([*prefix, sys.executable, "-c", _NODE, json.dumps(settings)], **variables)
        node_id = process.stdout.readline().strip()
        assert node_id, Path(self.home, "errors").read_text()
        self.nodes[node_id] = process
        return node_id

    def kill_node(self, node_id):
        process = self.nodes.pop(node_id)
        kill_tree(process.pid)
        process.communicate()

    def drain_node(self, node_id, seconds=30):
        command = [RAY, "drain-node", f"--address={self.address}", f"--node-id={node_id}"]
        command += ["--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=test"]
        subprocess.run([*command, f"--deadline-remaining-seconds={seconds}"], check=True, capture_output=True)

    def kill_all(self):
        for node_id in list(self.nodes):
            self.kill_node(node_id)
        kill_tree(self.head.pid)
        self.head.communicate()

    def job(self, *arguments, options=()):
        submit = [RAY, "job", "submit", f"--address=http://127.0.0.1:{self.dashboard_port}", *options, "--"]
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*submit, "matheval", *map(str, arguments)], env=environment, **pipes)


@contextmanager
def s3_bucket():
    """The URI of a bucket on moto's server, with this process's environment pointing there."""
    port = free_port()
    variables = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "s3-secret-value",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    variables |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with mock.patch.dict(os.environ, variables):
            wait_for(lambda: listens(port))
            options = {"endpoint_override": f"127.0.0.1:{port}", "scheme": "http", "region": "us-east-1"}
            pyarrow.fs.S3FileSystem(allow_bucket_creation=True, **options).create_dir(f"bucket{port}")
            yield f"s3://bucket{port}", server
    finally:
        server.kill()
        server.wait()
