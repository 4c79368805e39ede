"""Progress as plain lines, for a job's log."""

import logging
import time
from typing import Any

from matheval_ray.reporting.tables import duration

log = logging.getLogger(__name__)

LINE_SECONDS = 15


def describe(progress: dict[str, Any]) -> str:
    parts = [progress["state"]]
    if progress["state"] == "sampling":
        parts = [f"depth {progress['depth']}", f"{progress['replicas']} replica(s)"]
        parts += [f"{progress['tokens_per_second'] or 0:,.0f} tokens/s", f"ETA {duration(progress['eta_seconds'])}"]
    if progress.get("waiting_for"):
        parts.append(f"{progress['pending_replicas']} replica(s) waiting for {progress['waiting_for']}")
    return ", ".join(parts)


class ProgressLines:
    """Logs a run's progress when its state changes, and otherwise every `LINE_SECONDS`."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[object, float]] = {}

    def __call__(self, runs: list[dict[str, Any]]) -> None:
        for run in runs:
            state = run["state"], run.get("replicas"), run.get("waiting_for")
            before, at = self._last.get(run["run"], (None, 0.0))
            if state != before or (run["state"] != "queued" and time.monotonic() - at >= LINE_SECONDS):
                self._last[run["run"]] = state, time.monotonic()
                log.info(
                    "%s: %s/%s samples, %s", run["run"], f"{run['finished']:,}", f"{run['expected']:,}", describe(run)
                )
