"""`matheval`, the default parser: notation rules, then structure, then Math-Verify for the values."""

import itertools
import re
from functools import lru_cache
from typing import NamedTuple

from matheval_ray.boxes import closing_brace
from matheval_ray.grading.equivalence import Comparison
from matheval_ray.grading.math_v5 import EXTRACTOR
from matheval_ray.grading.notation import normalise
from matheval_ray.grading.parsers import Candidate, UnreadableError
from matheval_ray.grading.scalars import Scalar
from matheval_ray.grading.structure import Answer, Named, Words, plain, read_answer

MAX_ANSWER_CHARS = 4000
SOFT_TRIES = 8
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_CHOICE = re.compile(r"(?:\(([A-E])\)|([A-E])[.):])(?!.*\b[A-E]\b)")


class Reading(NamedTuple):
    """`answers` is empty for text that isn't mathematics, and has two entries for `100,200`."""

    text: str
    answers: tuple[Answer, ...]


@lru_cache(maxsize=1 << 14)
def _read(written: str) -> Reading:
    if len(written) > MAX_ANSWER_CHARS:
        raise ValueError("too long to be an answer")
    text = written if written.isascii() and written.isdigit() else normalise(written)
    grouped = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    could_be_list = grouped != text and not re.search(r"\d,0\d\d", text)
    answers = []
    for spelling in [grouped, text] if could_be_list else [grouped]:
        try:
            answers.append(read_answer(spelling))
        except MemoryError:
            raise
        except Exception:  # the LaTeX parser's errors have no narrower type
            continue
    return Reading(plain(text), tuple(answers))


def _in_prose(text: str) -> Reading:
    """The likeliest answer in unboxed text, by Math-Verify's order of preference."""
    for match, _ in itertools.islice(EXTRACTOR.matches(text), SOFT_TRIES):
        groups = {name: value for name, value in match.groupdict().items() if value}
        latex = [
            value + "%" * (f"{name.split('_')[0]}_percent" in groups)
            for name, value in groups.items()
            if "latex" in name
        ]
        number = "".join(value for name, value in groups.items() if name.startswith(("integer", "decimal", "expr")))
        exponent = re.compile(r"[eE][-+]?\d+").match(text, match.end())
        written = ", ".join(latex) or number.strip() + (exponent[0] if exponent else "%" * ("percent" in groups))
        if len(written) <= MAX_ANSWER_CHARS and (reading := _read(written)).answers:
            return reading
    raise ValueError("no answer in the text")


def read_gold(gold: str) -> Reading:
    """A gold that isn't mathematics is compared as text, but one with broken braces is a mistake."""
    reading = _read(gold.strip())
    if not reading.text or closing_brace(gold + " }", 0) != len(gold) + 1:
        raise ValueError("blank, or its braces don't balance")
    return reading


def read(candidate: Candidate) -> tuple[Reading, str]:
    reading = _in_prose(candidate.text) if candidate.whole else _read(candidate.text)
    if not reading.text:
        raise ValueError("empty")
    answer = reading.answers[0] if reading.answers else None
    answer = answer.values[-1] if isinstance(answer, Named) else answer
    if (
        isinstance(answer, Scalar)
        and answer.value.is_Rational
        and answer.value.p.bit_length() + answer.value.q.bit_length() < 256
    ):
        return reading, str(answer.value)
    return reading, answer.text if isinstance(answer, Words) else reading.text


def same(gold: Reading, candidate: Reading, tolerance: float) -> bool:
    if gold.text == candidate.text and bool(gold.answers) == bool(candidate.answers):
        return True
    if any(isinstance(answer, Words) for answer in gold.answers + candidate.answers):
        return gold.text.casefold().rstrip(".") == candidate.text.casefold().rstrip(".") or bool(
            set(gold.answers) & set(candidate.answers)
        )
    if re.fullmatch(r"\(?[A-E]\)?", gold.text) and (choice := _CHOICE.match(candidate.text)):
        return gold.text.strip("()") in choice.groups()
    if gold.answers and not candidate.answers:
        raise UnreadableError
    comparison = Comparison(tolerance)
    return any(comparison.same(g, c) for g in gold.answers for c in candidate.answers)
