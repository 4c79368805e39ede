"""The replicas that serve one model, and through it one or more runs."""

import asyncio
import logging
import math
import time
from typing import Any

import ray
from ray.exceptions import RayError

from matheval_ray.engines.backends import build_engine
from matheval_ray.errors import MathevalError
from matheval_ray.sampling.active import ActiveRun
from matheval_ray.sampling.messages import Committed, Order, Report, UnfitNodeError
from matheval_ray.sampling.pool import Member, Pool, node_was_lost
from matheval_ray.scoring.ray_session import Environment

log = logging.getLogger(__name__)

START_TRIES = 3
RETRY_SECONDS = 60
"""After that many failed starts while other replicas work, as with one bad GPU, the next try waits this long."""
UNFIT_SECONDS = 600
BARREN_CRASHES = 20
"""Crashes in a row, with no sample committed between, that end a run. Isolating one fatal sample takes up to 10."""
SETTLE_SECONDS = 10
"""After this long, a replica's load shows how many samples its memory really holds."""
PLACING_SECONDS = 3
"""Placing a replica takes this long even when there is room."""
REPLY_GRACE_SECONDS = 5


class Crew:
    def __init__(self, runs: dict[int, ActiveRun], pool: Pool) -> None:
        self.runs, self.pool = runs, pool
        config = next(iter(runs.values())).plan.config
        self.model, self.cluster = config.model, config.cluster
        self.engine = build_engine(self.model)
        self.members: list[Member] = []
        self._plans: dict[int, Any] = {}
        self._start_failures = self._crashes = 0
        self._has_started, self._failed_at = False, 0.0

    @property
    def gpus(self) -> float:
        chosen = self.cluster.gpus_per_replica
        return self.engine.gpus(self.pool.has_gpus) if chosen is None else chosen

    @property
    def open_runs(self) -> dict[int, ActiveRun]:
        return {number: run for number, run in self.runs.items() if not run.halted and not run.work.settled}

    @property
    def waiting(self) -> int:
        return sum(run.work.waiting for run in self.open_runs.values())

    @property
    def staying(self) -> list[Member]:
        """Those that are furthest along come first."""
        return sorted((m for m in self.members if not m.leaving), key=lambda m: (m.ready_at is None, m.node is None))

    def _fail(self, error: MathevalError) -> None:
        for run in self.open_runs.values():
            run.fail(error)

    def _demand(self) -> int:
        """How many replicas the remaining work can use."""
        ready = [member for member in self.staying if member.ready_at]
        if not self.waiting:
            return max(1, len(ready)) if self.open_runs else 0
        widths = [m.width for m in ready if m.ready_at and time.monotonic() - m.ready_at > SETTLE_SECONDS]
        width = max(1, sum(widths) / len(widths)) if widths else self.engine.slots
        running = min(sum(len(run.work.owners) for run in self.open_runs.values()), sum(m.width for m in ready))
        return max(len(ready), self.cluster.min_replicas, math.ceil((self.waiting + running) / width))

    def resize(self, asked: int | None, claimed: float, held: float) -> int:
        """Follow the demand, and return it. In GPUs, earlier models hold `held`, and all others lay claim to `claimed`.

        Only the user's own limit takes a placed replica away from work that it could do.
        """
        for member in self.members:
            if member.node in self.pool.draining or (member.node is None and member.avoiding != self.pool.avoided):
                self._dismiss(member)
        staying, wanted, unit = self.staying, self._demand(), self.gpus or 1
        kept = sum(member.node is not None for member in staying)
        if (limit := self.cluster.max_replicas if asked is None else asked) is None:
            limit = max(self.cluster.min_replicas, self.pool.capacity(self.gpus) if self.gpus else 1)
        else:
            kept = min(kept, limit - math.ceil(held / unit))
        size = min(wanted, max(kept, limit - math.ceil(claimed / unit)))
        if self._start_failures >= START_TRIES and time.monotonic() - self._failed_at < RETRY_SECONDS:
            size = min(size, len(staying))
        for member in staying[max(0, size) :]:
            self._dismiss(member)
        for _ in range(size - len(staying)):
            member = self.pool.request(self.gpus)
            member.task = asyncio.create_task(self._serve(member))
            self.members.append(member)
        return wanted

    def _dismiss(self, member: Member) -> None:
        if not member.leaving and not member.ready_at and member.task:
            asyncio.get_running_loop().call_soon(member.task.cancel)  # after its first step, so that it cleans up
        member.leaving = True

    def _plan(self, number: int) -> Any:
        if number not in self._plans:
            self._plans[number] = ray.put((self.runs[number].plan, self.runs[number].lease.name))
        return self._plans[number]

    def _orders(self, member: Member, room: int) -> dict[int, Order]:
        """Earlier runs go first, but a later run's sure samples go before an earlier one's guesses."""
        orders: dict[int, Order] = {}
        open_runs = self.open_runs
        for number in member.lanes:
            run = self.runs[number]
            # A replica that is merely surplus finishes the samples that can't be continued elsewhere.
            may_finish = (
                not run.plan.resumable and member.node not in self.pool.draining and run.work.held[member.number]
            )
            stop = number not in open_runs or (member.leaving and not may_finish)
            orders[number] = Order(abort=run.work.aborts.pop(member.number, []), stop=stop)
        for guess in (False, True):
            for number, run in open_runs.items():
                if (
                    room
                    and not member.leaving
                    and (keys := run.work.take(member.number, room, self.engine.slots, guess))
                ):
                    order = orders.setdefault(number, Order(plan=self._plan(number)))
                    order.start += [(key, run.checkpoints.get(key)) for key in keys]
                    member.lanes.add(number)
                    room -= len(keys)
        return orders

    def _hear(self, member: Member, orders: dict[int, Order], report: Report) -> None:
        member.width = report.running + report.room
        for number, events in report.events.items():
            run = self.runs[number]
            run.tokens += report.tokens[number]
            for event in events:
                if isinstance(event, Committed):
                    self._crashes *= not event.commit.keys
                    if report.crash:  # they stay with the replica, so that the crash counts against them
                        event = event._replace(handed_back=[])
                    else:
                        run.work.progressed(key for keys in event.commit.checkpoints.values() for key in keys)
                run.hear(member.number, event)
            if number in orders and orders[number].stop:
                run.work.lost(member.number, None)
                member.lanes.remove(number)

    async def _start(self, member: Member) -> MathevalError | None:
        member.node = await member.actor.node.remote()
        number = next(iter(self.open_runs), next(iter(self.runs)))
        starting = member.actor.start.remote(self._plan(number), Environment(self.model.api_key_env))
        try:
            error: MathevalError | None = await asyncio.wait_for(starting, self.cluster.startup_seconds)
        except TimeoutError:
            return MathevalError(f"It took over {self.cluster.startup_seconds:g} s (cluster.startup_seconds).")
        return error

    def _start_failed(self, member: Member, error: MathevalError) -> None:
        if isinstance(error, UnfitNodeError) and not self._has_started:
            self._fail(error)
        elif isinstance(error, UnfitNodeError):
            log.warning("%s That node will not be used.", error)
            self.pool.shun(member.node, UNFIT_SECONDS)
        else:
            self._start_failures, self._failed_at = self._start_failures + 1, time.monotonic()
            self._start_error = MathevalError(
                f"The engine failed to start {START_TRIES} times. The last error was:\n{error}"
            )
            log.warning("A replica failed to start: %s", error)

    async def _work(self, member: Member) -> str | None:
        """Until the replica has nothing left to do; or until it crashes, and then the error."""
        room = min(self.engine.slots, self.engine.backlog)
        while True:
            orders = self._orders(member, room)
            holds = any(self.runs[number].work.held[member.number] for number in member.lanes)
            if not holds and not any(order.stop for order in orders.values()) and (member.leaving or not self.waiting):
                return None
            try:
                async with asyncio.timeout(self.cluster.stall_seconds + REPLY_GRACE_SECONDS):
                    report = await member.actor.exchange.remote(orders)
            except TimeoutError:
                return f"The replica did not answer for {self.cluster.stall_seconds:g} s (cluster.stall_seconds)."
            self._hear(member, orders, report)
            if report.crash:
                return str(report.crash)
            room = report.room

    async def _serve(self, member: Member) -> None:
        crash, healthy = None, False
        try:
            if error := await self._start(member):
                self._start_failed(member, error)
            else:
                member.ready_at, self._has_started, self._start_failures = time.monotonic(), True, 0
                crash = await self._work(member)
                healthy = crash is None
        except RayError as error:
            if node_was_lost(error):
                log.warning("A replica's node was lost. Its samples go to other replicas.")
                self.pool.shun(member.node)
            elif member.ready_at:
                crash = f"The replica's process died: {error}"
            else:
                self._start_failed(member, MathevalError(f"Its process died: {error}"))
        except Exception as error:  # a fault in the driver must end the run, not strand it
            log.exception("The driver failed")
            self._fail(MathevalError(f"The driver failed: {error!r}"))
        finally:
            member.leaving = True
            self._depart(member, crash)
            try:
                await self.pool.release(member, healthy)
            finally:
                self.members.remove(member)

    def _depart(self, member: Member, crash: str | None) -> None:
        """From here on nothing that the replica writes is logged."""
        for number in member.lanes:
            self.runs[number].work.lost(member.number, crash)
        member.lanes.clear()
        if crash:
            log.warning("Replacing a replica. %s", crash)
            self._crashes += 1
            if self._crashes >= BARREN_CRASHES:
                self._fail(
                    MathevalError(
                        f"Replicas crashed {self._crashes} times without a sample. The last error was:\n{crash}"
                    )
                )
        if self._start_failures >= START_TRIES and not any(m.node for m in self.staying):
            if member.ready_at:
                self._start_failures = 0  # the last working replica has gone, so starting deserves new tries
            else:
                self._fail(self._start_error)

    def describe(self) -> dict[str, Any]:
        staying = self.staying
        ready = sum(member.ready_at is not None for member in staying)
        reason = "the engine to start" if len(staying) > ready else None
        if any(m.node is None and time.monotonic() - m.asked_at > PLACING_SECONDS for m in staying):
            reason = self.pool.why_pending(self.gpus) if all(m.node is None or m.ready_at for m in staying) else reason
        return {"replicas": ready, "pending_replicas": len(staying) - ready, "waiting_for": reason}
