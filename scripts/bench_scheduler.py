"""The driver and the replicas around the scripted engine, on real Ray unless said.

python -m scripts.bench_scheduler [dispatch] [resume] [busy] [stopping] [actor]
"""

import asyncio
import multiprocessing
import random
import sys
import tempfile
import time
from collections import deque
from collections.abc import AsyncGenerator
from pathlib import Path

import numpy as np
import psutil

import matheval_ray as me
from matheval_ray.engines import Chunk, Request
from matheval_ray.engines.transformers import TransformersEngine
from matheval_ray.engines.vllm import STREAM_INTERVAL, STREAM_INTERVAL_WITH_STOPS
from matheval_ray.inputs.configs import load_configs
from matheval_ray.records import Sample
from matheval_ray.sampling.active import ActiveRun
from matheval_ray.sampling.messages import Committed, Finished
from matheval_ray.sampling.plan import make_plan
from matheval_ray.store.ledger import Commit, Partition
from matheval_ray.store.partitions import new_name, sample_table, to_parquet
from scripts.coverage import PROFILES
from tests.scripted import ANSWER_TOKENS, read_meters, script
from tests.support import TINY_MODEL, Experiment


def opened(path: str) -> ActiveRun:
    return ActiveRun(make_plan(load_configs(path, {})[0]))


def dispatch(scratch: Path) -> None:
    """Without Ray: 512 simulated replicas of 64 slots take, finish and commit samples, and the commits are logged."""
    rates = np.random.default_rng(0).beta(0.5, 0.4, 4000).tolist()
    for r in (None, 16):
        run = opened(Experiment(scratch, rates, 256, f"dispatch{r}", decode={"stop_after_correct": r}).path)
        chance, running, finished = random.Random(0), [deque() for _ in range(512)], [[] for _ in range(512)]
        began, turn = time.process_time(), 0
        while not run.work.settled:
            turn += 1
            for replica, (keys, done) in enumerate(zip(running, finished, strict=True)):
                keys.extend(run.work.take(replica, 64 - len(keys), 64))
                for _ in range(min(4, len(keys))):
                    done.append(key := keys.popleft())
                    run.hear(replica, Finished(key, chance.random() < rates[key[0]]))
                if done and (turn + replica) % 8 == 0:
                    run.hear(replica, Committed(Commit(Partition(new_name("x"), 0, 0, len(done), 0), done.copy()), []))
                    done.clear()
            commits, run.unlogged = run.unlogged, []
            run.write_log(commits)
        print(
            f"dispatch, stop_after_correct {r}: "
            f"{run.finished / (time.process_time() - began):,.0f} samples per CPU-second"
        )
        run.lease.release("stopped")


def _timed_resume(path: str) -> None:
    began = time.monotonic()
    run = opened(path)
    run.work.take(0, 256, 256)
    seconds, megabytes = time.monotonic() - began, psutil.Process().memory_info().rss / 1e6
    print(
        f"resume of {run.finished:,} samples in {len(run.journal.ledger.partitions):,} partitions: "
        f"{seconds:.1f} s, {megabytes:.0f} MB"
    )
    run.lease.release("stopped")


def resume(scratch: Path) -> None:
    """From the config to the first assignment, in a new process. The partitions are copies of one file."""
    experiment = Experiment(scratch, [0.5] * 2000, 1024, "resume")
    run, data = opened(experiment.path), to_parquet(sample_table([Sample("toy", "q0", 0, 0, "", "x")]))
    (folder := Path(experiment.folder.uri, "samples")).mkdir()
    for start in range(0, 1000, 20):
        commits = []
        for problem in range(2000):
            (folder / (name := new_name(run.lease.name))).write_bytes(data)
            commits.append(Commit(Partition(name, len(data), 0, 20, 0), [(problem, start + n) for n in range(20)]))
        run.write_log(commits)
    run.lease.release("stopped")
    process = multiprocessing.get_context("spawn").Process(target=_timed_resume, args=(experiment.path,))
    process.start()
    process.join()
    began = time.monotonic()
    me.status(experiment.path)
    print(f"  its status: {time.monotonic() - began:.2f} s")


def busy(scratch: Path) -> None:
    """The share of slot time spent generating, from when both replicas are up until the last sample starts."""
    options = {"length": 100, "sigma": 1.0, "token_seconds": 0.01, "chunk": 16, "max_num_seqs": 64}
    experiment = Experiment(
        scratch, [0.5] * 16, 256, "busy", cluster={"min_replicas": 2, "commit_seconds": 5}, **options
    )
    me.run(experiment.path)
    meters = [np.array([(w[0], w[1], w[5]) for w in lines], float) for lines in read_meters(experiment.desk).values()]
    chunks = np.concatenate(meters)
    start, end = max(meter[:, 0].min() for meter in meters), chunks[chunks[:, 2] == 0, 0].max()
    share = np.diff(chunks[:, :2].clip(start, end)).sum() / ((end - start) * 64 * len(meters))
    print(f"slots busy: {share:.1%} over {end - start:.0f} s")


def stopping(scratch: Path) -> None:
    """500 problems to depth 1024 on 2,000 slots, beside what the same engine would give without stopping."""
    options = {
        "length": 40,
        "sigma": 0.5,
        "token_seconds": 0.008,
        "chunk": 10**6,
        "harder_is_longer": True,
        "max_num_seqs": 2000,
    }
    for name in ("strong", "mid", "hard"):
        rates = np.random.default_rng(0).beta(*PROFILES[name], 500).round(9).tolist()
        experiment = Experiment(scratch, rates, 1024, name, decode={"stop_after_correct": 16}, **options)
        (outcome,) = me.run(experiment.path)
        spent = sum(
            int(w[2])
            for kind in ("tokens", "aborted")
            for ws in read_meters(experiment.desk, kind).values()
            for w in ws
        )
        scripts = [[script(f"q{n}", index, p, options) for index in range(1024)] for n, p in enumerate(rates)]
        full = np.array([[(size, token(size - 1) == ANSWER_TOKENS + 7) for token, size in row] for row in scripts])
        print(
            f"{name}: {full[..., 0].sum() / spent:.2f}x fewer tokens, {_limit(full):.2f}x at best; "
            f"standard error {_errors(experiment, full[..., 1] > 0):.3f}x"
        )
        assert outcome.state == "complete"


def _limit(full: np.ndarray) -> float:
    needed = full[..., 1].cumsum(axis=1) - full[..., 1] < 16
    return full[..., 0].sum() / (full[..., 0] * needed).sum()


def _errors(experiment: Experiment, correct: np.ndarray) -> float:
    """The worst ratio over k of the standard error over problems, with stopping to without."""
    from matheval_ray.stats.estimators import Tally, default_ks
    from matheval_ray.stats.evidence import Evidence
    from matheval_ray.store.journal import read_ledger

    ledger, caps = read_ledger(experiment.folder), np.full(500, 1024)
    stopped, whole = Tally(ledger.correct, Evidence(caps, ledger.stops())), Tally(correct, Evidence(caps, caps * 0))
    return max(stopped.pass_at(k).lower.std() / whole.pass_at(k).lower.std() for k in default_ks(1024))


class Instant(TransformersEngine):
    """A real tokenizer around an engine that takes no time, in chunks as small as vLLM is asked for."""

    async def start(self) -> None:
        self._device = "cpu"
        self.text = self.tokenizer.encode("Now we add the two sides, which gives 12 + x. " * 400)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        step = STREAM_INTERVAL_WITH_STOPS if request.decode.stop else STREAM_INTERVAL
        for at in range(0, 4096, step):
            await asyncio.sleep(0)
            yield Chunk(token_ids=self.text[at : at + step], finish_reason="stop" if at + step == 4096 else None)


def actor(scratch: Path) -> None:
    """What one replica's own work allows: streaming, stop strings, detokenising, checkpoints and Parquet."""
    for stops in ([], ["\nProblem:"]):
        seen: list[dict] = []
        model = {"backend": "scripts.bench_scheduler:Instant", "path": TINY_MODEL, "runtime": {"max_num_seqs": 256}}
        decode = {
            "temperature": 1,
            "max_output_tokens": 4096,
            "samples_per_problem": 64 if stops else 512,
            "stop": stops,
        }
        config = {"dataset": "starter", "model": model, "decode": decode, "cluster": {"commit_seconds": 5}}
        (outcome,) = me.run(
            config | {"output": {"root": str(scratch)}}, run_id=f"actor{len(stops)}", progress=seen.extend
        )
        assert outcome.state == "complete", outcome.error
        rate = [run["tokens_per_second"] for run in seen if run["state"] == "sampling"][-1]
        print(f"actor, {len(stops)} stop string(s): {rate:,.0f} tokens/s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("dispatch", "resume", "busy", "stopping", "actor"):
        with tempfile.TemporaryDirectory() as folder:
            {f.__name__: f for f in (dispatch, resume, busy, stopping, actor)}[part](Path(folder))
