"""Telling a model's reasoning from its final text."""

OPEN, CLOSE = "<think>", "</think>"


def split_reasoning(text: str, opened: bool = False) -> tuple[str, str]:
    """The reasoning, tags included, and the final text; together they are `text`.

    `opened` says that the prompt began the reasoning. Reasoning that never closes leaves no final text.
    """
    _, closed, after = text.partition(CLOSE)
    if closed:
        final = after.lstrip()
        return text[: len(text) - len(final)], final
    return (text, "") if opened or text.lstrip().startswith(OPEN) else ("", text)
