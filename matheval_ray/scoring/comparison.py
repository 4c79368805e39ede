"""Two runs on the same problems: the paired difference of their curves, and which problems each solves."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from matheval_ray.errors import InputError, listed
from matheval_ray.scoring.scored import Scored, choose_ks
from matheval_ray.scoring.summary import figure, top_up
from matheval_ray.stats.estimators import Tally
from matheval_ray.stats.evidence import Flags, Ints, sum_first
from matheval_ray.stats.intervals import paired
from matheval_ray.store.run import Run


def align(base: Run, other: Run) -> Ints:
    """For each of the base's problems, its position in the other run."""
    lone = len(base.datasets) == len(other.datasets) == 1  # imports take the dataset's name from the file's
    ours, theirs = (
        {p.id if lone else f"{p.dataset}:{p.id}": n for n, p in enumerate(r.problems)} for r in (base, other)
    )
    if ours.keys() != theirs.keys():
        raise InputError(
            f"{base.name} and {other.name} have different problems; "
            f"only one has {listed(sorted(ours.keys() ^ theirs.keys()))}. "
            "Compare runs of the same datasets."
        )
    # OpenCompass's files hold the prompt, not the problem.
    by_text = all(run.manifest.experiment.get("imported_from") != "opencompass" for run in (base, other))
    for name, position in ours.items():
        a, b = base.problems[position], other.problems[theirs[name]]
        reworded = by_text and a.text and b.text and a.text.split() != b.text.split()
        if reworded or (a.answer, a.tolerance) != (b.answer, b.tolerance):
            part = "text" if reworded else "gold answer or tolerance"
            raise InputError(
                f"Problem {name} has a different {part} in {base.name} and {other.name}. "
                "Compare runs of the same datasets."
            )
    return np.array([theirs[name] for name in ours])


def _settings(run: Run) -> dict[str, Any]:
    shared = {name: value for name, value in run.manifest.experiment.items() if not name.startswith("dataset")}
    stop = run.ledger.rule.correct if run.ledger.rule else None
    return shared | {
        "model.name": run.manifest.model,
        "decode.samples_per_problem": run.ledger.target,
        "decode.stop_after_correct": stop,
    }


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[Any]]:
    names = sorted(before.keys() | after.keys())
    return {name: [before.get(name), after.get(name)] for name in names if before.get(name) != after.get(name)}


def _crossings(base: Tally, target: Tally, depth: int) -> list[dict[str, Any]]:
    """Each k from which the other run leads. The curves are smooth, so a grid and bisection find them."""

    def lead(k: int) -> int:
        gap = paired(base.pass_at(k), target.pass_at(k)).value or 0.0
        return int(np.sign(round(gap, 12)))

    grid = [(k, sign) for k in np.unique(np.geomspace(1, depth, 64).round()).astype(int).tolist() if (sign := lead(k))]
    return [
        {
            "k": low + bisect.bisect_left(range(low, high), 1, key=lambda k: lead(k) * after),
            "leader": "target" if after > 0 else "base",
        }
        for (low, before), (high, after) in itertools.pairwise(grid)
        if before != after
    ]


def _solved(scored: Scored, rows: Ints, k: int) -> tuple[Flags, Flags]:
    """Whether any of the first k samples is correct, and whether stopping hides that."""
    known = scored.evidence.of(rows).known
    solved = sum_first(scored.verdicts.correct()[rows], np.minimum(known, k)) > 0
    return solved, ~solved & (known < k)


def _sets(ids: list[str], sides: list[tuple[Flags, Flags]]) -> dict[str, Any]:
    (base, _), (target, _), *teacher = sides
    unknown = np.any([hidden for _, hidden in sides], axis=0)
    members = {"overlap": base & target, "acquisition": target & ~base, "forgetting": base & ~target}
    if teacher:
        members["teacher_supported_acquisition"] = members["acquisition"] & teacher[0][0]
    members = {name: flags & ~unknown for name, flags in members.items()} | {"undetermined": unknown}
    sets = {
        name: {"count": int(f.sum()), "problem_ids": list(itertools.compress(ids, f))} for name, f in members.items()
    }
    retention = float((base & target).sum() / base.sum()) if base.any() and not unknown.any() else None
    return sets | {"base_solved": int(base.sum()), "target_solved": int(target.sum()), "retention": retention}


def compare_runs(runs: Sequence[Scored], limit: int | None, ks: Sequence[int]) -> dict[str, Any]:
    """`runs` are the base, the target and perhaps a teacher.

    Each uses all its samples; k goes up to the least depth.
    """
    base, target, *teacher = runs
    places = [align(base.run, scored.run) for scored in runs]
    datasets = {}
    for name, rows in base.run.datasets.items():
        sides = [(scored, place[rows]) for scored, place in zip(runs, places, strict=True)]
        depth = min(scored.evidence.of(theirs).depth for scored, theirs in sides)
        before, after = (scored.tally(theirs) for scored, theirs in sides[:2])
        ids, curve, sets = [base.run.problems[row].id for row in rows], {}, {}
        for k in choose_ks(ks, depth):
            a, b = before.pass_at(k), after.pass_at(k)
            curve[str(k)] = {"base": figure(a), "target": figure(b), "difference": paired(a, b)._asdict()}
            sets[str(k)] = _sets(ids, [_solved(scored, theirs, k) for scored, theirs in sides])
        datasets[name] = {
            "problems": len(rows),
            "depth": depth,
            "pass_at_k": curve,
            "crossings": _crossings(before, after, depth),
            "sets": sets,
        }
    return {
        "base": base.run.name,
        "target": target.run.name,
        "teacher": teacher[0].run.name if teacher else None,
        "parser": base.parser,
        "limit": limit,
        "top_up": [command for scored in runs if (command := top_up(scored.run))],
        "settings_that_differ": differences(_settings(base.run), _settings(target.run)),
        "datasets": datasets,
    }
