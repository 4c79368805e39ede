"""Real vLLM on the CPU, with a real model."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

import matheval_ray as me
from matheval_ray.engines.weights import fetch
from matheval_ray.store.folder import Folder
from matheval_ray.store.journal import read_ledger
from tests.cluster import free_port, kill_tree, listens
from tests.support import (
    CPU_VLLM_ENVIRONMENT,
    CPU_VLLM_RUNTIME,
    TINY_MODEL,
    command,
    read_jsonl,
    start,
    wait_for,
    write_config,
    write_jsonl,
)

pytestmark = pytest.mark.vllm

ESSAY = [{"id": "a", "problem": "Explain in detail why there are infinitely many primes.", "answer": "1"}]


@pytest.fixture(autouse=True)
def _cpu(monkeypatch):
    for name, value in CPU_VLLM_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def config(name, dataset="starter", prompt="starter-chat", model=(), runtime=(), cluster=(), **decode):
    section = {"backend": "vllm", "path": TINY_MODEL, "runtime": CPU_VLLM_RUNTIME | dict(runtime)} | dict(model)
    decode = {"temperature": 0.7, "max_output_tokens": 32, "samples_per_problem": 4} | decode
    return write_config(
        f"{name}.yaml",
        {"dataset": dataset, "prompt": prompt, "model": section, "decode": decode, "cluster": dict(cluster)},
    )


def rows(name):
    return sorted(
        read_jsonl(me.export(name, out=f"{name}-rows.jsonl")), key=lambda row: (row["problem_id"], row["sample_idx"])
    )


def succeed(*arguments):
    result = command(*arguments)
    assert result.returncode == 0, result.stderr
    return result


def padded_checkpoint(folder):
    """The tiny model's 9 query and 3 key heads don't halve, so pad them with zeros to 12 and 4."""
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(fetch(TINY_MODEL, None, weights=True), folder)
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        for part, padding in {"q": (0, 0, 0, 192), "k": (0, 0, 0, 64), "v": (0, 0, 0, 64), "o": (0, 192)}.items():
            if f".{part}_proj" in name:
                tensors[name] = torch.nn.functional.pad(tensor, padding)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(settings | {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 64})
    )
    return str(folder)


def test_two_replicas_sample_and_stop_early():
    path = config(
        "two",
        runtime={"max_num_seqs": 8, "max_num_batched_tokens": 1024, "enable_prefix_caching": False},
        cluster={"min_replicas": 2},
        samples_per_problem=32,
        stop_after_correct=3,
    )
    assert "2 replica(s)," in succeed("run", path).stderr
    starter = me.score("two")["datasets"]["starter"]
    curve = starter["strict"]["pass_at_k"]
    assert 0.2 < curve["1"]["value"] < curve["32"]["value"]
    assert starter["stopping"]["samples_saved"] > 100
    assert rows("two")[0]["engine"].startswith("vllm 0.")


def test_tensor_parallel_2_a_killed_replica_and_transformers_all_give_the_same_greedy_text(tmp_path):
    dataset = str(write_jsonl("essay.jsonl", ESSAY))
    greedy = {"temperature": 0, "samples_per_problem": 1, "min_output_tokens": 160, "max_output_tokens": 160}
    exact = {"dtype": "float32"}
    driver = start(
        "run", config("killed", dataset, "math-chat", runtime=exact, cluster={"commit_seconds": 1}, **greedy)
    )
    wait_for(lambda: (ledger := read_ledger(Folder("runs/killed"))) and ledger.checkpoints, 300)
    family = psutil.Process(driver.pid).children(recursive=True)
    (replica,) = [process for process in family if process.name().startswith("ray::Replica")]
    engine = replica.children(recursive=True)
    listening = {
        c.laddr.ip for process in (replica, *engine) for c in process.net_connections() if c.status == "LISTEN"
    }
    replica.kill()
    errors = driver.communicate()[1]
    assert driver.returncode == 0, errors
    assert not psutil.wait_procs(engine, 5)[1]
    (continued,) = rows("killed")
    assert (continued["resumes"], continued["output_tokens"], continued["finish_reason"]) == (1, 160, "length")

    padded = {"path": padded_checkpoint(tmp_path / "padded")}
    succeed("run", config("split", dataset, "math-chat", padded, exact | {"tensor_parallel_size": 2}, **greedy))
    succeed("run", config("plain", dataset, "math-chat", {"backend": "transformers", "runtime": exact}, **greedy))
    assert continued["response"] == rows("split")[0]["response"] == rows("plain")[0]["response"]
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_settings_are_checked_before_an_engine_starts():
    with pytest.raises(me.InputError, match="Did you mean 'quantization'"):
        me.run(config("typo", runtime={"quantisation": "fp8"}))
    with pytest.raises(me.InputError, match=r"exceeds the context of 1024 tokens for starter:s01"):
        me.run(config("long", max_output_tokens=1000))
    (planned,) = me.run(config("fine"), dry_run=True)
    assert planned.plan["prompt"].endswith("What is 7 + 5?<|im_end|>\n<|im_start|>assistant\n")
    assert len(planned.plan["config"]["model"]["revision"]) == 40
    assert not os.path.exists("runs")


def test_the_openai_backend_against_the_vllm_server(monkeypatch):
    port, folder = free_port(), fetch(TINY_MODEL, None, weights=True)
    monkeypatch.setenv("VLLM_API_KEY", "key-for-the-test-server")
    arguments = f"--served-model-name tiny --host 127.0.0.1 --port {port} --enforce-eager --max-model-len 1024"
    arguments += f" --kv-cache-memory-bytes {512 << 20}"
    with open("server.log", "w") as log:
        launch = [
            sys.executable,
            "-m",
            "vllm.entrypoints.openai.api_server",
            "--model",
            str(folder),
            *arguments.split(),
        ]
        server = subprocess.Popen(launch, stdout=log, stderr=log)
    try:
        wait_for(lambda: listens(port) or server.poll() is not None, 300)
        model = {"backend": "openai", "endpoint": f"http://127.0.0.1:{port}/v1", "api_model": "tiny", "runtime": {}}
        model |= {"api_key_env": "VLLM_API_KEY"}
        base = config(
            "base", {"name": "starter", "limit": 2}, "four-shot", model | {"input_mode": "completion"}, stop=" "
        )
        succeed("run", config("chat", model=model), base)
    finally:
        kill_tree(server.pid)
        server.wait()
    assert me.score("chat")["datasets"]["starter"]["strict"]["accuracy"] > 0.2
    assert all(row["output_tokens"] and row["prompt_tokens"] for row in rows("chat"))
    assert " " in {row["stop_string"] for row in rows("base")}
    assert not any(" " in row["response"] for row in rows("base"))
