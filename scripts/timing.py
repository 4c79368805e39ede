"""Timing one `matheval` command."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.support import start


class Cost(NamedTuple):
    wall: float
    cpu: float
    """With its children's."""
    megabytes: float
    """The peak of the command's own process."""


def timed(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as errors:
        began, peak = time.monotonic(), 0
        process = start(*arguments, stdout=subprocess.DEVNULL, stderr=errors)
        watched = psutil.Process(process.pid)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.01)
        process.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
        errors.seek(0)
        assert process.returncode == 0, errors.read()
        return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, peak / 1e6)
