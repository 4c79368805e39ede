"""Telling which kind each import source is."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.foreign import math_eval, opencompass, plain
from matheval_ray.inputs.foreign.found import Facts, Found
from matheval_ray.inputs.tables import FORMATS, file_format, file_stem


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
    if len({(table.resolve().parent, file_stem(table)) for table in tables}) < len(tables):
        raise InputError("A file is given twice, or in two formats, so its samples would count twice. Give it once.")
    try:
        if runs:
            yield from math_eval.read_runs(runs, facts)
        if predictions:
            yield from opencompass.read_predictions(predictions, facts)
        for table in tables:
            yield from plain.read_table(table, facts)
    except (ValueError, LookupError, TypeError, AttributeError) as error:  # a field of a shape its tool never writes
        raise InputError(
            f"{listed(sources)} is not as its tool writes it ({error!r}). Import an unedited copy."
        ) from None
