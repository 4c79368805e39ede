"""The process that grades, under limits of CPU time and memory.

It loads a parser, then forks a child to do the work. The kernel ends a child that overruns its CPU time, even inside
one long multiplication; the parent reports the step it died in and forks another, which needs no imports.
"""

import gc
import importlib
import logging
import mmap
import os
import resource
import signal
import sys
import warnings
from multiprocessing.connection import Connection
from typing import Any, Protocol

from matheval_ray.grading.parsers import Candidate, Question, UnreadableError
from matheval_ray.records import Status, digest

MEMORY_BYTES = 2 << 30
MAX_VOTE_CHARS = 200
_IDLE = 255
_CAUSED_BY_ANSWERS = (signal.SIGPROF, signal.SIGSEGV, signal.SIGABRT)


class Rules(Protocol):
    """What a parser's module provides. An exception is a verdict too: the error status of its step."""

    def read_gold(self, gold: str) -> Any: ...

    def read(self, candidate: Candidate) -> tuple[Any, str]:
        """The candidate's meaning, and its normal form."""

    def same(self, gold: Any, candidate: Any, tolerance: float) -> bool: ...


class _Grading:
    def __init__(self, rules: Rules, step: mmap.mmap) -> None:
        self.rules, self.step = rules, step
        self.golds: dict[str, Any] = {}

    def _begin(self, failure: Status, seconds: float) -> None:
        self.step[0] = failure
        signal.setitimer(signal.ITIMER_PROF, seconds)

    def answer(self, question: Question, seconds: float) -> tuple[int, str | None]:
        vote = None
        try:
            if question.gold not in self.golds:
                self._begin(Status.parse_error, seconds)
                if len(self.golds) > 100_000:
                    self.golds.clear()
                self.golds[question.gold] = self.rules.read_gold(question.gold)
            if question.candidate is None:
                return Status.correct.value, None
            self._begin(Status.parse_error, seconds)
            candidate, vote = self.rules.read(question.candidate)
            vote = vote if len(vote) <= MAX_VOTE_CHARS else vote[:MAX_VOTE_CHARS] + digest(vote)
            self._begin(Status.verification_error, seconds)
            same = self.rules.same(self.golds[question.gold], candidate, question.tolerance)
            return (Status.correct if same else Status.incorrect).value, vote
        except UnreadableError:
            return Status.parse_error.value, None
        except Exception:
            return self.step[0], vote
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.step[0] = _IDLE


def _serve(rules: Rules, connection: Connection, step: mmap.mmap) -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    grading = _Grading(rules, step)
    try:
        while True:
            seconds, questions = connection.recv()
            for question in questions:
                connection.send((*grading.answer(question, seconds), True))
    except (EOFError, OSError):
        os._exit(0)


def main() -> None:
    module, descriptor = sys.argv[2:]
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    gc.disable()
    rules: Any = importlib.import_module(f"matheval_ray.grading.{module}")
    gc.freeze()
    gc.set_threshold(100_000)  # parsing makes many objects and few cycles
    gc.enable()
    connection, step = Connection(int(descriptor)), mmap.mmap(-1, 1)
    while True:
        step[0] = _IDLE
        if not (child := os.fork()):
            _serve(rules, connection, step)
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if -ending not in _CAUSED_BY_ANSWERS or step[0] == _IDLE:
            os._exit(0)
        connection.send((step[0], None, False))
