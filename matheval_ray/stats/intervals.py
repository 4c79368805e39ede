"""95% intervals for a mean over problems."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from matheval_ray.stats.evidence import Bounds, Floats

CAUTION = 0.75
"""Chosen by `scripts/coverage.py`. On values of 0 and 1, 0.5 would give Jeffreys' interval and 1 Clopper-Pearson's."""


class Estimate(NamedTuple):
    """`value` is None when stopping left problems undetermined; it then lies between `lower_bound`
    and `upper_bound`.
    """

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


def _estimate(bounds: Bounds, low: Floats, high: Floats) -> Estimate:
    least, most = float(bounds.lower.mean()), float(bounds.upper.mean())
    return Estimate(None if bounds.undetermined else least, float(low), float(high), least, most, bounds.undetermined)


def estimate(bounds: Bounds) -> Estimate:
    return _estimate(bounds, lower_limit(bounds.lower), 1 - lower_limit(1 - bounds.upper))


def paired_lower_limit(differences: Floats) -> Floats:
    """`lower_limit` for values in [-1, 1], with the imagined problem split evenly between -s and s.

    With s = 1, two close checkpoints would get intervals several times too wide. So s is the largest difference seen,
    or 2/m if that is more, where m = (sum |d|)^2 / sum d^2 is the effective number of problems that differ: when a few
    problems make up the difference, a larger one is likely to have been missed.
    """
    sizes = np.abs(differences)
    carriers = sizes.sum(axis=-1) ** 2 / np.maximum((sizes**2).sum(axis=-1), 1e-300)
    reach = np.clip(2 / np.maximum(carriers, 1), sizes.max(axis=-1), 1)
    return np.asarray(reach * (2 * lower_limit((differences / np.expand_dims(reach, -1) + 1) / 2, 0.5) - 1))


def paired(base: Bounds, target: Bounds) -> Estimate:
    """Target minus base, problem by problem."""
    change = Bounds(target.lower - base.upper, target.upper - base.lower)
    return _estimate(change, paired_lower_limit(change.lower), -paired_lower_limit(-change.upper))
