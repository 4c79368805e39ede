"""Seeded faults against a real multi-node Ray on loopback, with the scripted engine.

    python -m scripts.chaos --kills 100 [--s3]

It checks that no committed sample is lost, that each is stored once with the right text, and that no fault makes
an engine's work of more than one commit interval be done again (two when the driver is lost).
"""

import argparse
import json
import os
import random
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from matheval_ray.store.journal import read_ledger
from tests.cluster import Cluster, s3_bucket
from tests.scripted import read_meters
from tests.support import Experiment, start, wait_for

FAULTS = ("actor", "dead engine", "hung engine", "node", "drain", "zombie", "driver", "head", "storage")
COMMIT_SECONDS = 2.0
NODES, GPUS = 2, 1


class Chaos:
    def __init__(self, folder: Path, cluster: Cluster, root: str | None, server: Any, kills: int, seed: int) -> None:
        self.cluster, self.server, self.chance = cluster, server, random.Random(seed)
        settings = {"commit_seconds": COMMIT_SECONDS, "stall_seconds": 3, "gpus_per_replica": 1, "band_size": 4}
        self.experiment = Experiment(
            folder, [0.5] * 10, 12 * kills, root=root, cluster=settings, length=60, token_seconds=0.05, max_num_seqs=8
        )
        self.log = (folder / "driver.log").open("a")
        self.faults: list[tuple[float, str, set[str]]] = []
        self.done: Any = None
        for _ in range(NODES):
            cluster.add_node(GPUS)
        self.start_driver()

    def start_driver(self, *settings: str) -> None:
        self.driver = start("run", self.experiment.path, *settings, stdout=self.log, stderr=self.log)

    def busy_engines(self) -> list[str]:
        """The meters of the engines that are generating right now."""
        assert self.driver.poll() is None, Path(self.log.name).read_text()[-3000:]
        hit = {meter for _, _, meters in self.faults for meter in meters}
        fresh = [path for path in self.experiment.desk.glob("meter-*") if time.time() - path.stat().st_mtime < 0.5]
        return sorted(path.name for path in fresh if path.name not in hit and path.stat().st_size > 50)

    def check_nothing_lost(self) -> None:
        done = read_ledger(self.experiment.folder).done
        assert self.done is None or not (self.done & ~done).any(), "a committed sample was lost"
        self.done = done

    def node_of(self, pid: int) -> str:
        parents = {parent.pid for parent in psutil.Process(pid).parents()}
        return next(node for node, process in self.cluster.nodes.items() if process.pid in parents)

    def break_storage(self) -> None:
        """S3 stops answering; a folder starts giving errors (too many levels of links)."""
        if self.server:
            self.server.send_signal(signal.SIGSTOP)
            time.sleep(4)
            self.server.send_signal(signal.SIGCONT)
            return
        runs = Path(self.experiment.folder.uri).parent
        runs.rename(runs.with_name("away"))
        runs.symlink_to(runs)
        time.sleep(2)
        runs.unlink()
        runs.with_name("away").rename(runs)

    def strike(self, fault: str) -> None:
        engines = wait_for(lambda: len(busy := self.busy_engines()) == NODES * GPUS and busy)
        time.sleep(self.chance.uniform(0, 1.5 * COMMIT_SECONDS))
        self.check_nothing_lost()
        meter = self.chance.choice(engines)
        pid = int(meter.split("-")[1])
        hit = set() if fault == "storage" else set(engines) if fault in ("driver", "head") else {meter}
        self.faults.append((time.time(), fault, hit))
        if fault == "actor":
            os.kill(pid, signal.SIGKILL)
        elif fault in ("dead engine", "hung engine"):
            (self.experiment.desk / f"{fault[:4].replace('hung', 'hang')}-{pid}").touch()
        elif fault in ("node", "drain"):
            node = self.node_of(pid)
            if fault == "drain":
                self.cluster.drain_node(node)
                wait_for(lambda: not psutil.pid_exists(pid))
            self.cluster.kill_node(node)
            self.cluster.add_node(GPUS)
        elif fault == "zombie":
            self.haunt(pid)
        elif fault == "storage":
            self.break_storage()
            for _ in range(2 * NODES):  # nothing can be committed during an outage, so let the backlog clear
                before = self.experiment.committed()
                wait_for(lambda: self.experiment.committed() > before)
        else:
            self.driver.kill()
            self.driver.wait()
            if fault == "head":
                self.cluster.kill_all()
                self.cluster.start_head()
                for _ in range(NODES):
                    self.cluster.add_node(GPUS)
            self.start_driver()

    def haunt(self, pid: int) -> None:
        """Freeze a replica and its node until the driver has given it up, then let the replica write on."""
        node, replica = self.node_of(pid), psutil.Process(pid)
        raylet, given_up = replica.parent(), Path(self.log.name).stat().st_size
        raylet.suspend()
        replica.suspend()
        wait_for(lambda: any(word in Path(self.log.name).read_text()[given_up:] for word in ("Replacing", "lost")))
        replica.resume()
        time.sleep(1)
        self.cluster.kill_node(node)
        self.cluster.add_node(GPUS)

    def finish(self) -> None:
        wait_for(self.busy_engines)
        self.driver.terminate()
        assert self.driver.wait() == 130
        self.start_driver("--set", "model.runtime.token_seconds=0", "--set", "model.runtime.max_num_seqs=256")
        assert self.driver.wait() == 0, Path(self.log.name).read_text()[-3000:]
        self.check_nothing_lost()
        self.experiment.assert_exact()

    def redone(self) -> dict[str, float]:
        """For each kind of fault, the longest stretch of one engine's work before it that was done again."""
        makers = defaultdict(list)
        for meter, lines in read_meters(self.experiment.desk).items():
            for _, ended, _, *chunk in lines:
                makers[tuple(chunk)].append((float(ended), meter))
        earliest: dict[str, float] = {}
        for made in makers.values():
            for ended, meter in sorted(made)[:-1]:
                earliest[meter] = min(ended, earliest.get(meter, ended))
        worst: dict[str, float] = defaultdict(float)
        for at, fault, meters in self.faults:
            worst[fault] = max([worst[fault], *(round(at - earliest.pop(meter, at), 2) for meter in meters)])
        assert not earliest, f"engines that no fault hit lost work: {earliest}"
        return dict(worst)


def chaos(kills: int, s3: bool, seed: int = 0, kinds: tuple[str, ...] = FAULTS) -> dict[str, Any]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root, server = stack.enter_context(s3_bucket()) if s3 else (None, None)
        run = Chaos(folder, stack.enter_context(Cluster()), root, server, kills, seed)
        stack.callback(lambda: run.driver.kill())
        faults = [kinds[number % len(kinds)] for number in range(kills)]
        run.chance.shuffle(faults)
        for fault in faults:
            run.strike(fault)
        run.finish()
        redone = run.redone()
        for fault, seconds in redone.items():
            assert seconds <= COMMIT_SECONDS * (2 if fault in ("driver", "head") else 1), redone
        samples = run.experiment.committed()
        return {"faults": Counter(faults), "samples": samples, "commit_seconds": COMMIT_SECONDS, "redone": redone}


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--kills", type=int, default=100)
    options.add_argument("--s3", action="store_true")
    options.add_argument("--seed", type=int, default=0)
    print(json.dumps(chaos(**vars(options.parse_args())), indent=1))
