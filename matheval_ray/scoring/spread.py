"""Two ways to map the same batch function over work: threads here, or Ray Data. Results come in any order."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from matheval_ray.errors import MathevalError
from matheval_ray.grading.grader import worker_count
from matheval_ray.scoring.ray_session import Environment, on_cluster, ray_session
from matheval_ray.store.upkeep import Spread

RAY_FROM_SAMPLES = 2_000_000
"""On one machine, smaller jobs finish sooner without Ray."""
CLUSTER_FROM_SAMPLES = 2_000


def in_this_process(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """The threads mostly wait, on storage or on a grading process."""
    with ThreadPoolExecutor(worker_count()) as threads:
        running: set[Future[Any]] = set()
        for item in items:
            if len(running) > worker_count():
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
            running.add(threads.submit(function, item))
        yield from (future.result() for future in running)


def _apply(batch: Any, function: Callable[[Any], Any], environment: Environment) -> dict[str, list[bytes]]:
    environment.apply()
    results = []
    for item in batch["item"].to_pylist():
        try:
            results.append(function(pickle.loads(item)))
        except MathevalError as error:  # Ray would bury its message in a traceback
            results.append(error)
    return {"result": [pickle.dumps(result) for result in results]}


def with_ray_data(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    import ray.data

    if not items or not ray.cluster_resources().get("CPU"):
        yield from in_this_process(function, items)
        return
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    work = ray.data.from_items([{"item": pickle.dumps(item)} for item in items], override_num_blocks=len(items))
    apply: Any = _apply
    results = work.map_batches(apply, batch_size=1, batch_format="pyarrow", fn_args=(function, Environment()))
    for row in results.iter_rows():
        if isinstance(result := pickle.loads(row["result"]), MathevalError):
            raise result
        yield result


@contextmanager
def spreading(samples: int) -> Iterator[Spread]:
    """The faster way for a job of this size."""
    if samples >= (CLUSTER_FROM_SAMPLES if on_cluster() else RAY_FROM_SAMPLES):
        with ray_session():
            yield with_ray_data
    else:
        yield in_this_process
