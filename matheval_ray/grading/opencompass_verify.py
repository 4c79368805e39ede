"""`opencompass-math-verify`: MATHVerifyEvaluator, which reads the whole response and passes it to `verify` first."""

from typing import Any

from latex2sympy2_extended import NormalizationConfig
from math_verify import ExprExtractionConfig, LatexExtractionConfig, verify

from matheval_ray.grading.accelerate import Extractor
from matheval_ray.grading.parsers import Candidate

_GOLD = Extractor(LatexExtractionConfig(), ExprExtractionConfig(), first_only=True)
_RESPONSE = Extractor(
    LatexExtractionConfig(
        boxed_match_priority=0,
        try_extract_without_anchor=False,
        normalization_config=NormalizationConfig(
            basic_latex=True, equations=True, units=True, nits=False, malformed_operators=False, boxed="all"
        ),
    ),
    first_only=True,
)


def read_gold(gold: str) -> list[Any]:
    return _GOLD.parse(f"${gold}$")


def read(candidate: Candidate) -> tuple[list[Any], str]:
    parsed = _RESPONSE.parse(candidate.text)
    return parsed, str(parsed[-1])


def same(gold: list[Any], candidate: list[Any], tolerance: float) -> bool:
    return bool(verify(candidate, gold, timeout_seconds=None))
