"""Which replica holds which sample, and what becomes of samples that fail. Like `dispatch`, it is pure.

A sample that raises gets `TRIES` tries. When a replica crashes, any of its samples may be the cause, so those that keep
meeting crashes are spread ever more thinly, until one crashes alone; only that counts as a try. Losing a node never
does.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from matheval_ray.records import Key
from matheval_ray.sampling.dispatch import OUT, Dispatcher

TRIES = 3
SUSPECT_AFTER = 2
"""Crashes."""
HOPELESS_PROBLEMS = 16
"""Giving up on samples of this many problems, with no success between, means that the fault is not in the samples."""


class Assignments:
    """A sample belongs to its replica until the replica commits it, hands it back, or is lost."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.owners: dict[Key, int] = {}
        self.held: defaultdict[int, set[Key]] = defaultdict(set)
        self.aborts: defaultdict[int, list[Key]] = defaultdict(list)
        self.given_up: dict[Key, str] = {}
        self._tries: Counter[Key] = Counter()
        self._crashes: Counter[Key] = Counter()
        self._suspects: list[Key] = []
        self._failing_problems: set[int] = set()

    @property
    def waiting(self) -> int:
        return self.dispatcher.missing + len(self._suspects)

    @property
    def settled(self) -> bool:
        return not self.waiting and not self.owners

    @property
    def hopeless(self) -> bool:
        return len(self._failing_problems) >= HOPELESS_PROBLEMS

    def _running_suspects(self, keys: Iterable[Key]) -> list[Key]:
        return [key for key in keys if self._crashes[key] >= SUSPECT_AFTER and self.dispatcher.is_out(key)]

    def take(self, replica: int, count: int, slots: int, guess: bool = True) -> list[Key]:
        keys: list[Key] = []
        if self._suspects:
            together = self._running_suspects(self.held[replica])
            while self._suspects and len(keys) < count:
                worst = max(self._crashes[key] for key in (*together, *keys, self._suspects[-1]))
                if len(together) + len(keys) >= max(1, slots >> 2 * (worst - SUSPECT_AFTER + 1)):
                    break
                keys.append(self._suspects.pop())
        keys += self.dispatcher.take(count - len(keys), guess)
        self.held[replica].update(keys)
        self.owners.update(dict.fromkeys(keys, replica))
        return keys

    def finished(self, key: Key, correct: bool) -> None:
        self._failing_problems.clear()
        for needless in self.dispatcher.finish(key, correct):
            if needless in self.owners:
                self.aborts[self.owners[needless]].append(needless)

    def progressed(self, keys: Iterable[Key]) -> None:
        """A sample that reaches a new checkpoint is cleared of earlier crashes, which long ones meet by chance."""
        for key in keys:
            self._crashes.pop(key, None)

    def owns(self, replica: int, keys: Iterable[Key]) -> bool:
        return self.held[replica].issuperset(keys)

    def release(self, replica: int, keys: Iterable[Key]) -> None:
        for key in keys:
            self.held[replica].remove(key)
            del self.owners[key]

    def handed_back(self, replica: int, keys: list[Key]) -> None:
        self.release(replica, keys)
        suspects = {key for key in self._running_suspects(keys) if self.dispatcher.needs(key)}
        self.dispatcher.withdraw(key for key in keys if key not in suspects)
        self._suspects = sorted([*self._suspects, *suspects], key=lambda key: (self._crashes[key], key))

    def failed(self, replica: int, key: Key, error: str) -> None:
        self._tries[key] += 1
        if self._tries[key] < TRIES:
            self.handed_back(replica, [key])
            return
        self.release(replica, [key])
        self.dispatcher.withdraw([key], OUT)
        self.given_up[key] = error
        self._failing_problems.add(key[0])

    def lost(self, replica: int, crash: str | None) -> None:
        """`crash` is the error, or None if the replica left or its node was lost."""
        if crash:
            alone = self._running_suspects(self.held[replica])
            self._crashes.update(key for key in self.held[replica] if self.dispatcher.is_out(key))
            if len(alone) == 1:
                self.failed(replica, alone[0], crash)
        self.handed_back(replica, list(self.held[replica]))
        del self.held[replica]
        self.aborts.pop(replica, None)
