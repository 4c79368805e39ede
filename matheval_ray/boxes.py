r"""Finding `\boxed{...}` in text, in time linear in the text's length."""

import re

_OPENING = re.compile(r"\\boxed\s*\{")
PROSE = re.compile(r"\n|[A-Za-z]{2,}\W+[A-Za-z]{2,}\s+[A-Za-z]{2,}")
"""What tells a worked solution from a bare answer."""
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.DOTALL)


def closing_brace(text: str, start: int, end: int | None = None) -> int | None:
    """Where the group whose content begins at `start` closes. Escaped braces don't count."""
    depth = 1
    for match in _BRACE_OR_ESCAPE.finditer(text, start, len(text) if end is None else end):
        if match[0] == "{":
            depth += 1
        elif match[0] == "}":
            depth -= 1
            if not depth:
                return match.start()
    return None


def last_box(text: str) -> str | None:
    """The trimmed content of the complete box that starts last: the inner one, when they nest."""
    before = end = len(text)
    while (before := text.rfind("\\boxed", 0, before)) >= 0:
        if opening := _OPENING.match(text, before):
            close = closing_brace(text, opening.end(), end)
            if close is not None:
                return text[opening.end() : close].strip()
            end = before  # no earlier box can close beyond one that never closes
    return None


def gold_in(text: str) -> str | None:
    """The answer that a worked solution marks: its last box, or what follows a last line's `####`."""
    _, hashes, tail = text.strip().rpartition("####")
    if hashes and "\n" not in tail:
        return tail.strip()
    return text if text.count("\\boxed") > 1 and not PROSE.search(text.replace("\\boxed", "")) else last_box(text)
