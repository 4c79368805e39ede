"""Making and reading scripted runs, for tests and for the benchmarks in scripts/."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from matheval_ray.store.folder import Folder
from matheval_ray.store.journal import read_ledger
from matheval_ray.store.run import Run
from tests.scripted import expected_text

CHECKOUT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("MATHEVAL_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
MATHEVAL = [sys.executable, "-m", "matheval_ray"]
TINY_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "DO_NOT_TRACK": "1",
    "PYTHONPATH": str(CHECKOUT),
}
CPU_VLLM_ENVIRONMENT = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
CPU_VLLM_RUNTIME = {"enforce_eager": True, "kv_cache_memory_bytes": 512 << 20, "max_context_tokens": 1024}


def write_jsonl(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_config(path, config):
    Path(path).write_text(yaml.safe_dump(config))
    return str(path)


class Experiment:
    """A config for the scripted engine, with one problem for each success rate."""

    def __init__(self, folder, rates=(0.9, 0.5, 0.1), depth=8, name="run", root=None, decode=(), cluster=(), **runtime):
        folder = Path(folder)
        self.desk = folder / f"{name}-desk"
        self.desk.mkdir(parents=True)
        self.problems = [
            {"id": f"q{n}", "problem": f"Number {n}, p={p:.9f}", "answer": "7"} for n, p in enumerate(rates)
        ]
        self.runtime = {"desk": str(self.desk)} | runtime
        self.config = {
            "dataset": {"name": "toy", "path": str(write_jsonl(folder / f"{name}.jsonl", self.problems))},
            "model": {"backend": "tests.scripted:Scripted", "runtime": self.runtime},
            "decode": {"temperature": 1, "max_output_tokens": 100_000, "samples_per_problem": depth} | dict(decode),
            "cluster": dict(cluster),
            "output": {"root": root or str(folder / "runs")},
        }
        self.path = write_config(folder / f"{name}.yaml", self.config)
        self.folder = Folder(self.config["output"]["root"]) / name

    def committed(self):
        ledger = read_ledger(self.folder)
        return 0 if ledger is None else int(ledger.done.sum())

    def rows(self):
        run = Run(self.folder)
        return [row for block in run.index.blocks for row in block.read(run.folder).to_pylist()]

    def assert_exact(self, depth=None):
        """Each key is there once, with the text that an uninterrupted run gives, and nothing else is stored."""
        depth, budget = (
            depth or self.config["decode"]["samples_per_problem"],
            self.config["decode"]["max_output_tokens"],
        )
        found = sorted((row["problem_id"], row["sample_idx"], row["final"]) for row in self.rows())
        wanted = [(p["id"], n, expected_text(p, n, self.runtime, budget)) for p in self.problems for n in range(depth)]
        assert found == sorted(wanted)
        assert self.folder.files("samples").keys() == read_ledger(self.folder).partitions.keys()
        assert not self.folder.files("checkpoints")


def start(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*MATHEVAL, *map(str, arguments)], **options)


def command(*arguments, **options):
    return subprocess.run([*MATHEVAL, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value
