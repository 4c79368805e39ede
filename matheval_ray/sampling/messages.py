"""What the driver and a replica tell each other. Reports carry keys, counts and verdicts, never text."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matheval_ray.errors import MathevalError
from matheval_ray.records import Key
from matheval_ray.store.ledger import Commit


class Finished(NamedTuple):
    """Generated, but not yet committed. `correct` is known only under a stop rule."""

    key: Key
    correct: bool


class Failed(NamedTuple):
    key: Key
    error: str


class Committed(NamedTuple):
    commit: Commit
    handed_back: list[Key]


class Halted(NamedTuple):
    """The run cannot go on, through no fault of this replica."""

    error: MathevalError


Event = Finished | Failed | Committed | Halted


@dataclass
class Order:
    """For one run. `plan` is a reference to its plan and lease name, sent once."""

    plan: Any = None
    start: list[tuple[Key, str | None]] = field(default_factory=list)
    """Each with the file that holds its checkpoint."""
    abort: list[Key] = field(default_factory=list)
    stop: bool = False
    """Commit, hand everything back, and forget the run."""


class Report(NamedTuple):
    events: dict[int, list[Event]]
    tokens: dict[int, int]
    room: int
    """How many more samples it can take now."""
    running: int
    crash: str | None
    """If set, it has committed what it could and must be replaced."""


class UnfitNodeError(MathevalError):
    """This node doesn't see the run's storage, or the driver's checkpoint."""

    exit_code = 2
