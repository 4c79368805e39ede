"""Errors that a user is meant to read. The command prints them without a traceback."""

import difflib
from collections.abc import Iterable


class MathevalError(Exception):
    """The work could not be finished."""

    exit_code = 1


class InputError(MathevalError):
    """The user must change something. The message names the place and the remedy."""

    exit_code = 2


class StorageError(MathevalError):
    """Storage kept failing."""


class StorageFullError(StorageError):
    """No other node or later try would do better."""


class DamagedError(MathevalError):
    """A file that the log names is missing or altered."""


class EngineDeadError(MathevalError):
    """The engine can serve no more requests, so its replica must be replaced."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest valid one, or else all of them."""
    names = sorted(choices)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {listed(names, 20)}."


def listed(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
