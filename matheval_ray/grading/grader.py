"""Grading from any thread, through a pool of worker processes that start on first use."""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from multiprocessing import Pipe

from matheval_ray.errors import InputError, MathevalError, listed
from matheval_ray.grading.parsers import Candidate, Finding, Parser, Question
from matheval_ray.records import Problem, Status, Verdict

log = logging.getLogger(__name__)

CPU_SECONDS = 5.0
"""For each step of an answer: reading the gold, reading the candidate, and comparing them."""
MAX_WORKERS = 16
TRIES = 3

_LAUNCH = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from matheval_ray.grading.worker import main; main()"
)


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS)


class _Worker:
    def __init__(self, module: str) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _LAUNCH, json.dumps(list(map(str, sys.path))), module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,
            )

    def ask(self, questions: Sequence[Question], seconds: float, findings: list[Finding]) -> None:
        """Extend `findings` to one for each question. An answer that costs the worker its life ends its batch."""
        while len(findings) < len(questions):
            self.connection.send((seconds, questions[len(findings) :]))
            alive = True
            while alive and len(findings) < len(questions):
                status, vote, alive = self.connection.recv()
                findings.append(Finding(Status(status), vote))

    def close(self, patience: float = 0) -> None:
        self.connection.close()
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.idle: defaultdict[str, list[_Worker]] = defaultdict(list)
        self.places = threading.Semaphore(worker_count())


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.reset)


@atexit.register
def close_workers() -> None:
    """End the idle workers. Grading again starts new ones."""
    for workers in list(_pool.idle.values()):
        with suppress(IndexError):
            while True:
                workers.pop().close(patience=1)


def ask(parser: Parser, questions: Sequence[Question], seconds: float = CPU_SECONDS) -> list[Finding]:
    """A finding for each question. A worker that dies for no fault of an answer's is replaced, and gives no verdict."""
    findings: list[Finding] = []
    if not questions:
        return findings
    with _pool.places:
        for _ in range(TRIES):
            try:
                worker = _pool.idle[parser.module].pop()
            except IndexError:
                worker = _Worker(parser.module)
            try:
                worker.ask(questions, seconds, findings)
            except (EOFError, OSError):
                worker.close()
            except BaseException:
                worker.close()
                raise
            else:
                _pool.idle[parser.module].append(worker)
                return findings
    raise MathevalError(f"The grading process died {TRIES} times. Check that the machine has free memory, and retry.")


@lru_cache(maxsize=1 << 16)
def _remembered(parser: Parser, question: Question) -> Finding:
    return ask(parser, [question])[0]


def grade_one(parser: Parser, response: str, gold: str, tolerance: float = 0.0, soft: bool = True) -> Verdict:
    candidate = parser.extract(response)
    question = Question(gold, tolerance, candidate)
    if not candidate.whole:
        status = _remembered(parser, question).status.name
        return Verdict(status, status, candidate.text)
    wanted = parser.whole_is_strict or (soft and candidate.text)
    status = (ask(parser, [question])[0].status if wanted else Status.no_candidate).name
    return Verdict(status if parser.whole_is_strict else Status.no_candidate.name, status, None)


def gold_is_readable(parser: Parser, gold: str) -> bool:
    return _remembered(parser, Question(gold, 0.0, None)).status == Status.correct


def check_golds(parser: Parser, problems: Sequence[Problem], places: Sequence[str]) -> None:
    golds = list({problem.answer: None for problem in problems})
    findings = ask(parser, [Question(gold, 0.0, None) for gold in golds])
    bad = {gold for gold, finding in zip(golds, findings, strict=True) if finding.status != Status.correct}
    if faults := [f"{place} ({p.answer[:60]})" for p, place in zip(problems, places, strict=True) if p.answer in bad]:
        raise InputError(f"The parser '{parser.id}' cannot read the answer at {listed(faults)}. Correct its LaTeX.")
    if parser.whole_is_strict:
        return
    # Read as an answer, a gold that is not mathematics gives a parse error.
    findings = ask(parser, [Question("0", 0.0, Candidate(gold)) for gold in golds])
    textual = {gold for gold, finding in zip(golds, findings, strict=True) if finding.status == Status.parse_error}
    if doubts := {p.answer[:60]: place for p, place in zip(problems, places, strict=True) if p.answer in textual}:
        named = listed(f"{place} ({gold})" for gold, place in doubts.items())
        log.warning("These answers don't read as mathematics, so only the same text will match: %s", named)
