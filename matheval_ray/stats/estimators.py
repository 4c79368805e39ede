"""Unbiased estimates, for each problem, of statistics of k independent samples."""

import math

import numpy as np
from scipy.special import gammaln

from matheval_ray.stats.evidence import Bounds, Evidence, Flags, Floats, Ints, sum_first

THRESHOLDS = (0.25, 0.5, 0.75, 1.0)


def default_ks(depth: int) -> list[int]:
    return sorted({1 << power for power in range(depth.bit_length())} | {depth})


class Tally:
    """One parser's verdicts, counted: `c` of the `n` samples used are correct, and `hits` of the `known` ones."""

    def __init__(self, correct: Flags, evidence: Evidence) -> None:
        self.evidence, self.n, self.known = evidence, evidence.n, evidence.known
        self.c: Ints = evidence.total(correct)
        self.hits: Ints = sum_first(correct, self.known)
        self._log_factorial = gammaln(np.arange(self.known.max() + 1) + 1.0)

    def _log_choose(self, n: Ints, k: Ints | int) -> Floats:
        possible = (k >= 0) & (k <= n)
        table, chosen = self._log_factorial, np.where(possible, k, 0)
        return np.where(possible, table[n] - table[chosen] - table[n - chosen], -np.inf)

    def _bounded(self, estimate: Floats, payoff: Floats) -> Bounds:
        """Where k exceeds n, the statistic is that of the first k samples, of which k - T were never drawn."""
        k = len(payoff) - 1
        least, most = np.minimum(self.hits, k), np.clip(self.hits + k - self.known, 0, k)
        return Bounds(np.where(k <= self.n, estimate, payoff[least]), np.where(k <= self.n, estimate, payoff[most]))

    def expected(self, payoffs: Floats) -> list[Bounds]:
        """For each row f of non-decreasing `payoffs`, the mean of f[X] over all subsets of k samples.

        X counts the subset's correct samples: P(X = x) = C(c, x) C(n - c, k - x) / C(n, k).
        """
        k = payoffs.shape[1] - 1
        pairs, inverse = np.unique(np.stack([self.n, self.c]), axis=1, return_inverse=True)
        x, means = np.arange(k + 1), np.zeros((len(payoffs), pairs.shape[1]))
        usable = np.flatnonzero(pairs[0] >= k)
        for chunk in np.array_split(usable, 1 + len(usable) * k // 2**20):
            n, c = pairs[:, chunk, None]
            chances = np.exp(self._log_choose(c, x) + self._log_choose(n - c, k - x) - self._log_choose(n, k))
            means[:, chunk] = payoffs @ chances.T / chances.sum(axis=1)
        return [self._bounded(np.clip(m[inverse.ravel()], 0, 1), f) for m, f in zip(means, payoffs, strict=True)]

    def pass_at(self, k: int) -> Bounds:
        """The chance that any of k samples is correct: 1 - C(n - c, k) / C(n, k)."""
        n = np.where(k <= self.n, self.n, 0)
        none = self._log_choose(np.maximum(n - self.c, 0), k) - np.maximum(self._log_choose(n, k), 0)
        estimate = self.c / self.n if k == 1 else 0.0 - np.expm1(none)
        return self._bounded(estimate, (np.arange(k + 1) > 0).astype(float))

    def g_pass_at(self, k: int) -> tuple[dict[float, Bounds], Bounds]:
        """G-Pass@k = P(X >= ceil(tk)) for each threshold t, and mG-Pass@k = (2/k) E[max(0, X - ceil(k/2))]."""
        x = np.arange(k + 1)
        payoffs = [x >= math.ceil(t * k) for t in THRESHOLDS] + [2 / k * np.maximum(0, x - math.ceil(k / 2))]
        *each, mean = self.expected(np.array(payoffs, float))
        return dict(zip(THRESHOLDS, each, strict=True)), mean

    def standard_error(self) -> float | None:
        """Of accuracy on these very problems, from sampling alone; None with one sample a problem.

        With p = c/n, p(1 - p)/(n - 1) is unbiased for p's variance, with or without stopping (for r > 2).
        """
        if self.evidence.depth < 2:
            return None
        p = self.c / self.n
        return float(np.sqrt((p * (1 - p) / np.maximum(self.n - 1, 1)).sum()) / len(p))
