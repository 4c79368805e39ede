"""What runs next. This is the scheduler's whole policy; it knows nothing of Ray, storage or time.

- Lower bands go first, and within a band one problem's samples go together, so that they share a cached prefix.
- With a stop rule r, a problem with c correct in its graded prefix of n has at most ceil((r - c)(n + 1)/(c + 1))
  further samples out, and no more than a band. When that would leave a slot idle, the sample most likely to be needed
  goes out.
- Nothing goes out beyond the r-th sample known to be correct.

Verdicts arrive before their samples are committed, and are taken back if the replica is lost.
"""

import bisect
import heapq
import math
from collections.abc import Iterable

import numpy as np

from matheval_ray.records import Key
from matheval_ray.stats.evidence import Flags

MISSING, OUT, WRONG, RIGHT = range(4)


class _Problem:
    __slots__ = ("band", "cursor", "end", "finished", "guess", "missing", "prefix", "right", "states")

    def __init__(self, states: bytearray, right: list[int]) -> None:
        self.states, self.right = states, right
        self.finished = len(states) - states.count(MISSING)
        self.cursor = self.prefix = self.missing = 0
        self.end = len(states)
        """Samples from here on are not needed."""
        self.band: int | None = None
        self.guess: float | None = None
        """Its current place in each queue. Any other entry there is stale."""


class Dispatcher:
    def __init__(self, done: Flags, correct: Flags, band_size: int, stop_after: int | None = None) -> None:
        self.band_size, self.stop_after = band_size, stop_after
        self.missing = 0
        """Needed samples that are not out."""
        self._due: list[tuple[int, int]] = []
        self._guesses: list[tuple[float, int]] = []
        self._problems = []
        for number, (have, hits) in enumerate(zip(done, correct, strict=True)):
            states = bytearray((have * np.uint8(WRONG) + (have & hits)).tobytes())
            self._problems.append(_Problem(states, np.flatnonzero(hits & have).tolist() if stop_after else []))
            self._recount(number)

    def _recount(self, number: int) -> None:
        problem, r = self._problems[number], self.stop_after
        problem.end = problem.right[r - 1] + 1 if r and len(problem.right) >= r else len(problem.states)
        missing = problem.states.count(MISSING, 0, problem.end)
        self.missing += missing - problem.missing
        problem.missing = missing
        self._enqueue(number)

    def _still_needed(self, finished: int, right: int) -> float:
        assert self.stop_after
        return max(self.stop_after - right, 1) * (finished + 1) / (right + 1)

    def _horizon(self, problem: _Problem) -> int:
        if not self.stop_after:
            return problem.end
        while problem.prefix < problem.end and problem.states[problem.prefix] >= WRONG:
            problem.prefix += 1
        needed = self._still_needed(problem.prefix, bisect.bisect_left(problem.right, problem.prefix))
        return min(problem.end, problem.prefix + min(math.ceil(needed), self.band_size))

    def _enqueue(self, number: int) -> None:
        problem = self._problems[number]
        band = guess = None
        if problem.missing:
            problem.cursor = problem.states.index(MISSING, problem.cursor)
            if problem.cursor < self._horizon(problem):
                band = problem.cursor // self.band_size
            else:
                guess = (problem.cursor - problem.finished) / self._still_needed(problem.finished, len(problem.right))
        if band is not None and band != problem.band:
            heapq.heappush(self._due, (band, number))
        if guess is not None and guess != problem.guess:
            if len(self._guesses) > 4 * len(self._problems):
                self._guesses = sorted((p.guess, n) for n, p in enumerate(self._problems) if p.guess is not None)
            heapq.heappush(self._guesses, (guess, number))
        problem.band, problem.guess = band, guess

    def take(self, count: int, guess: bool = True) -> list[Key]:
        """Up to `count` samples to start. Without `guess`, only those within their problem's allowance."""
        keys: list[Key] = []
        while len(keys) < count and (self._due or (guess and self._guesses)):
            due = bool(self._due)
            place, number = heapq.heappop(self._due) if due else heapq.heappop(self._guesses)
            problem = self._problems[number]
            if place != (problem.band if due else problem.guess):
                continue
            problem.band = problem.guess = None
            stop = min(self._horizon(problem), (int(place) + 1) * self.band_size) if due else problem.cursor + 1
            while len(keys) < count and (index := problem.states.find(MISSING, problem.cursor, stop)) >= 0:
                problem.states[index], problem.cursor = OUT, index
                problem.missing -= 1
                self.missing -= 1
                keys.append((number, index))
            self._enqueue(number)
        return keys

    def finish(self, key: Key, correct: bool) -> list[Key]:
        """Record a verdict, and return the samples out that it has made needless."""
        number, index = key
        problem = self._problems[number]
        problem.states[index] = RIGHT if correct else WRONG
        problem.finished += 1
        if not self.stop_after:
            return []
        end = problem.end
        if correct:
            bisect.insort(problem.right, index)
        if correct and len(problem.right) >= self.stop_after:
            self._recount(number)
        else:
            self._enqueue(number)
        return [(number, at) for at in range(problem.end, end) if problem.states[at] == OUT]

    def withdraw(self, keys: Iterable[Key], state: int = MISSING) -> None:
        """Take back samples that were out or uncommitted.

        With `OUT`, the caller will hand them out itself, or never.
        """
        touched = set()
        for number, index in keys:
            problem = self._problems[number]
            if problem.states[index] == RIGHT and self.stop_after:
                problem.right.remove(index)
            problem.finished -= problem.states[index] >= WRONG
            problem.states[index] = state
            problem.cursor, problem.prefix = min(problem.cursor, index), min(problem.prefix, index)
            touched.add(number)
        for number in touched:
            self._recount(number)

    @property
    def finished(self) -> int:
        return sum(problem.finished for problem in self._problems)

    def needs(self, key: Key) -> bool:
        return key[1] < self._problems[key[0]].end

    def is_out(self, key: Key) -> bool:
        return self._problems[key[0]].states[key[1]] == OUT

    def expected_remaining(self) -> float:
        """Samples still to finish, for the ETA."""
        left = [(p, p.missing + p.states.count(OUT, 0, p.end)) for p in self._problems]
        if not self.stop_after:
            return sum(count for _, count in left)
        return sum(min(count, self._still_needed(p.finished, len(p.right))) for p, count in left)
