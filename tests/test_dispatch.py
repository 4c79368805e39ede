import math
import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from matheval_ray.sampling.assignments import Assignments
from matheval_ray.sampling.dispatch import Dispatcher
from matheval_ray.store.ledger import stop_positions


def fresh(problems, depth, band, r=None):
    return Dispatcher(np.zeros((problems, depth), bool), np.zeros((problems, depth), bool), band, r)


def test_bands_are_an_order_and_not_a_barrier():
    dispatcher = fresh(2, 4, band=2)
    assert dispatcher.take(5) == [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2)]
    dispatcher.withdraw([(1, 0)])
    assert dispatcher.take(9) == [(1, 0), (0, 3), (1, 2), (1, 3)]


def test_the_allowance_follows_the_graded_prefix_and_is_exceeded_only_to_fill_a_slot():
    dispatcher = fresh(1, 100, band=16, r=4)
    assert len(dispatcher.take(50, guess=False)) == 4
    for index, correct in enumerate([True, False, False, False]):
        dispatcher.finish((0, index), correct)
    assert len(dispatcher.take(50, guess=False)) == math.ceil(3 * 5 / 2)
    assert dispatcher.take(2) == [(0, 12), (0, 13)]
    assert [dispatcher.finish((0, index), True) for index in (9, 10, 11)] == [[], [], [(0, 12), (0, 13)]]
    assert dispatcher.finish((0, 4), True) == []
    assert dispatcher.take(50) == []


@given(st.integers(0, 10**6), st.sampled_from([None, 2, 5]), st.integers(1, 9))
def test_under_any_losses_each_needed_key_is_committed_once(seed, r, band):
    chance, truth = (
        random.Random(seed),
        np.random.default_rng(seed).random((4, 20)) < np.array([[1], [0.7], [0.2], [0]]),
    )
    work, running, finished, committed = Assignments(fresh(4, 20, band, r)), [[], []], [[], []], []
    while not work.settled:
        replica, action = chance.randrange(2), chance.random()
        aborted = [key for key in work.aborts.pop(replica, []) if key in running[replica]]
        work.handed_back(replica, aborted)
        running[replica] = [key for key in running[replica] if key not in aborted]
        running[replica] += work.take(replica, 5 - len(running[replica]), 5)
        if action < 0.03:
            work.lost(replica, None)
            running[replica], finished[replica] = [], []
        elif action < 0.3:
            work.release(replica, finished[replica])
            committed, finished[replica] = committed + finished[replica], []
        elif running[replica]:
            key = running[replica].pop(chance.randrange(len(running[replica])))
            finished[replica].append(key)
            work.finished(key, bool(truth[key]))
    ends = [end or 20 for end in stop_positions(truth, r or 99)]
    assert len(committed) == len(set(committed))
    assert {(problem, index) for problem in range(4) for index in range(ends[problem])} <= set(committed)


def test_a_fatal_sample_is_isolated_within_ten_crashes_and_no_other_is_blamed():
    work, crashes = Assignments(fresh(8, 256, 64)), 0
    while not work.settled:
        keys = work.take(0, 256, 256)
        if (1, 7) in keys:
            crashes += 1
            work.lost(0, "boom")
            continue
        for key in keys:
            work.finished(key, False)
        work.release(0, keys)
    assert (work.given_up, crashes <= 10) == ({(1, 7): "boom"}, True)


def test_losing_a_node_is_never_a_try():
    work = Assignments(fresh(1, 1, 1))
    for _ in range(50):
        assert work.take(0, 1, 1) == [(0, 0)]
        work.lost(0, None)
