"""One row for each sample, with its verdicts, written a block at a time."""

import csv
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

from matheval_ray.errors import InputError
from matheval_ray.records import Status
from matheval_ray.reporting.tables import spreadsheet_safe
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


def _write(tables: Iterator[pa.Table], path: Path, suffix: str) -> None:
    if suffix == ".parquet":
        first = next(tables)
        with pq.ParquetWriter(path, first.schema, compression="zstd") as parquet:
            parquet.write_table(first)
            for table in tables:
                parquet.write_table(table)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        sheet = csv.writer(file)
        for number, table in enumerate(tables):
            rows: Any = zip(*table.to_pydict().values(), strict=True)
            names = table.column_names
            if suffix == ".jsonl":
                file.writelines(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows)
            else:
                sheet.writerows([names] * (number == 0))
                sheet.writerows(
                    [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
                )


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
