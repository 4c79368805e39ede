"""The default parser's table of notation rules. Each rewrites text to one spelling; none drops meaning."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from matheval_ray.boxes import closing_brace

Replacement = str | Callable[[re.Match[str]], str]

FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp|sqrt"
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_RECIPROCALS = {"sech": "cosh", "csch": "sinh", "coth": "tanh"}
_END = r"(?![a-zA-Z])"
_NUMBER = r"(?<![\d.])(?:\d+\.?\d*|\.\d+)"
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho sigma sigma tau upsilon phi"
_SYMBOLS = str.maketrans(
    {chr(ord("α") + n): f"\\{name} " for n, name in enumerate(f"{_GREEK} chi psi omega".split())}
    | dict(zip("−–—（），：＝％’", "---(),:=%'", strict=True))
    | dict(zip("×·⋅÷±∓", (r"\times ", r"\cdot ", r"\cdot ", r"\div ", r"\pm ", r"\mp "), strict=True))
    | dict(
        zip("≤≥≠≈∞∪∈∅", (r"\le ", r"\ge ", r"\ne ", r"\approx ", r"\infty ", r"\cup ", r"\in ", r"\{\}"), strict=True)
    )
    | {"°": r"^\circ ", "…": r"\ldots ", "ℝ": r"\mathbb{R}", "Δ": r"\Delta ", "Ω": r"\Omega ", "µ": r"\mu "}
    | {"Å": r"\text{ angstrom}"}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ", "0123456789-+n")
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
_ARGUMENT = re.compile(r"\s*(\{|\\[a-zA-Z]+|[^\s\\}])")


class Rule(NamedTuple):
    name: str
    steps: tuple[Callable[[str], str], ...]


def _sub(pattern: str, replacement: Replacement) -> Callable[[str], str]:
    compiled = re.compile(pattern)
    return lambda text: compiled.sub(replacement, text)


def _unwrap(commands: str) -> Callable[[str], str]:
    opening = re.compile(rf"\\(?:{commands})\s*\{{")

    def step(text: str) -> str:
        while (match := opening.search(text)) and (close := closing_brace(text, match.end())) is not None:
            text = text[: match.start()] + text[match.end() : close] + text[close + 1 :]
        return text

    return step


def _brace_arguments(text: str) -> str:
    for command in reversed(
        list(re.finditer(r"\\(frac|binom|(?:d?dot|hat|bar|vec)(?![a-zA-Z])|sqrt\s*(?:\[[^]]*\])?)", text))
    ):
        at = command.end()
        for _ in range(2 if command[1] in ("frac", "binom") else 1):
            if not (argument := _ARGUMENT.match(text, at)):
                break
            if argument[1] == "{":
                at = (closing_brace(text, argument.end()) or len(text)) + 1
            else:
                text = f"{text[:at]}{{{argument[1]}}}{text[argument.end() :]}"
                at += len(argument[1]) + 2
    return text


def _brace_parentheses(text: str) -> str:
    for opening in reversed(list(re.finditer(r"(\\sqrt(?:\[\d+\])?|\^)\s*\(", text))):
        depth = 0
        for at in range(opening.end() - 1, len(text)):
            depth += (text[at] == "(") - (text[at] == ")")
            if not depth:
                text = f"{text[: opening.end() - 1]}{{{text[opening.end() : at]}}}{text[at + 1 :]}"
                break
    return text


def _repeating(match: re.Match[str]) -> str:
    fixed, period = match[2], re.sub(r"\D", "", match[3])
    value = Fraction(f"{match[1] or 0}.{fixed}0") + Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(fixed))
    return f"(\\frac{{{value.numerator}}}{{{value.denominator}}})"


def _mixed(match: re.Match[str]) -> str:
    whole, top, bottom = match.groups()
    return f"({whole}+\\frac{{{top}}}{{{bottom}}})" if int(top) < int(bottom) or "/" in match[0] else match[0]


def _lines_as_list(match: re.Match[str]) -> str:
    """A line that starts with `=` continues the one above."""
    return re.sub(r",?\s*\\\\\s*(=?)", lambda line: line[1] or ", ", match[2].replace("&", ""))


def _scale(match: re.Match[str]) -> str:
    return f"\\times 10^{{{SCALES[match[2].lower()]}}} " + (match[1] or "")


RULES = (
    Rule(
        "unicode",
        (
            _sub(r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ]+", lambda m: f"^{{{m[0].translate(_SUPERSCRIPTS)}}}"),
            _sub(r"[₀-₉]+", lambda m: f"_{{{m[0].translate(_SUBSCRIPTS)}}}"),
            _sub(
                r"([√∛])\s*(\d+(?:\.\d+)?)?",
                lambda m: "\\sqrt" + "[3]" * (m[1] == "∛") + (f"{{{m[2]}}}" if m[2] else " "),
            ),
            _sub(r"[¼-¾⅐-⅞]", lambda m: r"\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", m[0]).split("⁄"))),
            lambda text: text.translate(_SYMBOLS),
        ),
    ),
    Rule(
        "delimiters",
        (
            _sub(r"(?<!\\)\\[][()]", " "),
            _sub(r"(?<=[,\s])\$|\$(?=\s*,)", " "),
            _sub(r"\\?\$|[€£¥]", ""),
            _unwrap("boxed|fbox"),
        ),
    ),
    Rule(
        "layout",
        (
            _sub(r"\{,\}|,\\!\s*", "{,}"),
            _sub(r"\\(?:left|right)\s*\.|\\(?:left|right|middle|[bB]igg?[lrm]?|displaystyle|textstyle|rm)" + _END, ""),
            _sub(r"\\\\(?:\[[\d.]+[a-z]{2}\])?|\\[,;:\s]|\\q?quad|~", lambda m: r"\\" if m[0][:2] == r"\\" else " "),
            _sub(r"\\!", ""),
            _sub(r"(?s)\\begin\{(aligned|gathered)\}(.*?)(?:\\\\\s*)?\\end\{\1\}", _lines_as_list),
            _sub(r"\s+", " "),
            _unwrap("mathbf|boldsymbol|bm|mathit|underline"),
            _sub(r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mathrm|mbox|operatorname) ?\{", r"\\text{"),
            _sub(r"\\text\{ ?\.? ?\}|(?<!\.)\. ?$", " "),
        ),
    ),
    Rule(
        "synonyms",
        (
            _sub(r"\\[dtc](frac|binom)", r"\\\1"),
            _sub(r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),
            _sub(r"\\([lgn]e)q?(?:slant)?" + _END, r"\\\1 "),
            _sub(r"([<>])=", lambda m: r"\le " if m[1] == "<" else r"\ge "),
            _sub(r"\\([lg])t" + _END, lambda m: "<" if m[1] == "l" else ">"),
            _sub(r"\\(?:[lc]?dots[bc]?)|\.{3}", r"\\ldots "),
            _sub(r"\\colon|\{:\}", ":"),
            _sub(r"\\[lr]?vert" + _END, "|"),
            _sub(r"\\(?:emptyset|varnothing)", r"\\{\\}"),
            _sub(r"\\langle(.*?)\\rangle", r"(\1)"),
            _sub(r"\\backslash", r"\\setminus"),
            _sub(r"\\var(phi|epsilon|theta)", r"\\\1"),
            _sub(r"\^ ?(?:\{ ?\\circ ?\}|\\circ)|\\degree", r"^\\circ "),
            _sub(r"\^ ?(?:\{(?: ?\\prime ?)+\}|\\prime)", lambda m: "'" * m[0].count("prime")),
            _sub(
                r"(?:\\text\{|\\)(sech|csch|coth)\}? ?(\([^()]*\)|\w)",
                lambda m: f"\\frac{{1}}{{\\{_RECIPROCALS[m[1]]} {m[2]}}}",
            ),
            _sub(r"\\?%|\\text\{ ?(?:percent|\\?%) ?\}|(?<=\d) percent$", r"\\%"),
        ),
    ),
    Rule(
        "plain text",
        (
            _sub(r"(?<=\d) ?\\text\{([eE][-+]?)\}(?=[-+]?\d+$)", r"\1"),
            _sub(r"^\\text\{\((\d+)\) ?\}$|(?<=\d)\^\{?\\text\{(?:st|nd|rd|th)\}\}?$", r"\1"),
            _sub(r" ?\\text\{ ?\(?(?:in )?base (\d+)\)?\}$", r"_{\1}"),
            _sub(r",? ?\\forall\b", r"\\text{ for all }"),
            _sub(r"\\text\{([a-zA-Z ]+ (?:is|are)) (-?\d[^{}]*)\}", r"\\text{\1 }\\text{\2}"),
            _sub(r"\\text\{ ?([ei]|[-+\d.,/: ]*\d[-+\d.,/: ]*)\}", r" \1"),
            _sub(r"\\text\{ ?(-?\d[\d.,/:]*) ([a-zA-Z][^{}]*)\}", r"\1 \\text{ \2}"),
            _sub(rf"\\text\{{({FUNCTIONS})\}}|(?<![a-zA-Z\\])(?:np\.|math\.)?({FUNCTIONS}|pi){_END}", r"\\\1\2 "),
            _sub(r"(?i)\\text\{ ?infinity ?\}|(?<![a-z\\])inf(?:inity)?(?![a-z])", r"\\infty "),
            _sub(r"(?<=[\w)])\*\*(?=[-\w(])", "^"),
            _sub(r"\^ ?(-\d+)", r"^{\1}"),
            _brace_parentheses,
        ),
    ),
    Rule("braces", (_sub(r"\\sqrt ?(\d+)", r"\\sqrt{\1}"), _brace_arguments)),
    Rule(
        "digit groups",
        (
            _sub(r"(?<=\d)\{,\}(?=\d{3}(?!\d))", ""),
            _sub(r"(?<=\d)\{,\}(?=\d)", "."),
            _sub(r"\{,\}", ","),
            _sub(r"\.(?:\d{3} )+\d{1,3}(?![\d/])", lambda m: m[0].replace(" ", "")),
            _sub(r"(?<![\d.^_])\d{1,3}(?: \d{3})+(?![\d/])", lambda m: m[0].replace(" ", "")),
        ),
    ),
    Rule("bare point", (_sub(r"(?<=\d)\.(?![\d\\]|\(\d)", ""), _sub(r"(?<![\w.])\.(?=\d)", "0."))),
    Rule("e-notation", (_sub(rf"({_NUMBER})[eE]([-+]?\d+)(?![\d.])", r"(\1\\times 10^{\2})"),)),
    Rule(
        "scale words",
        (_sub(rf"(?i)(?<=[\d}}]) ?(\\text\{{ ?)?({'|'.join(SCALES)})s?\b", _scale), _sub(r"\\text\{ ?\}", "")),
    ),
    Rule(
        "repeating decimals",
        (
            _sub(
                r"(?<![\d.])(\d*)\.(\d*) ?(\\(?:overline|bar) ?(?:\{\d+\}|\d)|\(\d+\)|\\dot\{\d\}(?:\d*\\dot\{\d\})?)",
                _repeating,
            ),
        ),
    ),
    Rule(
        "mixed numbers",
        (
            _sub(r"(?<![\d.^_/])(\d+) ?\\frac\{(\d+)\}\{(\d+)\}", _mixed),
            _sub(r"(?<![\d.^_/])(\d+) (\d+) ?/ ?(\d+)(?![\d.])", _mixed),
        ),
    ),
    Rule("arbitrary constants", (_sub(r"(?<![a-zA-Z\\])c(?=_\{?\d)", "C"),)),
    Rule("inverse functions", (_sub(r"\\(sin|cos|tan|cot|sec|csc) ?\^ ?\{ ?-1 ?\}", r"\\arc\1"),)),
    Rule(
        "connectives",
        (
            _sub(r",? ?(?:\\text\{,? ?or ?\}|(?<=[ ,])or(?= )|\\lor)(?![^{}]*[a-z]{2} ?\})", r" \\lor "),
            _sub(r",? ?(?:\\text\{,? ?and ?\}|(?<=[ ,])and(?= ))(?![^{}]*[a-z]{2} ?\})", ", "),
        ),
    ),
)


def normalise(text: str) -> str:
    for rule in RULES:
        for step in rule.steps:
            text = step(text)
    return text.strip()
