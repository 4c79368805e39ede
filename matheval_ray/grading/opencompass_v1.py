"""`opencompass-v1`: MATHEvaluator, version 1."""

import re

from matheval_ray.grading import opencompass_text as steps
from matheval_ray.grading.parsers import Candidate


def _clean(text: str) -> str:
    text = steps.drop_layout(steps.delete(text, "\n", "\\!").replace("\\\\", "\\"))
    text, *units = steps.delete(text, "^{\\circ}", "^\\circ", "\\$").split("\\text{ ")
    text = steps.keep_right_side(steps.pad_points(steps.delete(text, "\\%", "\\%")))
    if len(units) > 1 or re.search(r"\\sqrt(\\sqrt|\Z)", text):
        raise ValueError("the original raises here")
    head, *roots = text.split("\\sqrt")
    text = "\\sqrt".join([head, *(root if root[0] == "{" else f"{{{root[0]}}}{root[1:]}" for root in roots)])
    text = steps.repair_fractions(text.replace(" ", ""))
    return steps.repair_slash("\\frac{1}{2}" if text == "0.5" else text)


def read_gold(gold: str) -> str:
    return gold


def read(candidate: Candidate) -> tuple[str, str]:
    answer = steps.unboxed_answer(candidate.text) if candidate.whole else candidate.text
    return answer, steps.normalise(answer)


def same(gold: str, candidate: str, tolerance: float) -> bool:
    return steps.equivalent(gold, candidate, _clean)
