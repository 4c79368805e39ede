"""OpenCompass's string handling for MATH, with its quirks: answer extraction, and the steps its evaluators share."""

import re
from collections.abc import Callable, Iterable

_SWAPS = (
    *(("an ", ""), ("a ", ""), (".$", "$"), ("\\$", ""), ("\\ ", ""), (" ", ""), ("mbox", "text")),
    *((",\\text{and}", ","), ("\\text{and}", ","), ("\\text{m}", "\\text{}"), ("\\le", "<")),
)
_DELETED = (
    *[
        "square",
        "ways",
        "integers",
        "dollars",
        "mph",
        "inches",
        "ft",
        "hours",
        "km",
        "units",
        "\\ldots",
        "sue",
        "points",
        "feet",
        "minutes",
        "digits",
        "cents",
    ],
    *[
        "degrees",
        "cm",
        "gm",
        "pounds",
        "meters",
        "meals",
        "edges",
        "students",
        "childrentickets",
        "multiples",
        "\\text{s}",
        "\\text{.}",
    ],
    *("\\text{\ns}", "\\text{}^2", "\\text{}^3", "\\text{\n}", "\\text{}", "\\mathrm{th}", "^\\circ", "^{\\circ}"),
    *("\\;", ",\\!", "{,}", '"', "\\dots", "\n", "\r", "\f"),
)
_WRAPPERS = (
    r"\\text\{\((.*?)\)\}",
    r"\\text\{(.*?)\}",
    r"\\textbf\{(.*?)\}",
    r"\\overline\{(.*?)\}",
    r"\\boxed\{(.*)\}",
)
_MARKERS = (r"finalansweris(.*)", r"answer?is:?(.*)", r"oxed\{(.*?)\}", r"\$(.*?)\$")


def swap(text: str, pairs: Iterable[tuple[str, str]]) -> str:
    for old, new in pairs:
        text = text.replace(old, new)
    return text


def delete(text: str, *parts: str) -> str:
    return swap(text, ((part, "") for part in parts))


def normalise(text: str) -> str:
    """`normalize_final_answer`."""
    text = delete(swap(text, _SWAPS), *_DELETED)
    for wrapper in _WRAPPERS:
        text = re.sub(wrapper, r"\1", text)
    for marker in _MARKERS:
        text = (re.findall(marker, text) or [text])[-1]
    text = text.strip()
    if "\\frac" not in text:
        text = text.replace("rac", "\\frac")
    text = re.sub(r"frac([^{])(.)", r"frac{\1}{\2}", text)
    text = re.sub(r"sqrt([^{])", r"sqrt{\1}", text).replace("$", "")
    return text.replace(",", "") if text.replace(",", "").isdigit() else text


def _box(text: str) -> str:
    """Only the last box is tried, and escaped braces count."""
    start, depth = text.rfind("\\boxed"), 0
    if start >= 0 and text.startswith("\\boxed{", start):
        for brace in re.compile("[{}]").finditer(text, start):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return text[start + len("\\boxed{") : brace.start()]
    return ""


def boxed_answer(text: str) -> str:
    """The first half of `math_postprocess_v2`."""
    return re.sub(r"^\{(.*)\}$", r"\1", _box(text))


def unboxed_answer(text: str) -> str:
    """Its second half, for when the first gives nothing."""
    pieces = text.split(".")
    return normalise(next((p for p in pieces if "final answer" in p.lower() or "answer is" in p.lower()), pieces[0]))


def drop_layout(text: str) -> str:
    return delete(swap(text, (("tfrac", "frac"), ("dfrac", "frac"))), "\\left", "\\right")


def pad_points(text: str) -> str:
    return swap(text, ((" .", " 0."), ("{.", "{0.")))


def keep_right_side(text: str) -> str:
    text = "0" + text if text.startswith(".") else text
    sides = text.split("=")
    return sides[1] if len(sides) == 2 and len(sides[0]) <= 2 else text


def repair_fractions(text: str) -> str:
    head, *pieces = text.split("\\frac")
    for piece in pieces:
        if piece.startswith("{"):
            head += f"\\frac{piece}"
        elif len(piece) < 2:
            return text
        else:
            head += f"\\frac{{{piece[0]}}}" + (piece[1:] if piece[1] == "{" else f"{{{piece[1]}}}{piece[2:]}")
    return head


def repair_slash(text: str) -> str:
    """Raises ValueError when the sides of a single slash aren't integers, as the original does."""
    if text.count("/") != 1:
        return text
    top, bottom = map(int, text.split("/"))
    return f"\\frac{{{top}}}{{{bottom}}}" if text == f"{top}/{bottom}" else text


def equivalent(gold: str, candidate: str, clean: Callable[[str], str]) -> bool:
    try:
        cleaned = clean(gold), clean(candidate)
        if cleaned[0] == cleaned[1] or normalise(cleaned[0]) == normalise(cleaned[1]):
            return True
    except ValueError:
        pass  # the original then skips both of those tests
    return gold == candidate or normalise(gold) == normalise(candidate)
