"""Opening a user's file as text, with errors that name it."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from matheval_ray.errors import InputError

MAX_DOCUMENT_CHARS = 1 << 22
"""For configs and prompts, which are read whole."""


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8).") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. Relative paths start from {Path.cwd()}.") from None


def read_document(path: Path) -> str:
    with open_text(path) as file:
        text = file.read(MAX_DOCUMENT_CHARS + 1)
    if len(text) > MAX_DOCUMENT_CHARS:
        raise InputError(f"{path} is over {MAX_DOCUMENT_CHARS:,} characters. Is it the right file?")
    return text
