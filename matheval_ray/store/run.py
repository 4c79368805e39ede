"""A reader's view of a run: where each sample is, and what is known of it without reading its text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from matheval_ray.errors import DamagedError, InputError
from matheval_ray.records import Key, Sample
from matheval_ray.store.folder import IO_THREADS, Folder, in_threads
from matheval_ray.store.journal import read_ledger
from matheval_ray.store.ledger import Ledger
from matheval_ray.store.manifest import read_manifest, read_problems
from matheval_ray.store.partitions import read_parquet

T = TypeVar("T")


class Block(NamedTuple):
    """One row group of one partition: the unit in which text is read."""

    partition: str
    row_group: int

    def read(self, folder: Folder, columns: Sequence[str] | None = None) -> pa.Table:
        return read_parquet(folder, f"samples/{self.partition}", lambda f: f.read_row_group(self.row_group, columns))


class Index:
    """Arrays of problems by sample index. `block` is -1 where there is no sample, `tokens` where it is unknown."""

    def __init__(self, folder: Folder, ledger: Ledger) -> None:
        shape = ledger.done.shape
        self.blocks: list[Block] = []
        self.block = np.full(shape, -1, np.int32)
        self.row = np.zeros(shape, np.int32)
        self.text_hash = np.zeros(shape, np.int64)
        self.tokens = np.full(shape, -1, np.int32)
        self.truncated = np.zeros(shape, bool)
        self.finish_is_known = False
        names, step = list(ledger.partitions), 4 * IO_THREADS
        for start in range(0, len(names), step):
            batch = names[start : start + step]
            for name, (sizes, table) in zip(batch, in_threads(partial(self._read, folder), batch), strict=True):
                self._add(name, sizes, table)

    @staticmethod
    def _read(folder: Folder, name: str) -> tuple[list[int], pa.Table]:
        def narrow(file: pq.ParquetFile) -> tuple[list[int], pa.Table]:
            sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
            return sizes, file.read(["problem_idx", "sample_idx", "text_hash", "output_tokens", "finish_reason"])

        return read_parquet(folder, f"samples/{name}", narrow)

    def _add(self, name: str, sizes: list[int], table: pa.Table) -> None:
        cells = table["problem_idx"].to_numpy(), table["sample_idx"].to_numpy()
        self.block[cells] = len(self.blocks) + np.repeat(np.arange(len(sizes)), sizes)
        self.row[cells] = np.concatenate([np.arange(size) for size in sizes])
        self.text_hash[cells] = table["text_hash"].to_numpy()
        self.tokens[cells] = table["output_tokens"].fill_null(-1).to_numpy()
        self.truncated[cells] = pc.equal(table["finish_reason"], "length").to_numpy()
        self.finish_is_known |= bool(pc.any(pc.not_equal(table["finish_reason"], "unknown")).as_py())
        self.blocks += [Block(name, number) for number in range(len(sizes))]


class Run:
    def __init__(self, folder: Folder, ledger: Ledger | None = None) -> None:
        manifest, ledger = read_manifest(folder), ledger or read_ledger(folder)
        if not manifest or not ledger:
            raise InputError(f"{folder} has no samples yet. `matheval run` starts or resumes it.")
        self.folder, self.name, self.manifest, self.ledger = folder, folder.name, manifest, ledger
        self.problems = read_problems(folder)

    @cached_property
    def datasets(self) -> dict[str, NDArray[np.int64]]:
        """The positions of each dataset's problems."""
        rows = defaultdict(list)
        for position, problem in enumerate(self.problems):
            rows[problem.dataset].append(position)
        return {name: np.array(positions) for name, positions in rows.items()}

    @cached_property
    def index(self) -> Index:
        return Index(self.folder, self.ledger)

    def samples(self, keys: Iterable[Key]) -> dict[Key, Sample]:
        """Whole samples, text and all."""
        wanted = defaultdict(list)
        for key in keys:
            wanted[self.index.block[key]].append(self.index.row[key])

        def read(block: int) -> Any:
            return self.index.blocks[block].read(self.folder, Sample._fields).take(wanted[block]).to_pylist()

        rows = (Sample(**row) for rows in in_threads(read, wanted) for row in rows)
        return {(sample.problem_idx, sample.sample_idx): sample for sample in rows}


def reading(folders: Sequence[Folder], action: Callable[..., T]) -> T:
    """Call `action` with each folder's `Run`, and start again if a compaction moves files under it."""
    while True:
        runs = [Run(folder) for folder in folders]
        try:
            return action(*runs)
        except DamagedError as error:
            if all(run.ledger.partitions.keys() <= Run(run.folder).ledger.partitions.keys() for run in runs):
                remedy = "`matheval run` with the run's config regenerates it; an imported run must be imported again."
                raise DamagedError(f"{error}. {remedy}") from None
