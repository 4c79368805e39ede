"""Tables of responses: one row for each sample, or for each problem with a list. Our own exports are such tables."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from matheval_ray.config import Dataset
from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.datasets import ANSWER, ID, PROBLEM, SOLUTION, read_entry
from matheval_ray.inputs.foreign.found import Facts, Found, whole_number
from matheval_ray.inputs.tables import Row, file_format, file_stem, read_rows, well_formed
from matheval_ray.records import Problem, StopRule, digest

log = logging.getLogger(__name__)

RESPONSE = ("response", "responses", "prediction", "completion", "completions", "generation", "generations", "output")
INDEX = ("sample_idx", "sample_index")
TOKENS = ("output_tokens", "completion_tokens")
_FINISHES = {"": "unknown", "max_tokens": "length", "max_output_tokens": "length"}
_SPEC = Dataset(name="import")
_IDENTITY = (*ID, *PROBLEM, *ANSWER, *SOLUTION)
_OF_THE_SAMPLE = frozenset((*RESPONSE, *INDEX, *TOKENS, "finish_reason", "seed", "prompt_tokens"))


def _problem(row: Row, dataset: str, exported: bool) -> Problem:
    """Without ids, a problem is known by its text. With them, the text is optional."""
    cells = {name: value for name, value in row.cells.items() if name not in _OF_THE_SAMPLE}
    if exported:
        dataset, id_, text, answer = map(row.text, ("dataset", "problem_id", "problem", "answer"))
        tolerance, columns = float(row.text("tolerance") or 0), json.loads(row.text("problem_columns") or "{}")
        return Problem(dataset, id_, text, answer, tolerance, columns)
    if not row.first(*PROBLEM) and row.first(*ID):
        return replace(read_entry(row._replace(cells=cells | {"problem": "-"}), dataset, 0, _SPEC).problem, text="")
    problem = read_entry(row._replace(cells=cells), dataset, 0, _SPEC).problem
    return problem if row.first(*ID) else replace(problem, id=digest(problem.text)[:10])


def _responses(row: Row) -> list[str]:
    if not (name := row.first(*RESPONSE)):
        raise InputError(f"{row.place} has no 'response' column; it has {listed(row.cells, 20)}. Rename one.")
    if name != RESPONSE[0] and len(rivals := [other for other in RESPONSE if other in row.cells]) > 1:
        raise InputError(f"{row.place}: {listed(rivals)} could each be the response. Rename the right one 'response'.")
    value = row.cells[name]
    if (
        isinstance(value, str)
        and value.startswith(('["', "['"))
        and value.endswith(('"]', "']"))
        and "weight" not in row.cells
    ):
        raise InputError(
            f"{row.place}: '{name}' is a list written as text. Give each response a row, or use a JSON list."
        )
    responses = value if isinstance(value, list) else [value]
    if not responses or any(response is None or isinstance(response, dict | list) for response in responses):
        raise InputError(
            f"{row.place}: '{name}' must be text or a list of texts. "
            'Write "" for an empty response, or remove a failed one.'
        )
    return [well_formed(str(response)) for response in responses]


def _each(row: Row, names: tuple[str, ...], count: int) -> list[Row]:
    """One row for each response. A column may hold a list with an entry for each."""
    lists = {name: value for name in names if isinstance(value := row.cells.get(name), list)}
    for name, value in lists.items():
        if len(value) != count:
            raise InputError(f"{row.place}: '{name}' has {len(value)} entries for {count} responses.")
    return [
        Row(row.place, row.cells | {name: value[at] for name, value in lists.items()}) if lists else row
        for at in range(count)
    ]


def read_table(path: Path, facts: Facts) -> Iterator[Found]:
    dataset, problems = file_stem(path), dict[tuple[str, ...], Problem]()
    for row in read_rows(path, RESPONSE):
        exported = "problem_columns" in row.cells and "weight" in row.cells
        if exported and file_format(path) == ".csv":  # export guards cells against spreadsheets with a leading quote
            row = Row(row.place, {name: value and value.removeprefix("'") for name, value in row.cells.items()})
        identity = tuple(str(row.cells[name]) for name in (*_IDENTITY, "dataset") if name in row.cells)
        if (problem := problems.get(identity)) is None:
            problem = problems[identity] = _problem(row, dataset, exported)
        for name in [] if exported else [n for n, label in problem.columns.items() if row.text(n).strip() != label]:
            del problem.columns[name]  # it varies between samples, so it doesn't describe the problem
        if "model" in row.cells:
            facts.note("model.name", row.text("model"), row.place)
        responses = _responses(row)
        spelled_out = isinstance(row.cells.get(row.first(*INDEX) or ""), list)
        for at, one in enumerate(_each(row, (*INDEX, *TOKENS, "finish_reason", "seed"), len(responses))):
            index, split = whole_number(one, *INDEX), whole_number(one, "reasoning_chars") or 0
            fields = {
                "reasoning": responses[at][:split],
                "final": responses[at][split:],
                "finish_reason": _FINISHES.get(finish := one.text("finish_reason").strip().lower(), finish),
                "seed": whole_number(one, "seed"),
                "output_tokens": whole_number(one, *TOKENS),
                "prompt_tokens": whole_number(one, "prompt_tokens"),
            }
            if fields["finish_reason"] in ("abort", "error"):
                raise InputError(
                    f"{row.place}: a request that ended in '{fields['finish_reason']}' is no sample. Remove the row."
                )
            found = Found(row.place, problem, index if index is None or spelled_out else index + at, fields)
            yield _with_export_columns(found, one, facts) if exported else found
    if not problems:
        raise InputError(f"{path} holds no samples. Write it again, or leave it out.")
    if len({p.columns.get("dataset") for p in problems.values()}) > 1:
        log.warning("%s is one dataset, though its 'dataset' column varies. Split it, or score --by dataset.", path)
    if len({(p.dataset, p.text or p.id) for p in problems.values()}) < len(problems) * 0.75:
        log.warning("In %s, many ids share one problem. If they number samples, remove the id column.", path)


def _with_export_columns(found: Found, row: Row, facts: Facts) -> Found:
    found.fields.update({name: row.text(name) or None for name in ("stop_string", "steps", "engine")})
    found.fields["resumes"] = whole_number(row, "resumes") or 0
    if found.fields["steps"]:
        facts["tools"] = True
    if not (stated := row.text("stop_rule")):
        return found
    facts.note("stop_rule", stated, row.place)
    rule = json.loads(stated)
    cap = rule.pop("cap")
    return found._replace(
        rule=StopRule(**rule), counts_toward_stop=row.text("counts_toward_stop").lower() == "true", cap=cap
    )
