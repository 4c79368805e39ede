"""Rows from JSON Lines, JSON, CSV, TSV and Parquet files, one at a time. Numbers stay as typed."""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.files import open_text

MAX_ROW_CHARS = 1 << 28
"""A line can hold a thousand long responses to one problem."""
MAX_JSON_BYTES = 1 << 31
TITLE_ROWS = 20
"""How far down a spreadsheet's header may sit."""

_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]
    """By `column_name`."""
    separator: str = ""

    def first(self, *names: str) -> str | None:
        """The first of these columns that the row has."""
        return next((name for name in names if name in self.cells), None)

    def text(self, name: str | None) -> str:
        """A cell as text; empty when it is null or absent. A list of answers is joined by commas."""
        value = self.cells.get(name or "")
        if isinstance(value, dict):
            raise InputError(f"{self.place}: '{name}' holds an object. It must be text or a number.")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = (
            "" if value is None or value != value else ", ".join(map(str, value)) if isinstance(value, list) else value
        )
        return well_formed(str(text))


def well_formed(text: str) -> str:
    """JSON can spell half a surrogate pair, as a reply cut in mid-character does; Parquet can't store one."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def file_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def file_stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def _row(place: str, record: object) -> Row:
    if not isinstance(record, dict):
        raise InputError(f'{place}: expected an object with named fields, such as {{"problem": ...}}.')
    cells = {column_name(name): value for name, value in record.items()}
    if len(cells) < len(record):
        raise InputError(f"{place}: two of the columns {listed(record, 20)} differ only in case. Rename one.")
    return Row(place, cells)


def _decode(text: str, path: Path, line: int = 1) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        where = f"line {line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {where}: not valid JSON ({error.msg}). Fix or remove it.") from None
    except RecursionError:
        raise InputError(f"{path}, line {line}: the JSON is nested too deeply. Is it the right file?") from None


def _json_lines(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS), ""), 1):
            if len(line) == MAX_ROW_CHARS:
                raise InputError(f"{path}, line {number} is over {MAX_ROW_CHARS:,} characters. Split it.")
            if number == 1 and line.lstrip().startswith("["):  # a JSON list under the wrong suffix
                yield from _json_document(path)
                return
            if line := line.strip():
                yield _row(f"{path}, line {number}", _decode(line, path, number))


def _json_document(path: Path) -> Iterator[Row]:
    """A list of rows, an object whose values are rows, or JSON Lines under the wrong suffix."""
    with open_text(path) as file:
        text = file.read(MAX_JSON_BYTES)
    if len(text) == MAX_JSON_BYTES:
        raise InputError(f"{path} is over {MAX_JSON_BYTES:,} characters. Save it as JSON Lines.")
    if re.match(r"\s*\{[^\n]*\}\s*\n\s*\{", text):
        yield from _json_lines(path)
        return
    document = _decode(text, path)
    if isinstance(document, dict) and all(isinstance(value, dict) for value in document.values()):
        yield from (_row(f"{path}, entry '{key}'", value) for key, value in document.items())
    else:
        records = document if isinstance(document, list) else [document]
        yield from (_row(f"{path}, entry {number}", value) for number, value in enumerate(records, 1))


def _header(head: list[str], path: Path, landmarks: Collection[str]) -> tuple[int, str]:
    """The header's line and the separator: the first pair under which a known column stands beside others."""
    for number, line in enumerate(head):
        for separator in ",\t;|":
            names = [column_name(name) for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            if sum(map(bool, names)) > 1 and any(name in landmarks for name in names):
                return number, separator
    raise InputError(
        f"{path}: no header row names a column {' or '.join(map(repr, landmarks))} beside others. "
        "Add one, or name your columns under dataset.columns."
    )


def _delimited(path: Path, landmarks: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_ROW_CHARS)
    with open_text(path, newline="") as file:
        head = list(itertools.islice(file, TITLE_ROWS))
        skipped, separator = _header(head, path, landmarks)
        lines = itertools.chain(head[skipped:], file)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=", " in head[skipped], strict=True)
        place = f"{path}, line {skipped + 1}"
        try:
            names = [column_name(name) for name in next(reader)]
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise InputError(f"{place}: the column '{repeated[0]}' appears twice. Rename one.")
            while True:
                place = f"{path}, line {skipped + reader.line_num + 1}"
                if (cells := next(reader, None)) is None:
                    return
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise InputError(f"{place} has more cells than the header. Quote cells that hold {separator!r}.")
                if any(cell.strip() for cell in cells) and [column_name(cell[:99]) for cell in cells] != names:
                    yield Row(
                        place, {name: cell for name, cell in itertools.zip_longest(names, cells) if name}, separator
                    )
        except csv.Error as error:
            raise InputError(f"{place}: {error}. Check the quotation marks there.") from None


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        # As text, a 32-bit 0.1 stays 0.1.
        as_text = (pa.float32(), pa.binary(), pa.large_binary())
        schema = pa.schema(f.with_type(pa.large_string()) if f.type in as_text else f for f in file.schema_arrow)
        batches = (batch.cast(schema).to_pylist() for batch in file.iter_batches(batch_size=512))
        for number, record in enumerate(itertools.chain.from_iterable(batches), 1):
            yield _row(f"{path}, row {number}", record)
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


READERS = {".jsonl": _json_lines, ".ndjson": _json_lines, ".json": _json_document, ".parquet": _parquet}
FORMATS = (*READERS, ".csv", ".tsv")


def read_rows(path: Path, landmarks: Collection[str]) -> Iterator[Row]:
    """`landmarks` are column names by which to find a spreadsheet's header."""
    suffix = file_format(path)
    if suffix not in FORMATS:
        raise InputError(f"{path}: cannot tell the format. The name must end in one of {', '.join(FORMATS)}.")
    return READERS[suffix](path) if suffix in READERS else _delimited(path, landmarks)
