"""A run together with its verdicts and the samples that estimates may use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matheval_ray.errors import InputError, listed
from matheval_ray.records import Status
from matheval_ray.scoring.verdicts import NONE, Verdicts
from matheval_ray.stats.estimators import Tally, default_ks
from matheval_ray.stats.evidence import Evidence, Flags, Ints, first
from matheval_ray.stats.voting import ABSTAIN
from matheval_ray.store.run import Run


def usable(run: Run) -> Evidence:
    """Complete index prefixes only, since samples that finish first are shorter and more often right.

    A sampled run is cut to its common depth. An imported one may be ragged by design, so each problem keeps its prefix.
    """
    depths = run.ledger.depths()
    ragged = run.manifest.config is None and not run.ledger.rule
    return Evidence(depths if ragged else np.full_like(depths, depths.min()), run.ledger.stops())


def evidence_for(run: Run, limit: int | None, ks: Sequence[int] = ()) -> Evidence:
    if isinstance(ks, int):
        raise InputError(f"k takes a list, such as k=[{ks}].")
    evidence = usable(run)
    if not evidence.depth:
        empty = listed(run.problems[row].id for row in np.flatnonzero(run.ledger.depths() == 0))
        remedy = "Let it run further." if run.manifest.config else "Import a sample with index 0 for each."
        raise InputError(f"{run.name} has depth 0: sample 0 is missing for the problems {empty}. {remedy}")
    for option, value in [("--limit", limit), *(("--k", k) for k in ks)]:
        if value is None:
            continue
        if not 1 <= value <= evidence.depth:
            raise InputError(
                f"{option} {value} is outside the depth of {run.name}, which is {evidence.depth}"
                f"{' under --limit' if option == '--k' and limit else ''}. "
                f"Choose from 1 to {evidence.depth}, or raise decode.samples_per_problem and run again."
            )
        if option == "--limit":
            evidence = evidence.limited(value)
    return evidence


def known_samples(run: Run, evidence: Evidence) -> Flags:
    return first(evidence.known, run.ledger.target)


def choose_ks(ks: Sequence[int], depth: int) -> list[int]:
    return sorted(set(ks)) or default_ks(depth)


@dataclass(frozen=True)
class Scored:
    run: Run
    parser: str
    verdicts: Verdicts
    evidence: Evidence
    rules: Verdicts | None = None
    """With a judge: what the rules alone said."""
    judgements: dict[str, Any] = field(default_factory=dict)
    """With a judge: its own statuses (`NONE` where it wasn't asked), and how it was used."""

    def tally(self, rows: Ints, mode: str = "strict") -> Tally:
        return Tally(self.verdicts.correct(mode)[rows], self.evidence.of(rows))

    def votes(self, rows: Ints, mode: str) -> Ints:
        silent = (self.verdicts.statuses(mode)[rows] == Status.no_candidate.value) | (self.verdicts.vote[rows] == NONE)
        return np.where(silent, ABSTAIN, self.verdicts.vote[rows])
