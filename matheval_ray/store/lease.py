"""One driver at a time, without conditional writes.

A driver writes its own lease as `claiming`, then lists the others. It gives way to one whose heartbeat advances, and
otherwise becomes the holder. A holder that sees a later holder has lost. Timing decides only who wins: the log is
safe under any delay, because each holder writes its own line of it (see `journal`).
"""

import json
import logging
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from matheval_ray.errors import InputError, MathevalError, StorageError
from matheval_ray.store.folder import Folder

log = logging.getLogger(__name__)

SILENCE_SECONDS = 15.0
HEARTBEAT_SECONDS = 2.0
POLL_SECONDS = 0.4


class LeaseLostError(MathevalError):
    def __init__(self, folder: Folder) -> None:
        super().__init__(f"Another driver has taken over {folder}. Follow it with `matheval status`.")


class Heartbeat(NamedTuple):
    """A lease file's content. `name` is the epoch and a random id, so names sort by age."""

    name: str
    state: str
    time: float
    host: str
    pid: int
    started: float
    progress: dict[str, Any]

    @property
    def process_is_gone(self) -> bool:
        """Known only for a process on this host."""
        if self.host != _host():
            return False
        try:
            process = psutil.Process(self.pid)
            return process.status() == psutil.STATUS_ZOMBIE or abs(process.create_time() - self.started) > 2
        except psutil.NoSuchProcess:
            return True

    @property
    def looks_alive(self) -> bool:
        """For display. It trusts the writer's clock, which taking a lease never does."""
        return self.state == "held" and time.time() - self.time < 4 * SILENCE_SECONDS and not self.process_is_gone


def _host() -> str:
    """Containers can share a host name without seeing each other's processes."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {namespace}".strip()


def _heartbeats(folder: Folder, files: list[str]) -> list[Heartbeat]:
    beats = []
    for file in sorted(files):
        with suppress(FileNotFoundError):
            if file.endswith(".lease"):
                beats.append(Heartbeat(**folder.read_json(f"control/{file}")))
    return beats


def last_holder(folder: Folder) -> Heartbeat | None:
    holders = [beat for beat in _heartbeats(folder, list(folder.files("control"))) if beat.state != "claiming"]
    return holders[-1] if holders else None


def ask_to_stop(folder: Folder, holder: Heartbeat) -> None:
    folder.write(f"control/{holder.name}.stop", b"")


def ask_for_replicas(folder: Folder, holder: Heartbeat, replicas: int) -> None:
    number = sum(file.startswith(f"{holder.name}.scale-") for file in folder.files("control"))
    folder.write(f"control/{holder.name}.scale-{number:06d}-{replicas}", b"")


class Lease:
    """Held from construction to `release`. A thread publishes `progress` and picks up requests."""

    def __init__(self, folder: Folder, known_epoch: int = 0) -> None:
        self.folder = folder
        self.progress: dict[str, Any] = {"state": "starting"}
        self.stop_asked = False
        self.replicas_asked: int | None = None
        self.fault: MathevalError | None = None
        self._released = threading.Event()
        epochs = [int(file[:6]) for file in folder.files("control") if file[:6].isdigit()]
        self.name = f"{max([known_epoch, *epochs]) + 1:06d}-{uuid.uuid4().hex[:8]}"
        self.path = f"control/{self.name}.lease"
        try:
            self._outwait_others()
        except BaseException:
            folder.delete([self.path])
            raise
        self._beat("held")
        folder.delete(f"control/{file}" for file in folder.files("control") if file < self.name)
        self._thread = threading.Thread(target=self._keep, name="lease", daemon=True)
        self._thread.start()

    def _beat(self, state: str) -> None:
        me = psutil.Process()
        beat = Heartbeat(self.name, state, time.time(), _host(), me.pid, me.create_time(), self.progress)
        self.folder.write(self.path, json.dumps(beat._asdict()).encode())

    def _outwait_others(self) -> None:
        first_seen: dict[str, tuple[float, float]] = {}
        while True:
            self._beat("claiming")
            waiting = False
            for other in _heartbeats(self.folder, list(self.folder.files("control"))):
                if other.name == self.name or other.state == "released" or other.process_is_gone:
                    continue
                if not first_seen:
                    log.info(
                        "%s: checking that its last driver is gone (up to %.0f s)", self.folder.name, SILENCE_SECONDS
                    )
                stamp, since = first_seen.setdefault(other.name, (other.time, time.monotonic()))
                if other.time != stamp:
                    if other.state == "held" or other.name < self.name:
                        raise InputError(
                            f"{self.folder} is being run by process {other.pid} on {other.host.split()[0]}. "
                            "Follow it with `matheval status`, or end it with `matheval stop`."
                        )
                    first_seen[other.name] = other.time, (since := time.monotonic())  # a rival that will give way
                waiting |= time.monotonic() - since < SILENCE_SECONDS
            if not waiting:
                return
            time.sleep(POLL_SECONDS)

    def check(self) -> None:
        """Raise if a later driver holds the run.

        Whatever was logged before a passing check is seen by all later ones.
        """
        files = sorted(self.folder.files("control"))
        later = [file for file in files if file > self.name and not file.startswith(self.name)]
        if any(beat.state != "claiming" for beat in _heartbeats(self.folder, later)):
            raise LeaseLostError(self.folder)
        self.stop_asked |= f"{self.name}.stop" in files
        for file in files:
            if file.startswith(f"{self.name}.scale-") and not file.endswith(".tmp"):
                self.replicas_asked = int(file.rsplit("-", 1)[1])

    def _keep(self) -> None:
        beaten = time.monotonic()
        while not self._released.wait(HEARTBEAT_SECONDS if self.progress["state"] == "queued" else POLL_SECONDS):
            try:
                self.check()
                if time.monotonic() - beaten >= HEARTBEAT_SECONDS:
                    beaten = time.monotonic()
                    self._beat("held")
            except MathevalError as error:
                self.fault = error
                return

    def release(self, state: str, error: str | None = None) -> None:
        self._released.set()
        self._thread.join()
        self.progress = {"state": state, "error": error}
        with suppress(StorageError):  # the next driver then waits out the silence
            self._beat("released")
