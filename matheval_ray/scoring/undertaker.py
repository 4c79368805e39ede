"""A script that ends the embedded Ray's processes when the driver goes, however it goes.

After `kill -9`, Ray's agents and an engine's own processes would otherwise linger, holding GPU memory.
Its argument is a folder to delete. Standard input gives the ids of Ray's daemons, and ends when the driver does.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil

LOOK_SECONDS = 1


def main(folder: str) -> None:
    family = {psutil.Process(int(pid)) for pid in sys.stdin.readline().split() if psutil.pid_exists(int(pid))}
    ended = False
    while not ended:
        ended = bool(select.select([sys.stdin], [], [], LOOK_SECONDS)[0])
        family = {process for process in family if process.is_running()}  # which also guards against reused ids
        for process in list(family):
            with suppress(psutil.Error):
                if process.parent() not in family:
                    family.update(process.children(recursive=True))
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
