"""Reaching Ray: the cluster that this process belongs to, or else a private one that keeps to this machine."""

import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from matheval_ray.errors import InputError
from matheval_ray.grading.grader import worker_count
from matheval_ray.scoring import undertaker

_CREDENTIALS = (
    *("HF_TOKEN", "HF_ENDPOINT", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
)
_embedded = False


class Environment:
    """Variables for a worker. They travel as an argument, never in `runtime_env`, which Ray's API shows."""

    def __init__(self, key_name: str | None = None) -> None:
        names = [*_CREDENTIALS, key_name or "", *["HOME"] * _embedded]
        self._values = {name: os.environ[name] for name in names if name in os.environ}
        self.secrets = [
            value.strip()
            for name, value in self._values.items()
            if name == key_name or "KEY" in name or "TOKEN" in name
        ]

    def apply(self) -> None:
        os.environ.update(self._values)


def _connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def on_cluster() -> bool:
    """Whether there is a Ray that we didn't start."""
    return not _embedded and (_connected() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local"))


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _process_group(group: int) -> Iterator[None]:
    """Children started meanwhile join `group`, so that a signal to ours leaves Ray up while the replicas commit."""
    own = os.getpgrp()
    with suppress(OSError):  # a session's leader can't move
        os.setpgid(0, group)
    try:
        yield
    finally:
        with suppress(OSError):
            os.setpgid(0, own)


def _start_embedded(stack: ExitStack, cpus: int) -> None:
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # one report is posted even with statistics off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback, and don't look for an outside address
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    stack.enter_context(_variables(quiet))
    import ray
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Ray remembers the first token that it reads, but this process may use other clusters before and after.
    AuthenticationTokenLoader.instance().reset_cache()
    stack.callback(AuthenticationTokenLoader.instance().reset_cache)
    # Ray's daemons ask cloud metadata services where they run, unless this file is in their home.
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="matheval-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    command = [sys.executable, "-P", undertaker.__file__, home]
    watcher = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, text=True))
    earlier = set(psutil.Process().children())
    stack.callback(ray.shutdown)
    with _variables({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}), _process_group(watcher.pid):
        ray.init(
            "local",
            num_cpus=max(cpus, worker_count()),
            include_dashboard=False,
            object_store_memory=512 << 20,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    print(*(child.pid for child in psutil.Process().children() if child not in earlier), file=watcher.stdin, flush=True)


@contextmanager
def ray_session(address: str | None = None, cpus: int = 1) -> Iterator[None]:
    """`cpus` is how many the embedded Ray must offer, whatever the machine has."""
    global _embedded
    if _connected():
        yield
        return
    with ExitStack() as stack:
        if address or on_cluster():
            import ray

            stack.callback(ray.shutdown)
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ray.exceptions.AuthenticationError) as error:
                raise InputError(
                    f"Cannot join the Ray cluster: {error}\nCheck cluster.address and RAY_ADDRESS."
                ) from None
        else:
            _start_embedded(stack, cpus)
            _embedded = True
        try:
            yield
        finally:
            _embedded = False
