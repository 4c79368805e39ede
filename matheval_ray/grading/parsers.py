"""The parsers by id. Each has a light half, here, that picks what to grade, and a module that runs in the worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from matheval_ray.boxes import last_box
from matheval_ray.errors import InputError, nearest
from matheval_ray.grading import opencompass_text
from matheval_ray.grading.reasoning import split_reasoning
from matheval_ray.records import Status, digest

DEFAULT = "matheval"
JUDGED = ("judge", "cascade")
LIBRARIES = ("math-verify", "latex2sympy2-extended", "sympy", "antlr4-python3-runtime")


class Candidate(NamedTuple):
    """An extracted answer or, when there is none, the whole text."""

    text: str
    whole: bool = False


class Question(NamedTuple):
    """One job for the worker. Without a candidate, it asks whether the gold can be read."""

    gold: str
    tolerance: float
    candidate: Candidate | None


class Finding(NamedTuple):
    """`vote` is the answer in a normal form, for majority voting; None when there is no readable answer."""

    status: Status
    vote: str | None = None


class UnreadableError(Exception):
    """Raised while comparing, when it only then turns out that the candidate had to be parsed and wasn't."""


def _boxed(text: str) -> Candidate:
    box = last_box(text)
    return Candidate(text.strip(), whole=True) if box is None else Candidate(box)


@dataclass(frozen=True)
class Parser:
    id: str
    module: str
    number: int
    """Raise it with any change that can alter a verdict: stored verdicts are then graded again."""
    extract: Callable[[str], Candidate] = _boxed
    whole_is_strict: bool = False
    """Otherwise a response without an extracted answer is `no_candidate`, and its whole text gives
    only the soft verdict.
    """

    @property
    def revision(self) -> str:
        return f"{self.module}.{self.number}-{digest(library_versions())[:8]}"


@cache
def library_versions() -> dict[str, str]:
    from importlib.metadata import version

    return {name: version(name) for name in LIBRARIES}


def _opencompass(text: str) -> Candidate:
    box = opencompass_text.boxed_answer(text)
    return Candidate(box or text, whole=not box)


PARSERS = {
    parser.id: parser
    for parser in (
        Parser(DEFAULT, "default", 1, lambda text: _boxed(split_reasoning(text)[1])),
        Parser("math-v5-dual", "math_v5", 1),
        Parser("math-v5.1-dual", "math_v5", 1),
        Parser("math-v5.2-dual", "math_v5", 1),
        Parser("opencompass-v1", "opencompass_v1", 1, _opencompass, True),
        Parser("opencompass-v2", "opencompass_v2", 1, _opencompass, True),
        Parser("opencompass-math-verify", "opencompass_verify", 1, lambda text: Candidate(text, whole=True), True),
    )
}


def get_parser(name: str) -> Parser:
    if name.lower() not in PARSERS:
        hint = "Only scoring can use a judge." if name in JUDGED else nearest(name, [*PARSERS, *JUDGED])
        raise InputError(f"There is no rule-based parser '{name}'. {hint}")
    return PARSERS[name.lower()]
