"""The commit log: numbered, immutable files named `<lease>-<number>`.

Every driver opens its line of the log with a snapshot of what it found. Readers take the last snapshot and the
entries after it in the same line, so anything that an earlier driver writes later is void.
"""

import json
import zipfile
from collections.abc import Iterable, Sequence

from matheval_ray.errors import DamagedError
from matheval_ray.store.folder import Folder, in_threads
from matheval_ray.store.lease import Lease
from matheval_ray.store.ledger import Commit, Ledger

SNAPSHOT_EVERY = 64
"""Entries. With `SNAPSHOT_KEYS` it bounds the tail that a reader replays."""
SNAPSHOT_KEYS = 100_000


def last_epoch(folder: Folder) -> int:
    return max((int(file[:6]) for file in folder.files("log") if file[:6].isdigit()), default=0)


def _replay(folder: Folder, files: list[str]) -> Ledger | None:
    snapshots = [file for file in files if file.endswith(".npz")]
    if not snapshots:
        if files:
            raise FileNotFoundError("its snapshot is missing")
        return None
    line, number = snapshots[-1].removesuffix(".npz").rsplit("-", 1)
    ledger = Ledger.from_bytes(folder.read(f"log/{snapshots[-1]}"))
    last = max(int(file.rsplit("-", 1)[1].split(".")[0]) for file in files if file.startswith(line))
    tail = [f"log/{line}-{n:08d}.json" for n in range(int(number) + 1, last + 1)]
    for entry in in_threads(folder.read, tail):
        for fields in json.loads(entry):
            ledger.apply(Commit.from_json(fields))
    return ledger


def read_ledger(folder: Folder) -> Ledger | None:
    """The run's state, or None before its first snapshot."""
    previous = None
    while True:
        files = sorted(file for file in folder.files("log") if file.endswith((".npz", ".json")))
        try:
            return _replay(folder, files)
        except (FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile) as error:
            if files == previous:  # otherwise a live driver has just replaced the snapshot
                raise DamagedError(
                    f"The log in {folder / 'log'} is damaged ({error}). Restore it from a copy."
                ) from None
            previous = files


class Journal:
    """The lease holder's pen.

    It deletes a file only after logging why, and then finding that it still holds the lease.
    """

    def __init__(self, lease: Lease, ledger: Ledger) -> None:
        self.lease, self.folder, self.ledger = lease, lease.folder, ledger
        self._number = self._entries = self._keys = 0

    def _write(self, suffix: str, data: bytes) -> str:
        name = f"{self.lease.name}-{self._number:08d}{suffix}"
        self.folder.write(f"log/{name}", data)
        self._number += 1
        return name

    def _delete(self, paths: Iterable[str]) -> None:
        if paths := list(paths):
            self.lease.check()
            self.folder.delete(paths)

    def snapshot(self) -> None:
        name = self._write(".npz", self.ledger.to_bytes())
        self._entries = self._keys = 0
        self._delete(f"log/{file}" for file in self.folder.files("log") if file < name)

    def append(self, commits: Sequence[Commit]) -> None:
        self._write(".json", json.dumps(commits, separators=(",", ":")).encode())
        superseded = [f"checkpoints/{name}" for commit in commits for name in self.ledger.apply(commit)]
        self._delete(superseded + [f"samples/{name}" for commit in commits for name in commit.replaces])
        self._entries += 1
        self._keys += sum(len(commit.keys) for commit in commits)
        if self._entries >= SNAPSHOT_EVERY or self._keys >= SNAPSHOT_KEYS:
            self.snapshot()

    def sweep(self) -> None:
        """Delete the files that the log doesn't name. Call it only while no replica is working on the run."""
        named = {"samples": set(self.ledger.partitions), "checkpoints": set(self.ledger.checkpoints.values())}
        self._delete(
            f"{kind}/{file}"
            for kind, keep in named.items()
            for file in self.folder.files(kind)
            if file not in keep and file[:6].isdigit()
        )
