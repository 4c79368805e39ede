"""Placing replicas on a Ray cluster: a placement group and an actor for each."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray._private.state import state as cluster_state
from ray.exceptions import ActorDiedError, ActorUnavailableError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from matheval_ray.errors import InputError, MathevalError
from matheval_ray.sampling.background import in_background
from matheval_ray.sampling.messages import UnfitNodeError
from matheval_ray.sampling.replica import Replica, check_storage
from matheval_ray.scoring.ray_session import Environment, on_cluster
from matheval_ray.store.lease import Lease

SHUN_SECONDS = 20
"""Ray lists a lost node as alive for a while, and would place a new replica on it."""
CLOSE_SECONDS = 10
REMOVE_SECONDS = 1
PROBE_SECONDS = 60


@dataclass(eq=False)
class Member:
    """The driver's record of one replica, from the request for its resources until their release."""

    number: int
    group: Any
    actor: Any
    avoiding: frozenset[str]
    node: str | None = None
    """Known once it has been placed."""
    ready_at: float | None = None
    width: int = 0
    """How many samples it last had, or had room for."""
    asked_at: float = field(default_factory=time.monotonic)
    leaving: bool = False
    lanes: set[int] = field(default_factory=set)
    task: "asyncio.Task[None] | None" = None


def node_was_lost(error: BaseException) -> bool:
    if isinstance(error, ActorDiedError):
        return bool(error.preempted) or "node was terminated" in str(error) or "node has died" in str(error)
    return isinstance(error, ActorUnavailableError)


def _probe(lease_folder: Any, proof: str, environment: Environment) -> UnfitNodeError | None:
    try:
        check_storage(lease_folder, proof, environment)
    except MathevalError as error:
        return UnfitNodeError(str(error))
    return None


def _remove(member: Member) -> None:
    """It blocks for long if Ray is going down too, as when a signal reaches the whole process group."""
    ray.kill(member.actor)
    ray.util.remove_placement_group(member.group)


class Pool:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._actor = ray.remote(Replica)
        self._shunned: dict[str, float] = {}
        self.survey()

    def survey(self) -> None:
        """Look at the cluster again. It blocks, so the driver calls it in a thread."""
        self.nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        self.draining = set(cluster_state.get_draining_nodes())

    def shun(self, node: str | None, seconds: float = SHUN_SECONDS) -> None:
        if node:
            self._shunned[node] = max(self._shunned.get(node, 0), time.monotonic() + seconds)

    @property
    def avoided(self) -> frozenset[str]:
        return frozenset(node for node, until in self._shunned.items() if until > time.monotonic())

    @property
    def has_gpus(self) -> bool:
        return any(resources.get("GPU") for resources in self.nodes.values())

    def capacity(self, gpus: float) -> int:
        """How many replicas of this many GPUs the present nodes could hold."""
        unusable = self.draining | self.avoided
        return sum(int(has.get("GPU", 0) / gpus + 1e-9) for node, has in self.nodes.items() if node not in unusable)

    def why_pending(self, gpus: float) -> str:
        if self.avoided & self.nodes.keys():
            return "a node other than those that were lost or found unfit"
        if not gpus:
            return "a node with a free CPU"
        largest = max(resources.get("GPU", 0) for resources in self.nodes.values())
        if largest >= gpus:
            return f"{gpus:g} free GPU(s) on one node; all that the cluster has are taken"
        if not on_cluster():
            raise InputError(
                f"A replica needs {gpus:g} GPU(s), and this machine has {largest:g}. "
                "Lower model.runtime.tensor_parallel_size, "
                "use model.backend: transformers, or submit the run to a cluster."
            )
        return f"a node with {gpus:g} GPU(s); the largest has {largest:g}, so the autoscaler or you must add one"

    async def check_nodes(self, lease: Lease) -> None:
        """Raise unless every node sees the run.

        Nodes that die meanwhile are left to the check that each replica makes.
        """
        others = self.nodes.keys() - {ray.get_runtime_context().get_node_id()}
        probe = ray.remote(num_cpus=0, max_retries=0)(_probe)
        calls = [
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                lease.folder, lease.path, Environment()
            )
            for node in others
        ]
        waits = [asyncio.wait_for(call, PROBE_SECONDS) for call in calls]
        for result in await asyncio.gather(*waits, return_exceptions=True):
            if isinstance(result, UnfitNodeError):
                raise result

    def request(self, gpus: float) -> Member:
        """A pending placement group is what Ray's autoscaler acts on.

        A GPU replica takes no CPU, so scoring can't delay it.
        """
        avoided = self.avoided
        group = ray.util.placement_group(
            [{"GPU": gpus} if gpus else {"CPU": 1}],
            bundle_label_selector=[{"ray.io/node-id": f"!in({','.join(avoided)})"}] if avoided else None,
        )
        strategy = PlacementGroupSchedulingStrategy(group)
        actor = self._actor.options(num_gpus=gpus, num_cpus=0 if gpus else 1, scheduling_strategy=strategy).remote()
        return Member(next(self._numbers), group, actor, avoided)

    async def release(self, member: Member, healthy: bool) -> None:
        """The engine closes first, so that the GPUs are really free when the next replica gets them."""
        try:
            if healthy:
                with suppress(RayError, TimeoutError):
                    await asyncio.wait_for(member.actor.close.remote(), CLOSE_SECONDS)
        finally:
            await asyncio.wait([asyncio.wrap_future(in_background(_remove, member))], timeout=REMOVE_SECONDS)
