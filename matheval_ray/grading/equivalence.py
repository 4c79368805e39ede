"""Whether two answers, as the default parser reads them, say the same thing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy

from matheval_ray.grading import regions
from matheval_ray.grading.scalars import Scalar, same_scalar, same_value
from matheval_ray.grading.structure import ELLIPSIS, Answer, Clock, Group, Named, Numeral, Relation

ROUGHLY = 0.05
"""How far apart the forms in `1/3 ≈ 0.33` may be and still be one answer, not two guesses."""
_UNORDERED = (",", "or", "{}")
_FLIPPED = {">": "<", "\\ge": "\\le"}


def _states_a_result(quantity: Any, result: Answer) -> bool:
    """`a + b = 5` and `sin x = 1/2` do; `2x = 4`, `x^2 - 4 = 0` and an ellipse are equations still."""
    if not isinstance(result, Scalar) or quantity.free_symbols <= result.value.free_symbols:
        return False
    degree = sympy.total_degree(quantity) if quantity.is_polynomial() else None
    unsolved = degree == len(quantity.free_symbols) == 1 and not quantity.is_Symbol
    return not unsolved and not (quantity.is_Add and (result.value == 0 or (result.value == 1 and degree == 2)))


def _forms(answer: Answer, gold: Answer) -> Sequence[Answer]:
    """What an equation offers as its result: nothing if its sides contradict each other.

    In `100π ≈ 314` the answer is 100π. A rounded form counts only against a gold that is a decimal too.
    """
    if isinstance(answer, Named):
        forms = answer.values
    elif isinstance(answer, Relation) and set(answer.signs) <= {"=", "\\approx"}:
        forms = answer.sides
        if isinstance(forms[0], Scalar) and forms[0].value.free_symbols:
            forms = forms[1:] if _states_a_result(forms[0].value, forms[-1]) else ()
    else:
        return ()
    constants = [form for form in forms if isinstance(form, Scalar) and form.value.is_number]
    loose = ROUGHLY * any(not constant.value.is_Integer for constant in constants)
    if not all(same_scalar(constants[0], other, loose) for other in constants[1:]):
        return ()
    rounded = [] if isinstance(gold, Scalar) and gold.decimal else constants[1:]
    return [form for form in forms if not any(form is other for other in rounded)]


def _conditions(answer: Answer) -> list[tuple[str, Any]] | None:
    """A relation as conditions `expression sign 0`."""
    if isinstance(answer, Named) and isinstance(value := answer.values[-1], Scalar):
        return [("=", sympy.Symbol(answer.name, real=True) - value.value)]
    if not isinstance(answer, Relation) or not (sides := regions.values(answer.sides)):
        return None
    triples = zip(answer.signs, sides, sides[1:], strict=False)
    return [(_FLIPPED[sign], b - a) if sign in _FLIPPED else (sign, a - b) for sign, a, b in triples]


def _same_condition(gold: tuple[str, Any], candidate: tuple[str, Any]) -> bool:
    """One must be a constant multiple of the other, and a positive one for an inequality."""
    (sign, g), (other_sign, c) = gold, candidate
    if sign == "=":
        g, c = (side if side.is_polynomial() else sympy.cancel(side).as_numer_denom()[0] for side in (g, c))
    if sign != other_sign or not g.free_symbols or g.free_symbols != c.free_symbols:
        return False
    point = {symbol: sympy.Rational(53 + 31 * n, 97) for n, symbol in enumerate(sorted(g.free_symbols, key=str))}
    factor = c.xreplace(point) / g.xreplace(point)
    factor = factor if factor.is_Rational else sympy.simplify(factor)
    usable = factor.is_positive or (sign in ("=", "\\ne") and factor.is_finite and factor != 0)
    return bool(usable) and same_value(factor * g, c)


def _renamed(named: Named, like: Named) -> Named:
    """`f(x) = 2x` in terms of the argument of `f(n) = ...`."""
    ours, theirs = (re.fullmatch(r"(\w)\(([a-z])\)", n.name) for n in (named, like))
    if not ours or not theirs or ours[1] != theirs[1] or not isinstance(value := named.values[-1], Scalar):
        return named
    old, new = (sympy.Symbol(match[2], real=True) for match in (ours, theirs))
    return Named(like.name, (replace(value, value=value.value.xreplace({old: new, new: old})),))


def _minutes(clock: Clock) -> int:
    return (clock.hour % 12 + 12 * (clock.half == "p") if clock.half else clock.hour) * 60 + clock.minute


def _as_ratio(answer: Answer) -> list[Any] | None:
    if isinstance(answer, Clock) and not answer.half and answer.minute >= 10:
        return [sympy.Integer(answer.hour), sympy.Integer(answer.minute)]
    if isinstance(answer, Group) and answer.kind == ":":
        return regions.values(answer.items)
    return [answer.value, sympy.S.One] if isinstance(answer, Scalar) and not answer.unit else None


def _as_vector(group: Group) -> Group:
    """A matrix of one row or column, as a tuple."""
    rows = [row.items for row in group.items if isinstance(row, Group)]
    flat = group.kind == "matrix" and (len(rows) == 1 or all(len(row) == 1 for row in rows))
    return Group("()", tuple(item for row in rows for item in row)) if flat else group


@dataclass(frozen=True)
class Comparison:
    tolerance: float

    def same(self, gold: Answer, candidate: Answer) -> bool:
        if gold == candidate:
            return True
        if isinstance(gold, Scalar) and isinstance(candidate, Scalar):
            return same_scalar(gold, candidate, self.tolerance)
        if (regions.is_region(gold) or regions.is_region(candidate)) and self._regions(gold, candidate):
            return True
        if isinstance(gold, Named | Relation) or isinstance(candidate, Named | Relation):
            return self._relations(gold, candidate)
        if isinstance(gold, Clock) and isinstance(candidate, Clock):
            unstated = any(not clock.half and clock.hour <= 12 for clock in (gold, candidate))
            return (_minutes(gold) - _minutes(candidate)) % (720 if unstated else 1440) == 0
        for numeral, other in ((gold, candidate), (candidate, gold)):
            if isinstance(numeral, Numeral):  # the problem names the base, so the digits alone will do
                return isinstance(other, Scalar) and str(other.value) == numeral.digits
        if (ours := _as_ratio(gold)) and (theirs := _as_ratio(candidate)):
            return len(ours) == len(theirs) and all(
                ours[-1] != 0 != theirs[-1] and same_value(g / ours[-1], c / theirs[-1], self.tolerance)
                for g, c in zip(ours, theirs, strict=True)
            )
        return self._groups(*(side if isinstance(side, Group) else Group(",", (side,)) for side in (gold, candidate)))

    def _regions(self, gold: Answer, candidate: Answer) -> bool:
        if len(regions.variables(gold) | regions.variables(candidate)) > 1:
            return False
        sets = regions.region(gold), regions.region(candidate)
        ours, theirs = (None if points is None else regions.outline(points) for points in sets)
        if not ours or not theirs or [mark for mark, _ in ours] != [mark for mark, _ in theirs]:
            return False
        return all(same_value(g, c, self.tolerance) for (_, g), (_, c) in zip(ours, theirs, strict=True))

    def _relations(self, gold: Answer, candidate: Answer) -> bool:
        if not isinstance(gold, Named | Relation):
            return any(self.same(gold, form) for form in _forms(candidate, gold))
        if not isinstance(candidate, Named | Relation):
            return isinstance(gold, Named) and any(self.same(form, candidate) for form in gold.values)
        if isinstance(gold, Named) and isinstance(candidate, Named):
            candidate = _renamed(candidate, gold)
            if gold.name == candidate.name:
                return any(self.same(g, c) for g in gold.values for c in _forms(candidate, g))
        ours, theirs = _conditions(gold), _conditions(candidate)
        if not ours or not theirs or len(ours) != len(theirs):
            return False
        return any(all(map(_same_condition, ours, order)) for order in (theirs, theirs[::-1]))

    def _groups(self, gold: Group, candidate: Group) -> bool:
        if gold.kind != candidate.kind:
            gold, candidate = _as_vector(gold), _as_vector(candidate)
        if len(gold.items) != len(candidate.items) or len(gold.items) == 1:
            return self._lone(gold, candidate)
        kinds = {gold.kind, candidate.kind}
        names = [[item.name for item in group.items if isinstance(item, Named)] for group in (gold, candidate)]
        labelled = [len(set(each)) == len(gold.items) for each in names]
        positional = ELLIPSIS in gold.items or (len(set(names[0])) > 1 and not names[1])
        # `a = 1, b = 2` gives two quantities, but `x_1 = 1, x_2 = 2` only lists roots.
        quantities = labelled[1] and not names[0] and len({name.split("_")[0] for name in names[1]}) > 1
        if quantities and gold.kind in (",", "()"):
            in_order = [item for _, item in sorted(zip(names[1], candidate.items, strict=True))]
            orders = [in_order] if set(names[1]) <= set("abcdxyz") else [in_order, list(candidate.items)]
            return any(all(map(self.same, gold.items, order)) for order in orders)
        if (kinds <= set(_UNORDERED) and not positional) or kinds == {"cup"} or all(labelled):
            return self._unordered(gold.items, candidate.items)
        ends = regions.values(gold.items) or []
        is_point = not any(end.is_infinite for end in ends) and (labelled[1] or not names[1])
        comparable = len(kinds) == 1 or kinds <= set(_UNORDERED) or (kinds == {"()", ","} and is_point)
        comparable |= kinds == {"()", "[]"} and len(gold.items) > 2
        return comparable and all(map(self.same, gold.items, candidate.items))

    def _unordered(self, golds: Sequence[Answer], candidates: Sequence[Answer]) -> bool:
        left = list(candidates)
        for item in golds:
            if (match := next((other for other in left if self.same(item, other)), None)) is None:
                return False
            left.remove(match)
        return True

    def _lone(self, gold: Group, candidate: Group) -> bool:
        """A set of one item is that item."""
        if gold.kind == "{}" and len(gold.items) == 1:
            return self.same(gold.items[0], candidate.items[0] if len(candidate.items) == 1 else candidate)
        if candidate.kind == "{}" and len(candidate.items) == 1:
            return self.same(gold.items[0] if len(gold.items) == 1 else gold, candidate.items[0])
        return False
