"""The records that cross package boundaries."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

# Runs are held as problems-by-depth arrays, which these limits keep within one machine's memory.
MAX_DEPTH = 65_536
MAX_SAMPLES = 200_000_000

Key = tuple[int, int]
"""A sample within a run: the problem's position among all the run's problems, and the sample index."""


class Status(IntEnum):
    """A verdict's status. The numbers are stored, so they never change."""

    correct = 0
    incorrect = 1
    no_candidate = 2
    parse_error = 3
    verification_error = 4

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Verdict:
    """One response's grade. It is truthy when strictly correct."""

    strict: str
    soft: str
    answer: str | None

    @property
    def correct(self) -> bool:
        return self.strict == "correct"

    def __bool__(self) -> bool:
        return self.correct


@dataclass(frozen=True)
class Problem:
    dataset: str
    id: str
    text: str
    answer: str
    tolerance: float = 0.0
    columns: dict[str, str] = field(default_factory=dict)


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Prompt:
    """What a model is asked: `messages` in chat mode, else `text`. A tokenised prompt has `text` and `token_ids`."""

    text: str = ""
    messages: tuple[Message, ...] = ()
    token_ids: tuple[int, ...] = ()


class Sample(NamedTuple):
    """One stored row. The whole response is `reasoning + final`; only `final` is graded."""

    dataset: str
    problem_id: str
    problem_idx: int
    sample_idx: int
    reasoning: str
    final: str
    finish_reason: str = "unknown"
    stop_string: str | None = None
    seed: int | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    resumes: int = 0
    steps: str | None = None
    engine: str | None = None


class StopRule(NamedTuple):
    """A problem stops at its `correct`-th strictly correct sample, as this revision of this parser sees it."""

    correct: int
    parser: str
    revision: str


@dataclass(frozen=True)
class Outcome:
    """How one run of a job ended: `complete`, `stopped`, `failed`, `refused` or, in a dry run, `planned`."""

    run: str
    state: str
    error: str | None = None
    score: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None


def digest(value: object) -> str:
    """A short, stable fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A seed hashed from its parts. It has 53 bits, so that JSON readers and spreadsheets keep it whole."""
    return int(digest(parts), 16) >> 11
