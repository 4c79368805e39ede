"""math-eval's `math-v5-dual` family, with its quirks. The versions differ only in which failures abort a replay."""

import re
from functools import lru_cache
from typing import Any

from math_verify import ExprExtractionConfig, LatexExtractionConfig, verify
from sympy import Integer

from matheval_ray.grading.accelerate import Extractor
from matheval_ray.grading.parsers import Candidate

EXTRACTOR = Extractor(LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig())
_DELIMITERS = (("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))
_INTEGER = re.compile(r"-?[0-9]{1,30}")


def _parse_math(text: str) -> list[Any]:
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return [Integer(int(text)), text]
    delimited = any(text.startswith(left) and text.endswith(right) for left, right in _DELIMITERS)
    return EXTRACTOR.parse(text if delimited else f"${text}$")


@lru_cache(maxsize=1 << 14)
def _read_box(text: str) -> tuple[list[Any], str]:
    parsed = _parse_math(text)
    return parsed, str(parsed[0])


def read_gold(gold: str) -> list[Any]:
    return _parse_math(gold)


def read(candidate: Candidate) -> tuple[list[Any], str]:
    if not candidate.whole:
        return _read_box(candidate.text)
    parsed = EXTRACTOR.parse(candidate.text)
    return parsed, str(parsed[0])


def same(gold: list[Any], candidate: list[Any], tolerance: float) -> bool:
    return bool(verify(gold, candidate, timeout_seconds=None, raise_on_error=True))
