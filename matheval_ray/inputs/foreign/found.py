"""What each importer yields."""

from typing import Any, NamedTuple

from matheval_ray.errors import InputError
from matheval_ray.inputs.tables import Row
from matheval_ray.records import Problem, StopRule


class Found(NamedTuple):
    """One response. `fields` are those of a `Sample`; without `sample_idx` it takes its problem's next one."""

    place: str
    problem: Problem
    sample_idx: int | None
    fields: dict[str, Any]
    rule: StopRule | None = None
    counts_toward_stop: bool = False
    cap: int = 0


class Facts(dict[str, Any]):
    """What the sources say of the experiment, by dotted name."""

    def note(self, name: str, value: Any, place: object) -> None:
        if self.setdefault(name, value) != value:
            raise InputError(
                f"{place} conflicts with what came before: its {name} differs. Import them as separate runs."
            )


def whole_number(row: Row, *names: str) -> int | None:
    name = row.first(*names)
    if not name or not (text := row.text(name).strip()):
        return None
    try:
        number = int(text.removesuffix(".0"))
        if abs(number) >= 2 ** (63 if name == "seed" else 31) or (number < 0 and name != "seed"):
            raise ValueError
    except ValueError:
        raise InputError(f"{row.place}: '{name}' must be a whole number from 0 up, not '{text[:40]}'.") from None
    return number
