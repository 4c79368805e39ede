"""Grading speed beside a serial parse-parse-verify loop on Math-Verify, in one run.

    python -m scripts.bench_grading --problems math500.jsonl [--corpus FOLDER_OF_RESPONSES]

Responses to the problems are synthetic: success rates from Beta(0.5, 0.4), and wrong answers that vary the gold's
numbers, with Zipf frequencies.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import random
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify
from math_verify.errors import TimeoutException

import matheval_ray as me
from matheval_ray.boxes import last_box
from matheval_ray.grading.grader import close_workers
from scripts.timing import timed
from tests.support import read_jsonl, write_jsonl

PARSERS = ("math-v5-dual", "matheval")
TARGETS = [LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig()]
FILLER = "We expand the expression, collect the terms in $x$, and check the result against the conditions. "


def serial_verdict(response: str, gold: str) -> tuple[str, str] | None:
    """math-eval's strict and soft statuses from plain Math-Verify; None where the gold doesn't parse."""

    def read(text: str, wrap: bool) -> list[Any]:
        delimited = re.fullmatch(r"\$.*\$|\\\(.*\\\)|\\\[.*\\\]", text, re.DOTALL)
        try:
            return parse(f"${text}$" if wrap and not delimited else text, TARGETS, raise_on_error=True)
        except (Exception, TimeoutException):
            return []

    if not (wanted := read(gold.strip(), True)):
        return None
    box = last_box(response)
    if box is None and not response.strip():
        return "no_candidate", "no_candidate"
    found = read(response.strip(), False) if box is None else read(box, True)
    try:
        status = (
            "parse_error" if not found else "correct" if verify(wanted, found, raise_on_error=True) else "incorrect"
        )
    except (Exception, TimeoutException):
        status = "verification_error"
    return "no_candidate" if box is None else status, status


def synthetic(problem: dict[str, Any], depth: int, seed: int, filler: int = 4) -> dict[str, Any]:
    generator, gold = np.random.default_rng(seed), problem["answer"]

    def wrong(rank: int) -> str:
        chance = random.Random(f"{gold}{rank}")
        varied = re.sub(r"\d+", lambda number: str(chance.randint(1, 3 * int(number[0]) + rank + 9)), gold)
        return varied if varied != gold else str(rank)

    right = generator.random(depth) < generator.beta(0.5, 0.4)
    answers = [
        gold if hit else wrong(int(rank) % 5000) for hit, rank in zip(right, generator.zipf(1.5, depth), strict=True)
    ]
    return problem | {
        "response": [f"Attempt {n}. {FILLER * filler}So $\\boxed{{{a}}}$." for n, a in enumerate(answers)]
    }


def serial_seconds(rows: list[dict[str, Any]]) -> float:
    began = time.process_time()
    for row in rows:
        for response in row["response"] if isinstance(row["response"], list) else [row["response"]]:
            serial_verdict(response, row["answer"])
    return time.process_time() - began


def score_seconds(run: Path, parser: str) -> float:
    """CPU time of a first `score` on one core, grading process included."""
    import pandas  # noqa: F401 (imports are left out on both sides)

    import matheval_ray.scoring.summary  # noqa: F401

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    began = sum(os.times()[:4])
    me.score(run, parser=parser)
    close_workers()
    return sum(os.times()[:4]) - began


def afresh(function: Callable[..., float], *arguments: Any) -> float:
    """In a new process, so that neither side inherits warm caches."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def race(title: str, run: Path, serial: float, whole_command: bool = False) -> None:
    print(f"{title}\n  serial loop: {serial:.1f} s")
    for parser in PARSERS:
        if not whole_command:
            seconds = afresh(score_seconds, run, parser)
            print(f"  {parser}: {seconds:.1f} CPU-s ({serial / seconds:.1f}x)")
            continue
        first, again = timed("score", run, "--parser", parser), timed("score", run, "--parser", parser, "--limit", 1000)
        print(
            f"  {parser}: {first.wall:.1f} s wall ({serial / first.wall:.1f}x), {first.megabytes:.0f} MB; "
            f"again {again.wall:.2f} s"
        )


def main(problems: Path, corpus: Path | None, seed: int) -> None:
    rows = read_jsonl(problems)
    with tempfile.TemporaryDirectory() as scratch:

        def imported(name: str, rows: Any) -> Path:
            me.import_(write_jsonl(Path(scratch, f"{name}.jsonl"), rows), out=Path(scratch, name))
            return Path(scratch, name)

        for depth, share in ((256, 1.0), (1024, 0.04)):
            made = [synthetic(row, depth, seed + number) for number, row in enumerate(rows)]
            distinct = np.mean([len(set(map(last_box, row["response"]))) for row in made]) / depth
            part = random.Random(seed).sample(made, round(share * len(made)))
            title = f"{len(made)} x {depth} boxed, {distinct:.0%} distinct, serial loop on {share:.0%} of problems"
            race(title, imported(f"depth{depth}", made), afresh(serial_seconds, part) / share, share < 1)
        longer = imported("longer", (synthetic(row, 1024, seed + number, filler=45) for number, row in enumerate(rows)))
        print(f"  with ten times the text: {timed('score', longer).megabytes:.0f} MB")
        shutil.rmtree(longer)
        if corpus:
            files = [file for file in sorted(corpus.glob("*.jsonl.gz")) if not file.name.startswith("slow")]
            real = [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
            # One problem for each response, since some problems' sample indices have gaps.
            run = imported(
                "real", ({"id": n, "answer": row["answer"], "response": row["response"]} for n, row in enumerate(real))
            )
            race(f"{len(real)} real responses", run, afresh(serial_seconds, real))


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--problems", type=Path, required=True)
    options.add_argument("--corpus", type=Path)
    options.add_argument("--seed", type=int, default=0)
    main(**vars(options.parse_args()))
