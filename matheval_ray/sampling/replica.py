"""The actor around one engine. The driver always has one `exchange` call open on it, so their views never cross."""

import asyncio
import os
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from matheval_ray.config import Model
from matheval_ray.engines import weights
from matheval_ray.engines.backends import build_engine
from matheval_ray.engines.sandbox import check_sandbox
from matheval_ray.errors import InputError, MathevalError
from matheval_ray.grading.grader import close_workers, worker_count
from matheval_ray.inputs.secrets import redact
from matheval_ray.sampling.lane import Lane, Workshop
from matheval_ray.sampling.messages import Order, Report, UnfitNodeError
from matheval_ray.sampling.plan import Plan
from matheval_ray.scoring.ray_session import Environment
from matheval_ray.store.folder import Folder

POLL_SECONDS = 0.25
"""The longest that an order waits for the open call to return."""
GATHER_SECONDS = 0.002
"""Samples that end on the same engine step share a report."""
GRADERS = 2
_ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception): .+")


def check_storage(folder: Folder, proof: str, environment: Environment) -> None:
    """`proof` is a file that only this driver can have written."""
    environment.apply()
    for delay in (0, 0.5, 1):  # NFS may take a moment to show a new file
        time.sleep(delay)
        if folder.exists(proof):
            return
    raise UnfitNodeError(
        f"The node {socket.gethostname()} does not see {folder}. Set output.root to storage that every node shares: "
        "an NFS path mounted at the same place, or a URI such as s3://bucket/runs."
    )


class Replica:
    def __init__(self) -> None:
        self._lanes: dict[int, Lane] = {}
        self._news = asyncio.Event()
        self._crash: str | None = None
        self._progress_at = time.monotonic()
        self._secrets: list[str] = []
        context = ray.get_runtime_context()
        self._node = context.get_node_id()
        # The engine's own processes write here too, so that their errors can be shown.
        self._log = Path(
            context.get_temp_dir(), context.get_session_name(), "logs", f"matheval-replica-{os.getpid()}.log"
        )
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)

    async def node(self) -> str:
        return str(self._node)

    def _explain(self, error: BaseException) -> str:
        text = str(error) if isinstance(error, MathevalError) else f"{type(error).__name__}: {error}"
        return redact(text + (f" ({error.__cause__})" if not str(error) else ""), self._secrets)[:2000]

    def _with_log(self, message: str) -> str:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - (1 << 18)))
            found = list(dict.fromkeys(_ERROR_LINE.findall(log.read().decode(errors="replace"))))
        causes = "".join(f"\n  {line[:500]}" for line in found[-4:] if line not in message)
        return redact(f"{message}{causes}\n  Log: {socket.gethostname()}:{self._log}", self._secrets)

    def _check_weights(self, model: Model, experiment: dict[str, Any]) -> None:
        try:
            fault = "its weights or tokenizer differ" if weights.identity(model).items() - experiment.items() else None
        except InputError as error:
            fault = str(error)
        if fault:
            raise UnfitNodeError(
                f"The node {socket.gethostname()} does not have the run's checkpoint {model.path}: {fault}"
            )

    async def start(self, lease: tuple[Plan, str], environment: Environment) -> MathevalError | None:
        """Errors are returned, not raised, so that Ray doesn't wrap or log them."""
        plan, name = lease
        self._secrets, self._stall_seconds = environment.secrets, plan.config.cluster.stall_seconds
        try:
            check_storage(plan.folder, f"control/{name}.lease", environment)
            self._engine = engine = build_engine(plan.config.model)
            if engine.local_weights:
                self._check_weights(plan.config.model, {k: v for k, v in plan.experiment.items() if isinstance(v, str)})
            if plan.config.tools:
                await check_sandbox(plan.config.tools, UnfitNodeError)
            await engine.start()
            self._shop = Workshop(
                engine,
                engine.describe(),
                ThreadPoolExecutor(GRADERS),
                asyncio.Semaphore(worker_count()),
                self._explain,
                self._progressed,
                self._news.set,
                self._crashed,
            )
        except UnfitNodeError as error:
            return UnfitNodeError(self._explain(error))
        except Exception as error:  # whatever an engine raises is reported
            return MathevalError(self._with_log(self._explain(error)))
        return None

    def _progressed(self) -> None:
        self._progress_at = time.monotonic()

    def _crashed(self, message: str) -> None:
        self._crash = self._crash or self._with_log(message)
        self._news.set()

    def _load(self) -> tuple[int, int]:
        """Samples in the engine, and room for more. Those waiting on a tool leave their places to others."""
        lanes, engine = self._lanes.values(), self._engine
        held = sum(len(lane.traces) for lane in lanes)
        running = held - sum(len(lane.at_tools) for lane in lanes)
        unstarted = sum(len(lane.unstarted) for lane in lanes)
        return running, max(0, min(engine.slots - running, engine.backlog - unstarted, 4 * engine.slots - held))

    async def exchange(self, orders: dict[int, Order]) -> Report:
        """Carry out the orders, and return when there is news."""
        if not self._load()[0]:
            self._progressed()
        for number, order in orders.items():
            if order.plan:
                plan, lease = await order.plan
                self._lanes[number] = Lane(plan, lease, self._shop)
            self._lanes[number].abort(order.abort)
            self._lanes[number].start(order.start)
        stopping = [number for number, order in orders.items() if order.stop]
        if not stopping:
            for lane in self._lanes.values():
                lane.tend(starved=True)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._news.wait()
                await asyncio.sleep(GATHER_SECONDS)
        if self._engine.watched and self._load()[0] and time.monotonic() - self._progress_at > self._stall_seconds:
            self._crashed(f"The engine gave no token for {self._stall_seconds:g} s (cluster.stall_seconds).")
        crash = self._crash
        await asyncio.gather(*(lane.stop() for number, lane in self._lanes.items() if crash or number in stopping))
        events, tokens = {}, {}
        for number, lane in list(self._lanes.items()):
            events[number], tokens[number], lane.events, lane.new_tokens = lane.events, lane.new_tokens, [], 0
            if number in stopping:
                del self._lanes[number]
        self._news.clear()
        running, room = self._load()
        return Report(events, tokens, room, running, crash)

    async def close(self) -> None:
        close_workers()
        await self._engine.close()
