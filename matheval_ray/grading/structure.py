"""The default parser's reading of a whole answer: lists, tuples, sets, relations and the rest, down to scalars.

Every character of the text ends up in the result, or the reading fails with ValueError.
"""

import itertools
import re
from dataclasses import dataclass
from typing import Any

from matheval_ray.grading.labels import is_word, without_condition, without_lead_in
from matheval_ray.grading.scalars import VARIABLE, Scalar, read_scalar, variable_name


@dataclass(frozen=True)
class Words:
    text: str


@dataclass(frozen=True)
class Numeral:
    digits: str
    base: int


@dataclass(frozen=True)
class Clock:
    hour: int
    minute: int
    half: str
    """`a`, `p`, or empty."""


@dataclass(frozen=True)
class Group:
    """`kind` is a pair of brackets such as `(]` or `{}`, or one of `,`, `or`, `:`, `cup`, `minus`,
    `matrix`, `integers`.
    """

    kind: str
    items: tuple["Answer", ...]


@dataclass(frozen=True)
class Relation:
    signs: tuple[str, ...]
    sides: tuple["Answer", ...]


@dataclass(frozen=True)
class Named:
    """`x = 1/2 = 0.5`: a name, and its value in one or more forms."""

    name: str
    values: tuple["Answer", ...]


Answer = Scalar | Words | Numeral | Clock | Group | Relation | Named

MAX_TERMS = 300
ELLIPSIS = Words("...")
_BRACKET = r"(?P<open>\\begin\{\w+\}|\\\{|[{(\[])|(?P<close>\\end\{\w+\}|\\\}|[})\]])"
_SIGN = r"=|<|>|\\(?:le|ge|ne|approx|in)(?![a-zA-Z])"
_NAME = re.compile(
    rf"(?:{VARIABLE}(?: ?\([\w, ]+\)| ?\([^()]*,[^()]*\))?|\\text\{{[a-zA-Z ]+\}}|[A-Z]?[a-z]{{3,}}"
    rf"|\( ?{VARIABLE}(?: ?, ?{VARIABLE})+ ?\))"
)
_MATRIX = re.compile(r"(.*?)(?:\\cdot)?[(\[]? ?\\begin\{(?:[pb]?matrix\}|array\} ?\{[lcr]+\})(.*)\\end\{\w+\} ?[)\]]?")
_CLOCK = re.compile(r"(?i)([01]?\d|2[0-3])(?::([0-5]\d)(?:([ap])\.?m\.?)?|([ap])\.?m\.?)")
_NUMERAL = re.compile(r"\(?(\d[\dA-F.]*)\)? ?_ ?\{? ?\(?(\d+)\)? ?\}?")
_REALS = re.compile(r"(?i)\\mathbb ?\{?R\}?|\\text\{ ?all real(s| numbers) ?\}")


def split(text: str, separator: str) -> tuple[list[str], list[str]]:
    """The pieces between separators that stand outside all brackets, and those separators."""
    pieces, separators, depth, start = [], [], 0, 0
    for match in re.finditer(rf"{_BRACKET}|(?P<separator>{separator})|\\[a-zA-Z]+|\\.", text):
        depth += bool(match["open"]) - bool(match["close"])
        if depth < 0:
            raise ValueError("unbalanced brackets")
        if match["separator"] and not depth:
            pieces.append(text[start : match.start()].strip())
            separators.append(match[0])
            start = match.end()
    if depth:
        raise ValueError("unbalanced brackets")
    return [*pieces, text[start:].strip()], separators


def plain(text: str) -> str:
    """Text without spaces or `\\text`."""
    return re.sub(r"\\text\{([^{}]*)\}", r"\1", text).replace(" ", "")


def _enclosed(text: str) -> tuple[str, str] | None:
    """The brackets around the whole text, and what they hold."""
    match = re.fullmatch(r"(\\\{|[{(\[])(.*?)(\\\}|[})\]])", text)
    try:
        return (match[1] + match[3], match[2].strip()) if match and split(match[2], ",") else None
    except ValueError:
        return None


def _signed(text: str) -> list[str]:
    r"""Each choice for `\pm`. The signs are linked when `\mp` appears, and independent otherwise."""
    pieces = re.split(r"\\(pm|mp)(?![a-zA-Z])", text)
    marks = pieces[1::2]
    if not 0 < len(marks) <= 4 or "\\{" in text:
        return [text]
    linked = [[("+-" if mark == "pm" else "-+")[side] for mark in marks] for side in (0, 1)]
    choices = linked if "mp" in marks else itertools.product("+-", repeat=len(marks))
    return ["".join(itertools.chain(*zip(pieces[::2], [*signs, ""], strict=True))) for signs in choices]


def _spelled_out(pieces: list[str]) -> list[str]:
    """`2, 4, ..., 10` in full, where the terms shown leave no doubt that the step is constant."""
    terms = [int(piece) for piece in pieces if re.fullmatch(r"-?\d{1,9}", piece)]
    if (
        pieces.count("\\ldots") != 1
        or len(terms) != len(pieces) - 1
        or not 2 <= (at := pieces.index("\\ldots")) < len(terms)
    ):
        return pieces
    whole = range(terms[0], terms[-1] + 1, max(1, terms[1] - terms[0]))
    fits = len(terms) <= len(whole) <= MAX_TERMS and [*whole[:at], *whole[at - len(terms) :]] == terms
    return list(map(str, whole)) if fits else pieces


def _items(pieces: list[str]) -> tuple[Answer, ...]:
    return tuple(_item(choice) for piece in _spelled_out(pieces) for choice in _signed(piece))


def _relation(sides: list[str], signs: list[str]) -> Answer:
    if signs == ["\\approx"] and not sides[0]:
        return _item(sides[1])
    if set(signs) <= {"=", "\\approx", "\\in"} and _NAME.fullmatch(sides[0]):
        name, values = variable_name(sides[0]), tuple(map(_item, sides[1:]))
        names = name[1:-1].split(",") if name.startswith("(") else []
        if isinstance(point := values[-1], Group) and point.kind == "()" and len(point.items) == len(names):
            return Group("()", tuple(Named(each, (item,)) for each, item in zip(names, point.items, strict=True)))
        return Named(name, values)
    return Relation(tuple(signs), tuple(map(_item, sides)))


def _set(inside: str) -> Answer:
    pieces, _ = split(inside, r"\\mid(?![a-zA-Z])|\||:")
    if len(pieces) == 2 and re.fullmatch(rf"{VARIABLE} ?(\\in ?\\mathbb ?\{{?R\}}?)?", pieces[0]):
        return read_answer(pieces[1])
    if len(pieces) == 2 and re.fullmatch(rf"{VARIABLE} ?\\in ?\\mathbb ?\{{?Z\}}?", pieces[0]):
        return Group("integers", (read_answer(pieces[1]),))
    return Group("{}", _items(split(inside, "[,;]")[0]) if inside else ())


def _leaf(text: str) -> Answer:
    bare = plain(text)
    if text == "\\ldots":
        return ELLIPSIS
    if clock := _CLOCK.fullmatch(bare):
        return Clock(int(clock[1]), int(clock[2] or 0), (clock[3] or clock[4] or "").lower())
    if numeral := _NUMERAL.fullmatch(bare):
        return Numeral(numeral[1].lstrip("0"), int(numeral[2]))
    if choice := re.fullmatch(r"\(?([a-zA-Z])[.)]?", bare):
        return read_scalar(choice[1])
    quoted = re.fullmatch(r"(\\text\{[^{}]*\} ?)+", text)
    if quoted or (
        re.fullmatch(r"[^\W\d_]+( [^\W\d_]+)*", text) and (any(map(is_word, text.split())) or not text.isascii())
    ):
        return Words(plain(re.sub(r"(?i)^(\\text\{ ?)?(an?|the) (?=[a-z]{3})", r"\1", text)).casefold().rstrip("."))
    pieces, _ = split(text, ":")
    return Group(":", tuple(map(read_scalar, pieces))) if len(pieces) > 1 else read_scalar(text)


def _item(text: str) -> Answer:
    text = text.strip()
    sides, signs = split(text, _SIGN)
    if signs:
        return _relation(sides, signs)
    for kind, separator in (("cup", r"\\cup"), ("minus", r"\\setminus|(?<=R\}) ?-")):
        if len(pieces := split(text, separator)[0]) > 1:
            return Group(kind, tuple(map(_item, pieces)))
    if _REALS.fullmatch(text):
        return _item("(-\\infty,\\infty)")
    if (matrix := _MATRIX.fullmatch(text)) and text.count("\\begin") == 1:
        rows = [row for row in split(matrix[2], r"\\\\")[0] if row]
        scaled = (lambda cell: read_scalar(f"{matrix[1]}({cell})")) if matrix[1].strip() else _item
        return Group("matrix", tuple(Group("()", tuple(map(scaled, split(row, "&")[0]))) for row in rows))
    if enclosed := _enclosed(text):
        brackets, inside = enclosed
        if brackets == "\\{\\}":
            return _set(inside)
        if len(pieces := split(inside, "[,;]")[0]) > 1:
            return Group(brackets, tuple(map(_item, pieces)))
        if brackets == "{}":
            return _item(inside)
    return _leaf(text)


def read_answer(text: str) -> Answer:
    """`text` has been through the notation rules."""
    pieces, separators = split(without_condition(without_lead_in(text)), r"[,;]|\\lor")
    items: Any = _items(pieces)
    return items[0] if len(items) == 1 else Group("or" if "\\lor" in separators else ",", items)
