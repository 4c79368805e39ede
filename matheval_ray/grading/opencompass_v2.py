"""`opencompass-v2`: MATHEvaluator, version 2."""

import re

from matheval_ray.grading import opencompass_text as steps
from matheval_ray.grading.opencompass_v1 import read, read_gold

__all__ = ["read", "read_gold", "same"]


def _clean(text: str) -> str:
    text = steps.delete(text.strip().replace("\n", "").rstrip("."), "\\!", "\\ ")
    text = steps.drop_layout(text.replace("\\\\", "\\").replace("\\\\", "\\"))
    text = re.sub(r"\\text{.*?}$", "", text).strip() or text
    text = steps.delete(text, "^{\\circ}", "^\\circ", "\\$", "$", "\\text", "x\\in", "\\%", "\\%", "%")
    text = steps.pad_points(text).replace("\\cdot", "").replace("infinity", "\\infty")
    if "\\infty" not in text:
        text = text.replace("inf", "\\infty")
    text = re.sub(r"\\mbox{.*?}", "", steps.delete(text.replace("+\\inity", "\\infty"), "and", "\\mathbf"))
    if "i" not in text:
        text = text.replace("j", "i")
    text = re.sub(r"(\d+)\.0+$", r"\1", re.sub(r"(\d+)\.0+([^\d])", r"\1\2", text))
    text = re.sub(r"\\sqrt(\w+)", r"\\sqrt{\1}", steps.keep_right_side(text))
    return steps.repair_slash(steps.repair_fractions(text.replace(" ", "")))


def same(gold: str, candidate: str, tolerance: float) -> bool:
    return steps.equivalent(gold, candidate, _clean)
