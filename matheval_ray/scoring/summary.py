"""A scored run's figures, as `score --json` prints them. Every rate is a mean over problems of per-problem means."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from matheval_ray.errors import InputError, nearest
from matheval_ray.inputs.tables import column_name
from matheval_ray.records import Status
from matheval_ray.scoring.pipeline import grade_run
from matheval_ray.scoring.scored import Scored, choose_ks, known_samples, usable
from matheval_ray.scoring.verdicts import NONE
from matheval_ray.stats.estimators import Tally
from matheval_ray.stats.evidence import Bounds, Evidence, Flags, Ints, first
from matheval_ray.stats.intervals import estimate
from matheval_ray.stats.voting import majority_at
from matheval_ray.store.ledger import stop_positions
from matheval_ray.store.run import Run

SUGGESTED_STOP = 16


def figure(bounds: Bounds) -> dict[str, Any]:
    """The bounds appear only where the value is undetermined."""
    fields = estimate(bounds)._asdict()
    return fields if bounds.undetermined else {name: fields[name] for name in ("value", "low", "high")}


def pass_curve(tally: Tally, ks: Sequence[int]) -> dict[str, Any]:
    return {str(k): figure(tally.pass_at(k)) for k in ks}


def _rate(evidence: Evidence, flags: Flags) -> float:
    return float(evidence.mean(flags).mean())


def _share(name: str, evidence: Evidence, flags: Flags) -> dict[str, Any]:
    return {f"{name}_count": int(evidence.total(flags).sum()), f"{name}_rate": _rate(evidence, flags)}


def _scores(correct: Flags, votes: Ints, evidence: Evidence, ks: Sequence[int]) -> dict[str, Any]:
    tally = Tally(correct, evidence)
    g_pass = {str(k): tally.g_pass_at(k) for k in ks}
    return {
        "accuracy": _rate(evidence, correct),
        "accuracy_standard_error": tally.standard_error(),
        "pass_at_k": pass_curve(tally, ks),
        "avg_at_k": {str(k): _rate(evidence.limited(k), correct) for k in ks},
        "maj_at_k": {str(k): figure(b) for k, b in zip(ks, majority_at(correct, votes, evidence, ks), strict=True)},
        "g_pass_at_k": {k: {str(t): figure(b) for t, b in each.items()} for k, (each, _) in g_pass.items()},
        "mg_pass_at_k": {k: figure(mean) for k, (_, mean) in g_pass.items()},
    }


def _mode(scored: Scored, rows: Ints, mode: str, ks: Sequence[int], brief: bool) -> dict[str, Any]:
    evidence, statuses = scored.evidence.of(rows), scored.verdicts.statuses(mode)[rows]
    correct, votes = statuses == Status.correct.value, scored.votes(rows, mode)

    def scores(flags: Flags, whole: bool) -> dict[str, Any]:
        return _scores(flags, votes, evidence, ks) if whole else {"pass_at_k": pass_curve(Tally(flags, evidence), ks)}

    hopeful = correct | scored.run.index.truncated[rows]
    return scores(correct, mode == "strict" or not brief) | {
        "status_counts": {s.name: int(evidence.total(statuses == s.value).sum()) for s in Status},
        "status_rates": {s.name: _rate(evidence, statuses == s.value) for s in Status},
        **_share("parser_error", evidence, statuses >= Status.parse_error.value),
        **_share("evaluation_failure", evidence, statuses >= Status.no_candidate.value),
        "if_truncated_were_correct": scores(hopeful, not brief) if (hopeful != correct).any() else None,
    }


def _interactions(scored: Scored, rows: Ints) -> list[dict[str, Any]]:
    v = scored.verdicts
    used = first(scored.evidence.of(rows).n, scored.run.ledger.target)
    codes = (v.strict[rows] * 10 + v.soft[rows] * 2 + scored.run.index.truncated[rows])[used]
    return [
        {
            "strict_status": Status(code // 10).name,
            "soft_status": Status(code % 10 // 2).name,
            "truncated": bool(code % 2),
            "count": n,
        }
        for code, n in enumerate(np.bincount(codes).tolist())
        if n
    ]


def _stopping(scored: Scored, rows: Ints) -> dict[str, Any]:
    """What stopping saved or, in a run without it, would have. Samples never drawn cost their problem's mean."""
    run, evidence = scored.run, scored.evidence.of(rows)
    tokens, rule = np.maximum(run.index.tokens[rows], 0), run.ledger.rule
    if rule:
        drawn = run.ledger.done[rows] & first(evidence.caps, run.ledger.target)
    else:
        stops = stop_positions(scored.verdicts.correct()[rows], SUGGESTED_STOP)
        drawn = known_samples(run, Evidence(evidence.caps, stops))
    full, spent = float(evidence.mean(tokens) @ evidence.caps), int((tokens * drawn).sum())
    return {
        "after_correct": rule.correct if rule else SUGGESTED_STOP,
        "stopped_problems": int(evidence.stopped.sum()),
        "samples_drawn": int(drawn.sum()),
        "samples_saved": int(evidence.caps.sum() - drawn.sum()),
        "tokens_drawn": spent,
        "tokens_saved": max(0, round(full - spent)),
    }


def _by_column(scored: Scored, rows: Ints, column: str) -> dict[str, Any]:
    groups = defaultdict(list)
    for row in rows.tolist():
        groups[scored.run.problems[row].columns.get(column, "")].append(row)
    return {
        label: {"problems": len(members), "accuracy": figure(scored.tally(np.array(members)).pass_at(1))}
        for label, members in sorted(
            groups.items(), key=lambda item: item[0].zfill(20) if item[0].isdigit() else item[0]
        )
    }


def _tools(scored: Scored) -> dict[str, Flags]:
    """OpenCompass's classes of tool use, for each sample."""
    run, wanted = scored.run, known_samples(scored.run, scored.evidence)
    called, clean = np.zeros_like(wanted), np.zeros_like(wanted)
    for block in run.index.blocks:
        columns = block.read(run.folder, ["problem_idx", "sample_idx", "steps"]).to_pydict()
        for row, column, steps in zip(*columns.values(), strict=True):
            if calls := json.loads(steps or "[]"):
                called[row, column], clean[row, column] = True, not calls[-1]["error"]
    outputs = grade_run(run, scored.verdicts.parser, wanted & clean, soft=False, subject="steps")
    return {"called": called, "clean": clean, "output_matches": outputs.correct()}


def _tool_figures(
    evidence: Evidence, correct: Flags, called: Flags, clean: Flags, output_matches: Flags
) -> dict[str, Any]:
    action = _rate(evidence, called)
    return {
        "follow_acc": _rate(evidence, correct),
        "reasoning_acc": _rate(evidence, correct | (clean & output_matches)),
        "code_acc": _rate(evidence, called & (correct | clean)) / action if action else None,
        "action_pct": action,
    }


def _judge_figures(scored: Scored, rows: Ints, ks: Sequence[int]) -> dict[str, Any]:
    """OpenCompass grades unboxed responses too, so its figures are the soft ones."""
    assert scored.rules
    evidence, said, mode = scored.evidence.of(rows), scored.judgements["statuses"][rows], scored.judgements["mode"]
    rules = Tally(scored.rules.correct()[rows], evidence)
    sets = {
        "asked": said != NONE,
        "yes": said == Status.correct.value,
        "no": said == Status.incorrect.value,
        "rule": scored.rules.correct(mode)[rows],
        "final": scored.verdicts.correct(mode)[rows],
    }
    count = {name: int(evidence.total(flags).sum()) for name, flags in sets.items()}
    rate = {name: _rate(evidence, flags) for name, flags in sets.items()}
    total, attempted = int(evidence.n.sum()), rate["yes"] + rate["no"]
    precision = rate["yes"] / attempted if attempted else 0.0
    figures = {
        "rule_only_pass_at_k": pass_curve(rules, ks),
        "solved_only_by_judge": [
            scored.run.problems[row].id for row in rows[(scored.tally(rows).hits > 0) & (rules.hits == 0)]
        ],
    }
    if scored.parser == "judge":
        return figures | {
            "accuracy": rate["yes"],
            "accuracy_given_attempted": precision,
            "attempted_ratio": attempted,
            "f1": 2 * rate["yes"] * precision / (rate["yes"] + precision) if precision else 0.0,
            "correct_count": count["yes"],
            "incorrect_count": count["no"],
            "not_attempted_count": total - count["yes"] - count["no"],
        }
    return figures | {
        "cascade_stats": {
            "total_samples": total,
            "rule_correct": count["rule"],
            "rule_accuracy": rate["rule"],
            "llm_evaluated": count["asked"],
            "llm_correct": count["yes"],
            "llm_accuracy": rate["yes"] / rate["asked"] if rate["asked"] else 0.0,
            "final_correct": count["final"],
            "final_accuracy": rate["final"],
            "parallel_mode": scored.judgements["parallel"],
        }
    }


def _dataset(scored: Scored, rows: Ints, ks: Sequence[int], soft: bool, brief: bool) -> dict[str, Any]:
    run, v, evidence = scored.run, scored.verdicts, scored.evidence.of(rows)
    tokens, unboxed, blank = run.index.tokens[rows], *(m[rows] == Status.no_candidate.value for m in (v.strict, v.soft))
    counted = evidence.total(tokens >= 0)
    means = evidence.total(np.maximum(tokens, 0))[counted > 0] / counted[counted > 0]
    gaps = run.ledger.done[rows].sum(axis=1) > run.ledger.prefixes()[rows]
    summary = {
        "problems": len(rows),
        "samples": int(evidence.n.sum()),
        "depth": evidence.depth,
        "max_depth": int(evidence.caps.max()),
        "gaps": [] if run.manifest.config or run.ledger.rule else [run.problems[row].id for row in rows[gaps]],
        "truncation_rate": _rate(evidence, run.index.truncated[rows]) if run.index.finish_is_known else None,
        "mean_output_tokens": float(means.mean()) if len(means) else None,
        **_share("complete_box", evidence, ~unboxed),
        "no_candidate_counts": {
            "empty_final_text": int(evidence.total(blank).sum()),
            "no_complete_box": int(evidence.total(unboxed & ~blank).sum()),
        },
        "stopping" if run.ledger.rule else "stopping_would_save": _stopping(scored, rows),
        "strict": _mode(scored, rows, "strict", ks, brief),
        "soft": {},
    }
    if soft:
        summary["soft"] = (
            summary["strict"] if (v.strict[rows] == v.soft[rows]).all() else _mode(scored, rows, "soft", ks, brief)
        )
        summary |= _share("soft_recovery", evidence, (v.correct("soft") & ~v.correct())[rows])
        summary["interaction_counts"] = _interactions(scored, rows)
    if scored.rules:
        summary["judge"] = _judge_figures(scored, rows, ks)
    return summary


def top_up(run: Run) -> str | None:
    """The command that draws the samples which stopping skipped."""
    command = run.manifest.command
    return f"{command} --set decode.stop_after_correct=null" if command and run.ledger.rule else None


def check_columns(columns: Sequence[str], known: set[str]) -> None:
    for column in columns:
        if column_name(column) not in known:
            hint = nearest(column, known) if known else "The problems have no columns beyond id, problem and answer."
            raise InputError(f"--by: no problem has a column '{column}'. {hint}")


def summarise(
    scored: Scored, limit: int | None, ks: Sequence[int], soft: bool, by: Sequence[str], brief: bool = False
) -> dict[str, Any]:
    """`brief` leaves out the costly figures that no table shows."""
    run, datasets = scored.run, {}
    tools = _tools(scored) if run.manifest.experiment.get("tools") else None
    for name, rows in run.datasets.items():
        evidence = scored.evidence.of(rows)
        datasets[name] = summary = _dataset(scored, rows, choose_ks(ks, evidence.depth), soft, brief)
        summary["by"] = {column: _by_column(scored, rows, column_name(column)) for column in by}
        if tools:
            summary["tools"] = _tool_figures(
                evidence, scored.verdicts.correct()[rows], **{n: m[rows] for n, m in tools.items()}
            )
    depth = usable(run).depth
    return {
        "run": run.name,
        "path": str(run.folder),
        "model": run.manifest.model,
        "parser": scored.parser,
        "parser_revision": scored.verdicts.parser.revision,
        "limit": limit,
        "sampled": run.manifest.config is not None,
        "complete": run.manifest.config is None or depth == run.ledger.target,
        "depth": depth,
        "target_depth": run.ledger.target,
        "top_up": top_up(run),
        "datasets": datasets,
    }
