"""From a dataset's config entry to its problems."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matheval_ray.boxes import PROSE, gold_in
from matheval_ray.config import Dataset
from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.benchmarks import resolve
from matheval_ray.inputs.tables import Row, column_name, file_stem, read_rows
from matheval_ray.records import Problem

MAX_PROBLEMS = 1_000_000
MAX_LABEL_CHARS = 100
"""Other columns are kept for `--by` if they are short enough to be labels."""

ID = ("id", "unique_id", "problem_id", "question_id", "uid", "problem_idx", "idx")
PROBLEM = ("problem", "question")
ANSWER = ("answer", "final_answer", "gold_answer", "gold", "ground_truth", "expected_answer", "target")
SOLUTION = ("solution",)
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = re.compile(rf"\d\d?[-.] ?{_MONTH}|{_MONTH}-\d\d")
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")
_LOST_BACKSLASH = re.compile(r"[\0-\x08\f\x1b]|\t(?:ext|imes|heta|an|frac)|\right\b")


class Entry(NamedTuple):
    place: str
    problem: Problem
    solution: str


def _column(row: Row, chosen: str | None, usual: Sequence[str]) -> str | None:
    if chosen and column_name(chosen) not in row.cells:
        raise InputError(f"{row.place} has no column '{chosen}'. It has: {listed(row.cells, 20)}.")
    return column_name(chosen) if chosen else row.first(*usual)


def _check_answer(row: Row, name: str, chosen: bool) -> None:
    if _LOST_BACKSLASH.search(row.text(name)):
        raise InputError(f"{row.place}: '{name}' holds a control character. In JSON, write \\\\frac for \\frac.")
    if _DATE.fullmatch(written := row.text(name).strip()):
        raise InputError(
            f"{row.place}: the answer '{written}' looks like a date that a spreadsheet made of a fraction. "
            "Retype it as text."
        )
    if row.separator == ";" and _DECIMAL_COMMA.fullmatch(written):
        raise InputError(
            f"{row.place}: '{written}' could be a decimal or a list. Write a point, or a space after the comma."
        )
    golds = {other: gold_in(text) or text for other in ANSWER if not chosen and (text := row.text(other).strip())}
    if len(set(golds.values())) > 1:
        raise InputError(
            f"{row.place}: {listed(golds)} could each be the gold, and differ. "
            "Rename one, or set dataset.columns.answer."
        )


def read_entry(row: Row, dataset: str, number: int, spec: Dataset, need_gold: bool = True) -> Entry:
    """One row's problem. Without an id column, the id is `number`."""
    columns = spec.columns
    id_, text = _column(row, columns.id, ID), _column(row, columns.problem, PROBLEM)
    solution = _column(row, columns.solution, SOLUTION)
    answer = _column(row, columns.answer, ANSWER) or solution
    for role, name in (("problem", text), ("answer", answer)):
        if name is None:
            raise InputError(
                f"{row.place} has no '{role}' column; it has {listed(row.cells, 20)}. "
                f"Rename one, or set dataset.columns.{role}."
            )
    for name in filter(None, (id_, text, answer)):
        if not row.text(name).strip():
            raise InputError(f"{row.place}: '{name}' is blank. Fill it in or remove the row.")
    _check_answer(row, str(answer), bool(columns.answer))
    written = row.text(answer).strip()
    gold = gold_in(written)
    if need_gold and (gold == "" or (gold is None and answer == solution and PROSE.search(written))):
        raise InputError(f"{row.place}: '{answer}' marks no answer with \\boxed{{}} or ####. Add an 'answer' column.")
    labels = {
        name: label
        for name, value in row.cells.items()
        if name not in (id_, text, answer, solution) and not isinstance(value, dict | list)
        if 0 < len(label := row.text(name).strip()) <= MAX_LABEL_CHARS
    }
    problem_id = row.text(id_).strip() if id_ else str(number)
    statement = row.text(text).replace("\r\n", "\n")
    problem = Problem(dataset, problem_id, statement, gold or written, spec.tolerance, labels)
    return Entry(row.place, problem, row.text(solution) or written)


def _unique(entries: Iterable[Entry]) -> Iterator[Entry]:
    places: dict[str, str] = {}
    for entry in entries:
        first = places.setdefault(entry.problem.id, entry.place)
        if first != entry.place:
            raise InputError(f"{entry.place}: the id '{entry.problem.id}' is also at {first}. Ids must be unique.")
        if len(places) > MAX_PROBLEMS:
            raise InputError(f"{entry.place}: over {MAX_PROBLEMS:,} problems. Set dataset.limit or split the file.")
        yield entry


def load_dataset(spec: Dataset, need_gold: bool = True) -> list[Entry]:
    spec = resolve(spec)
    if spec.path:
        paths = [Path(spec.path).expanduser()]
    else:
        from matheval_ray.inputs.hub import download_split

        paths = download_split(spec)
    name = spec.name or (spec.hub.rsplit("/", 1)[-1] if spec.hub else file_stem(paths[0]))
    landmarks = [column_name(spec.columns.problem)] if spec.columns.problem else PROBLEM
    rows = itertools.islice(itertools.chain.from_iterable(read_rows(path, landmarks) for path in paths), spec.limit)
    entries = list(_unique(read_entry(row, name, n, spec, need_gold) for n, row in enumerate(rows)))
    if not entries:
        raise InputError(f"{paths[0]} holds no problems. Add rows with a problem and an answer.")
    return entries


def load_datasets(specs: Sequence[Dataset]) -> list[Entry]:
    datasets = [load_dataset(spec) for spec in specs]
    names = [entries[0].problem.dataset for entries in datasets]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two datasets are called '{repeated[0]}'. Give each its own 'name'.")
    return list(itertools.chain.from_iterable(datasets))
