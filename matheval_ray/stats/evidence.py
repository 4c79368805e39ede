"""Which samples an estimate may use.

A problem that stopped at position T uses its first n = T - 1 samples, which are exchangeable given T; any other uses
all of them up to its cap. Sample T is known too, and counts only for statistics of more than n samples.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Bounds(NamedTuple):
    """Each problem's estimate lies between these. They differ only where stopping left it undetermined."""

    lower: Floats
    upper: Floats

    @property
    def undetermined(self) -> int:
        return int(np.count_nonzero(self.lower != self.upper))


@dataclass(frozen=True)
class Evidence:
    caps: Ints
    """Each problem's depth."""
    stops: Ints
    """Each problem's T, or 0."""

    def limited(self, limit: int) -> "Evidence":
        """What a run with this cap would have given."""
        return Evidence(np.minimum(self.caps, limit), self.stops)

    def of(self, problems: Ints) -> "Evidence":
        return Evidence(self.caps[problems], self.stops[problems])

    @property
    def depth(self) -> int:
        return int(self.caps.min())

    @property
    def stopped(self) -> Flags:
        return (self.stops > 0) & (self.stops <= self.caps)

    @property
    def known(self) -> Ints:
        return np.where(self.stopped, self.stops, self.caps)

    @property
    def n(self) -> Ints:
        return self.known - self.stopped

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each problem's sum over the samples that it uses."""
        return sum_first(values, self.n)

    def mean(self, values: NDArray[Any]) -> Floats:
        """Each problem's mean. Averaging these over problems is unbiased; pooling the samples is not."""
        return np.asarray(self.total(values) / self.n)


def first(counts: Ints, width: int) -> Flags:
    """A mask of each row's first `counts` columns."""
    return np.arange(width) < counts[:, None]


def sum_first(values: NDArray[Any], counts: Ints) -> NDArray[Any]:
    values = values[:, : counts.max(initial=0)]
    return np.asarray((values * first(counts, values.shape[1])).sum(axis=1))
