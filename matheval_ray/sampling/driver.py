"""The loop that takes a job's runs from their plans to their scores."""

import asyncio
import logging
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from matheval_ray.errors import DamagedError, InputError, MathevalError
from matheval_ray.records import Outcome, digest
from matheval_ray.sampling.active import ActiveRun
from matheval_ray.sampling.background import in_background
from matheval_ray.sampling.plan import Plan
from matheval_ray.scoring.ray_session import ray_session
from matheval_ray.store.manifest import write_manifest

if TYPE_CHECKING:
    from matheval_ray.sampling.crew import Crew

log = logging.getLogger(__name__)

Score = Callable[[Plan], dict[str, Any] | None]
Progress = Callable[[list[dict[str, Any]]], None]

TICK_SECONDS = 0.1
LOG_SECONDS = 0.25
"""Commits that arrive within this time share a log entry."""
PUBLISH_SECONDS = 1.0
STOP_SECONDS = 10
"""A replica that hasn't committed this long after a stop is left behind."""
REPAIRS = 3


class Driver:
    """It keeps crews sized, logs commits, and tidies and scores each run while later ones are still sampled."""

    def __init__(self, score: Score, progress: Progress) -> None:
        self.score, self.progress = score, progress
        self.runs: dict[int, ActiveRun] = {}
        self.outcomes: dict[int, Outcome] = {}
        self.crews: list[Crew] = []
        self.interrupted = False
        self._repairs: defaultdict[int, int] = defaultdict(int)
        self._one_at_a_time = threading.Lock()
        self._scale: dict[int, int | None] = {}
        self._asked: int | None = None

    @contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM stops in good order; a second Ctrl-C doesn't wait."""

        def handle(number: int, _: object) -> None:
            if self.interrupted and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.interrupted = True

        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
            yield

    def end(self, number: int, outcome: Outcome) -> None:
        self.outcomes[number] = outcome
        self.runs[number].lease.release(outcome.state, outcome.error)

    def _close(self, run: ActiveRun) -> Outcome | None:
        """None if damage was found, and there is more to sample."""
        with self._one_at_a_time:
            if not run.tidy():
                return None
            write_manifest(run.plan.folder, run.plan.manifest)  # it is now the latest run
            return Outcome(str(run.plan.folder), "complete", score=self.score(run.plan))

    def _halted(self, run: ActiveRun) -> Outcome:
        if not run.error:
            return Outcome(str(run.plan.folder), "stopped")
        return Outcome(str(run.plan.folder), "refused" if run.error.exit_code == 2 else "failed", str(run.error))

    async def _sample(self, number: int, run: ActiveRun) -> None:
        """Log the run's commits until no replica has any of its samples."""
        give_up_at = float("inf")
        while True:
            if run.halted:
                give_up_at = min(give_up_at, time.monotonic() + STOP_SECONDS)
            busy = any(number in member.lanes for crew in self.crews for member in crew.members)
            over = (not busy and (run.halted or run.work.settled)) or time.monotonic() > give_up_at
            commits, run.unlogged = run.unlogged, []
            await asyncio.to_thread(run.write_log, commits)
            if over:
                break
            if run.work.hopeless:
                run.check_samples()
            await asyncio.sleep(TICK_SECONDS if run.halted or not run.work.waiting else LOG_SECONDS)
        if not run.stopping:
            run.check_samples()

    async def _see_through(self, number: int, run: ActiveRun) -> None:
        """Ends the run, unless it turns out to need samples again."""
        try:
            await self._sample(number, run)
            if not run.halted:
                closing = in_background(self._close, run)
                while not closing.done() and not run.halted:
                    await asyncio.sleep(TICK_SECONDS)
                if closing.done() and (outcome := closing.result()):
                    await asyncio.to_thread(self.end, number, outcome)
                    return
            if not run.halted:
                self._repairs[number] += 1
                if self._repairs[number] <= REPAIRS:
                    return
                raise DamagedError(f"Files in {run.plan.folder} keep being damaged. Check the storage.")
        except MathevalError as error:
            run.fail(error)
        except Exception as error:  # one run's fault must not end the others
            log.exception("%s failed", run.plan.folder)
            run.fail(MathevalError(repr(error)))
        await asyncio.to_thread(self.end, number, self._halted(run))

    def _take_requests(self) -> None:
        for number, run in self.runs.items():
            run.stopping |= self.interrupted or run.lease.stop_asked
            if run.lease.fault:
                run.fail(run.lease.fault)
            if run.lease.replicas_asked != self._scale.get(number):
                self._asked = self._scale[number] = run.lease.replicas_asked

    def _resize(self) -> None:
        """Models go in order: the next gets only what earlier ones have no work for, and then keeps it."""

        def gpus(crews: "list[Crew]") -> float:
            return sum(len(crew.staying) * (crew.gpus or 1) for crew in crews if crew.members)

        wanted = 0.0
        for at, crew in enumerate(self.crews):
            if crew.members or crew.open_runs:
                claimed = wanted + gpus(self.crews[at + 1 :])
                wanted += (crew.gpus or 1) * crew.resize(self._asked, claimed, gpus(self.crews[:at]))

    def _publish(self) -> None:
        pools: dict[int, dict[str, Any]] = {}
        for crew in self.crews:
            try:
                pools |= dict.fromkeys(crew.runs, crew.describe())
            except InputError as error:
                for run in crew.runs.values():
                    run.fail(error)
        snapshots = []
        for number, run in self.runs.items():
            if number not in self.outcomes:
                pool = pools.get(number, {})
                state = "sampling" if run.work.owners else "starting" if pool.get("pending_replicas") else "queued"
                snapshots.append(
                    run.publish("stopping" if run.halted else "scoring" if run.work.settled else state, pool)
                )
        self.progress(snapshots)

    async def _hire(self, runs: dict[int, ActiveRun]) -> Any:
        from matheval_ray.sampling.crew import Crew
        from matheval_ray.sampling.pool import Pool

        pool = Pool()
        groups: defaultdict[str, dict[int, ActiveRun]] = defaultdict(dict)
        roots: dict[str, ActiveRun] = {}
        for number, run in runs.items():
            config = run.plan.config
            groups[digest([config.model.model_dump(exclude={"name"}), config.cluster.model_dump()])][number] = run
            roots.setdefault(str(config.output.root), run)
        for run in roots.values():
            await pool.check_nodes(run.lease)
        self.crews = [Crew(group, pool) for group in groups.values()]
        return pool

    async def drive(self, runs: dict[int, ActiveRun]) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        with_work = {number: run for number, run in runs.items() if not run.work.settled}
        self.crews = []
        pool = await self._hire(with_work) if with_work else None
        tasks = [asyncio.create_task(self._see_through(number, run)) for number, run in runs.items()]
        published_at, survey = 0.0, None
        while not all(task.done() for task in tasks):
            self._take_requests()
            self._resize()
            if time.monotonic() - published_at >= PUBLISH_SECONDS:
                published_at = time.monotonic()
                self._publish()
                if pool and (survey is None or survey.done()):
                    survey = in_background(pool.survey)
            await asyncio.sleep(TICK_SECONDS)
            for task in filter(asyncio.Task.done, tasks):
                task.result()
        self._resize()
        if leaving := [member.task for crew in self.crews for member in crew.members if member.task]:
            await asyncio.wait(leaving, timeout=1 if self.interrupted else STOP_SECONDS)


def run_plans(plans: Sequence[Plan], score: Score, progress: Progress) -> list[Outcome]:
    """Sample and score each plan. All leases are taken first, so that a refusal comes before any GPU is."""
    driver = Driver(score, progress)
    threads = ThreadPoolExecutor(8)  # each may have to wait out a dead driver's lease
    openings = [threads.submit(ActiveRun, plan) for plan in plans]
    try:
        driver.runs = {number: opening.result() for number, opening in enumerate(openings)}
        while runs := {number: run for number, run in driver.runs.items() if number not in driver.outcomes}:
            with ExitStack() as stack:
                if clusters := [run.plan.config.cluster for run in runs.values() if not run.work.settled]:
                    stack.enter_context(
                        ray_session(clusters[0].address, max(c.max_replicas or c.min_replicas for c in clusters))
                    )
                stack.enter_context(driver.stopping_on_signals())
                # In a thread, since the caller may be inside an event loop already, as a notebook is.
                in_background(asyncio.run, driver.drive(runs)).result()
            for number in runs.keys() - driver.outcomes.keys():
                runs[number].reassign()
    finally:
        driver.interrupted = True
        threads.shutdown(cancel_futures=True)
        for number, opening in enumerate(openings):
            if number not in driver.outcomes and not opening.cancelled() and not opening.exception():
                opening.result().lease.release("interrupted")
    return [driver.outcomes[number] for number in range(len(plans))]
