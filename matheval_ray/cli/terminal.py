"""Printing. Text from users and models is never read as markup, and its control characters are made visible."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from matheval_ray.errors import listed
from matheval_ray.reporting.progress import describe
from matheval_ray.reporting.tables import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
TALLY_ROWS = 20
EXCERPT_CHARS = 1200


def safe(text: object) -> str:
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text).replace("\r\n", "\n"))


def say(text: object = "") -> None:
    print(safe(text))


def warn(text: object) -> None:
    print(safe(text), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))


def send_logs_to_stderr() -> None:
    logger = logging.getLogger("matheval_ray")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


def clear() -> None:
    if sys.stdout.isatty():
        print("\x1b[2J\x1b[H", end="")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def print_tables(tables: Iterable[Table]) -> None:
    from rich import box, console, table, text

    output = console.Console(width=None if sys.stdout.isatty() else 1000)
    for each in tables:
        drawn = table.Table(
            box=box.SIMPLE_HEAD if each.columns else None, show_header=bool(each.columns), show_edge=False
        )
        for at, name in enumerate(each.columns or ("", "")):
            numeric = each.columns and all(re.fullmatch(r"[-+\d.,\[\] ()?to]*", row[at]) for row in each.rows)
            drawn.add_column(text.Text(safe(name)), justify="right" if numeric else "left", overflow="fold")
        for row in each.rows:
            drawn.add_row(*(text.Text(safe(cell)) for cell in row))
        output.print(text.Text(safe(each.title), style="bold"), soft_wrap=True)
        output.print(drawn)
        say("".join(f"{note}\n" for note in each.notes))


def print_problem(shown: dict[str, Any], whole: bool) -> None:
    say(f"{shown['dataset']}:{shown['problem_id']}\n{shown['problem']}\n\nGold: {shown['answer']}\n")
    rows = [
        ["(no box)" if t["answer"] is None else t["answer"][:80], t["strict"], str(t["count"]), listed(t["samples"])]
        for t in shown["tally"][:TALLY_ROWS]
    ]
    more = len(shown["tally"]) - len(rows)
    print_tables(
        [
            Table(
                "Answers",
                ["answer", "verdict", "count", "samples"],
                rows,
                [f"{more} rarer answers are in --json."] * bool(more),
            )
        ]
    )
    for sample in shown["samples"]:
        tokens = "" if sample["output_tokens"] is None else f", {sample['output_tokens']} tokens"
        say(
            f"--- sample {sample['sample_idx']}: "
            f"{sample['strict']}, soft {sample['soft']}, finish {sample['finish_reason']}{tokens}"
        )
        cut = not whole and len(sample["response"]) > EXCERPT_CHARS
        say(
            f"[--sample {sample['sample_idx']} shows all of it]\n...{sample['response'][-EXCERPT_CHARS:]}"
            if cut
            else sample["response"]
        )


@contextmanager
def progress_bars() -> Iterator[Callable[[list[dict[str, Any]]], None] | None]:
    """A callback that draws bars; or None when stderr is no terminal, which leaves the plain lines."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress, table

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(10),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False, table_column=table.Column(ratio=1, no_wrap=True)),
        console=console.Console(stderr=True),
        transient=True,
        expand=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    tasks: dict[str, Any] = {}

    def draw(runs: list[dict[str, Any]]) -> None:
        for run in runs:
            if run["run"] not in tasks:
                tasks[run["run"]] = bars.add_task(safe(run["run"]), detail="")
            bars.update(tasks[run["run"]], completed=run["finished"], total=run["expected"], detail=describe(run))
        for name in tasks.keys() - {run["run"] for run in runs}:
            bars.remove_task(tasks.pop(name))

    with bars:
        yield draw
