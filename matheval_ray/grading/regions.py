"""Intervals, their unions and inequalities in one variable, as subsets of the real line."""

from typing import Any

import sympy

from matheval_ray.grading.scalars import Scalar
from matheval_ray.grading.structure import MAX_TERMS, Answer, Group, Named, Relation

INEQUALITIES = {"<": sympy.Lt, ">": sympy.Gt, "\\le": sympy.Le, "\\ge": sympy.Ge, "\\ne": sympy.Ne}


def values(items: tuple[Answer, ...]) -> list[Any] | None:
    found = [item.value for item in items if isinstance(item, Scalar)]
    return found if len(found) == len(items) else None


def is_region(answer: Answer) -> bool:
    """Whether it can only be a region. `(1, 2)` can be a pair as well."""
    if isinstance(answer, Relation):
        return set(answer.signs) <= INEQUALITIES.keys()
    if isinstance(answer, Group) and answer.kind in (",", "or"):
        return any(isinstance(item, Relation) and is_region(item) for item in answer.items)
    return isinstance(answer, Group) and answer.kind in ("cup", "minus", "integers")


def variables(answer: Answer) -> set[Any]:
    if isinstance(answer, Group):
        return set().union(*map(variables, answer.items))
    sides = values(answer.sides) if isinstance(answer, Relation) else None
    return set().union(*(side.free_symbols for side in sides or []))


def _inequality(sign: str, left: Any, right: Any) -> Any:
    if sign != "\\ne" and (left.is_Symbol or right.is_Symbol) and (left.is_number or right.is_number):
        bound, is_open = left if left.is_number else right, sign in "<>"
        below = (sign in ("<", "\\le")) == left.is_Symbol
        return sympy.Interval(-sympy.oo, bound, True, is_open) if below else sympy.Interval(bound, sympy.oo, is_open)
    return INEQUALITIES[sign](left, right).as_set()


def _group(group: Group) -> Any:
    ends = values(group.items)
    if group.kind == "{}":
        return None if ends is None else sympy.FiniteSet(*ends)
    if group.kind in ("()", "(]", "[)", "[]"):
        if not ends or len(ends) != 2 or not all(end.is_extended_real for end in ends):
            return None
        return sympy.Interval(*ends, group.kind[0] == "(", group.kind[1] == ")") or None
    parts = [region(item) for item in group.items]
    if group.kind in (":", "matrix") or any(part is None for part in parts):
        return None
    if group.kind == "integers":
        whole = parts[0] & sympy.S.Integers
        return sympy.FiniteSet(*whole) if whole.is_finite_set and len(whole) <= MAX_TERMS else None
    if group.kind == "minus":
        return parts[0] - sympy.Union(*parts[1:])
    # A comma between inequalities means "and", unless nothing would satisfy them all.
    common = sympy.Intersection(*parts) if group.kind == "," else sympy.S.EmptySet
    return sympy.Union(*parts) if common.is_empty else common


def region(answer: Answer) -> Any:
    """A SymPy set, or None."""
    if len(variables(answer)) > 1:
        return None
    if isinstance(answer, Named):
        value = answer.values[-1]
        return sympy.FiniteSet(value.value) if isinstance(value, Scalar) else region(value)
    if isinstance(answer, Relation) and is_region(answer) and variables(answer) and (sides := values(answer.sides)):
        return sympy.Intersection(*map(_inequality, answer.signs, sides, sides[1:]))
    return _group(answer) if isinstance(answer, Group) else None


def outline(points: Any) -> list[tuple[str, Any]] | None:
    """A set's endpoints from left to right, each with its kind of bracket; None for a set that is no such union."""
    marks = []
    for part in points.args if points.is_Union else [points]:
        if part.is_Interval:
            marks += [("[("[bool(part.left_open)], part.start), ("])"[bool(part.right_open)], part.end)]
        elif part.is_FiniteSet:
            marks += [(".", point) for point in part]
        else:
            return None
    return sorted(marks, key=lambda mark: (float(mark[1]) if mark[1].is_number else 0, mark[0]))
