"""The words around a value: lead-ins and units, which may be set aside, and hedges, which may not."""

import re

_HEDGES = re.compile(
    r"(?i)\b(no|not|non|never|neither|nor|none|cannot|or|if|unless|except|but|maybe|perhaps|possibly|probably|either"
    r"|impossible|wrong|incorrect|false|invalid|than|at (least|most)|above|below|under|to|and (more|up|over)"
    r"|plus|minus|negative|squared|cubed|factorial|half|halves|thirds?|quarters|dozens?|root|sqrt|pi|lakhs?|crores?|twice"
    r"|(four|fif|six|seven|eigh|nin|ten|eleven|twelf|\w+teen|\w+ie|hundred|thousand)ths?)\b|n't"
)
_CLAUSE = re.compile(r"(?i)\b(is|was|does|fails?|when|where|and|over)\b(?<!left over)(?! left)")
_LEAD_IN = re.compile(
    r"(?i)^(?:\\text\{([a-z ,']*?(?:\b(?:is|are|equals|be|about|approximately|exactly)|[:=]) ?:? ?)\}"
    r"|((?:[a-z]{2,} )+(?:is|are):? |answer: ?)|(?-i:\\text\{ ?\([A-E]\) ?\})(?= ?[-\d\\])(?!.*\([A-E]\)))(?=.*\S)"
)
_CONDITION = re.compile(r",? ?\\text\{,? ?(?:for|where)\b")
_UNIT_PIECE = r"(?:\\text\{(?:[^{}\d]|\^\{?-?\d\}?|\{[^{}]*\})*\}|\\mu|\\Omega|\\AA)(?: ?\^ ?(?:\{ ?-?\d ?\}|\d))?"
_TEXT_UNIT = re.compile(
    rf"(?<![_^])(?:{_UNIT_PIECE}(?:[ /()]|\\cdot)*|\\frac\{{{_UNIT_PIECE}\}}\{{{_UNIT_PIECE}\}} ?)+$"
)
_BARE_UNIT = re.compile(r"(?<=[\d})]) ((?:[a-zA-Z]+(?:\^\{?-?\d\}?)?(?:[ /]|$))+)$")
_UNIT_LETTERS = set("msghlLNJWVAKCFT")
_KNOWN = {
    spelling: names.split()[0]
    for names in (
        *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre", "km kilometer kilometre"),
        *("inch inche", "ft foot feet", "yd yard", "mi mile", "mg milligram", "g gram", "kg kilogram"),
        *("lb pound", "oz ounce", "ml milliliter millilitre", "l liter litre", "s sec second", "min minute"),
        *("h hr hour", "day", "week", "month", "year", "cent", "dollar", "deg degree", "rad radian", "mph", "hz"),
    )
    for spelling in names.split()
}


def is_word(letters: str) -> bool:
    """Whether a run of letters is more likely a word than a product of variables."""
    spelled = len(letters) > 3 and letters.islower() and list(letters) != sorted(letters)
    named = len(letters) > 2 and letters.istitle()
    return letters.lower() in ("yes", "no", "odd", "one", "two", "six", "ten", "red") or bool(
        (spelled or named) and re.search("[aeiouy]", letters.lower())
    )


def without_lead_in(text: str) -> str:
    lead_in = _LEAD_IN.match(text)
    return text[lead_in.end() :].strip() if lead_in and not _HEDGES.search(lead_in[0]) else text


def without_condition(text: str) -> str:
    """A formula without the one remark on its variables that follows it, as in `1/s, for s > 0`."""
    formula, *remarks = _CONDITION.split(text)
    value = re.sub(r"\\[a-zA-Z]+", "", formula.rpartition("=")[2])
    letters = set(re.findall("[a-zA-Z]", value))
    if len(remarks) != 1 or re.search(r"[=,;]|\\lor|otherwise", remarks[0]) or _HEDGES.search(remarks[0]):
        return text
    return formula if letters & set(re.findall(r"(?<![a-zA-Z\\])[a-zA-Z](?![a-zA-Z])", remarks[0])) else text


def _known(word: str) -> str | None:
    return _KNOWN.get(word.lower()) or _KNOWN.get(word.lower().removesuffix("s"))


def split_unit(text: str) -> tuple[str, frozenset[str]]:
    """The value, and the common units and powers after it. Other labels, such as `apples`, are only removed."""
    match = _TEXT_UNIT.search(text)
    if not match or "\\text" not in match[0]:
        match = _BARE_UNIT.search(text)
        first = re.findall("[a-zA-Z]+", match[0])[0] if match else ""
        if not (is_word(first) or (len(first) > 1 and _known(first)) or text.endswith(("m/s", "m/s^2"))):
            match = None
    if not match or not (value := text[: match.start()].strip()):
        return text, frozenset()
    words = re.findall("[a-zA-Z]+", re.sub(r"\\[a-zA-Z]+", " ", match[0]))
    label = re.sub(r"\b([a-z]+) (squared|cubed)", r"\1", " ".join(words))
    if _HEDGES.search(label) or _CLAUSE.search(label) or (len(label) == 1 and label not in _UNIT_LETTERS):
        return text, frozenset()
    units = {unit for word in label.replace("mph", "mi h").split() if (unit := _known(word))}
    if not units or re.search(r"\\(mu|Omega)", match[0]):
        return value, frozenset()
    powers = {"2": r"\^\W*2|square", "3": r"\^\W*3|cub"}
    return value, frozenset(units | {power for power, spelling in powers.items() if re.search(spelling, match[0])})
