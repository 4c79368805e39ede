"""maj@k: the chance that the most common answer among k samples is correct.

All correct samples vote as one class, samples without an answer abstain, and a tie among t classes earns 1/t. The
estimate is the mean over subsets of k samples: all of them for few samples, otherwise seeded random ones. It depends
only on the sizes of the classes, so the order of samples never matters.
"""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from matheval_ray.stats.evidence import Bounds, Evidence, Flags, Floats, Ints

ABSTAIN = -1
EXACT_UP_TO = 10
SUBSETS = 16_384
"""Shared among the problems, so the simulation's standard error is at most 0.5 / sqrt(SUBSETS), or 0.004."""
MOST_DRAWS = 1 << 19
"""For one problem. It lowers the subsets per problem only at depths in the thousands."""


def _credit(correct: Ints, wrong: Ints) -> Floats:
    """For each row, from the votes of the correct class and those of each wrong one."""
    rival = wrong.max(axis=1, initial=0)
    credit: Floats = (correct > rival).astype(float)
    tied = np.flatnonzero((correct == rival) & (correct > 0))
    credit[tied] = 1 / (1 + (wrong[tied] == correct[tied, None]).sum(axis=1))
    return credit


def _sizes(correct: Flags, votes: Ints) -> tuple[int, ...]:
    """Abstentions, the correct class, then the wrong classes from the largest down."""
    wrong = np.unique(votes[~correct & (votes != ABSTAIN)], return_counts=True)[1]
    hits = int(correct.sum())
    return len(votes) - hits - int(wrong.sum()), hits, *sorted(wrong.tolist(), reverse=True)


def _count(labels: Ints, classes: int) -> Ints:
    offsets = np.arange(len(labels))[:, None] * classes
    return np.bincount((labels + offsets).ravel(), minlength=len(labels) * classes).reshape(-1, classes)


@lru_cache(maxsize=4096)
def _exact(sizes: tuple[int, ...], k: int) -> float:
    labels = np.repeat(np.arange(len(sizes)), sizes)
    counts = _count(np.array(list(itertools.combinations(labels, k))), len(sizes))
    return float(_credit(counts[:, 1], counts[:, 2:]).mean())


def _simulated(sizes: tuple[int, ...], ks: Sequence[int], subsets: int, seed: int) -> list[float]:
    """Each shuffle's first k samples are one subset, so the counts grow from one k to the next."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    subsets = max(4, min(subsets, MOST_DRAWS // len(labels)))
    shuffles = np.random.default_rng(seed).permuted(np.tile(labels, (subsets, 1)), axis=1)
    counts, means = np.zeros((subsets, len(sizes)), np.int64), []
    for done, k in itertools.pairwise([0, *ks]):
        counts += _count(shuffles[:, done:k], len(sizes))
        # One vote or two: a correct sample wins, or ties with a wrong one, unless its partner abstains.
        few = sizes[1] / len(labels) * (1 + (k - 1) * sizes[0] / (len(labels) - 1))
        means.append(few if k <= 2 else float(_credit(counts[:, 1], counts[:, 2:]).mean()))
    return means


def _extremes(sizes: tuple[int, ...], unseen: int) -> Floats:
    """The credit if every sample never drawn had joined the leading wrong class, and if it had been correct."""
    wrong = np.array([[*sizes[2:], 0]] * 2)
    wrong[0, 0] += unseen
    return _credit(np.array([sizes[1], sizes[1] + unseen]), wrong)


def majority_at(correct: Flags, votes: Ints, evidence: Evidence, ks: Sequence[int]) -> list[Bounds]:
    """`votes` numbers each sample's answer; `ks` ascend."""
    bounds = np.zeros((len(ks), 2, len(correct)))
    subsets = -(-SUBSETS // len(correct))
    for row, (n, known) in enumerate(zip(evidence.n.tolist(), evidence.known.tolist(), strict=True)):
        sizes, within = _sizes(correct[row, :n], votes[row, :n]), [k for k in ks if k <= n]
        if sizes[1] in (0, n):
            means = [sizes[1] / n] * len(within)
        elif n <= EXACT_UP_TO:
            means = [_exact(sizes, k) for k in within]
        else:
            means = _simulated(sizes, within, subsets, seed=row)
        bounds[: len(within), :, row] = np.array(means).reshape(-1, 1)
        if len(within) < len(ks):
            sizes = _sizes(correct[row, :known], votes[row, :known])
            bounds[len(within) :, :, row] = [_extremes(sizes, k - known) for k in ks[len(within) :]]
    return [Bounds(lower, upper) for lower, upper in bounds]
