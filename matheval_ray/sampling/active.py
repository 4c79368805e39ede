"""One run while a driver holds it: its lease, its log, and its assignments."""

import time
from collections import deque
from typing import Any

import numpy as np

from matheval_ray.errors import DamagedError, InputError, MathevalError, listed
from matheval_ray.grading.parsers import get_parser
from matheval_ray.records import Key
from matheval_ray.sampling.assignments import TRIES, Assignments
from matheval_ray.sampling.dispatch import Dispatcher
from matheval_ray.sampling.messages import Committed, Event, Failed, Finished
from matheval_ray.sampling.plan import Plan, check_same_experiment
from matheval_ray.scoring.pipeline import grade_run
from matheval_ray.scoring.spread import spreading
from matheval_ray.scoring.summary import pass_curve
from matheval_ray.stats.estimators import Tally, default_ks
from matheval_ray.stats.evidence import Evidence
from matheval_ray.store.journal import Journal, last_epoch, read_ledger
from matheval_ray.store.lease import Lease
from matheval_ray.store.ledger import Commit, Ledger
from matheval_ray.store.manifest import write_manifest, write_problems
from matheval_ray.store.run import Run
from matheval_ray.store.upkeep import tidy

RATE_WINDOW_SECONDS = 60
SURVEY_CELLS_PER_SECOND = 2_000_000
"""Working out the depth and the curve reads the whole ledger, so large runs do it less often."""


class ActiveRun:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.error: MathevalError | None = None
        self.stopping = False
        self.unlogged: list[Commit] = []
        self.tokens = 0
        self._history: deque[tuple[float, int, int]] = deque()
        self._survey: dict[str, Any] = {}
        self._surveyed_at = -float("inf")
        self.lease = Lease(plan.folder, last_epoch(plan.folder))
        try:
            self._open()
        except BaseException:
            self.lease.release("interrupted")
            raise

    def _open(self) -> None:
        plan, folder, depth = self.plan, self.plan.folder, self.plan.config.decode.samples_per_problem
        check_same_experiment(plan)
        ledger = read_ledger(folder) or Ledger.empty(len(plan.problems), depth)
        if ledger.done[:, depth:].any():
            raise InputError(
                f"{folder} already has samples beyond {depth}. "
                f"Set decode.samples_per_problem to {ledger.target} or more; "
                f"`matheval score --limit {depth}` scores fewer."
            )
        ledger.resize(depth)
        write_problems(folder, plan.problems)
        write_manifest(folder, plan.manifest)
        self.journal = Journal(self.lease, ledger)
        self.journal.snapshot()
        if ledger.rule != plan.rule:
            self._change_rule()
        self.journal.sweep()
        self.reassign()

    def _change_rule(self) -> None:
        ledger, rule = self.journal.ledger, self.plan.rule
        if not rule or not ledger.done.any():
            ledger.correct = np.zeros_like(ledger.done)
        elif not ledger.rule or ledger.rule[1:] != rule[1:]:
            try:
                verdicts = grade_run(Run(self.plan.folder, ledger), get_parser(rule.parser), soft=False)
            except DamagedError:
                self.tidy()
                verdicts = grade_run(Run(self.plan.folder, ledger), get_parser(rule.parser), soft=False)
            ledger.correct = verdicts.correct()
        ledger.rule = rule
        self.journal.snapshot()

    def reassign(self) -> None:
        """Start again from what the log holds."""
        ledger, rule = self.journal.ledger, self.plan.rule
        self.work = Assignments(
            Dispatcher(ledger.done, ledger.correct, self.plan.config.cluster.band_size, rule and rule.correct)
        )
        self.checkpoints: dict[Key, str] = dict(ledger.checkpoints) if self.plan.resumable else {}

    def tidy(self) -> bool:
        with spreading(int(self.journal.ledger.done.sum())) as spread:
            return tidy(self.journal, spread)

    @property
    def finished(self) -> int:
        return self.work.dispatcher.finished

    @property
    def halted(self) -> bool:
        return self.stopping or self.error is not None

    def fail(self, error: MathevalError) -> None:
        self.error = self.error or error

    def hear(self, replica: int, event: Event) -> None:
        if isinstance(event, Finished):
            self.work.finished(event.key, event.correct)
        elif isinstance(event, Failed):
            self.work.failed(replica, event.key, event.error)
        elif isinstance(event, Committed):
            self._accept(replica, *event)
        else:
            self.fail(event.error)

    def _accept(self, replica: int, commit: Commit, handed_back: list[Key]) -> None:
        if not self.work.owns(replica, commit.keys):
            raise AssertionError("a replica committed samples that are not its own")
        # A sample can fail, and pass to another replica, while its checkpoint is being written.
        checkpoints = {
            name: kept
            for name, keys in commit.checkpoints.items()
            if (kept := [key for key in keys if self.work.owners.get(key) == replica])
        }
        self.checkpoints |= {key: name for name, keys in checkpoints.items() for key in keys}
        for key in commit.keys:
            self.checkpoints.pop(key, None)
        self.work.release(replica, commit.keys)
        if handed_back:
            self.work.handed_back(replica, handed_back)
        if commit.partition or checkpoints:
            self.unlogged.append(commit._replace(checkpoints=checkpoints))

    def write_log(self, commits: list[Commit]) -> None:
        """Runs in a thread, one call at a time. Only it touches the ledger while the run is sampled."""
        if commits:
            self.journal.append(commits)
        if time.monotonic() - self._surveyed_at >= max(1, self.journal.ledger.done.size / SURVEY_CELLS_PER_SECOND):
            ledger = self.journal.ledger
            depths = ledger.depths()
            depth, curve = int(depths.min()), None
            if ledger.rule and depth:
                curve = pass_curve(
                    Tally(ledger.correct, Evidence(np.full_like(depths, depth), ledger.stops())), default_ks(depth)
                )
            self._survey, self._surveyed_at = {"depth": depth, "pass_at_k": curve}, time.monotonic()

    def check_samples(self) -> None:
        """Fail the run if samples that it needs were given up."""
        missing = {key: error for key, error in self.work.given_up.items() if self.work.dispatcher.needs(key)}
        if missing:
            names = listed(f"{self.plan.problems[row].id} sample {index}" for row, index in missing)
            self.fail(
                MathevalError(
                    f"{len(missing)} samples failed {TRIES} times and are missing: {names}. "
                    "The same command retries them. "
                    f"The last error was:\n{list(missing.values())[-1]}"
                )
            )

    def publish(self, state: str, pool: dict[str, Any]) -> dict[str, Any]:
        """Put the run's progress where `status` reads it, and return it with the counts that a progress bar needs."""
        now, finished = time.monotonic(), self.finished
        if not self.tokens:  # rates count from the first token
            self._history.clear()
        self._history.append((now, self.tokens, finished))
        while now - self._history[0][0] > RATE_WINDOW_SECONDS and len(self._history) > 2:
            self._history.popleft()
        then, tokens_then, finished_then = self._history[0]
        remaining, seconds, gained = (
            round(self.work.dispatcher.expected_remaining()),
            now - then,
            finished - finished_then,
        )
        self.lease.progress = pool | {
            "state": state,
            "tokens_per_second": (self.tokens - tokens_then) / seconds if seconds else None,
            "eta_seconds": remaining * seconds / gained if seconds and gained > 0 else None,
            "pass_at_k": self._survey.get("pass_at_k"),
        }
        counts = {"finished": finished, "expected": finished + remaining, "depth": self._survey.get("depth", 0)}
        return {"run": self.plan.folder.name} | self.lease.progress | counts
