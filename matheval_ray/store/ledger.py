"""What a run holds: the state that replaying its log gives. It has keys and counts, never text."""

import io
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matheval_ray.records import Key, StopRule


class Partition(NamedTuple):
    """An immutable Parquet file of samples."""

    name: str
    size: int
    crc32: int
    rows: int
    tokens: int


class Commit(NamedTuple):
    """One log record. Without `partition` it only moves checkpoints; with `replaces` it is a compaction."""

    partition: Partition | None = None
    keys: list[Key] = []  # noqa: RUF012 (never changed in place)
    correct: list[Key] = []  # noqa: RUF012
    checkpoints: dict[str, list[Key]] = {}  # noqa: RUF012
    replaces: list[str] = []  # noqa: RUF012

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Commit":
        return cls(fields[0] and Partition(*fields[0]), *fields[1:])


@dataclass
class Ledger:
    done: NDArray[np.bool_]
    """Problems by sample index. Its width is the depth that was asked for."""
    correct: NDArray[np.bool_]
    """The verdicts that `rule` went by. They fix where each problem stopped."""
    rule: StopRule | None = None
    partitions: dict[str, Partition] = field(default_factory=dict)
    checkpoints: dict[Key, str] = field(default_factory=dict)
    """The file that holds each unfinished sample's tokens."""

    def __post_init__(self) -> None:
        self._uses = Counter(self.checkpoints.values())

    @classmethod
    def empty(cls, problems: int, depth: int) -> "Ledger":
        return cls(np.zeros((problems, depth), bool), np.zeros((problems, depth), bool))

    @property
    def target(self) -> int:
        return int(self.done.shape[1])

    def resize(self, depth: int) -> None:
        padding = (0, 0), (0, max(0, depth - self.target))
        self.done, self.correct = np.pad(self.done[:, :depth], padding), np.pad(self.correct[:, :depth], padding)

    def apply(self, commit: Commit) -> list[str]:
        """Add a record, and return the checkpoint files that it supersedes."""
        for name in commit.replaces:
            del self.partitions[name]
        if commit.partition:
            self.partitions[commit.partition.name] = commit.partition
        for matrix, keys in ((self.done, commit.keys), (self.correct, commit.correct)):
            for problem, index in keys:
                matrix[problem, index] = True
        dropped = [self.checkpoints.pop((problem, index), None) for problem, index in commit.keys if self.checkpoints]
        for name, keys in commit.checkpoints.items():
            self._uses[name] += len(keys)
            for problem, index in keys:
                dropped.append(self.checkpoints.get((problem, index)))
                self.checkpoints[problem, index] = name
        superseded = []
        for name in filter(None, dropped):
            self._uses[name] -= 1
            if not self._uses[name]:
                del self._uses[name]
                superseded.append(name)
        return superseded

    def prefixes(self) -> NDArray[np.int64]:
        """For each problem, how many samples it has from index 0 without a gap."""
        return np.where(self.done.all(axis=1), self.target, self.done.argmin(axis=1))

    def stops(self) -> NDArray[np.int64]:
        """For each problem, the position T (from 1) at which it stopped, or 0."""
        if not self.rule:
            return np.zeros(len(self.done), np.int64)
        stops = stop_positions(self.correct, self.rule.correct)
        return np.where(stops <= self.prefixes(), stops, 0)

    def depths(self) -> NDArray[np.int64]:
        """`prefixes`, with a stopped problem counted as complete."""
        return np.where(self.stops() > 0, self.target, self.prefixes())

    def to_bytes(self) -> bytes:
        facts = {
            "target": self.target,
            "rule": self.rule,
            "partitions": list(self.partitions.values()),
            "checkpoints": [[*key, name] for key, name in self.checkpoints.items()],
        }
        buffer = io.BytesIO()
        np.savez(
            buffer,
            done=np.packbits(self.done, axis=1),
            correct=np.packbits(self.correct, axis=1),
            facts=np.frombuffer(json.dumps(facts).encode(), np.uint8),
        )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ledger":
        arrays = np.load(io.BytesIO(data))
        facts = json.loads(arrays["facts"].tobytes())
        done, correct = (
            np.unpackbits(arrays[n], axis=1, count=facts["target"]).view(bool) for n in ("done", "correct")
        )
        return cls(
            done,
            correct,
            facts["rule"] and StopRule(*facts["rule"]),
            {fields[0]: Partition(*fields) for fields in facts["partitions"]},
            {(problem, index): name for problem, index, name in facts["checkpoints"]},
        )


def stop_positions(correct: NDArray[np.bool_], r: int) -> NDArray[np.int64]:
    """For each row, the position (from 1) of its r-th true value, or 0 if it has fewer."""
    stops = np.zeros(len(correct), np.int64)
    for row in np.flatnonzero(np.count_nonzero(correct, axis=1) >= r):
        stops[row] = np.flatnonzero(correct[row])[r - 1] + 1
    return stops
