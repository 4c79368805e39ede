"""One row for each sample, with its verdicts, written a block at a time."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.csv import CSVWriter

from matheval_ray.errors import InputError
from matheval_ray.records import Status
from matheval_ray.reporting.tables import FORMULA, NUMBER
from matheval_ray.scoring.scored import Scored

FORMATS = (".jsonl", ".csv", ".parquet")
_KEPT = ("seed", "finish_reason", "stop_string", "prompt_tokens", "output_tokens", "resumes", "steps", "engine")


def _tables(scored: Scored) -> Iterator[pa.Table]:
    run, v, n = scored.run, scored.verdicts, scored.evidence.n
    rule = run.ledger.rule and json.dumps(run.ledger.rule._asdict() | {"cap": run.ledger.target})
    problems = pa.table(
        {
            "problem": [problem.text for problem in run.problems],
            "answer": [problem.answer for problem in run.problems],
            "tolerance": [problem.tolerance for problem in run.problems],
            "problem_columns": [json.dumps(problem.columns) for problem in run.problems],
        }
    )
    statuses, texts = pa.array([status.name for status in Status]), pa.array(v.texts, pa.string())
    for block in run.index.blocks:
        table = block.read(run.folder)
        cells = rows, indices = table["problem_idx"].to_numpy(), table["sample_idx"].to_numpy()
        about = problems.take(rows)
        yield pa.table(
            {name: table[name] for name in ("dataset", "problem_id", "sample_idx")}
            | {name: about[name] for name in ("problem", "answer")}
            | {
                "response": pc.binary_join_element_wise(
                    table["reasoning"], table["final"], pa.scalar("", pa.large_string())
                ),
                "reasoning_chars": pc.utf8_length(table["reasoning"]),
                "extracted": texts.take(pa.array(v.answer[cells], mask=v.answer[cells] < 0)),
                "strict": statuses.take(v.strict[cells]),
                "soft": statuses.take(v.soft[cells]),
                "parser": pa.repeat(scored.parser, len(table)),
                "weight": np.where(indices < n[rows], 1 / np.maximum(n[rows], 1), 0.0),
                "stop_rule": pa.repeat(pa.scalar(rule, pa.string()), len(table)),
                "counts_toward_stop": run.ledger.correct[cells],
            }
            | {name: table[name] for name in _KEPT}
            | {name: about[name] for name in ("tolerance", "problem_columns")}
        )


def _json_lines(table: pa.Table) -> str:
    """Most columns have few distinct values, so each is written out once."""
    pieces = []
    for at, name in enumerate(table.column_names):
        column = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
        label = f'{", " if at else "{"}"{name}": '
        values = [label + json.dumps(value) for value in column.dictionary.to_pylist()]
        pieces.append(pa.array(values, pa.large_string()).take(column.indices))
    lines = pc.binary_join_element_wise(*pieces, *(pa.scalar(text, pa.large_string()) for text in ("}\n", "")))
    return "".join(lines.to_pylist())


def _guarded(table: pa.Table) -> pa.Table:
    def guard(column: Any) -> Any:
        if column.type not in (pa.string(), pa.large_string()):
            return column
        risky = pc.and_not(pc.match_substring_regex(column, FORMULA), pc.match_substring_regex(column, NUMBER))
        return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)

    return pa.table(list(map(guard, table.columns)), names=table.column_names)


def _write(tables: Iterator[pa.Table], path: Path, suffix: str) -> None:
    if suffix == ".jsonl":
        with path.open("w") as file:
            file.writelines(map(_json_lines, tables))
        return
    first = next(tables)
    is_csv = suffix == ".csv"
    with (
        CSVWriter(str(path), first.schema)
        if is_csv
        else pq.ParquetWriter(path, first.schema, compression="zstd") as writer
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(_guarded(table) if is_csv else table)


def check_destination(out: str | os.PathLike[str], formats: tuple[str, ...]) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in formats or "://" in os.fspath(out) or path.is_dir():
        raise InputError(f"--out must be a local file ending in {', '.join(formats)}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write in {path.parent}: {error.strerror}. Choose another --out.") from None
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another --out.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_export(scored: Scored, path: Path) -> None:
    if not scored.run.ledger.partitions:
        raise InputError(f"{scored.run.name} has no samples yet. `matheval run` resumes it.")
    with writing(path) as draft:
        _write(_tables(scored), draft, path.suffix.lower())
