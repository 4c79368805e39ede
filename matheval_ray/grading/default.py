"""`matheval`, the default parser: notation rules, then structure, then Math-Verify for the values."""

import itertools
import re
from functools import lru_cache
from typing import NamedTuple

from sympy import Integer

from matheval_ray.boxes import closing_brace
from matheval_ray.grading.equivalence import Comparison
from matheval_ray.grading.math_v5 import EXTRACTOR
from matheval_ray.grading.notation import SCALES, normalise
from matheval_ray.grading.parsers import Candidate, UnreadableError
from matheval_ray.grading.scalars import Scalar
from matheval_ray.grading.structure import Answer, Group, Named, Words, plain, read_answer

MAX_ANSWER_CHARS = 4000
SOFT_TRIES = 8
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_PLAIN = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?|\\frac\{[0-9]+\}\{[0-9]+\})")
_EULER = re.compile(r"[1-9]e[-+][1-9]")
_NUMBER_GOES_ON = re.compile(rf"[eE][-+]?\d+|[π!²³]| ?√\d+| (?:{'|'.join(SCALES)})\b")
_CHOICE = re.compile(r"(?:\(([A-E])\)|([A-E])[.):])(?!.*(?:\([A-E]\)|(?:,|lor|or|and)[A-E]\b))")


class Reading(NamedTuple):
    """`answers` is empty for text that isn't mathematics, and has two entries for `100,200` or `2e-1`."""

    text: str
    answers: tuple[Answer, ...]


def _without_commas(number: re.Match[str]) -> str:
    """`(1,100)` is a pair or an interval, never eleven hundred."""
    before, after = number.string[: number.start()].rstrip(" -"), number.string[number.end() :].lstrip()
    alone = before.endswith(("(", "[", "\\{")) and after.startswith((")", "]", "\\}"))
    return number[0] if alone and ",0" not in number[0] else number[0].replace(",", "")


@lru_cache(maxsize=1 << 14)
def _read(written: str) -> Reading:
    if len(written) > MAX_ANSWER_CHARS:
        raise ValueError("too long to be an answer")
    text = written if _PLAIN.fullmatch(written) else normalise(written)
    if text.isascii() and text.isdigit():
        return Reading(text, (Scalar(Integer(int(text))),))
    spellings = [_THOUSANDS.sub(_without_commas, text)]
    if spellings[0] != text and not re.search(r"\d,0\d\d", text):
        spellings.append(text)
    if _EULER.fullmatch(written):
        spellings.append(written.replace("e", " e "))
    answers = []
    for spelling in spellings:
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
        rest = _NUMBER_GOES_ON.match(text, match.end())
        written = ", ".join(latex) or number.strip() + (rest[0] if rest else "%" * ("percent" in groups))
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
    reading = _in_prose(candidate.text.replace("−", "-")) if candidate.whole else _read(candidate.text)
    if not reading.text:
        raise ValueError("empty")
    try:
        return reading, _normal_form(reading.answers[0]) if reading.answers else reading.text
    except ValueError:  # Python won't print a number of thousands of digits
        return reading, reading.text


def _normal_form(answer: Answer) -> str:
    """Equal wrong answers must vote together, or the right one would win too often."""
    if isinstance(answer, Scalar):
        return str(answer.value)
    if isinstance(answer, Named):
        return _normal_form(answer.values[0])
    if isinstance(answer, Group):
        items = list(map(_normal_form, answer.items))
        return str(sorted(items)) if answer.kind in (",", "or", "{}", "cup") else f"{answer.kind}{items}"
    return answer.text if isinstance(answer, Words) else str(answer)


def same(gold: Reading, candidate: Reading, tolerance: float) -> bool:
    if gold.text == candidate.text and bool(gold.answers) == bool(candidate.answers):
        return True
    if re.fullmatch(r"\(?[A-E]\)?", gold.text) and (choice := _CHOICE.match(candidate.text)):
        return gold.text.strip("()") in choice.groups()
    if any(isinstance(answer, Words) for answer in gold.answers + candidate.answers):
        as_text = gold.text.casefold().rstrip(".") == candidate.text.casefold().rstrip(".")
        return as_text or bool(set(gold.answers) & set(candidate.answers))
    if gold.answers and not candidate.answers:
        raise UnreadableError
    comparison = Comparison(tolerance)
    return any(comparison.same(g, c) for g in gold.answers for c in candidate.answers)
