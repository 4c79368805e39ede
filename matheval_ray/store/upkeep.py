"""Under the lease: finding damaged partitions, and merging small ones into few large files."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from matheval_ray.errors import DamagedError
from matheval_ray.store.folder import Folder, in_threads
from matheval_ray.store.journal import Journal
from matheval_ray.store.ledger import Commit, Partition
from matheval_ray.store.partitions import (
    read_checkpoints,
    read_parquet,
    read_verified,
    write_checkpoints,
    write_partition,
)

log = logging.getLogger(__name__)

TARGET_BYTES = 32 << 20
TARGET_TOKENS = 64 << 20
"""Repetitive text compresses so well that its size on storage says little about its size in memory."""

_THIS_PROCESS = uuid.uuid4().int

Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Maps a function over items, here or on a cluster, in any order. An item that fails elsewhere is redone here."""


def _groups(partitions: Iterable[Partition]) -> Iterator[list[Partition]]:
    group: list[Partition] = []
    filled = 0.0
    for partition in partitions:
        share = max(partition.size / TARGET_BYTES, partition.tokens / TARGET_TOKENS)
        if share > 0.25:
            yield [partition]
            continue
        group.append(partition)
        filled += share
        if filled >= 1:
            yield group
            group, filled = [], 0.0
    if group:
        yield group


def _merge(folder: Folder, lease: str, driver: int, group: list[Partition]) -> Commit | list[str]:
    """The record of the merge, or the names of the damaged members. Only the driver may call a file damaged."""
    contents = in_threads(partial(read_verified, folder), group)
    damaged = [partition.name for partition, data in zip(group, contents, strict=True) if data is None]
    if damaged and driver != _THIS_PROCESS:
        raise DamagedError(f"{damaged[0]} cannot be read from this node")
    if damaged or len(group) == 1:
        return damaged
    table = pa.concat_tables(pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False) for data in contents)
    table = table.sort_by([("problem_idx", "ascending"), ("sample_idx", "ascending")])
    return Commit(write_partition(folder, lease, table), replaces=[partition.name for partition in group])


def set_aside(journal: Journal, names: Sequence[str]) -> None:
    """Move partitions to `damaged/` and forget their samples, so that they are generated again."""
    folder, ledger = journal.folder, journal.ledger
    for name in names:
        log.warning(
            "%s is damaged or missing. Setting it aside and regenerating its samples.", folder / f"samples/{name}"
        )
        with suppress(FileNotFoundError):
            folder.write(f"damaged/{name}", folder.read(f"samples/{name}"))
        del ledger.partitions[name]

    def keys(name: str) -> Any:
        table = read_parquet(folder, f"samples/{name}", lambda file: file.read(["problem_idx", "sample_idx"]))
        return tuple(column.to_numpy() for column in table.columns)

    ledger.done = np.zeros_like(ledger.done)
    for cells in in_threads(keys, ledger.partitions):
        ledger.done[cells] = True
    ledger.correct &= ledger.done
    journal.snapshot()


def tidy(journal: Journal, spread: Spread) -> bool:
    """Check every partition and merge the small ones. False if some were damaged, and samples are now missing."""
    ledger, damaged = journal.ledger, []
    groups = list(_groups(ledger.partitions.values()))
    for result in spread(partial(_merge, journal.folder, journal.lease.name, _THIS_PROCESS), groups):
        if isinstance(result, Commit):
            journal.append([result])
        else:
            damaged += result
    if damaged:
        set_aside(journal, damaged)
    elif len(files := set(ledger.checkpoints.values())) > 1:
        kept = {
            key: checkpoint
            for name in files
            for key, checkpoint in read_checkpoints(journal.folder, name).items()
            if ledger.checkpoints.get(key) == name
        }
        if kept:
            journal.append([Commit(checkpoints={write_checkpoints(journal.folder, journal.lease.name, kept): [*kept]})])
    journal.snapshot()
    journal.sweep()
    return not damaged
