"""Two ways to map the same batch function over work: threads here, or Ray Data. Results come in any order."""

import logging
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from matheval_ray.errors import MathevalError
from matheval_ray.grading.grader import worker_count
from matheval_ray.scoring.ray_session import Environment, on_cluster, ray_session
from matheval_ray.store.upkeep import Spread

log = logging.getLogger(__name__)

RAY_FROM_SAMPLES = 2_000_000
"""On one machine, smaller jobs finish sooner without Ray."""
TASKS_PER_CPU = 8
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


def _apply(batch: Any, function: Callable[[Any], Any], environment: Environment) -> dict[str, list[Any]]:
    environment.apply()
    results: list[bytes] = []
    for item in batch["item"].to_pylist():
        try:
            results.append(pickle.dumps(function(pickle.loads(item))))
        except MathevalError:
            results.append(b"")
    return {"number": batch["number"].to_pylist(), "result": results}


def with_ray_data(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """What fails on the cluster is done again here: the fault may be that of a node, such as one
    without the storage.
    """
    if not os.stat(".").st_nlink:  # nodes on one machine replace a job's working directory
        os.chdir(os.sep)
    import ray.data

    left = dict(enumerate(items))
    if items and (cpus := ray.cluster_resources().get("CPU")):
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        rows = [{"number": number, "item": pickle.dumps(item)} for number, item in left.items()]
        work = ray.data.from_items(rows, override_num_blocks=min(len(rows), TASKS_PER_CPU * max(4, int(cpus))))
        apply: Any = _apply
        results = work.map_batches(apply, batch_size=1, batch_format="pyarrow", fn_args=(function, Environment()))
        try:
            for row in results.iter_rows():
                if row["result"]:
                    del left[row["number"]]
                    yield pickle.loads(row["result"])
        except ray.exceptions.RayError as error:
            log.warning("Ray Data failed (%s), so the driver does the rest.", type(error).__name__)
    yield from in_this_process(function, list(left.values()))


@contextmanager
def spreading(samples: int) -> Iterator[Spread]:
    """The faster way for a job of this size."""
    if samples >= (CLUSTER_FROM_SAMPLES if on_cluster() else RAY_FROM_SAMPLES):
        with ray_session():
            yield with_ray_data
    else:
        yield in_this_process
