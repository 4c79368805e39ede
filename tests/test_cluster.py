"""Real Ray jobs on a multi-node cluster on loopback."""

import json
import os
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import matheval_ray as me
from scripts.chaos import chaos
from tests.cluster import Cluster
from tests.scripted import read_meters
from tests.support import Experiment, command, start, wait_for, write_config


def private_mount(folder, size="16m"):
    """A command prefix under which `folder` is an empty filesystem of its own."""
    prefix = ["unshare", "--user", "--map-root-user", "--mount"] if os.getuid() else ["unshare", "--mount"]
    prefix += ["sh", "-c", f'mount -t tmpfs -o size={size} none {folder} && exec "$@"', "sh"]
    Path(folder).mkdir(exist_ok=True)
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("this machine doesn't permit mount namespaces")
    return prefix


def test_jobs_exit_truthfully_keep_results_and_leak_no_key(tmp_path):
    key = "key-that-must-not-be-stored"
    with Cluster(jobs=True, head_environment={"MY_API_KEY": key}) as cluster:
        cluster.add_node(gpus=2)
        (project := tmp_path / "project").mkdir()
        experiment = Experiment(project, depth=800, tensor_parallel_size=2)
        here = experiment.config | {"dataset": "run.jsonl", "output": {"root": "outputs"}}
        write_config(project / "here.yaml", here)
        job = cluster.job("run", "here.yaml", options=["--working-dir", str(project)])
        assert "temporary working directory" in job.communicate()[0]
        assert job.returncode != 0

        (project / "new").touch()  # a package that no node has unpacked yet
        shared = f"output.root={experiment.config['output']['root']}"
        job = cluster.job(
            "run", "here.yaml", "--run-id", "run", "--set", shared, options=["--working-dir", str(project)]
        )
        output = job.communicate()[0]
        assert (job.returncode, "pass@k" in output) == (0, True), output
        experiment.assert_exact()

        class Echo(BaseHTTPRequestHandler):
            """Accepts the key, and repeats it in an error for one problem."""

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(
                    401 if self.headers["Authorization"] != f"Bearer {key}" else 400 if b"Number 2" in body else 200
                )
                self.end_headers()
                event = {"choices": [{"delta": {"content": "\\boxed{7}"}, "finish_reason": "stop"}]}
                self.wfile.write(
                    f"bad request from {key}".encode()
                    if b"Number 2" in body
                    else f"data: {json.dumps(event)}\n\n".encode()
                )

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            model = {
                "endpoint": f"http://127.0.0.1:{server.server_port}/v1",
                "api_model": "m",
                "api_key_env": "MY_API_KEY",
            }
            api = experiment.config | {
                "model": model,
                "cluster": {"gpus_per_replica": 1},
            }  # on the node without the key
            job = cluster.job("run", write_config(project / "api.yaml", api), "--set", "decode.samples_per_problem=1")
            output = job.communicate()[0]
            server.shutdown()
        assert job.returncode != 0
        assert "bad request from ***" in output
        assert me.status(project / "runs/api")["samples"] == 2
        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
        jobs = urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{cluster.dashboard_port}/api/jobs/", headers=token)
        ).read()
        files = [path for root in (project, Path(cluster.home)) for path in root.rglob("*") if path.is_file()]
        assert not any(key.encode() in data for data in (output.encode(), jobs, *map(Path.read_bytes, files)))


def test_a_replica_says_why_it_waits_and_a_node_without_the_storage_is_never_used(tmp_path):
    hidden = private_mount(tmp_path / "runs")
    experiment = Experiment(tmp_path, cluster={"gpus_per_replica": 2}, depth=4000, token_seconds=0.05)
    with Cluster() as cluster, open("log", "w") as log:
        cluster.add_node(gpus=1)
        driver = start("run", experiment.path, stderr=log)
        wait_for(lambda: "waiting for a node with 2 GPU(s); the largest has 1" in Path("log").read_text())
        cluster.add_node(gpus=2)
        wait_for(lambda: any(read_meters(experiment.desk).values()))
        cluster.add_node(gpus=2, prefix=hidden)
        wait_for(lambda: "That node will not be used" in Path("log").read_text())
        me.stop()
        assert driver.wait() == 130
        refused = command("run", experiment.path)
        assert (refused.returncode, "storage that every node shares" in refused.stderr) == (2, True)
    assert len(read_meters(experiment.desk)) == 1


def test_a_full_disk_stops_cleanly(tmp_path):
    experiment = Experiment(tmp_path, depth=4000, length=300, chunk=999, cluster={"commit_seconds": 0.2})
    prefix = private_mount(tmp_path / "runs", "600k")
    script = '"$0" -m matheval_ray run run.yaml; code=$?; cp -r runs kept; exit $code'
    result = subprocess.run([*prefix, "sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert (result.returncode, "is full" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    os.rmdir("runs")
    os.rename("kept", "runs")
    assert command("run", experiment.path).returncode == 0
    experiment.assert_exact()


@pytest.mark.parametrize(
    ("s3", "kinds"),
    [(False, ("node", "zombie", "storage", "head")), (True, ("actor", "drain", "driver"))],
    ids=["local", "s3"],
)
def test_chaos(s3, kinds):
    assert chaos(len(kinds), s3, kinds=kinds)["faults"] == dict.fromkeys(kinds, 1)
