"""Math-Verify, with the same results in less time.

Importing this replaces a few of its internals, so only the worker does.

- ANTLR parses each sequence of token types once, in its fast mode where that suffices.
- Extraction tries each pattern only where it can match, and stops at the first answer that parses.
- Answers that plainly differ are not handed to `simplify`, `solve` or set algebra (see `screens`).
"""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import sympy
from antlr4 import PredictionMode
from latex2sympy2_extended import latex2sympy2
from math_verify import grader, parser

from matheval_ray.grading import screens

MAX_SHAPES = 20_000


_OPENS_MATH = re.compile(r"\$|\\[(\[]|\s(?=\[)|-(?=\\frac)|\\frac")
_LETTERS = re.compile(r"\n[a-oq-zA-OQ-Z]{2}")
"""No match of a plain number or expression can span this."""
TAIL_CHARS = 600

Match = tuple[re.Match[str], Any]


def _from_starts(pattern: re.Pattern[str], text: str, starts: Iterable[re.Match[str]]) -> Iterator[re.Match[str]]:
    """`finditer`, trying only the places where a match can start."""
    end = 0
    for start in starts:
        if start.start() >= end and (match := pattern.match(text, start.start())):
            end = match.end()
            yield match


def _forwards(pattern: re.Pattern[str], text: str, folded: str) -> Iterable[re.Match[str]]:
    if word := re.match(r"\(\?i:([a-z ]+)", pattern.pattern):
        return _from_starts(pattern, text, re.finditer(word[1], folded))
    if "\\\\boxed" in pattern.pattern:
        return pattern.finditer(text) if "\\boxed{" in text else ()
    return _from_starts(pattern, text, _OPENS_MATH.finditer(text))


def _backwards(pattern: re.Pattern[str], text: str, folded: str) -> Iterator[re.Match[str]]:
    """A pattern's matches, last first. Bare numbers are sought in the text's tail, and in the rest only if need be."""
    if "(?i:" in pattern.pattern or "latex" in pattern.pattern:
        yield from reversed(list(_forwards(pattern, text, folded)))
        return
    cut = found.end() if (found := _LETTERS.search(text, max(0, len(text) - TAIL_CHARS))) else 0
    yield from reversed(list(pattern.finditer(text, cut)))
    yield from reversed([match for match in pattern.finditer(text) if match.start() < cut] if cut else [])


class Extractor:
    """`math_verify.parse` under one configuration. It raises where that finds nothing."""

    def __init__(self, *targets: Any, first_only: bool = False) -> None:
        self._first_only = first_only
        self._by_priority: defaultdict[int, list[tuple[re.Pattern[str], Any]]] = defaultdict(list)
        for patterns, target in parser.get_extraction_regexes(targets):
            for pattern, priority in patterns:
                self._by_priority[priority].append((pattern, target))

    def matches(self, text: str) -> Iterator[Match]:
        """In Math-Verify's order: by priority, then from the end of the text."""
        folded = text.replace("İ", "i").replace("ı", "i").replace("ſ", "s").lower()
        anchored = "answer" in folded or "\\boxed{" in text
        for priority in sorted(self._by_priority)[0 if anchored else -1 :]:
            found = [zip(_backwards(p, text, folded), itertools.repeat(t)) for p, t in self._by_priority[priority]]
            yield from heapq.merge(*found, key=lambda pair: (-pair[0].end(), pair[0].start()))

    def parse(self, text: str) -> list[Any]:
        value, fallback = None, ""
        for match, target in self.matches(text):
            value, written = parser.extract_match(match, target)
            fallback = fallback or written
            if value is not None or self._first_only:
                break
        if value is None and not fallback:
            raise ValueError("nothing to parse")
        return ([] if value is None else [value]) + ([fallback] if fallback else [])


_create_parser = latex2sympy2._Latex2Sympy.create_parser
_shapes: dict[tuple[int, ...], tuple[Any, list[Any]]] = {}


class _ParserByShape:
    """A parse tree depends only on token types, so a known shape's tree is reused with the new tokens' text."""

    def __init__(self, converter: Any, latex: str) -> None:
        self.antlr = _create_parser(converter, latex)

    def _parse(self) -> Any:
        for mode in (PredictionMode.SLL, PredictionMode.LL):
            self.antlr.reset()
            self.antlr._interp.predictionMode = mode
            try:
                return self.antlr.math()
            except (MemoryError, RecursionError):
                raise
            except Exception:  # the library's syntax errors have no narrower type
                continue
        return None

    def math(self) -> Any:
        stream = self.antlr.getTokenStream()
        stream.fill()
        shape = tuple(token.type for token in stream.tokens)
        if shape not in _shapes:
            if len(_shapes) >= MAX_SHAPES:
                _shapes.clear()
            _shapes[shape] = self._parse(), stream.tokens
        tree, tokens = _shapes[shape]
        if tree is None:
            raise ValueError("not LaTeX that the grammar knows")
        for old, new in zip(tokens, stream.tokens, strict=True):
            old.source, old.start, old.stop = new.source, new.start, new.stop
        return tree


_parse_number = latex2sympy2._Latex2Sympy.parse_number


@lru_cache(maxsize=1 << 14)
def _number(text: str) -> Any:
    """The library sends every integer through Python's own parser."""
    return sympy.Integer(int(text)) if re.fullmatch("[0-9]{1,30}", text) else _parse_number(None, text)


latex2sympy2._Latex2Sympy.create_parser = lambda converter, latex: _ParserByShape(converter, latex)
latex2sympy2._Latex2Sympy.parse_number = lambda _, text: _number(text)
grader.sympy_symbolic_eq = screens.screened(grader.sympy_symbolic_eq, screens.values_differ)
grader.sympy_solve_and_compare = screens.screened(grader.sympy_solve_and_compare, screens.planes_differ)
grader.sympy_compare_sets = screens.screened(grader.sympy_compare_sets, screens.sets_differ)
