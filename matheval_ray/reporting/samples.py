"""Samples to read: one problem's, and those that an audit should look at."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from matheval_ray.errors import InputError, listed, nearest
from matheval_ray.records import Key, Sample, Status
from matheval_ray.scoring.scored import Scored, known_samples
from matheval_ray.scoring.verdicts import Verdicts
from matheval_ray.store.run import Run

AUDIT_ENTRIES = 200
AUDIT_TEXTS = 25
"""Of each kind of entry, how many come with the end of their response."""
AUDIT_CHARS = 1500
RARE_FROM_DEPTH = 8


def find_problem(run: Run, name: str) -> int:
    """By id, or by `dataset:id` where datasets share ids."""
    rows = [row for row, problem in enumerate(run.problems) if name in (problem.id, f"{problem.dataset}:{problem.id}")]
    if not rows:
        raise InputError(
            f"{run.name} has no problem '{name}'. {nearest(name, {problem.id for problem in run.problems})}"
        )
    if len(rows) > 1:
        raise InputError(
            f"Several datasets have a problem '{name}'. "
            f"Choose {listed(f'{run.problems[r].dataset}:{name}' for r in rows)}."
        )
    return rows[0]


def describe_sample(sample: Sample, verdicts: Verdicts) -> dict[str, Any]:
    key = sample.problem_idx, sample.sample_idx
    return {
        "sample_idx": sample.sample_idx,
        "strict": Status(verdicts.strict[key]).name,
        "soft": Status(verdicts.soft[key]).name,
        "answer": verdicts.text(verdicts.answer[key]),
        "finish_reason": sample.finish_reason,
        "output_tokens": sample.output_tokens,
        "response": sample.reasoning + sample.final,
        "steps": json.loads(sample.steps) if sample.steps else None,
    }


def describe_problem(verdicts: Verdicts, row: int, index: int | None) -> dict[str, Any]:
    """The tally of its answers, and either one sample or the first sample to give each of the commonest answers."""
    run, problem = verdicts.run, verdicts.run.problems[row]
    have = np.flatnonzero(run.ledger.done[row]).tolist()
    if index is not None and index not in have:
        raise InputError(f"'{problem.id}' has no sample {index}. It has {listed(have, 3) or 'none yet'}.")
    groups: dict[tuple[int, int], list[int]] = {}
    for at in have:
        groups.setdefault((verdicts.answer[row, at], verdicts.strict[row, at]), []).append(at)
    tally = sorted(groups.items(), key=lambda item: -len(item[1]))
    shown = [members[0] for _, members in tally[:3]] if index is None else [index]
    samples = run.samples((row, at) for at in shown)
    return {
        "run": run.name,
        "dataset": problem.dataset,
        "problem_id": problem.id,
        "problem": problem.text,
        "answer": problem.answer,
        "tally": [
            {"answer": verdicts.text(a), "strict": Status(s).name, "count": len(m), "samples": m} for (a, s), m in tally
        ],
        "samples": [describe_sample(samples[row, at], verdicts) for at in shown],
    }


def _entries(scored: Scored, picks: Sequence[tuple[Key, str]]) -> dict[str, Any]:
    run, v = scored.run, scored.verdicts
    samples = run.samples(key for key, _ in picks[:AUDIT_TEXTS])
    entries = [
        {
            "problem": f"{run.problems[key[0]].dataset}:{run.problems[key[0]].id}",
            "sample": key[1],
            "remark": remark,
            "gold": run.problems[key[0]].answer[:200],
            "answer": (v.text(v.answer[key]) or "")[:200],
            "statement": run.problems[key[0]].text[:AUDIT_CHARS] if key in samples else None,
            "tail": (samples[key].reasoning + samples[key].final)[-AUDIT_CHARS:] if key in samples else None,
        }
        for key, remark in picks[:AUDIT_ENTRIES]
    ]
    return {"count": len(picks), "entries": entries}


def audit(scored: Scored) -> dict[str, dict[str, Any]]:
    """Where one grading mistake, or one sampling mistake, would move the curve most."""
    run, v = scored.run, scored.verdicts
    known = known_samples(run, scored.evidence)
    correct = v.correct() & known
    hits, drawn = correct.sum(axis=1), known.sum(axis=1)
    rare = np.argwhere(correct & ((hits <= 2) & (drawn >= RARE_FROM_DEPTH))[:, None]).tolist()
    errors: Counter[tuple[int, int]] = Counter()
    first: dict[tuple[int, int], Key] = {}
    for row, at in np.argwhere(known & (v.strict >= Status.parse_error.value)).tolist():
        errors[row, v.answer[row, at]] += 1
        first.setdefault((row, v.answer[row, at]), (row, at))
    repeats = []
    for row, count in enumerate(drawn.tolist()):
        _, firsts, counts = np.unique(run.index.text_hash[row, :count], return_index=True, return_counts=True)
        if len(counts) < count:
            repeats.append(
                (
                    len(counts) / count,
                    (row, int(firsts[counts.argmax()])),
                    f"{len(counts)} distinct of {count}; this one {counts.max()} times",
                )
            )
    return {
        "Solved only once or twice": _entries(
            scored, [((row, at), f"{hits[row]} of {drawn[row]}") for row, at in rare]
        ),
        "Grader errors": _entries(
            scored,
            [(first[pair], f"{Status(v.strict[first[pair]]).name}, {n} times") for pair, n in errors.most_common()],
        ),
        "Duplicate final texts": _entries(scored, [(key, remark) for _, key, remark in sorted(repeats)]),
    }
