"""Each estimator against an exact enumeration of every sequence of samples."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matheval_ray.stats import voting
from matheval_ray.stats.estimators import Tally, default_ks
from matheval_ray.stats.evidence import Bounds, Evidence
from matheval_ray.stats.intervals import estimate, paired
from matheval_ray.stats.voting import ABSTAIN, majority_at
from matheval_ray.store.ledger import stop_positions
from scripts.coverage import simulate

DEPTH = 6
CHANCES = np.array([0.4, 0.3, 0.2, 0.1])  # of the answers 0, 1 and 2, and of none
SEQUENCES = np.array(list(itertools.product(range(4), repeat=DEPTH)))
WEIGHTS = CHANCES[SEQUENCES].prod(axis=1)
VOTES = np.where(SEQUENCES == 3, ABSTAIN, SEQUENCES)


def truth(k, accepted):
    """Each statistic's expectation over k independent samples, from its definition."""
    totals = Counter()
    for draw in itertools.product(range(4), repeat=k):
        hits = sum(answer in accepted for answer in draw)
        wrong = Counter(answer for answer in draw if answer not in accepted and answer != 3).values()
        values = {
            "pass": hits > 0,
            "half": hits >= math.ceil(k / 2),
            "all": hits == k,
            "mg": 2 / k * sum(hits >= i for i in range(math.ceil(k / 2) + 1, k + 1)),
            "maj": 0 if not hits or hits < max(wrong, default=0) else 1 / (1 + list(wrong).count(hits)),
        }
        for name, value in values.items():
            totals[name] += CHANCES[list(draw)].prod() * value
    return totals


@pytest.mark.parametrize("r", [None, 2, 3])
@pytest.mark.parametrize("accepted", [{0}, {0, 1}, {1}], ids=["same parser", "looser parser", "other parser"])
@pytest.mark.parametrize("limit", [DEPTH, 4])
def test_estimates_are_unbiased_wherever_they_are_determined(r, accepted, limit):
    stops = stop_positions(SEQUENCES == 0, r) if r else np.zeros(len(SEQUENCES), int)
    evidence = Evidence(np.full(len(SEQUENCES), DEPTH), stops).limited(limit)
    correct, ks = np.isin(SEQUENCES, list(accepted)), range(1, limit + 1)
    tally, majorities = Tally(correct, evidence), majority_at(correct, VOTES, evidence, ks)
    for k, majority in zip(ks, majorities, strict=True):
        assert WEIGHTS @ evidence.limited(k).mean(correct) == pytest.approx(CHANCES[list(accepted)].sum())
        each, mean = tally.g_pass_at(k)
        found = {"pass": tally.pass_at(k), "half": each[0.5], "all": each[1.0], "mg": mean, "maj": majority}
        for name, expected in truth(k, accepted).items():
            lower, upper = (WEIGHTS @ side for side in found[name])
            if not r or k <= r or (name == "pass" and 0 in accepted):
                assert not found[name].undetermined
            if found[name].undetermined:
                assert lower - 1e-12 <= expected <= upper + 1e-12
            else:
                assert lower == pytest.approx(expected, abs=1e-12)


@given(st.integers(1, 65_536), st.floats(0, 1), st.floats(0, 1))
def test_pass_at_k_is_stable_at_any_depth(n, hits, draws):
    c, k = round(hits**6 * n), max(1, round(draws**3 * n))
    tally = Tally((np.arange(n) < c)[None], Evidence(np.array([n]), np.array([0])))
    exact = 1 - Fraction(math.comb(n - c, k), math.comb(n, k))
    assert tally.pass_at(k).lower[0] == pytest.approx(float(exact), rel=1e-5, abs=1e-12)
    assert tally.expected((np.arange(k + 1.0) > 0)[None] * 1.0)[0].lower[0] == pytest.approx(float(exact), abs=1e-8)


@given(st.lists(st.integers(-1, 3), min_size=11, max_size=13), st.randoms())
def test_simulated_majorities_ignore_order_and_match_enumeration(answers, chance):
    def majorities(answers):
        votes = np.array([answers])
        evidence = Evidence(np.array([len(answers)]), np.array([0]))
        return [bounds.lower[0] for bounds in majority_at(votes == 0, votes, evidence, [1, 2, 5, 11])]

    sizes = voting._sizes(np.array(answers) == 0, np.array(answers))
    assert majorities(answers) == majorities(chance.sample(answers, len(answers)))
    assert majorities(answers) == pytest.approx([voting._exact(sizes, k) for k in (1, 2, 5, 11)], abs=0.016)


@pytest.mark.parametrize("r", [None, 8])
def test_the_standard_error_matches_the_spread_of_accuracy(r):
    rates, generator = np.linspace(0.02, 0.98, 40)[:, None], np.random.default_rng(0)
    runs = [generator.random((40, 64)) < rates for _ in range(1500)]
    tallies = [Tally(c, Evidence(np.full(40, 64), stop_positions(c, r or 99))) for c in runs]
    spread = np.std([(tally.c / tally.n).mean() for tally in tallies])
    assert np.mean([tally.standard_error() for tally in tallies]) == pytest.approx(spread, rel=0.06)


def test_intervals_have_width_when_every_problem_agrees():
    none, every = (Bounds(np.full(30, value), np.full(30, value)) for value in (0.0, 1.0))
    assert estimate(none).low == 0 < 0.08 < estimate(none).high < 0.12
    assert estimate(every).low == pytest.approx(1 - estimate(none).high)
    assert paired(every, every).low < paired(every, every).value == 0 < paired(every, every).high


def test_intervals_cover():
    assert min(row["coverage"] for row in simulate(sizes=[30], repeats=1500)) >= 0.93


def test_default_ks():
    assert (default_ks(1), default_ks(8), default_ks(12)) == ([1], [1, 2, 4, 8], [1, 2, 4, 8, 12])
