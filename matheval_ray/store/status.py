"""A run's state, as any machine that sees its storage can tell it."""

from typing import Any

from matheval_ray.store.folder import Folder
from matheval_ray.store.journal import read_ledger
from matheval_ray.store.lease import last_holder
from matheval_ray.store.ledger import Ledger


def read_status(folder: Folder) -> dict[str, Any]:
    holder = last_holder(folder)
    ledger = read_ledger(folder) or Ledger.empty(1, 1)
    depth = int(ledger.depths().min())
    status = {
        "run": str(folder),
        "state": "complete" if depth == ledger.target else "interrupted",
        "live": False,
        "error": None,
        "replicas": 0,
        "pending_replicas": 0,
        "waiting_for": None,
        "problems": len(ledger.done),
        "stopped_problems": int((ledger.stops() > 0).sum()),
        "samples": int(ledger.done.sum()),
        "target_samples": ledger.done.size,
        "depth": depth,
        "target_depth": ledger.target,
        "tokens": sum(partition.tokens for partition in ledger.partitions.values()),
        "tokens_per_second": None,
        "eta_seconds": None,
        "pass_at_k": None,
    }
    if holder and holder.looks_alive:
        status |= holder.progress | {"live": True}
    elif holder and holder.state == "released" and (depth < ledger.target or holder.progress["state"] == "complete"):
        status |= holder.progress
    return status
