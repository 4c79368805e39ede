"""The Parquet files of a run: samples, and the checkpoints of unfinished ones."""

import hashlib
import uuid
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from matheval_ray.errors import DamagedError
from matheval_ray.records import Key, Sample
from matheval_ray.store.folder import Folder
from matheval_ray.store.ledger import Partition

T = TypeVar("T")

ROW_GROUP_BYTES = 8 << 20
"""Readers hold one row group at a time, so their memory doesn't grow with the text."""

SAMPLES = pa.schema(
    {
        "dataset": pa.string(),
        "problem_id": pa.string(),
        "problem_idx": pa.int32(),
        "sample_idx": pa.int32(),
        "reasoning": pa.large_string(),
        "final": pa.large_string(),
        "finish_reason": pa.string(),
        "stop_string": pa.string(),
        "seed": pa.int64(),
        "prompt_tokens": pa.int32(),
        "output_tokens": pa.int32(),
        "resumes": pa.int32(),
        "steps": pa.large_string(),
        "engine": pa.string(),
        "text_hash": pa.int64(),
    }
)
CHECKPOINTS = pa.schema(
    {"problem_idx": pa.int32(), "sample_idx": pa.int32(), "resumes": pa.int32(), "tokens": pa.list_(pa.int32())}
)


class Checkpoint(NamedTuple):
    resumes: int
    tokens: Sequence[int]


def text_hash(sample: Sample) -> int:
    """Stands for all the text that grading reads."""
    text = sample.final + (sample.steps or "")
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], signed=True)


def new_name(lease: str) -> str:
    return f"{lease}-{uuid.uuid4().hex[:12]}.parquet"


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    rows = max(1, ROW_GROUP_BYTES * len(table) // max(1, table.nbytes))
    short = [field.name for field in table.schema if field.type != pa.large_string()]
    pq.write_table(
        table, sink, rows, compression="zstd", use_dictionary=short, write_statistics=short, write_page_checksum=True
    )
    return bytes(sink.getvalue().to_pybytes())


def sample_table(samples: Sequence[Sample]) -> pa.Table:
    return pa.table([*map(list, zip(*samples, strict=True)), [text_hash(s) for s in samples]], schema=SAMPLES)


def write_partition(folder: Folder, lease: str, table: pa.Table) -> Partition:
    name, data = new_name(lease), to_parquet(table)
    folder.write(f"samples/{name}", data)
    return Partition(name, len(data), zlib.crc32(data), len(table), pc.sum(table["output_tokens"]).as_py() or 0)


def read_parquet(folder: Folder, path: str, action: Callable[[pq.ParquetFile], T]) -> T:
    """Run `action` on a file, checking each page that it reads."""

    def checked(file: pa.NativeFile) -> T:
        try:
            return action(pq.ParquetFile(file, page_checksum_verification=True))
        except (OSError, pa.ArrowInvalid) as error:
            file.read_at(file.size(), 0)  # raises if it is storage that fails, and not the content
            raise DamagedError(f"{folder / path} is damaged: {str(error).splitlines()[0]}") from None

    try:
        return folder.use(path, checked)
    except FileNotFoundError:
        raise DamagedError(f"{folder / path} is missing") from None


def read_verified(folder: Folder, partition: Partition) -> bytes | None:
    """The partition's bytes, or None if they aren't the ones that were logged."""
    try:
        data = folder.read(f"samples/{partition.name}")
    except FileNotFoundError:
        return None
    return data if len(data) == partition.size and zlib.crc32(data) == partition.crc32 else None


def write_checkpoints(folder: Folder, lease: str, checkpoints: Mapping[Key, Checkpoint]) -> str:
    rows = [(*key, resumes, np.asarray(tokens, np.int32)) for key, (resumes, tokens) in checkpoints.items()]
    name = new_name(lease)
    folder.write(f"checkpoints/{name}", to_parquet(pa.table([*map(list, zip(*rows, strict=True))], schema=CHECKPOINTS)))
    return name


def read_checkpoints(folder: Folder, name: str) -> dict[Key, Checkpoint]:
    """Empty if the file is damaged: its samples then start from their first token."""
    try:
        table = read_parquet(folder, f"checkpoints/{name}", lambda file: file.read())
    except DamagedError:
        return {}
    return {
        (problem.as_py(), index.as_py()): Checkpoint(resumes.as_py(), tokens.values.to_numpy())
        for problem, index, resumes, tokens in zip(*table.columns, strict=True)
    }
