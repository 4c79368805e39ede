"""Each command parses its arguments, calls the verb of the same name, and prints."""

import io
import sys
import time
from collections.abc import Sequence
from typing import Annotated

import typer

from matheval_ray import api
from matheval_ray.cli import terminal
from matheval_ray.errors import InputError, MathevalError
from matheval_ray.records import Outcome
from matheval_ray.reporting import tables

EXIT_CODES = {"complete": 0, "planned": 0, "failed": 1, "refused": 2, "stopped": 130}
WATCH_SECONDS = 2

app = typer.Typer(
    help="Sample and score math reasoning at cluster scale.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

Run = Annotated[str | None, typer.Argument(help="A run's id, path, URI or config file. Default: the latest run.")]
Parser = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="matheval, math-v5-dual, opencompass-v1, opencompass-v2, opencompass-math-verify, judge or cascade. "
        "Default: the config's, else matheval.",
    ),
]
Judge = Annotated[str | None, typer.Option(metavar="FILE", help="The judge's config, for judge and cascade.")]
Limit = Annotated[int | None, typer.Option(metavar="N", help="Use only samples 0 to N-1 of each problem.")]
K = Annotated[
    list[str] | None,
    typer.Option("--k", metavar="K", help="Repeat, or list as 1,16,256. Default: 1, 2, 4, ... and the depth."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _words(options: Sequence[str] | None) -> list[str]:
    return [word.strip() for option in options or () for word in option.split(",") if word.strip()]


def _ks(options: Sequence[str] | None) -> list[int]:
    try:
        return [int(word) for word in _words(options)]
    except ValueError:
        raise InputError("--k takes whole numbers, such as --k 1,16,256.") from None


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        terminal.say(f"matheval {version('matheval-ray')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    terminal.send_logs_to_stderr()


def _print_outcome(outcome: Outcome) -> None:
    if plan := outcome.plan:
        import yaml

        terminal.say(
            f"# Run: {outcome.run}\n{yaml.safe_dump(plan['config'], sort_keys=False, default_flow_style=None)}"
        )
        terminal.say(f"# The first prompt\n{plan['prompt']}\n")
        terminal.say(
            f"{plan['problems']:,} problems, {plan['samples']:,} samples, at most "
            f"{plan['max_output_tokens']:,} output tokens"
        )
    elif outcome.score:
        terminal.print_tables(tables.score_tables(outcome.score))
        terminal.warn(f"The run is in {outcome.run}")
    else:
        terminal.warn(f"{outcome.run} {outcome.state}. {outcome.error or 'The same command continues it.'}")


@app.command()
def run(
    configs: Annotated[list[str], typer.Argument(help="Config files, or a math-eval suite.")],
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="Default: the config file's stem.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key, such as decode.seed=1.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything and show the plan; sample nothing.")
    ] = False,
) -> None:
    """Sample and score. Run it again to resume or extend."""
    from matheval_ray.inputs.configs import parse_settings

    with terminal.progress_bars() as progress:
        outcomes = api.run(
            *configs, run_id=run_id, set=parse_settings(settings or ()), dry_run=dry_run, progress=progress
        )
    for outcome in outcomes:
        _print_outcome(outcome)
    if len(outcomes) > 1 and not dry_run:
        terminal.print_tables([tables.job_summary(outcomes)])
    raise typer.Exit(min({EXIT_CODES[outcome.state] for outcome in outcomes} - {0}, default=0))


@app.command()
def status(
    run: Run = None,
    watch: Annotated[bool, typer.Option("--watch", help="Repeat while the run is live.")] = False,
    json: Json = False,
) -> None:
    """Show a run's state and progress."""
    while True:
        found = api.status(run)
        if watch and not json:
            terminal.clear()
        terminal.print_json(found) if json else terminal.print_tables([tables.status_table(found)])
        if not watch or not found["live"]:
            return
        run = found["run"]
        sys.stdout.flush()
        time.sleep(WATCH_SECONDS)


@app.command()
def stop(run: Run = None) -> None:
    """Commit what is finished and stop a live run."""
    stopped = api.stop(run)
    terminal.say(
        f"Stopped {', '.join(stopped)}. The same `matheval run` continues." if stopped else "The run is not live."
    )


@app.command()
def scale(
    replicas: Annotated[int, typer.Option(metavar="N", help="The most replicas; 0 pauses.")], run: Run = None
) -> None:
    """Change how many replicas a live run may use."""
    api.scale(run, replicas=replicas)
    terminal.say(f"Asked for at most {replicas} replica(s).")


@app.command()
def score(
    run: Run = None,
    parser: Parser = None,
    limit: Limit = None,
    k: K = None,
    strict_only: Annotated[bool, typer.Option("--strict-only", help="Skip the search of unboxed responses.")] = False,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Also give accuracy by a dataset column.")
    ] = None,
    judge: Judge = None,
    json: Json = False,
) -> None:
    """Print pass@k and the other figures."""
    found = api.score(run, parser=parser, limit=limit, k=_ks(k), strict_only=strict_only, by=_words(by), judge=judge)
    terminal.print_json(found) if json else terminal.print_tables(tables.score_tables(found))


@app.command()
def compare(
    base: Annotated[str, typer.Argument(help="The run to compare against.")],
    target: Annotated[str, typer.Argument(help="The run whose change is measured.")],
    teacher: Annotated[
        str | None, typer.Option(metavar="RUN", help="Count the gains that this run also solves.")
    ] = None,
    parser: Parser = None,
    limit: Limit = None,
    k: K = None,
    judge: Judge = None,
    json: Json = False,
) -> None:
    """Compare two runs, problem by problem."""
    found = api.compare(base, target, teacher=teacher, parser=parser, limit=limit, k=_ks(k), judge=judge)
    terminal.print_json(found) if json else terminal.print_tables(tables.comparison_tables(found))


@app.command()
def report(
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")],
    runs: Annotated[
        list[str] | None, typer.Argument(help="Runs; differences are from the first. Default: the latest.")
    ] = None,
    parser: Parser = None,
    limit: Limit = None,
    k: K = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format", metavar="FORMAT", help="Also save figures as pdf, svg or png, or tables as csv or md."
        ),
    ] = None,
    judge: Judge = None,
) -> None:
    """Write an HTML report with curves, tables and an audit."""
    files = api.report(*runs or (), out=out, parser=parser, limit=limit, k=_ks(k), formats=_words(formats), judge=judge)
    terminal.say("\n".join(map(str, files)))


@app.command()
def show(
    problem: Annotated[str, typer.Option(metavar="ID", help="The problem's id, or DATASET:ID.")],
    run: Run = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Print this sample whole.")] = None,
    parser: Parser = None,
    judge: Judge = None,
    json: Json = False,
) -> None:
    """Read a problem's samples and the tally of its answers."""
    found = api.show(run, problem=problem, sample=sample, parser=parser, judge=judge)
    terminal.print_json(found) if json else terminal.print_problem(found, whole=sample is not None)


@app.command("import")
def import_(
    sources: Annotated[list[str], typer.Argument(help="Files or folders.")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The new run's id, path or URI.")],
    tolerance: Annotated[float, typer.Option(help="Relative tolerance for measured quantities, such as 0.01.")] = 0.0,
) -> None:
    """Make a run from responses sampled elsewhere.

    A source is a JSON Lines, Parquet or CSV file with id, problem, answer and response; a math-eval run folder or its
    part folders; or OpenCompass prediction files.
    """
    found = api.import_(*sources, out=out, tolerance=tolerance)
    terminal.say(
        f"Imported {found['samples']:,} sample(s) of {found['problems']:,} problem(s), depth {found['depth']}, "
        f"into {found['run']}"
    )


@app.command()
def export(
    out: Annotated[str, typer.Option(metavar="FILE", help="A .jsonl, .csv or .parquet file.")],
    run: Run = None,
    parser: Parser = None,
    judge: Judge = None,
) -> None:
    """Write every sample with its verdicts."""
    terminal.say(api.export(run, out=out, parser=parser, judge=judge))


@app.command()
def init(directory: Annotated[str, typer.Argument(help="Where to write config.yaml.")] = ".") -> None:
    """Write a commented starter config."""
    path = api.init(directory)
    terminal.say(f"Wrote {path}. Next: matheval run {path}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="matheval")
    except MathevalError as error:
        terminal.warn(f"Error: {error}")
        sys.exit(error.exit_code)
