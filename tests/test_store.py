import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import matheval_ray as me
from matheval_ray.errors import StorageError
from matheval_ray.records import Sample
from matheval_ray.scoring.spread import in_this_process
from matheval_ray.store import folder as folder_module
from matheval_ray.store import journal as journal_module
from matheval_ray.store import lease as lease_module
from matheval_ray.store import upkeep
from matheval_ray.store.folder import Folder
from matheval_ray.store.journal import Journal, last_epoch, read_ledger
from matheval_ray.store.lease import Lease, LeaseLostError
from matheval_ray.store.ledger import Commit, Ledger
from matheval_ray.store.partitions import sample_table, write_partition
from matheval_ray.store.run import reading
from matheval_ray.store.upkeep import tidy
from tests.cluster import s3_bucket
from tests.support import CHECKOUT, write_jsonl


@pytest.fixture(scope="module")
def bucket():
    with s3_bucket() as (uri, _):
        yield uri


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return Folder(
        tmp_path / "run" if request.param == "local" else f"{request.getfixturevalue('bucket')}/{tmp_path.name}"
    )


@pytest.fixture(autouse=True)
def _quick_leases(monkeypatch):
    for name, seconds in {"SILENCE_SECONDS": 1.5, "HEARTBEAT_SECONDS": 0.05, "POLL_SECONDS": 0.05}.items():
        monkeypatch.setattr(lease_module, name, seconds)


def opened(folder):
    journal = Journal(Lease(folder, last_epoch(folder)), read_ledger(folder) or Ledger.empty(1, 100))
    journal.snapshot()
    return journal


def commit(journal, index):
    table = sample_table([Sample("d", "p", 0, index, "", f"\\boxed{{{index}}}")])
    journal.append([Commit(write_partition(journal.folder, journal.lease.name, table), [(0, index)])])


def freeze(lease):
    lease._released.set()
    lease._thread.join()


def test_of_simultaneous_drivers_exactly_one_wins(folder):
    with ThreadPoolExecutor() as threads:
        claims = [threads.submit(Lease, folder) for _ in range(3)]
    (winner,) = [claim.result() for claim in claims if not claim.exception()]
    assert all(isinstance(claim.exception(), me.InputError | None) for claim in claims)
    winner.check()
    winner.release("stopped")


def test_a_driver_that_wakes_after_a_takeover_can_neither_add_nor_delete(folder):
    old = opened(folder)
    for index in (0, 1):
        commit(old, index)
    freeze(old.lease)
    new = opened(folder)
    commit(old, 2)
    with pytest.raises(LeaseLostError):
        tidy(old, in_this_process)
    assert read_ledger(folder).done.sum() == 2
    assert tidy(new, in_this_process)
    assert [partition.rows for partition in read_ledger(folder).partitions.values()] == [2]
    assert len(folder.files("samples")) == 1
    new.lease.release("stopped")


def test_snapshots_bound_the_log_and_a_gap_in_it_is_damage(folder, monkeypatch):
    monkeypatch.setattr(journal_module, "SNAPSHOT_EVERY", 4)
    journal = opened(folder)
    for index in range(10):
        commit(journal, index)
    journal.lease.release("stopped")
    assert (len(folder.files("log")), read_ledger(folder).prefixes()[0]) == (3, 10)
    folder.delete([f"log/{sorted(folder.files('log'))[1]}"])
    with pytest.raises(me.MathevalError, match="is damaged"):
        read_ledger(folder)


def test_a_reader_that_misses_a_compacted_file_reloads_the_log(folder, monkeypatch):
    monkeypatch.setattr("matheval_ray.store.importing.PARTITION_ROWS", 1)
    me.import_(write_jsonl("a.jsonl", [{"id": 1, "answer": 1, "response": ["a", "b", "c"]}]), out=str(folder))
    seen = []

    def action(run):
        if not seen:
            journal = opened(folder)
            tidy(journal, in_this_process)
            journal.lease.release("complete")
        seen.append(len(run.ledger.partitions))
        return run.samples([(0, 2)])[0, 2].final

    assert (reading([folder], action), seen) == ("c", [3, 1])


def test_passing_errors_are_retried_and_a_full_disk_leaves_no_partial_file(tmp_path, monkeypatch):
    faults, folder = [errno.ENOSPC, errno.EIO, errno.ESTALE], Folder(tmp_path / "f")

    def fsync(_):
        if faults:
            raise OSError(faults.pop(), "scripted")

    monkeypatch.setattr(folder_module, "RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(StorageError, match="is full"):
        folder.write("a", b"x")
    assert (folder.files(), faults) == ({}, [])


def test_format_1_still_opens_whole_and_a_newer_format_is_refused(tmp_path):
    run = shutil.copytree(CHECKOUT / "tests/fixtures/format-1", tmp_path / "old")
    status, toy = me.status(run), me.score(run, parser="math-v5-dual")["datasets"]["toy"]
    stored = json.loads((CHECKOUT / "tests/fixtures/format-1.json").read_text())
    assert {name: status[name] for name in stored["status"]} == stored["status"]
    assert toy["strict"]["status_counts"] == stored["status_counts"]
    assert len(read_ledger(Folder(run)).checkpoints) == stored["checkpoints"] > 0
    (run / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(me.InputError, match="newer matheval"):
        me.score(run)


def test_a_node_that_cannot_read_a_partition_does_not_condemn_it(tmp_path):
    journal = opened(Folder(tmp_path / "run"))
    commit(journal, 0)
    journal.lease.release("stopped")
    with pytest.raises(me.MathevalError, match="from this node"):
        upkeep._merge(Folder(tmp_path / "unmounted"), "lease", 0, list(journal.ledger.partitions.values()))
