"""Keeping credentials out of configs, URIs and messages, all of which get stored or logged."""

import re
from collections.abc import Iterable

from matheval_ray.errors import InputError

_NAME = r"(api[_-]?key|access[_-]?key(_id)?|secret(_?access)?(_?key)?|password|authorization|(?<![a-z])token)"
_SECRET_KEY = re.compile(rf"{_NAME}$", re.IGNORECASE)
_SECRET_URI = re.compile(rf"^\w+://(?!anonymous@)([^/]*@|[^/]*:[^/\d].*@|.*[?&][\w-]*({_NAME}|key|sig\w*)=)", re.I)


def refuse_credentials(value: object, place: str, key: str = "") -> None:
    if isinstance(value, str) and (_SECRET_KEY.search(key) or _SECRET_URI.match(value)):
        raise InputError(
            f"{place} holds a credential. Remove it and use the environment: "
            "the variable that model.api_key_env names, HF_TOKEN, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if secret:
            text = text.replace(secret, "***")
    return text
