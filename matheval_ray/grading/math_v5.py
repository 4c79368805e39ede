"""math-eval's `math-v5-dual` family, with its quirks. The versions differ only in which failures abort a replay."""

import re
from functools import lru_cache
from typing import Any

from math_verify import ExprExtractionConfig, LatexExtractionConfig, verify
from sympy import Float, Integer, Rational

from matheval_ray.grading.accelerate import Extractor
from matheval_ray.grading.parsers import Candidate

EXTRACTOR = Extractor(LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig())
_DELIMITERS = (("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))
_MAY_BE_HUGE = re.compile(r"\^(?!\d(?!\d)|\{\d\}|\{?\\circ)|[!E]|\de|binom|.{200}")
_INTEGER = re.compile(r"(-?[0-9]{1,30})(\^\\circ|\^\{\\circ\})?")
_DECIMAL = re.compile(r"(?!0\.5$)[0-9]{1,9}\.[0-9]{1,6}")
_FRACTION = re.compile(r"(-?)\\[dt]?frac\{([0-9]{1,30})\}\{([1-9][0-9]{0,30})\}")


def _parse_math(text: str) -> list[Any]:
    text = text.strip()
    if integer := _INTEGER.fullmatch(text):
        return [Integer(int(integer[1])), text]
    if _DECIMAL.fullmatch(text):
        return [Float(text), text]
    if fraction := _FRACTION.fullmatch(text):
        return [Rational(int(fraction[1] + fraction[2]), int(fraction[3])), re.sub("[dt]frac", "frac", text)]
    delimited = any(text.startswith(left) and text.endswith(right) for left, right in _DELIMITERS)
    return EXTRACTOR.parse(text if delimited else f"${text}$")


def _printed(parsed: list[Any]) -> str:
    """The original prints each answer, and fails where that does. It is slow, and only something huge can fail it."""
    value, written = parsed[0], parsed[-1]
    if isinstance(value, Rational):
        return str(value.p) if value.q == 1 else f"{value.p}/{value.q}"
    return str(value) if not isinstance(written, str) or _MAY_BE_HUGE.search(written) else "".join(written.split())


@lru_cache(maxsize=1 << 14)
def _read_box(text: str) -> tuple[list[Any], str]:
    parsed = _parse_math(text)
    return parsed, _printed(parsed)


def read_gold(gold: str) -> list[Any]:
    return _parse_math(gold)


def read(candidate: Candidate) -> tuple[list[Any], str]:
    if not candidate.whole:
        return _read_box(candidate.text)
    parsed = EXTRACTOR.parse(candidate.text)
    return parsed, _printed(parsed)


def same(gold: list[Any], candidate: list[Any], tolerance: float) -> bool:
    if isinstance(gold[0], Rational) and isinstance(candidate[0], Rational) and gold[-1] != candidate[-1]:
        return bool(gold[0] == candidate[0])
    return bool(verify(gold, candidate, timeout_seconds=None, raise_on_error=True))
