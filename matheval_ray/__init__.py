"""Sample and score math reasoning at cluster scale. The verbs are those of the `matheval` command."""

from matheval_ray.api import compare, export, grade, import_, init, report, run, scale, score, show, status, stop
from matheval_ray.errors import InputError, MathevalError
from matheval_ray.records import Outcome, Status, Verdict

__all__ = [
    "InputError",
    "MathevalError",
    "Outcome",
    "Status",
    "Verdict",
    "compare",
    "export",
    "grade",
    "import_",
    "init",
    "report",
    "run",
    "scale",
    "score",
    "show",
    "status",
    "stop",
]
