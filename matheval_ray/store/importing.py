"""Making a run from other tools' samples. The run exists only once its manifest is written, which is last."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.foreign.found import Facts, Found
from matheval_ray.records import MAX_DEPTH, Key, Problem, Sample, StopRule
from matheval_ray.store.folder import Folder
from matheval_ray.store.journal import Journal, last_epoch
from matheval_ray.store.lease import Lease
from matheval_ray.store.ledger import Ledger, Partition
from matheval_ray.store.manifest import Manifest, check_size, write_manifest, write_problems
from matheval_ray.store.partitions import sample_table, write_partition

log = logging.getLogger(__name__)

PARTITION_CHARS = 64 << 20
PARTITION_ROWS = 100_000


class _Intake:
    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.problems: list[Problem] = []
        self.places: list[str] = []
        self.texts: list[dict[int, int]] = []
        """For each problem, a hash of each index's text."""
        self.correct: list[Key] = []
        self.partitions: list[Partition] = []
        self.rule: StopRule | None = None
        self.depth = 0
        self._rows: dict[tuple[str, str], int] = {}
        self._batch: list[Sample] = []
        self._chars = 0

    def _row(self, found: Found) -> int:
        problem = found.problem
        row = self._rows.setdefault((problem.dataset, problem.id), len(self.problems))
        if row == len(self.problems):
            self.problems.append(problem)
            self.places.append(found.place)
            self.texts.append({})
        elif (problem.text, problem.answer) != (self.problems[row].text, self.problems[row].answer):
            raise InputError(
                f"{found.place}: '{problem.id}' has another problem or answer at {self.places[row]}. "
                "Make the ids unique."
            )
        return row

    def add(self, found: Found) -> None:
        row, problem = self._row(found), found.problem
        texts = self.texts[row]
        index = len(texts) if found.sample_idx is None else found.sample_idx
        if index >= MAX_DEPTH:
            raise InputError(
                f"{found.place}: sample index {index} is beyond {MAX_DEPTH:,}. Number each problem's samples from 0."
            )
        sample = Sample(problem.dataset, problem.id, row, index, **found.fields)
        if index in texts:
            if found.sample_idx is not None and texts[index] == hash((sample.reasoning, sample.final)):
                return
            raise InputError(
                f"{found.place}: sample {index} of '{problem.id}' was already given, with another response. Remove one."
            )
        texts[index] = hash((sample.reasoning, sample.final))
        self.rule, self.depth = self.rule or found.rule, max(self.depth, index + 1, found.cap)
        check_size(len(self.problems), self.depth, found.place)
        self.correct += [(row, index)] * found.counts_toward_stop
        self._batch.append(sample)
        self._chars += len(sample.reasoning) + len(sample.final)
        if self._chars >= PARTITION_CHARS or len(self._batch) >= PARTITION_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._batch:
            self.partitions.append(write_partition(self.lease.folder, self.lease.name, sample_table(self._batch)))
            self._batch, self._chars = [], 0

    def ledger(self) -> Ledger:
        ledger = Ledger.empty(len(self.problems), self.depth)
        ledger.rule, ledger.partitions = self.rule, {partition.name: partition for partition in self.partitions}
        for row, texts in enumerate(self.texts):
            ledger.done[row, list(texts)] = True
        for key in self.correct:
            ledger.correct[key] = True
        return ledger


def import_run(
    folder: Folder,
    samples: Iterable[Found],
    facts: Facts,
    tolerance: float,
    check: Callable[[Sequence[Problem], Sequence[str]], None],
) -> Ledger:
    """`check` sees the problems, with their places, before the run is made."""

    def refuse_if_taken() -> None:
        if folder.exists("run.json"):
            raise InputError(f"{folder} already holds a run. Choose another --out.")

    refuse_if_taken()
    lease = Lease(folder, last_epoch(folder))
    intake = _Intake(lease)
    try:
        refuse_if_taken()
        for found in samples:
            intake.add(found)
        intake.flush()
        if not intake.problems:
            raise InputError("The sources hold no samples. See `matheval import --help` for the formats.")
        check(intake.problems, intake.places)
        ledger = intake.ledger()
        if not ledger.done[:, 0].any():
            raise InputError(
                "No problem has a sample with index 0. Number sample_idx from 0, or leave that column out."
            )
        journal = Journal(lease, ledger)
        write_problems(
            folder, [replace(problem, tolerance=tolerance or problem.tolerance) for problem in intake.problems]
        )
        journal.snapshot()
        journal.sweep()
    except BaseException:
        lease.release("failed")
        folder.delete([lease.path, *(f"samples/{partition.name}" for partition in intake.partitions)])
        raise
    facts.pop("stop_rule", None)
    write_manifest(folder, Manifest(facts.pop("model.name", folder.name), dict(facts), None))
    lease.release("complete")
    if not ledger.rule and len(gaps := np.flatnonzero(ledger.done.sum(axis=1) > ledger.prefixes())):
        log.warning(
            "Samples after a gap in the indices won't be scored, in the problems %s",
            listed(intake.problems[n].id for n in gaps),
        )
    return ledger
