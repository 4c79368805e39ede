"""A run's verdicts under one parser, and their cache.

A stored verdict counts only for the key and text it was given for.
"""

import json
import logging
import uuid
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from matheval_ray.errors import DamagedError, StorageError
from matheval_ray.grading.parsers import Parser, library_versions
from matheval_ray.records import Status, digest
from matheval_ray.stats.evidence import Flags
from matheval_ray.store.partitions import read_parquet, to_parquet
from matheval_ray.store.run import Run

log = logging.getLogger(__name__)

NONE = -1
"""No verdict yet, no answer, or no vote."""

Cells = tuple[NDArray[Any], NDArray[Any]]


class Verdicts:
    """Arrays of problems by sample index. `answer` (as extracted) and `vote` (its normal form) index `texts`."""

    def __init__(self, run: Run, parser: Parser, subject: str = "final") -> None:
        self.run, self.parser = run, parser
        tolerances = [problem.tolerance for problem in run.problems]
        self.path = f"verdicts/{parser.revision}-{subject}" + (f"-{digest(tolerances)}" if any(tolerances) else "")
        shape = run.ledger.done.shape
        self.strict, self.soft = np.full(shape, NONE, np.int8), np.full(shape, NONE, np.int8)
        self.answer, self.vote = np.full(shape, NONE, np.int32), np.full(shape, NONE, np.int32)
        self.texts: list[str] = []
        self._codes: dict[str | None, int] = {None: NONE}
        for name in run.folder.files(self.path):
            if name.endswith(".parquet"):
                with suppress(DamagedError):  # its samples are graded again
                    self._add(read_parquet(run.folder, f"{self.path}/{name}", lambda file: file.read()))

    def code(self, text: str | None) -> int:
        if text is not None and text not in self._codes:
            self._codes[text] = len(self.texts)
            self.texts.append(text)
        return self._codes[text]

    def text(self, code: int) -> str | None:
        return None if code == NONE else self.texts[code]

    def statuses(self, mode: str) -> NDArray[np.int8]:
        return self.strict if mode == "strict" else self.soft

    def correct(self, mode: str = "strict") -> Flags:
        return np.asarray(self.statuses(mode) == Status.correct.value)

    def _add(self, table: pa.Table) -> None:
        rows, columns, hashes, strict, soft = (column.to_numpy() for column in table.columns[:5])
        width = self.run.ledger.target
        cells = rows, np.minimum(columns, width - 1)
        keep = (columns < width) & self.run.ledger.done[cells] & (self.run.index.text_hash[cells] == hashes)
        keep &= self.soft[cells] == NONE
        cells = rows[keep], columns[keep]
        self.strict[cells], self.soft[cells] = strict[keep], soft[keep]
        for name, matrix in (("answer", self.answer), ("vote", self.vote)):
            encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
            codes = np.array([self.code(text) for text in encoded.dictionary.to_pylist()], np.int32)
            matrix[cells] = codes[encoded.indices.to_numpy()[keep]]

    def save(self, cells: Cells) -> None:
        texts = pa.array(self.texts, pa.string())
        columns = {
            "problem_idx": cells[0].astype(np.int32),
            "sample_idx": cells[1].astype(np.int32),
            "text_hash": self.run.index.text_hash[cells],
            "strict": self.strict[cells],
            "soft": self.soft[cells],
        }
        for name, matrix in (("answer", self.answer), ("vote", self.vote)):
            columns[name] = texts.take(pa.array(matrix[cells], mask=matrix[cells] == NONE))
        about = {
            "parser": self.parser.id,
            "revision": self.parser.revision,
            "libraries": json.dumps(library_versions()),
        }
        try:
            self.run.folder.write(
                f"{self.path}/{uuid.uuid4().hex}.parquet", to_parquet(pa.table(columns, metadata=about))
            )
        except StorageError as error:
            log.warning("The verdicts were not stored, so the next command will grade again. %s", error)
