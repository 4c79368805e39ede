"""How crews share a cluster, with Ray's placement replaced by a table of nodes."""

import asyncio
import itertools
import time
from types import SimpleNamespace

import pytest

from matheval_ray.errors import MathevalError
from matheval_ray.inputs.configs import load_configs
from matheval_ray.sampling.active import ActiveRun
from matheval_ray.sampling.crew import Crew
from matheval_ray.sampling.driver import Driver
from matheval_ray.sampling.plan import make_plan
from matheval_ray.sampling.pool import Member, Pool
from tests.support import Experiment


class TablePool(Pool):
    def survey(self):
        self.nodes, self.draining = {f"n{n}": {"GPU": 2} for n in range(4)}, set()
        self.places = itertools.cycle(self.nodes)

    def request(self, gpus):
        return Member(next(self._numbers), None, None, self.avoided, node=next(self.places), ready_at=time.monotonic())


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A small run of one model, then a large run of another."""
    monkeypatch.setattr(asyncio, "create_task", lambda coroutine: coroutine.close())
    driver, pool = Driver(None, None), TablePool()
    for number, depth in enumerate((1, 1000)):
        path = Experiment(tmp_path, depth=depth, name=f"r{number}", max_num_seqs=4).path
        driver.runs[number] = ActiveRun(make_plan(load_configs(path, {})[0]))
        driver.crews.append(Crew({number: driver.runs[number]}, pool))

    def sizes():
        driver._resize()
        return [len(crew.staying) for crew in driver.crews]

    yield SimpleNamespace(driver=driver, pool=pool, sizes=sizes, first=driver.crews[0], second=driver.crews[1])
    for run in driver.runs.values():
        run.lease.release("stopped")


def test_the_next_model_takes_the_spare_gpus_and_keeps_them(job):
    assert job.sizes() == [1, 7]
    job.first.members.clear()
    assert job.sizes() == [1, 7]
    job.pool.shun(None)
    job.pool.shun("n0")
    assert job.sizes() == [1, 7]
    job.driver._asked = 3
    assert job.sizes() == [1, 2]


def test_one_bad_gpu_neither_fails_the_run_nor_stops_growth_for_good(job):
    job.sizes()
    for member in job.second.members:
        member.ready_at = None
    for _ in range(3):
        job.sizes()
        bad = job.second.members.pop()
        bad.ready_at = None
        job.second._start_failed(bad, MathevalError("ECC error"))
        job.second._depart(bad, None)
    assert (job.driver.runs[1].error, job.sizes()) == (None, [1, 6])
    job.second._failed_at -= 61
    assert job.sizes() == [1, 7]
