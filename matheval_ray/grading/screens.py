"""Cheap floating-point proofs that two answers differ by far more than Math-Verify would forgive.

Each returns False when in doubt, and Math-Verify then decides as it always would.
"""

import cmath
import itertools
import math
from collections.abc import Callable
from typing import Any

import sympy

MARGIN = 1e-4
"""Math-Verify rounds to six decimal places."""

_FUNCTIONS: dict[Any, Callable[..., complex]] = {
    sympy.Add: lambda *terms: _sum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: lambda base, power: _principal(base) ** power,
    sympy.UnevaluatedExpr: lambda value: value,
    **{getattr(sympy, name): getattr(cmath, name) for name in ("sin", "cos", "exp", "sinh", "cosh")},
    sympy.cot: lambda angle: cmath.cos(angle) / _sum((cmath.sin(angle), 1, -1)),
    sympy.tan: lambda angle: cmath.sin(angle) / _sum((cmath.cos(angle), 1, -1)),
    sympy.log: lambda *values: cmath.log(*map(_principal, values)),
}


def _sum(terms: tuple[complex, ...]) -> complex:
    if abs(total := sum(terms)) < 1e-4 * max(map(abs, terms)):
        raise ArithmeticError("cancellation has taken the digits")
    return total


def _principal(value: complex) -> complex:
    if value.real < 0 and 0 < abs(value.imag) < 1e-6 * abs(value):
        raise ArithmeticError("rounding decides the side of the branch cut")
    return complex(value.real, value.imag or 0.0)


def _value(node: Any, point: dict[Any, float]) -> complex:
    if node.is_Atom:
        return complex(point[node] if node.is_Symbol else node.p / node.q if node.is_Rational else node)
    arguments = [_value(argument, point) for argument in node.args]
    if not all(abs(argument) < 1e6 for argument in (arguments if node.is_Function else arguments[1:] * node.is_Pow)):
        raise ArithmeticError("a large angle or exponent magnifies rounding")
    return _FUNCTIONS[node.func](*arguments)


def _apart(x: complex, y: complex) -> bool:
    return abs(x - y) > MARGIN * max(abs(x), abs(y), 1)


def _point(*sides: Any, start: float = 0.731) -> dict[Any, float]:
    symbols = sorted(set().union(*(side.free_symbols for side in sides)), key=lambda symbol: symbol.name)
    return {symbol: start + 0.237 * math.sqrt(number) * start**2 for number, symbol in enumerate(symbols)}


def values_differ(a: Any, b: Any) -> bool:
    if not isinstance(a, sympy.Expr) or not isinstance(b, sympy.Expr):
        return isinstance(a, sympy.MatrixBase) and a.shape == b.shape and any(map(values_differ, a, b))
    if a.is_Rational and b.is_Rational:
        return bool(a != b)
    point = _point(a, b)
    return _apart(_value(a, point), _value(b, point))


def _is_linear(node: Any) -> bool:
    if node.is_Mul:
        return sum(not factor.is_Rational for factor in node.args) <= 1 and all(map(_is_linear, node.args))
    return bool(node.is_Rational or node.is_Symbol or (node.is_Add and all(map(_is_linear, node.args))))


def planes_differ(a: Any, b: Any) -> bool:
    """Two linear equations in the same variables, neither a multiple of the other."""
    if not (a.is_Equality and b.is_Equality and all(map(_is_linear, a.args + b.args))):
        return False
    sides = [equation.lhs.doit() - equation.rhs.doit() for equation in (a, b)]
    if not sides[0].free_symbols or sides[0].free_symbols != sides[1].free_symbols:
        return False
    points = (_point(*sides, start=start) for start in (0.731, 2.17))
    return _apart(*(_value(sides[0], point) / _value(sides[1], point) for point in points))


def _ranges(points: Any) -> list[tuple[float, float]]:
    if points.is_Union:
        return [span for part in points.args for span in _ranges(part)]
    if points.is_FiniteSet:
        return []
    ends = [_value(end, {}) for end in (points.start, points.end)]
    if any(end.imag for end in ends):
        raise ArithmeticError("not on the real line")
    return [(ends[0].real, ends[1].real)]


def sets_differ(a: Any, b: Any) -> bool:
    """Finite sets of which one has a number far from all of the other's, or unions that cover different stretches."""
    if a.is_FiniteSet and b.is_FiniteSet:
        if any(item.has(sympy.UnevaluatedExpr) for item in a.args + b.args):  # Math-Verify lets 9% equal 9
            return False
        ours, theirs = ([_value(item, {}) for item in side.args] for side in (a, b))
        return any(all(_apart(x, y) for y in theirs) for x in ours)
    if not (a.is_Union or b.is_Union or sympy.S.EmptySet in (a, b)):
        return False
    spans = _ranges(a), _ranges(b)
    ends = sorted(end for side in spans for span in side for end in span if math.isfinite(end))
    probes = [(low + high) / 2 for low, high in itertools.pairwise(ends) if _apart(low, high)]
    return any(len({any(low < x < high for low, high in side) for side in spans}) == 2 for x in probes)


def screened(test: Callable[..., Any], differ: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    """`test`, skipped where `differ` shows that it would fail."""

    def quick(a: Any, b: Any, *settings: Any) -> Any:
        try:
            if differ(a, b):
                return False
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):  # something it can't evaluate
            pass
        return test(a, b, *settings)

    return quick
