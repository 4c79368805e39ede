"""Math-Verify, with the same results in less time.

Importing this replaces two of its internals, so only the worker does.

- ANTLR parses each sequence of token types once, in its fast mode where that suffices.
- Extraction skips patterns whose anchor word is absent from the text.
- Two expressions that plainly differ in value are not handed to `simplify`.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import sympy
from antlr4 import PredictionMode
from latex2sympy2_extended import latex2sympy2
from math_verify import grader, parser

MAX_SHAPES = 20_000


class Extractor:
    """`math_verify.parse` under one configuration. It raises where that finds nothing."""

    def __init__(self, *targets: Any, first_only: bool = False) -> None:
        self._first_only = first_only
        self._patterns = sorted(
            (
                (priority, self._anchor(pattern), pattern, target)
                for patterns, target in parser.get_extraction_regexes(targets)
                for pattern, priority in patterns
            ),
            key=lambda entry: entry[0],
        )

    @staticmethod
    def _anchor(pattern: re.Pattern[str]) -> str:
        """Text, in lower case, that every match must contain."""
        if word := re.match(r"\(\?i:([a-z ]+)", pattern.pattern):
            return word[1]
        return "\\boxed{" if "\\\\boxed" in pattern.pattern else ""

    def matches(self, text: str) -> Iterator[tuple[re.Match[str], Any]]:
        """In Math-Verify's order: by priority, then from the end of the text."""
        folded = text.replace("İ", "i").replace("ı", "i").casefold()
        for _, group in itertools.groupby(self._patterns, key=lambda entry: entry[0]):
            found = [
                (m, target) for _, word, pattern, target in group if word in folded for m in pattern.finditer(text)
            ]
            yield from sorted(found, key=lambda pair: (pair[0].end(), -pair[0].start()), reverse=True)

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


_ELEMENTARY = (
    *(sympy.Add, sympy.Mul, sympy.Pow, sympy.Number, sympy.NumberSymbol, sympy.Symbol, sympy.UnevaluatedExpr),
    *(sympy.sin, sympy.cos, sympy.tan, sympy.exp, sympy.log, type(sympy.I)),
)
_symbolic_eq = grader.sympy_symbolic_eq


def _plainly_differ(a: Any, b: Any) -> bool:
    if a.is_Rational and b.is_Rational:
        return bool(a != b)
    if not all(isinstance(node, _ELEMENTARY) for side in (a, b) for node in sympy.preorder_traversal(side)):
        return False
    symbols = sorted(a.free_symbols | b.free_symbols, key=str)
    point = {symbol: sympy.Float(0.731 + 0.237 * number, 30) for number, symbol in enumerate(symbols)}
    try:
        x, y = (complex(side.xreplace(point).doit().evalf(30)) for side in (a, b))
        return abs(x - y) > 1e-6 * max(abs(x), abs(y), 1e-3)
    except (TypeError, ValueError, ArithmeticError):
        return False


def _screened_symbolic_eq(a: Any, b: Any) -> bool:
    differ = isinstance(a, sympy.Expr) and isinstance(b, sympy.Expr) and _plainly_differ(a, b)
    return not differ and bool(_symbolic_eq(a, b))


latex2sympy2._Latex2Sympy.create_parser = lambda converter, latex: _ParserByShape(converter, latex)
grader.sympy_symbolic_eq = _screened_symbolic_eq
