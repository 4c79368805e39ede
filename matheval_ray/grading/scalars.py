"""Single values for the default parser: reading one exactly, and comparing two."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import latex2sympy
from math_verify import verify
from sympy.core.evalf import PrecisionExhausted

from matheval_ray.grading import accelerate, screens  # noqa: F401 (accelerate speeds up both libraries)
from matheval_ray.grading.labels import is_word, split_unit

ROUNDED_DIGITS = 6
"""A decimal with at least this many significant digits may stand for a value that it rounds or cuts short."""
MAX_BITS = 1 << 20
"""Larger powers and factorials are left as they are written."""

_GREEK = (
    "alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|upsilon|phi|chi|psi|omega"
    "|Gamma|Delta|Theta|Lambda|Xi|Pi|Sigma|Phi|Psi|Omega|hbar|ell"
)
_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
VARIABLE = (
    rf"(?:\\angle(?: ?[A-Z](?:_\{{?\d\}}?)?)+|\\(?:d?dot|hat|bar|vec|tilde|overline) ?{_GROUP}"
    rf"|\\(?:{_GREEK})(?![a-zA-Z])|\\text\{{ ?[a-zA-Z] ?\}}|[a-zA-Z])"
    rf"(?: ?_ ?(?:\\text{_GROUP}|{_GROUP}|\\[a-zA-Z]+|\d+|[a-zA-Z]))?'*(?:\((?:0|[a-zA-Z])\))?"
)
_TOKEN = re.compile(
    rf"(?P<base>\\log ?_ ?\d)|(?P<number>\d+(?:\.\d+)?)|(?P<variable>{VARIABLE})|(?P<degree>\^\\circ)|\\[a-zA-Z]+|!!|."
)
_TRIGONOMETRY = re.compile(r"\\(sin|cos|tan|cot|sec|csc)")
_HUGE = sympy.Function("huge")
_PAD = sympy.Dummy()
_PERCENT, _DEGREES, _RADIANS = (frozenset([unit]) for unit in ("%", "deg", "rad"))
_CONSTANTS = {"e": sympy.E, "i": sympy.I}


@dataclass(frozen=True)
class Scalar:
    value: Any
    unit: frozenset[str] = frozenset()
    slack: float = 0.0
    """The relative size of a long decimal's last digit."""
    decimal: bool = field(default=False, compare=False)


def variable_name(text: str) -> str:
    return re.sub(r"\\text|[\\{} ]", "", text)


def _slack(number: str) -> float:
    digits = number.replace(".", "").lstrip("0")
    return 1 / int(digits) if "." in number and len(digits) >= ROUNDED_DIGITS else 0.0


@lru_cache(maxsize=1 << 14)
def _parse_shape(shape: str) -> Any:
    return latex2sympy(shape, normalization_config=None)


def _too_large(function: Any, args: list[Any]) -> bool:
    if not all(arg.is_number for arg in args) or any(arg.has(_HUGE) for arg in args):
        return False
    if function is sympy.Pow and args[1].is_Rational:
        size = max(abs(args[0].p), args[0].q).bit_length() - 1 if args[0].is_Rational else 2
        return bool(abs(args[1]) * size > MAX_BITS)
    return function in (sympy.factorial, sympy.factorial2, sympy.binomial) and bool(abs(args[0]) > MAX_BITS >> 4)


def _evaluate(node: Any, values: dict[str, Any]) -> Any:
    if node.is_Symbol:
        return values[node.name]
    if not node.args:
        return node
    function, inner = node.func, node.args
    if function is sympy.factorial and inner[0].func is sympy.factorial and "!!" in values:
        function, inner = sympy.factorial2, inner[0].args
    args = [_evaluate(arg, values) for arg in inner]
    if _too_large(function, args):
        if function is sympy.Pow and args[0].is_Rational and 0 < args[0].p * args[0].q < 10**12:
            return sympy.Mul(*(_HUGE(prime) ** (power * args[1]) for prime, power in sympy.factorrat(args[0]).items()))
        return _HUGE(sympy.Symbol(function.__name__), *args)
    if function is sympy.Pow and args[0].is_negative and args[1].is_Rational and args[1].p == args[1].q % 2 == 1:
        return -((-args[0]) ** args[1])  # an odd root of a negative number is real
    return function(*args)


def _expression(text: str) -> tuple[Any, float]:
    """Numbers and variables go through the LaTeX parser as placeholders, so that it can't round,
    fold or misread them.
    """
    bare = re.sub(r"\\[a-zA-Z]+", " ", re.sub(rf"_ ?(\\text)?{_GROUP}", "", text))
    if any(is_word(letters) and len(letters) > 3 for letters in re.findall("[a-zA-Z]+", bare)):
        raise ValueError("words inside a formula")
    if re.search(r"(?<![\d^_.])(?<![_^] )\d+(\.\d+)? +\d", text):
        raise ValueError("two numbers side by side")
    values: dict[str, Any] = {"!!": None} if "!!" in text else {}
    slack = 0.0

    def placeholder(token: re.Match[str]) -> str:
        nonlocal slack
        if token["number"] or token["base"]:
            number = token["number"] or token[0][-1]
            value, slack = sympy.Rational(number), slack + _slack(number)
        elif token["variable"]:
            name = variable_name(token[0])
            value = _CONSTANTS.get(name, sympy.Symbol(name, real=True))
        elif token["degree"]:
            value = sympy.pi / 180
        elif token[0] == "\\pi":
            value = sympy.pi
        else:
            return token[0]
        values[name := f"v{len(values)}"] = value
        return f"\\log_{{\\variable{{{name}}}}}" if token["base"] else f"\\variable{{{name}}}"

    shape = _TOKEN.sub(placeholder, text).replace(" ", "")
    value = _evaluate(_parse_shape(shape), values).doit()
    if value.has(_HUGE):  # powers of one prime may have cancelled
        primes = {atom: atom.args[0] for atom in value.atoms(_HUGE) if len(atom.args) == 1}
        small = {
            p: primes[p.base] ** p.exp
            for p in value.atoms(sympy.Pow)
            if p.base in primes and not _too_large(sympy.Pow, [primes[p.base], p.exp])
        }
        value = value.xreplace(
            small | {p: p for p in value.atoms(sympy.Pow) if p.base in primes and p not in small} | primes
        )
    if not isinstance(value, sympy.Expr) or value.has(sympy.nan, sympy.zoo):
        raise ValueError("not a value")
    return value, slack


def read_scalar(text: str) -> Scalar:
    text, unit = split_unit(text)
    if text.endswith("\\%"):
        text, unit = text.removesuffix("\\%"), _PERCENT
    elif not _TRIGONOMETRY.search(text) and (angle := re.fullmatch(r"([^^]*)\^\\circ ?[CF]?", text)):
        text, unit = angle[1], _DEGREES
    if re.fullmatch(r"-?\d+(\.\d+)?", text := text.strip()):
        return Scalar(sympy.Rational(text), unit, _slack(text.lstrip("-")), "." in text)
    value, slack = _expression(text)
    return Scalar(value, unit, slack, "." in text)


def _points(symbols: list[Any]) -> Iterator[dict[Any, Any]]:
    for start in (73, 191, 347)[: 3 if symbols else 1]:
        yield {symbol: sympy.Rational(start + 29 * number, 101) for number, symbol in enumerate(symbols)}


def _counts(symbols: list[Any], *sides: Any) -> bool:
    """Whether these are formulas in whole numbers, such as `⌈n/2⌉` and `⌊(n+1)/2⌋`, which agree only on those."""
    stepwise = any(side.has(sympy.floor, sympy.ceiling, sympy.factorial2) for side in sides)
    return stepwise and bool(symbols) and all(symbol.name in ("k", "m", "n", "N") for symbol in symbols)


def _whole_points(symbols: list[Any]) -> Iterator[dict[Any, Any]]:
    for n in (*range(2, 66), 1009, 5040):
        yield {symbol: sympy.Integer(n + at * (n * n % 7 + n // 3)) for at, symbol in enumerate(symbols)}


def _gap(gold: Any, candidate: Any) -> float:
    """The relative difference of two constants: 0 if hundreds of digits show none, infinite if it can't be found."""
    try:
        difference = abs((gold - candidate).evalf(20, maxn=400, strict=True))
    except PrecisionExhausted:
        return 0.0
    try:
        size = max(abs(gold.evalf(20)), abs(candidate.evalf(20)))
        return max(float(difference / size), 1e-300) if difference else 0.0
    except TypeError:
        return math.inf


def same_value(gold: Any, candidate: Any, allowed: float = 0.0) -> bool:
    """Evaluation rules out what differs, however slightly; Math-Verify decides whether the rest is the same."""
    if gold == candidate:
        return True
    if gold.has(_HUGE) or candidate.has(_HUGE):
        raise OverflowError("too large to compare")
    if gold.is_Rational and candidate.is_Rational:
        return bool(allowed and abs(gold - candidate) < allowed * max(abs(gold), abs(candidate)))
    return bool((_same_closely if allowed > screens.MARGIN / 10 else _same_unless_far)(gold, candidate, allowed))


def _same_closely(gold: Any, candidate: Any, allowed: float) -> bool:
    symbols = sorted(gold.free_symbols | candidate.free_symbols, key=str)
    if _counts(symbols, gold, candidate):
        return all(same_value(gold.xreplace(point), candidate.xreplace(point)) for point in _whole_points(symbols))
    for point in _points(symbols):
        if not _gap(gold.xreplace(point), candidate.xreplace(point)) <= allowed:
            return False
    if allowed:
        return True
    if not gold.has(sympy.Abs) and not candidate.has(sympy.Abs):
        positive = {symbol: sympy.Symbol(symbol.name, positive=True) for symbol in symbols}
        gold, candidate = gold.xreplace(positive), candidate.xreplace(positive)
    gold, candidate = (side.rewrite([sympy.sinh, sympy.cosh, sympy.tanh], sympy.exp) for side in (gold, candidate))
    # With a bare number or symbol on one side, Math-Verify would skip most of its tests.
    return bool(verify(gold + _PAD, candidate + _PAD, timeout_seconds=None, raise_on_error=True))


_same_unless_far = screens.screened(_same_closely, screens.values_differ)


def _meanings(scalar: Scalar, other: Scalar) -> list[Any]:
    """Beside a value without its mark, `25%` is 0.25 or 25, and `30°` is 30 or π/6."""
    if scalar.unit == _PERCENT != other.unit:
        return [scalar.value / 100] + [scalar.value] * bool(scalar.value.is_number and abs(scalar.value) >= 1)
    if scalar.unit == _DEGREES != other.unit and (other.unit == _RADIANS or other.value.has(sympy.pi)):
        return [scalar.value * sympy.pi / 180]
    return [scalar.value]


def same_scalar(gold: Scalar, candidate: Scalar, tolerance: float) -> bool:
    nested = gold.unit <= candidate.unit or candidate.unit <= gold.unit
    if not nested and {gold.unit, candidate.unit} != {_DEGREES, _RADIANS}:
        return False
    rounding = 0.0 if gold.value.is_Integer else 0.999 * max(gold.slack, candidate.slack)
    return any(
        same_value(g, c, max(tolerance, rounding))
        for g in _meanings(gold, candidate)
        for c in _meanings(candidate, gold)
    )
