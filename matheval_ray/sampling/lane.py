"""One run's work inside a replica: generating its samples, and committing them with checkpoints of the unfinished."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

from matheval_ray.engines.protocol import Engine, Request
from matheval_ray.engines.trace import Trace
from matheval_ray.errors import EngineDeadError, InputError, StorageFullError
from matheval_ray.grading.grader import grade_one
from matheval_ray.grading.parsers import get_parser
from matheval_ray.records import Key, Sample, derive_seed
from matheval_ray.sampling.messages import Committed, Event, Failed, Finished, Halted
from matheval_ray.sampling.plan import Plan
from matheval_ray.store.ledger import Commit
from matheval_ray.store.partitions import Checkpoint, read_checkpoints, sample_table, write_checkpoints, write_partition

COMMIT_CHARS = 64 << 20
WRITE_SECONDS = 5
"""A commit starts this early, so that it is written and logged within its interval."""
GRADING_GRACE_SECONDS = 1.0
"""How long a stop waits for the verdicts of finished samples."""


@dataclass(frozen=True)
class Workshop:
    """What the lanes of one replica share."""

    engine: Engine
    description: str
    graders: Executor
    sandboxes: asyncio.Semaphore
    explain: Callable[[BaseException], str]
    progressed: Callable[[], None]
    wake: Callable[[], None]
    crashed: Callable[[str], None]


class Lane:
    def __init__(self, plan: Plan, lease: str, shop: Workshop) -> None:
        self.plan, self.lease, self.shop = plan, lease, shop
        self.events: list[Event] = []
        self.new_tokens = 0
        self.traces: dict[Key, Trace] = {}
        self.unstarted: set[Trace] = set()
        self.at_tools: set[Trace] = set()
        self._tasks: dict[Key, asyncio.Task[None]] = {}
        self._saved: dict[Key, int] = {}
        self._finished: list[Sample] = []
        self._correct: list[Key] = []
        self._parked: dict[Key, Checkpoint | None] = {}
        self._chars = 0
        self._committed_at = time.monotonic()
        self._commit: asyncio.Task[None] | None = None

    def _tell(self, event: Event) -> None:
        self.events.append(event)
        self.shop.wake()

    def _changed(self, trace: Trace, tokens: int) -> None:
        self.new_tokens += tokens
        self.shop.progressed()
        if not tokens or trace in self.unstarted:
            self.unstarted.discard(trace)
            (self.at_tools.discard if trace.in_engine else self.at_tools.add)(trace)
            if not tokens or len(self.traces) < self.shop.engine.slots:
                self.shop.wake()

    def start(self, work: list[tuple[Key, str | None]]) -> None:
        files = {file for _, file in work if file}
        loads = {
            file: asyncio.create_task(asyncio.to_thread(read_checkpoints, self.plan.folder, file)) for file in files
        }
        for key, file in work:
            self.traces[key] = trace = Trace(self.shop.engine, self._changed)
            self.unstarted.add(trace)
            self._tasks[key] = asyncio.create_task(self._produce(key, trace, loads[file] if file else None))

    def _request(self, key: Key, prefix: list[int]) -> tuple[int, Request]:
        problem, decode = self.plan.problems[key[0]], self.plan.config.decode
        seed = derive_seed(decode.seed, problem.dataset, problem.id, key[1])
        return seed, Request(
            problem.dataset,
            problem.id,
            key[1],
            self.plan.prompts[key[0]],
            derive_seed(seed, "continue", len(prefix))
            if prefix
            else seed,  # the same seed would repeat the prefix's draws
            decode,
            decode.max_output_tokens - len(prefix),
            max(0, decode.min_output_tokens - len(prefix)),
            prefix,
        )

    async def _is_correct(self, sample: Sample) -> bool:
        if not self.plan.rule:
            return False
        problem = self.plan.problems[sample.problem_idx]
        grade = partial(
            grade_one, get_parser(self.plan.rule.parser), sample.final, problem.answer, problem.tolerance, False
        )
        return (await asyncio.get_running_loop().run_in_executor(self.shop.graders, grade)).correct

    async def _produce(self, key: Key, trace: Trace, loading: "asyncio.Task[dict[Key, Checkpoint]] | None") -> None:
        try:
            prefix = []
            if loading and (checkpoint := (await asyncio.shield(loading)).get(key)):
                prefix, trace.resumes = [int(token) for token in checkpoint.tokens], checkpoint.resumes + 1
            self._saved[key] = len(prefix)
            seed, request = self._request(key, prefix)
            sample = await trace.run(request, key[0], self.plan.config.tools, self.shop.sandboxes)
            self._leave_engine(key)
            correct = await self._is_correct(sample)
        except EngineDeadError as error:
            self.shop.crashed(self.shop.explain(error))
            return
        except Exception as error:  # whatever an engine raises is reported, and the sample tried again
            self._leave_engine(key)
            message = self.shop.explain(error)
            self._tell(Halted(InputError(message)) if isinstance(error, InputError) else Failed(key, message))
        else:
            self._finished.append(sample._replace(seed=seed, engine=self.shop.description))
            self._correct += [key] * correct
            self._chars += len(sample.reasoning) + len(sample.final)
            self._tell(Finished(key, correct))
        del self._tasks[key]

    def _leave_engine(self, key: Key) -> None:
        if trace := self.traces.pop(key, None):
            self.unstarted.discard(trace)
            self.at_tools.discard(trace)
            self._saved.pop(key, None)
            self.shop.wake()

    def _checkpoint(self, key: Key) -> Checkpoint | None:
        """The sample's tokens, if it has new ones."""
        trace = self.traces[key]
        if not self.plan.resumable or len(trace.tokens) <= self._saved.get(key, 0):
            return None
        self._saved[key] = len(trace.tokens)
        return Checkpoint(trace.resumes, trace.tokens.copy())

    def abort(self, keys: list[Key]) -> None:
        """Their tokens are kept: restarting only the samples that were slow to finish would favour short ones."""
        for key in keys:
            if key in self.traces:
                self._parked[key] = self._checkpoint(key)
                self._leave_engine(key)
                self._tasks.pop(key).cancel()

    def _write(self, samples: list[Sample], correct: list[Key], groups: list[dict[Key, Checkpoint]]) -> Commit:
        folder = self.plan.folder
        partition = write_partition(folder, self.lease, sample_table(samples)) if samples else None
        checkpoints = {write_checkpoints(folder, self.lease, group): list(group) for group in groups if group}
        return Commit(partition, [(sample.problem_idx, sample.sample_idx) for sample in samples], correct, checkpoints)

    async def _commit_now(self) -> None:
        samples, correct, parked = self._finished, self._correct, self._parked
        self._finished, self._correct, self._parked, self._chars = [], [], {}, 0
        self._committed_at = time.monotonic()
        # Aborted samples get a file of their own, since it may never be superseded.
        groups = [{key: self._checkpoint(key) for key in self.traces}, parked]
        saved = [{key: checkpoint for key, checkpoint in group.items() if checkpoint} for group in groups]
        try:
            self._tell(Committed(await asyncio.to_thread(self._write, samples, correct, saved), list(parked)))
        except StorageFullError as error:
            self._tell(Halted(error))
        except Exception as error:  # perhaps only this node's mount is at fault, so another replica gets the samples
            self.shop.crashed(f"It cannot store samples: {self.shop.explain(error)}")

    def tend(self, starved: bool = False) -> None:
        """Commit when it is time to, or when the last sample has ended and the driver has sent no more."""
        if self._commit and not self._commit.done():
            return
        interval = self.plan.config.cluster.commit_seconds
        due = time.monotonic() - self._committed_at >= max(interval / 2, interval - WRITE_SECONDS)
        unsaved = self._finished or self._parked
        if (
            (due and (unsaved or self.traces))
            or self._chars >= COMMIT_CHARS
            or (starved and unsaved and not self._tasks)
        ):
            self._commit = asyncio.create_task(self._commit_now())

    async def stop(self) -> None:
        self.abort(list(self.traces))
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=GRADING_GRACE_SECONDS)
        for task in self._tasks.values():
            task.cancel()
        if self._commit:
            await self._commit
        await self._commit_now()
