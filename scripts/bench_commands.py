"""Each command and Python verb on a tiny run and on 2 million samples, and a report of 11 runs. Responses are
synthetic.

python -m scripts.bench_commands [verbs] [report] [--keep FOLDER]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import matheval_ray as me
from scripts.timing import timed
from tests.support import write_jsonl


def responses(problems: int, depth: int, step: int = 0) -> Iterator[dict[str, Any]]:
    """A checkpoint that, as `step` grows, gets better at what it can solve and worse at the rest, and writes more."""
    rates, generator = np.random.default_rng(0).beta(0.35, 0.8, problems), np.random.default_rng(step + 1)
    odds = (rates / (1 - rates + 1e-9)) ** (1 + step / 12) * (1 + step / 4)
    for number, p in enumerate(odds / (1 + odds)):
        tokens = generator.lognormal(6.3 + step / 25 + (1 - p) / 2, 0.6, depth).astype(int).clip(1, 4096).tolist()
        answers = np.where(generator.random(depth) < p, number, number + generator.zipf(1.6, depth) % 999 + 1).tolist()
        texts = [
            f"Try {n}: <script>alert({size})</script>" + f" so \\boxed{{{a}}}" * (size < 4096)
            for n, (a, size) in enumerate(zip(answers, tokens, strict=True))
        ]
        reasons = ["stop" if size < 4096 else "length" for size in tokens]
        yield {
            "id": number,
            "problem": f"Find {number}.",
            "answer": number,
            "response": texts,
            "output_tokens": tokens,
            "finish_reason": reasons,
        }


def seconds(call: Callable[[], object]) -> float:
    began = time.monotonic()
    call()
    return time.monotonic() - began


def verbs(folder: Path) -> None:
    print(
        f"--help {min(timed('--help').wall for _ in range(3)):.2f} s, init {timed('init', folder / 'new').wall:.2f} s"
    )
    for problems, depth in ((10, 8), (2000, 1024)):
        source, a, b = (
            write_jsonl(folder / "set.jsonl", responses(problems, depth)),
            folder / f"a{depth}",
            folder / f"b{depth}",
        )
        out = {suffix: folder / f"out.{suffix}" for suffix in ("html", "jsonl", "csv", "parquet")}
        steps: dict[str, tuple[list[Any], Callable[[], object]]] = {
            "import": (["import", source, "--out", a], lambda: me.import_(source, out=b)),
            "status": (["status", a], lambda: me.status(b)),
            "score, first": (["score", a], lambda: me.score(b)),
            "score, again": (["score", a, "--k", "1,4"], lambda: me.score(b, k=[1, 4])),
            "show": (["show", a, "--problem", 3], lambda: me.show(b, problem="3")),
            "compare": (["compare", a, b], lambda: me.compare(a, b)),
            "report": (["report", a, "--out", out["html"]], lambda: me.report(b, out=out["html"])),
        }
        for suffix in ("parquet", "jsonl", "csv"):
            steps[f"export .{suffix}"] = (
                ["export", a, "--out", out[suffix]],
                lambda path=out[suffix]: me.export(b, out=path),
            )
        print(f"{problems * depth:,} samples: command, its peak memory, Python")
        for name, (arguments, call) in steps.items():
            cost = timed(*arguments)
            print(f"  {name:16} {cost.wall:6.2f} s {cost.megabytes:5.0f} MB {seconds(call):6.2f} s", flush=True)


def report(folder: Path) -> None:
    runs = [folder / f"step-{100 * step}" for step in range(11)]
    for step, run in enumerate(runs):
        if not run.exists():
            me.import_(write_jsonl(folder / "synthetic.jsonl", responses(1500, 1024, step)), out=run)
            me.score(run, k=[1])
    cost = timed("report", *runs, "--out", folder / "sweep.html")
    print(
        "report of 11 runs of 1,500 x 1,024: "
        f"{cost.wall:.1f} s, {(folder / 'sweep.html').stat().st_size / 1e6:.1f} MB on disk"
    )


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("parts", nargs="*", default=["verbs", "report"])
    options.add_argument("--keep", type=Path)
    chosen = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in chosen.parts:
            {"verbs": verbs, "report": report}[part](chosen.keep or Path(scratch))
