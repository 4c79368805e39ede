"""The command as a process: signals, kill -9, and what it leaves behind."""

import os
import random
import signal
import time

import psutil
import pytest

import matheval_ray as me
from tests.scripted import read_meters
from tests.support import Experiment, start, wait_for


def gone(processes):
    return not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_commits_finished_samples_and_leaves_nothing_running(tmp_path, number):
    experiment = Experiment(tmp_path, depth=5000, token_seconds=0.02, max_num_seqs=8)
    driver = start("run", experiment.path, process_group=0)
    wait_for(lambda: sum(map(len, read_meters(experiment.desk).values())) > 200)
    family = psutil.Process(driver.pid).children(recursive=True)
    addresses = {c.laddr.ip for p in family if p.is_running() for c in p.net_connections() if c.status == "LISTEN"}
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert experiment.committed() == 0
    os.killpg(driver.pid, number)  # as a terminal or a scheduler does, which reaches Ray's daemons too
    out, errors = driver.communicate(timeout=30)
    assert (driver.returncode, out) == (130, "")
    assert "The same command continues it" in errors
    assert "Traceback" not in errors
    assert experiment.committed() > 40
    assert wait_for(lambda: gone(family), 20)


def test_kill_9_at_random_moments_ends_with_the_samples_of_an_uninterrupted_run(tmp_path):
    cluster = {"commit_seconds": 0.2, "max_replicas": 2, "band_size": 8}
    experiment = Experiment(tmp_path, depth=60, length=40, token_seconds=0.01, max_num_seqs=4, cluster=cluster)
    chance, committed = random.Random(0), 0
    for _ in range(3):
        driver = start("run", experiment.path)
        wait_for(lambda: experiment.committed() > committed)  # noqa: B023
        time.sleep(chance.random())
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
        driver.communicate()
        assert me.status()["state"] == "interrupted"
        committed = experiment.committed()
        assert wait_for(lambda: gone(family), 10)  # noqa: B023
    driver = start("run", experiment.path)
    assert "pass@k" in driver.communicate()[0]
    assert driver.returncode == 0
    experiment.assert_exact()
