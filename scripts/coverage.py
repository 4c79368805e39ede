"""How often the 95% intervals hold the true value, and how wide they are, in simulation.

    python -m scripts.coverage [--caution 0.5]

Problems get success rates from Beta distributions. A paired run's rates are the first run's, moved on the logit scale.
Width is relative to the central 95% of the estimate's true sampling distribution.
"""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from matheval_ray.stats.estimators import Tally
from matheval_ray.stats.evidence import Evidence
from matheval_ray.stats.intervals import CAUTION, lower_limit, paired_lower_limit
from matheval_ray.store.ledger import stop_positions

PROFILES = {"strong": (0.6, 0.15), "mid": (0.5, 0.4), "hard": (0.2, 1.8), "hopeless": (0.02, 5), "even": (3, 3)}
DEPTH, POPULATION = 1024, 10_000


def estimates(rates: Any, r: int, generator: np.random.Generator) -> dict[int, Any]:
    correct = generator.random((len(rates), DEPTH), np.float32) < rates[:, None]
    tally = Tally(correct, Evidence(np.full(len(rates), DEPTH), stop_positions(correct, r)))
    return {k: tally.pass_at(k).lower for k in (1, 16, DEPTH)}


def simulate(
    sizes: Sequence[int] = (30, 500), repeats: int = 10_000, caution: float = CAUTION
) -> Iterator[dict[str, Any]]:
    generator = np.random.default_rng(0)
    for (profile, shape), r in itertools.product(PROFILES.items(), (DEPTH + 1, 16)):
        rates = generator.beta(*shape, POPULATION)
        base = estimates(rates, r, generator)
        populations = {("single", k): values for k, values in base.items()}
        for name, (shift, noise) in {"paired, close": (0.1, 0.3), "paired, far": (1, 2)}.items():
            other = estimates(expit(logit(rates) + generator.normal(shift, noise, POPULATION)), r, generator)
            populations |= {(name, k): other[k] - base[k] for k in base}
        for ((kind, k), values), size in itertools.product(populations.items(), sizes):
            drawn = generator.choice(values, (repeats, size))
            if kind == "single":
                low, high = lower_limit(drawn, caution), 1 - lower_limit(1 - drawn, caution)
            else:
                low, high = paired_lower_limit(drawn), -paired_lower_limit(-drawn)
            yield {
                "kind": kind,
                "problems": size,
                "case": f"{profile}, k={k}" + ", stopping" * (r < DEPTH),
                "coverage": float(((low <= values.mean()) & (values.mean() <= high)).mean()),
                "width": float(
                    (high - low).mean() / max(np.ptp(np.quantile(drawn.mean(axis=1), [0.025, 0.975])), 1e-9)
                ),
            }


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--caution", type=float, default=CAUTION)
    rows = sorted(simulate(caution=options.parse_args().caution), key=lambda row: (row["kind"], row["problems"]))
    for (kind, size), group in itertools.groupby(rows, key=lambda row: (row["kind"], row["problems"])):
        cases = sorted(group, key=lambda row: row["coverage"])
        print(
            f"{kind:14} {size:4} problems: least coverage {cases[0]['coverage']:.3f} ({cases[0]['case']}), "
            f"median {np.median([c['coverage'] for c in cases]):.3f}, median width "
            f"{np.median([c['width'] for c in cases]):.2f}x"
        )
