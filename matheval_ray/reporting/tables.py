"""Results as tables of plain text, which the terminal, the page, CSV and Markdown all draw from."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from matheval_ray.errors import listed
from matheval_ray.records import Outcome

FORMULA, NUMBER = r"^([ \n]*[-=+@\t\r]|')", r"^[-+][0-9.]+$"
WORTH_STOPPING = 1.5
"""A run without early stopping mentions it when it would have cut the tokens by this factor."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: list[str] = field(default_factory=list)

    def to_csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows([spreadsheet_safe(cell) for cell in row] for row in [self.columns, *self.rows])
        return text.getvalue()

    def to_markdown(self) -> str:
        rows = [
            [re.sub(r"([\\`*_<>|&!$]|(?<=\])\()", r"\\\1", " ".join(cell.split())) for cell in row]
            for row in [self.columns, *self.rows]
        ]
        return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(self.columns), *rows[1:]])


def spreadsheet_safe(cell: str) -> str:
    """A leading quote stops a spreadsheet from running the cell as a formula. Plain numbers need none."""
    return f"'{cell}" if re.match(FORMULA, cell) and not re.match(NUMBER, cell) else cell


def percent(rate: float | None, sign: str = "") -> str:
    return "-" if rate is None else f"{100 * rate:{sign}.1f}"


def value(figure: dict[str, Any], sign: str = "") -> str:
    if figure["value"] is None:
        return (
            f"{percent(figure['lower_bound'], sign)} to {percent(figure['upper_bound'], sign)} "
            f"({figure['undetermined']}?)"
        )
    return percent(figure["value"], sign)


def interval(figure: dict[str, Any], sign: str = "") -> str:
    return f"[{percent(figure['low'], sign)}, {percent(figure['high'], sign)}]"


def _saving(stopping: dict[str, Any]) -> float:
    return float(1 + stopping["tokens_saved"] / stopping["tokens_drawn"]) if stopping["tokens_drawn"] else 1.0


def _notes(score: dict[str, Any], dataset: dict[str, Any]) -> Iterator[str]:
    strict, error = dataset["strict"], dataset["strict"]["accuracy_standard_error"]
    facts = [
        f"accuracy {percent(strict['accuracy'])}%" + ("" if error is None else f" (sampling s.e. {percent(error)})")
    ]
    facts.append(
        "truncation unknown"
        if dataset["truncation_rate"] is None
        else f"truncated {percent(dataset['truncation_rate'])}%"
    )
    if dataset["mean_output_tokens"] is not None:
        facts.append(f"{dataset['mean_output_tokens']:,.0f} tokens a sample")
    yield ", ".join(facts)
    yield ", ".join(f"{status} {count:,}" for status, count in strict["status_counts"].items())
    if not score["complete"]:
        yield f"The run is unfinished: it is scored at its common depth, {score['depth']} of {score['target_depth']}."
    if dataset["gaps"]:
        yield f"Samples after a gap in the indices are not scored, in the problems {listed(dataset['gaps'])}."
    if stopping := dataset.get("stopping"):
        tokens = (
            f" and about {stopping['tokens_saved']:,} tokens ({_saving(stopping):.1f}x)"
            if stopping["tokens_drawn"]
            else ""
        )
        yield f"Stopping after {stopping['after_correct']} correct saved {stopping['samples_saved']:,} samples{tokens}."
    elif score["sampled"] and _saving(dataset["stopping_would_save"]) >= WORTH_STOPPING:
        stopping = dataset["stopping_would_save"]
        yield (
            "decode.stop_after_correct: "
            f"{stopping['after_correct']} would have needed {_saving(stopping):.1f}x fewer tokens."
        )
    if tools := dataset.get("tools"):
        yield ", ".join(f"{name} {percent(rate)}%" for name, rate in tools.items())
    if judge := dataset.get("judge"):
        figures = {n: v for n, v in judge.get("cascade_stats", judge).items() if isinstance(v, int | float)}
        yield ", ".join(f"{n} {percent(v)}%" if isinstance(v, float) else f"{n} {v}" for n, v in figures.items())
        yield f"Solved only by the judge: {listed(judge['solved_only_by_judge'], 30) or 'none'}"


def undetermined_note(command: str | None) -> str:
    note = "(n?): stopping early left n problems undetermined, so the figure's bounds are shown."
    return f"{note} To determine it, run: {command}" if command else note


def score_tables(score: dict[str, Any]) -> Iterator[Table]:
    for name, dataset in score["datasets"].items():
        strict, curve = dataset["strict"], dataset["strict"]["pass_at_k"]
        others = {
            "rules only": dataset.get("judge", {}).get("rule_only_pass_at_k"),
            "soft pass@k": dataset["soft"].get("pass_at_k"),
            "if truncated\nwere right": (strict["if_truncated_were_correct"] or {}).get("pass_at_k"),
            "maj@k": strict["maj_at_k"],
        }
        shown = {title: figures for title, figures in others.items() if figures}
        rows = [
            [k, value(figure), interval(figure), *(value(other[k]) for other in shown.values())]
            for k, figure in curve.items()
        ]
        notes = list(_notes(score, dataset))
        if any("?" in cell for row in rows for cell in row):
            notes.append(undetermined_note(score["top_up"]))
        depth = f"{dataset['depth']}" + (
            f" to {dataset['max_depth']}" if dataset["max_depth"] > dataset["depth"] else ""
        )
        title = f"{score['run']} on {name}: {dataset['problems']:,} problems, depth {depth}, parser {score['parser']}"
        yield Table(title, ["k", "pass@k %", "95% interval", *shown], rows, notes)
        for column, groups in dataset["by"].items():
            rows = [
                [label or "(none)", str(g["problems"]), value(g["accuracy"]), interval(g["accuracy"])]
                for label, g in groups.items()
            ]
            yield Table(f"{name} by {column}", [column, "problems", "accuracy %", "95% interval"], rows)


def comparison_tables(comparison: dict[str, Any]) -> Iterator[Table]:
    names = {side: comparison[side] for side in ("base", "target")}
    if settings := comparison["settings_that_differ"]:
        rows = [
            [
                name,
                *(
                    "(not set)" if v is None else f"{str(v)[:24]}...{str(v)[-24:]}" if len(str(v)) > 51 else str(v)
                    for v in pair
                ),
            ]
            for name, pair in settings.items()
        ]
        yield Table("Settings that differ", ["setting", *names.values()], rows)
    for name, dataset in comparison["datasets"].items():
        rows = [
            [k, value(f["base"]), value(f["target"]), value(f["difference"], "+"), interval(f["difference"], "+")]
            for k, f in dataset["pass_at_k"].items()
        ]
        notes = [f"The curves cross: {names[c['leader']]} leads from k = {c['k']}." for c in dataset["crossings"]]
        notes = notes or [f"The curves don't cross up to k = {dataset['depth']}."]
        notes += [undetermined_note(" ; ".join(comparison["top_up"]))] * any(
            "?" in cell for row in rows for cell in row
        )
        title = f"{name}: pass@k %, {dataset['problems']:,} problems, parser {comparison['parser']}"
        yield Table(title, ["k", *names.values(), "difference", "95% interval"], rows, notes)
        deepest = list(dataset["sets"].items())[-1]
        kinds = [
            kind
            for kind, members in deepest[1].items()
            if isinstance(members, dict) and (kind != "undetermined" or members["count"])
        ]
        rows = [
            [k, *(str(sets[kind]["count"]) for kind in kinds), percent(sets["retention"])]
            for k, sets in dataset["sets"].items()
        ]
        notes = [
            f"{kind} at k = {deepest[0]}, by id: {listed(ids, 20)}"
            for kind in kinds[1:]
            if (ids := deepest[1][kind]["problem_ids"])
        ]
        columns = ["k", *(kind.replace("_acquisition", "") for kind in kinds), "retention %"]
        yield Table(f"{name}: problems solved within the first k samples", columns, rows, notes)


def overview(scores: Sequence[dict[str, Any]]) -> Table:
    """One row a run.

    Each dataset has pass@1, pass@k at the largest k that all its runs have, and the truncated share.
    """
    columns, rows = ["run"], [[score["run"]] for score in scores]
    for name in dict.fromkeys(name for score in scores for name in score["datasets"]):
        datasets = [score["datasets"].get(name) for score in scores]
        common = sorted(set.intersection(*(set(d["strict"]["pass_at_k"]) for d in datasets if d)), key=int)
        ks = list(dict.fromkeys(common[:1] + common[-1:]))
        columns += [*(f"{name} pass@{k}" for k in ks), f"{name} truncated"]
        for row, dataset in zip(rows, datasets, strict=True):
            figures = [dataset["strict"]["pass_at_k"][k] for k in ks] if dataset else []
            row += (
                [*(f"{value(f)} {interval(f)}" for f in figures), percent(dataset["truncation_rate"])]
                if dataset
                else ["-"] * (len(ks) + 1)
            )
    return Table("Checkpoints by dataset (%, with 95% intervals)", columns, rows)


def job_summary(outcomes: Sequence[Outcome]) -> Table:
    scores = overview(
        [outcome.score or {"run": outcome.run.rsplit("/", 1)[-1], "datasets": {}} for outcome in outcomes]
    )
    rows = [[name, outcome.state, *rest] for (name, *rest), outcome in zip(scores.rows, outcomes, strict=True)]
    return Table(scores.title, ["run", "state", *scores.columns[1:]], rows)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def status_table(status: dict[str, Any]) -> Table:
    stopped = f" ({status['stopped_problems']:,} problems stopped early)" if status["stopped_problems"] else ""
    rows = [
        ["state", status["state"]],
        ["samples", f"{status['samples']:,} of {status['target_samples']:,}{stopped}"],
        ["common depth", f"{status['depth']} of {status['target_depth']}"],
        ["tokens", f"{status['tokens']:,}"],
    ]
    if status["live"]:
        waiting = (
            f", and {status['pending_replicas']} waiting for {status['waiting_for']}"
            if status["pending_replicas"]
            else ""
        )
        rows += [
            ["replicas", f"{status['replicas']}{waiting}"],
            ["tokens/s", f"{status['tokens_per_second'] or 0:,.0f}"],
        ]
        rows += [["ETA", duration(status["eta_seconds"])]]
    rows += [
        [f"pass@{k} %", f"{value(figure)} {interval(figure)}"] for k, figure in (status["pass_at_k"] or {}).items()
    ]
    notes = [status["error"]] if status["error"] else []
    notes += ["The same `matheval run` command continues it."] * (status["state"] in ("interrupted", "stopped"))
    return Table(status["run"], [], rows, notes)
