"""Telling which kind each import source is."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from matheval_ray.errors import InputError
from matheval_ray.inputs.foreign import math_eval, opencompass, plain
from matheval_ray.inputs.foreign.found import Facts, Found
from matheval_ray.inputs.tables import FORMATS, file_format


def read_sources(sources: Sequence[Path], facts: Facts) -> Iterator[Found]:
    runs, predictions, tables = [], [], []
    for source in sources:
        if not source.exists():
            raise InputError(f"There is no file or folder {source}.")
        if source.is_dir() and (folders := math_eval.run_folders(source)):
            runs += folders
        elif source.is_dir() and (
            files := [f for f in sorted(source.rglob("*.json")) if opencompass.is_predictions(f)]
        ):
            predictions += [file for file in files if file.parent.parent.name != "results"]
        elif source.is_dir():
            tables += [file for file in sorted(source.iterdir()) if file_format(file) in FORMATS]
        else:
            (predictions if opencompass.is_predictions(source) else tables).append(source)
    if len({table.resolve() for table in tables}) < len(tables):
        raise InputError("A file is given twice, so its samples would count twice. Give each once.")
    if runs:
        yield from math_eval.read_runs(runs, facts)
    if predictions:
        yield from opencompass.read_predictions(predictions, facts)
    for table in tables:
        yield from plain.read_table(table, facts)
