"""The public verbs. Each imports what it needs when called, so that none pays for another's dependencies."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matheval_ray.boxes import gold_in
from matheval_ray.errors import InputError, MathevalError
from matheval_ray.records import Outcome, Verdict, digest

if TYPE_CHECKING:
    from matheval_ray.inputs.configs import Source
    from matheval_ray.sampling.plan import Plan
    from matheval_ray.scoring.scored import Scored
    from matheval_ray.stats.evidence import Evidence, Flags
    from matheval_ray.store.folder import Folder
    from matheval_ray.store.lease import Heartbeat
    from matheval_ray.store.manifest import RunRef
    from matheval_ray.store.run import Run

PathLike = str | os.PathLike[str]
STOP_WAIT_SECONDS = 30


def run(
    *configs: Source,
    run_id: str | None = None,
    set: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    progress: Callable[[list[dict[str, Any]]], None] | None = None,
) -> list[Outcome]:
    """Sample and score each config's runs, or resume or extend them. `set` overrides keys by dotted name.

    Bad input raises before anything is sampled. A run that fails or is stopped later says so in its outcome.
    """
    from matheval_ray.grading.parsers import JUDGED
    from matheval_ray.inputs.configs import load_configs
    from matheval_ray.reporting.progress import ProgressLines
    from matheval_ray.sampling.driver import run_plans
    from matheval_ray.sampling.plan import make_plan

    if not configs or (run_id and len(configs) > 1):
        raise InputError("Give at least one config, and --run-id only with a single one.")
    plans = [make_plan(named) for config in configs for named in load_configs(config, set or {}, run_id)]
    folders = [str(plan.folder) for plan in plans]
    if repeated := [folder for folder in folders if folders.count(folder) > 1]:
        raise InputError(f"Two runs would share {repeated[0]}. Give each config file, and each model, its own name.")
    if dry_run:
        return [Outcome(str(plan.folder), "planned", plan=plan.describe()) for plan in plans]

    def rules_score(plan: Plan) -> dict[str, Any] | None:
        return None if plan.config.scoring.parser in JUDGED else score(str(plan.folder))

    def judged(outcome: Outcome) -> Outcome:  # only now, so that the judge finds the GPUs free
        if outcome.score or outcome.state != "complete":
            return outcome
        if any(other.state == "stopped" for other in outcomes):
            return Outcome(outcome.run, "stopped")
        try:
            return Outcome(outcome.run, "complete", score=score(outcome.run))
        except MathevalError as error:
            return Outcome(outcome.run, "failed", str(error))

    outcomes = run_plans(plans, rules_score, progress or ProgressLines())
    return [judged(outcome) for outcome in outcomes]


def status(run: RunRef = None) -> dict[str, Any]:
    """A run's state and progress, read from its storage."""
    from matheval_ray.store.manifest import locate_one
    from matheval_ray.store.status import read_status

    return read_status(locate_one(run))


def _live(run: RunRef) -> list[tuple[Folder, Heartbeat]]:
    from matheval_ray.store.lease import last_holder
    from matheval_ray.store.manifest import locate

    return [(folder, holder) for folder in locate(run) if (holder := last_holder(folder)) and holder.looks_alive]


def stop(run: RunRef = None) -> list[str]:
    """Have a run's driver commit and leave it, and wait for that. Returns the runs that were live."""
    from matheval_ray.store.lease import ask_to_stop

    live = _live(run)
    for folder, holder in live:
        ask_to_stop(folder, holder)
    deadline = time.monotonic() + STOP_WAIT_SECONDS
    while any(_live(str(folder)) for folder, _ in live):
        if time.monotonic() > deadline:
            raise MathevalError(
                "The driver has not answered. It will stop when it sees the request; it is also safe to kill."
            )
        time.sleep(0.1)
    return [str(folder) for folder, _ in live]


def scale(run: RunRef = None, *, replicas: int) -> None:
    """Set the most replicas that a live run's job may use. Zero pauses it."""
    from matheval_ray.store.lease import ask_for_replicas

    if replicas < 0:
        raise InputError("--replicas must be 0 or more.")
    if not (live := _live(run)):
        raise InputError("The run is not live. Start it with `matheval run CONFIG --set cluster.max_replicas=N`.")
    ask_for_replicas(*live[0], replicas)


def _scoring_section(run: Run) -> dict[str, Any]:
    return dict((run.manifest.config or {}).get("scoring", {}))


def _parser_for(runs: Sequence[Run], parser: str | None) -> str:
    return (parser or _scoring_section(runs[0]).get("parser") or "matheval").lower()


def _scored(
    run: Run,
    parser: str,
    evidence: Evidence,
    soft: bool = True,
    judge: Source | None = None,
    wanted: Flags | None = None,
) -> Scored:
    """Verdicts under any parser. With a judge: rules first, then an ordinary run that answers each open case once."""
    from matheval_ray.grading.parsers import JUDGED, get_parser
    from matheval_ray.scoring.pipeline import grade_run
    from matheval_ray.scoring.scored import Scored, known_samples

    wanted = known_samples(run, evidence) if wanted is None else wanted
    if parser not in JUDGED:
        return Scored(run, parser, grade_run(run, get_parser(parser), wanted, soft), evidence)
    from matheval_ray.config import Config
    from matheval_ray.reporting.progress import ProgressLines
    from matheval_ray.sampling.driver import run_plans
    from matheval_ray.sampling.plan import Sampler
    from matheval_ray.scoring.judge import Docket, find_judge, stored_judgements

    spec = find_judge(run, judge)
    decode = spec.decode.model_copy(update={"samples_per_problem": 1, "stop_after_correct": None})
    sampler = Sampler(
        Config.model_validate(
            {"dataset": "cases", "prompt": "judge", "model": spec.model, "decode": decode, "cluster": spec.cluster}
        )
    )
    docket = Docket(
        _scored(run, spec.rules, evidence, soft, wanted=wanted), wanted, parser == "judge" or spec.parallel, soft
    )
    folder = run.folder / f"judge/{digest(sampler.settings)}"
    if cases := docket.undecided(stored_judgements(folder)):
        plan = sampler.plan(folder / f"judge-{digest([case.id for case in cases])}", cases)
        (outcome,) = run_plans([plan], lambda _: None, ProgressLines())
        if outcome.state != "complete":
            raise MathevalError(f"Judging {outcome.state}; the same command continues it. {outcome.error or ''}")
    return docket.decide(stored_judgements(folder), parser, spec.parallel)


def score(
    run: RunRef = None,
    *,
    parser: str | None = None,
    limit: int | None = None,
    k: Sequence[int] = (),
    strict_only: bool = False,
    by: Sequence[str] = (),
    judge: Source | None = None,
) -> dict[str, Any]:
    """pass@k and the other figures, as `matheval score --json` prints them. Defaults come from the run's config."""
    from matheval_ray.scoring.scored import evidence_for
    from matheval_ray.scoring.summary import check_columns, summarise
    from matheval_ray.store.manifest import locate_one
    from matheval_ray.store.run import reading

    def action(run: Run) -> dict[str, Any]:
        evidence, section = evidence_for(run, limit, k), _scoring_section(run)
        check_columns(by, {name for problem in run.problems for name in problem.columns})
        scored = _scored(run, _parser_for([run], parser), evidence, not strict_only, judge)
        ks = k or [each for each in section.get("k", ()) if each <= evidence.depth]
        return summarise(scored, limit, ks, not strict_only, by or section.get("by", ()))

    return reading([locate_one(run)], action)


def compare(
    base: PathLike,
    target: PathLike,
    *,
    teacher: RunRef = None,
    parser: str | None = None,
    limit: int | None = None,
    k: Sequence[int] = (),
    judge: Source | None = None,
) -> dict[str, Any]:
    """The paired difference of two runs' curves, and the problems gained and lost."""
    from matheval_ray.scoring.comparison import align, compare_runs
    from matheval_ray.scoring.scored import evidence_for
    from matheval_ray.store.manifest import locate_one
    from matheval_ray.store.run import reading

    def action(*runs: Run) -> dict[str, Any]:
        for other in runs[1:]:
            align(runs[0], other)
        evidence = [evidence_for(each, limit, k) for each in runs]
        scored = [
            _scored(each, _parser_for(runs, parser), e, False, judge) for each, e in zip(runs, evidence, strict=True)
        ]
        return compare_runs(scored, limit, k)

    return reading([locate_one(name) for name in (base, target, teacher) if name is not None], action)


def report(
    *runs: PathLike,
    out: PathLike,
    parser: str | None = None,
    limit: int | None = None,
    k: Sequence[int] = (),
    formats: Sequence[str] = (),
    judge: Source | None = None,
) -> list[Path]:
    """Write an HTML report, and its figures and tables in any of pdf, svg, png, csv and md. Returns the files."""
    from matheval_ray.reporting.export import check_destination
    from matheval_ray.reporting.page import FIGURE_FORMATS, TABLE_FORMATS, write_report
    from matheval_ray.scoring.scored import evidence_for
    from matheval_ray.store.manifest import locate
    from matheval_ray.store.run import reading

    path = check_destination(out, (".html",))
    if unknown := [name for name in formats if name not in FIGURE_FORMATS + TABLE_FORMATS]:
        raise InputError(f"--format {unknown[0]} is unknown. Choose from {', '.join(FIGURE_FORMATS + TABLE_FORMATS)}.")

    def action(*runs: Run) -> list[Path]:
        scored = [_scored(each, _parser_for(runs, parser), evidence_for(each, limit, k), True, judge) for each in runs]
        return write_report(scored, path, limit, k, formats)

    return reading([folder for name in runs or [None] for folder in locate(name)], action)


def show(
    run: RunRef = None,
    *,
    problem: str,
    sample: int | None = None,
    parser: str | None = None,
    judge: Source | None = None,
) -> dict[str, Any]:
    """A problem, the tally of its answers, and one sample or a few."""
    from matheval_ray.reporting.samples import describe_problem, find_problem
    from matheval_ray.scoring.scored import usable
    from matheval_ray.store.manifest import locate_one
    from matheval_ray.store.run import reading

    def action(run: Run) -> dict[str, Any]:
        row, wanted = find_problem(run, str(problem)), run.ledger.done & False
        wanted[row] = run.ledger.done[row]
        return describe_problem(
            _scored(run, _parser_for([run], parser), usable(run), True, judge, wanted).verdicts, row, sample
        )

    return reading([locate_one(run)], action)


def import_(*sources: PathLike, out: PathLike, tolerance: float = 0.0) -> dict[str, Any]:
    """Make a run from tables of responses, math-eval's run folders or OpenCompass's predictions. Returns its status."""
    from matheval_ray.grading.grader import check_golds
    from matheval_ray.grading.parsers import DEFAULT, PARSERS
    from matheval_ray.inputs.foreign.found import Facts
    from matheval_ray.inputs.foreign.sources import read_sources
    from matheval_ray.store.importing import import_run
    from matheval_ray.store.manifest import place_for

    if not 0 <= tolerance < 1:
        raise InputError("--tolerance is a fraction, such as 0.01 for 1%.")
    folder, facts = place_for(out), Facts()
    found = read_sources([Path(source).expanduser() for source in sources], facts)
    import_run(
        folder, found, facts, tolerance, lambda problems, places: check_golds(PARSERS[DEFAULT], problems, places)
    )
    return status(str(folder))


def export(run: RunRef = None, *, out: PathLike, parser: str | None = None, judge: Source | None = None) -> Path:
    """Write every sample with its verdicts to a .jsonl, .csv or .parquet file."""
    from matheval_ray.reporting.export import FORMATS, check_destination, write_export
    from matheval_ray.scoring.scored import usable
    from matheval_ray.store.manifest import locate_one
    from matheval_ray.store.run import reading

    path = check_destination(out, FORMATS)

    def action(run: Run) -> None:
        write_export(_scored(run, _parser_for([run], parser), usable(run), True, judge, run.ledger.done), path)

    reading([locate_one(run)], action)
    return path


def init(directory: PathLike = ".") -> Path:
    """Write a commented starter config, and return its path."""
    path = Path(directory).expanduser() / "config.yaml"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write((Path(__file__).parent / "inputs" / "starter.yaml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return path


def grade(
    response: str,
    answer: str | float | Sequence[str],
    *,
    parser: str = "matheval",
    tolerance: float = 0.0,
    strict_only: bool = False,
) -> Verdict:
    """Grade one response, from any thread. The result is truthy when it is strictly correct."""
    from matheval_ray.grading.grader import gold_is_readable, grade_one
    from matheval_ray.grading.parsers import get_parser

    if not isinstance(response, str) or answer is None:
        raise InputError("grade takes the response as text, and an answer. A failed request has no grade.")
    gold = ", ".join(map(str, answer)) if isinstance(answer, list | tuple) else str(answer)
    chosen, gold = get_parser(parser), gold_in(gold) or gold
    if not gold_is_readable(chosen, gold):
        raise InputError(f"The parser '{chosen.id}' cannot read the answer '{gold[:60]}'. Correct its LaTeX.")
    return grade_one(chosen, response, gold, tolerance, not strict_only)
