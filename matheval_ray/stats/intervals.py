"""95% intervals for a mean over problems."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from matheval_ray.stats.evidence import Bounds, Floats

CAUTION = 0.8
"""Chosen by `scripts/coverage.py`. On values of 0 and 1, 0.5 would give Jeffreys' interval and 1 Clopper-Pearson's."""


class Estimate(NamedTuple):
    """`value` is None when stopping left problems undetermined; it then lies between `lower_bound` and `upper_bound`."""

    value: float | None
    low: float
    high: float
    lower_bound: float
    upper_bound: float
    undetermined: int


def lower_limit(values: Floats, caution: float = CAUTION) -> Floats:
    """The lower limit for the mean of values in [0, 1], along the last axis.

    One imagined problem joins the real ones, with weight `caution` at 0 and the rest at 1. Under Dirichlet weights
    (the Bayesian bootstrap) the mean has variance s^2 / (n + 2); the limit is the 2.5% point of the Beta
    distribution with that mean and variance. It stays sound when all values agree, where a t interval has no width.
    """
    weight = values.shape[-1] + 1
    mean = (values.sum(axis=-1) + 1 - caution) / weight
    spread = ((values**2).sum(axis=-1) + 1 - caution) / weight - mean**2
    size = mean * (1 - mean) * (weight + 1) / spread - 1
    return np.asarray(np.minimum(betaincinv(mean * size, (1 - mean) * size, 0.025), values.mean(axis=-1)))


def estimate(bounds: Bounds) -> Estimate:
    least, most = float(bounds.lower.mean()), float(bounds.upper.mean())
    low, high = float(lower_limit(bounds.lower)), 1 - float(lower_limit(1 - bounds.upper))
    return Estimate(None if bounds.undetermined else least, low, high, least, most, bounds.undetermined)


def paired(base: Bounds, target: Bounds) -> Estimate:
    """Target minus base, problem by problem, by the same method on differences scaled to [0, 1]."""
    change = Bounds(target.lower - base.upper, target.upper - base.lower)
    scaled = estimate(Bounds((change.lower + 1) / 2, (change.upper + 1) / 2))
    least, most = float(change.lower.mean()), float(change.upper.mean())
    value = None if change.undetermined else least
    return Estimate(value, 2 * scaled.low - 1, 2 * scaled.high - 1, least, most, change.undetermined)
