"""matheval beside other ways to drive vLLM, with the same model, requests and cores. Each runs in its own process.

    python -m scripts.bench_engines throughput [--model NAME --slots 256 --requests 4096 --median 800 --cap 8192]
    python -m scripts.bench_engines curve

`throughput` forces lognormal output lengths. Its time runs from the first request to the last token, after a warm-up,
so start-up is left out. `curve` times a pass@k curve on problems that the model solves about half the time: matheval
with early stopping, against one bare `LLM.generate` call for all the samples.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import matheval_ray as me
from matheval_ray.engines import Chunk, Request
from matheval_ray.engines.vllm import VllmEngine, is_cpu_build
from matheval_ray.inputs.configs import load_configs
from matheval_ray.records import derive_seed
from matheval_ray.sampling.plan import make_plan
from tests.support import CPU_VLLM_ENVIRONMENT, CPU_VLLM_RUNTIME, QUIET, TINY_MODEL, write_jsonl

PROBLEMS = 12
SIGMA = 0.9
OPTIONS = json.loads(os.environ.get("BENCH_OPTIONS", "{}"))


def forced_length(problem_id: str, sample_idx: int) -> int:
    draw = np.random.default_rng(derive_seed(problem_id, sample_idx)).lognormal(np.log(OPTIONS["median"]), SIGMA)
    return int(np.clip(draw, 1, OPTIONS["cap"]))


class Timed(VllmEngine):
    """The vllm backend, warmed up, which notes when each request starts and ends."""

    async def start(self) -> None:
        from vllm import SamplingParams

        await super().start()
        async for _ in self._llm.generate(
            {"type": "token", "prompt_token_ids": [5] * 9}, SamplingParams(seed=1), "warm"
        ):
            pass
        self.times = Path(OPTIONS["scratch"], "times").open("a", buffering=1)  # noqa: SIM115

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if OPTIONS["mode"] == "throughput":
            length = forced_length(request.problem_id, request.sample_idx)
            request = replace(request, max_tokens=length, min_tokens=length)
        print(time.time(), file=self.times)
        chunks = super().stream(request)
        try:
            async for chunk in chunks:
                if chunk.finish_reason:
                    print(time.time(), file=self.times)
                yield chunk
        finally:
            await chunks.aclose()


def config() -> dict[str, Any]:
    runtime = (CPU_VLLM_RUNTIME if is_cpu_build() else {}) | {"max_num_seqs": OPTIONS["slots"]}
    model = {"backend": "scripts.bench_engines:Timed", "path": OPTIONS["model"], "runtime": runtime}
    budget = OPTIONS["cap"] if OPTIONS["mode"] == "throughput" else 48
    decode = {"temperature": 0.7, "max_output_tokens": budget, "samples_per_problem": OPTIONS["requests"] // PROBLEMS}
    settings = {
        "model": model,
        "decode": decode,
        "cluster": {"max_replicas": 1},
        "output": {"root": OPTIONS["scratch"]},
    }
    return settings | {"dataset": "starter", "prompt": "starter-chat"}


def requests() -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """vLLM's arguments, and each request as matheval would send it."""
    plan = make_plan(load_configs(config(), {}, "peer")[0])
    decode, rows = plan.config.decode, []
    for problem, prompt in zip(plan.problems, plan.prompts, strict=True):
        for index in range(decode.samples_per_problem):
            sampling = {"temperature": decode.temperature, "seed": derive_seed(0, problem.dataset, problem.id, index)}
            length = forced_length(problem.id, index) if OPTIONS["mode"] == "throughput" else None
            sampling |= {"max_tokens": length or decode.max_output_tokens, "min_tokens": length or 0}
            rows.append({"problem": problem, "prompt": prompt, "sampling": sampling})
    return VllmEngine(plan.config.model).arguments(), rows


def with_matheval() -> dict[str, Any]:
    stop = 16 if OPTIONS["mode"] == "curve" else None
    (outcome,) = me.run(config(), run_id="ours", set={"decode.stop_after_correct": stop})
    assert outcome.state == "complete", outcome.error
    times = np.loadtxt(Path(OPTIONS["scratch"], "times"))
    return {"seconds": np.ptp(times), "tokens": me.status(outcome.run)["tokens"], "score": outcome.score}


def with_bare_vllm() -> dict[str, Any]:
    """One call for everything, then blocking calls of the engine's width."""
    from vllm import LLM, SamplingParams

    arguments, rows = requests()
    llm, results = LLM(**arguments), {}
    llm.generate({"prompt_token_ids": [5] * 9}, SamplingParams(seed=1), use_tqdm=False)
    for name, width in {"one call": len(rows), "blocking batches": OPTIONS["slots"]}.items():
        llm.reset_prefix_cache()
        began, outputs = time.time(), []
        for start in range(0, len(rows), width):
            prompts = [{"prompt_token_ids": list(row["prompt"].token_ids)} for row in rows[start : start + width]]
            outputs += llm.generate(
                prompts, [SamplingParams(**row["sampling"]) for row in rows[start : start + width]], use_tqdm=False
            )
        results[name] = {"seconds": time.time() - began, "tokens": sum(len(o.outputs[0].token_ids) for o in outputs)}
        if OPTIONS["mode"] == "curve":
            responses = [
                {"id": r["problem"].id, "answer": r["problem"].answer, "response": o.outputs[0].text}
                for r, o in zip(rows, outputs, strict=True)
            ]
            run = Path(OPTIONS["scratch"], "theirs")
            me.import_(write_jsonl(run.with_name("starter.jsonl"), responses), out=run)
            return {name: results[name] | {"score": me.score(run)}}
    return results


def with_ray_data() -> dict[str, Any]:
    """Its default settings, without the stages that it doesn't need. Times are vLLM's own, so start-up is left out."""
    import ray
    from ray.data.llm import build_processor, vLLMEngineProcessorConfig

    from matheval_ray.scoring.ray_session import ray_session

    arguments, rows = requests()
    placement = {"placement_group_config": {"bundles": [{"CPU": 1, "GPU": 0}]}} if is_cpu_build() else {}
    stages = dict.fromkeys(("chat_template_stage", "tokenize_stage", "detokenize_stage"), False)
    with ray_session(cpus=4):
        settings = vLLMEngineProcessorConfig(
            model_source=arguments.pop("model"), engine_kwargs=arguments, concurrency=1, **placement, **stages
        )
        processor = build_processor(
            settings,
            preprocess=lambda row: {
                "prompt": row["text"],
                "tokenized_prompt": row["ids"],
                "sampling_params": json.loads(row["sampling"]),
            },
            postprocess=lambda row: {
                "tokens": row["num_generated_tokens"],
                "metrics": json.dumps(row["metrics"], default=float),
            },
        )
        items = [
            {"text": r["prompt"].text, "ids": list(r["prompt"].token_ids), "sampling": json.dumps(r["sampling"])}
            for r in rows
        ]
        outputs = processor(ray.data.from_items(items)).take_all()
    metrics = [json.loads(output["metrics"]) for output in outputs]
    seconds = max(m["last_token_ts"] for m in metrics) - min(m["scheduled_ts"] for m in metrics)
    return {"seconds": seconds, "tokens": sum(int(output["tokens"]) for output in outputs)}


CONTENDERS = {
    "matheval": lambda: {"matheval": with_matheval()},
    "vllm": with_bare_vllm,
    "ray": lambda: {"ray.data.llm": with_ray_data()},
}


def main(options: dict[str, Any]) -> None:
    options["requests"] = options["requests"] or (PROBLEMS * 64 if options["mode"] == "throughput" else PROBLEMS * 256)
    results: dict[str, Any] = {}
    for contender in options["contenders"] or list(CONTENDERS)[: 3 if options["mode"] == "throughput" else 2]:
        with tempfile.TemporaryDirectory() as scratch:
            environment = (
                os.environ
                | QUIET
                | (CPU_VLLM_ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"} if is_cpu_build() else {})
            )
            environment["BENCH_OPTIONS"] = json.dumps(options | {"scratch": scratch, "contender": contender})
            done = subprocess.run(
                [sys.executable, "-m", "scripts.bench_engines"], env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr[-5000:]
            results |= json.loads(Path(scratch, "result").read_text())
    for name, result in results.items():
        ratio = (
            f"; matheval is {result['seconds'] / results['matheval']['seconds']:.2f}x as fast"
            if "matheval" in results
            else ""
        )
        print(
            f"{name:17} {result['tokens']:7,} tokens in {result['seconds']:6.1f} s, "
            f"{result['tokens'] / result['seconds']:.0f} tokens/s{ratio}"
        )
        if options["mode"] == "curve":
            curve = result["score"]["datasets"]["starter"]["strict"]["pass_at_k"]
            print("  pass@k", {k: round(figure["value"], 3) for k, figure in curve.items()})


if __name__ == "__main__":
    if OPTIONS:
        Path(OPTIONS["scratch"], "result").write_text(json.dumps(CONTENDERS[OPTIONS["contender"]]()))
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("mode", choices=["throughput", "curve"])
        parser.add_argument("--model", default=TINY_MODEL)
        parser.add_argument("--contenders", nargs="+", choices=list(CONTENDERS))
        for name, default in {"slots": 32, "requests": None, "median": 40, "cap": 320}.items():
            parser.add_argument(f"--{name}", type=int, default=default)
        main(vars(parser.parse_args()))
