"""OpenCompass's prediction files. They have no ids: a problem is known by its position, and repeats by their period."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matheval_ray.boxes import gold_in
from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.files import open_text
from matheval_ray.inputs.foreign.found import Facts, Found, whole_number
from matheval_ray.inputs.tables import Row, file_format, read_rows, well_formed
from matheval_ray.records import Problem


def is_predictions(path: Path) -> bool:
    if file_format(path) != ".json":
        return False
    with open_text(path) as file:
        return bool(re.match(r'\s*\{\s*"\d+"\s*:\s*\{.*"origin_prompt"', file.read(1 << 20), re.DOTALL))


def _datasets(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """A split task's files are `NAME_0.json`, `NAME_1.json` and so on."""
    numbered: defaultdict[str, dict[int, Path]] = defaultdict(dict)
    for path in paths:
        name, _, number = path.stem.rpartition("_")
        split = number.isdigit() and any((path.parent / f"{name}_{n}.json").exists() for n in (0, 1))
        numbered[name if split else path.stem][int(number) if split else 0] = path
        if (unfinished := path.with_name(f"tmp_{path.stem}.jsonl")).exists():
            raise InputError(f"{unfinished} shows that generation was interrupted. Finish it in OpenCompass.")
    for name, files in numbered.items():
        folder = next(iter(files.values())).parent
        beside = [
            int(m[1])
            for file in folder.iterdir()
            if (m := re.fullmatch(rf"(?:tmp_)?{re.escape(name)}_(\d+)\.jsonl?", file.name))
        ]
        last = max([*files, *beside] if files.get(0) != folder / f"{name}.json" else files)
        if missing := [f"{name}_{n}.json" for n in range(last + 1) if n not in files]:
            raise InputError(
                f"{listed(missing)} in {folder} must be imported too. "
                "Give all of a split task's files, or their folder."
            )
    return {name: [files[number] for number in sorted(files)] for name, files in numbered.items()}


def _prompt(row: Row) -> str:
    prompt = row.cells.get("origin_prompt")
    if isinstance(prompt, list):
        asked = [m for m in prompt if isinstance(m, dict) and m.get("role", "").upper() in ("HUMAN", "USER")] or [{}]
        prompt = asked[-1].get("prompt") or asked[-1].get("content")
    return well_formed(str(prompt or ""))


def _steps(steps: list[dict[str, Any]]) -> str:
    def output(step: dict[str, Any]) -> str:
        result = step.get("result")
        return str(step.get("errmsg") or (result.get("text") if isinstance(result, dict) else result) or "")

    calls = [step for step in steps if step.get("type") not in ("FinishAction", "NoAction")]
    return json.dumps(
        [{"code": str(s.get("args")), "output": output(s), "error": bool(s.get("errmsg"))} for s in calls]
    )


def read_predictions(paths: Sequence[Path], facts: Facts) -> Iterator[Found]:
    for path in paths:
        facts.note("model.name", path.resolve().parent.name, path)
    facts["imported_from"] = "opencompass"
    for name, files in _datasets(paths).items():
        rows = [
            row
            for file in files
            for row in sorted(read_rows(file, ()), key=lambda row: int(row.place.rsplit("'", 2)[1]))
        ]
        asked = [(_prompt(row), row.text("gold")) for row in rows]
        count = next(n for n in range(1, len(rows) + 1) if len(rows) % n == 0 and asked[n:] == asked[: len(rows) - n])
        for position, (row, (prompt, gold)) in enumerate(zip(rows, asked, strict=True)):
            if not gold.strip() or row.cells.get("prediction") is None:
                raise InputError(f"{row.place} lacks 'gold' or 'prediction'. Add it.")
            problem = Problem(name, str(position % count), prompt, gold_in(gold) or gold)
            prediction, steps = row.cells["prediction"], row.cells.get("steps")
            lengths = row.cells.get("res_length")
            for at, text in enumerate(prediction if isinstance(prediction, list) else [prediction]):
                length = Row(row.place, {"res_length": lengths[at] if isinstance(lengths, list) else lengths})
                fields = {
                    "reasoning": "",
                    "final": well_formed(str(text)),
                    "output_tokens": whole_number(length, "res_length"),
                }
                if steps is not None:
                    facts["tools"], fields["steps"] = True, _steps(steps)
                yield Found(row.place, problem, None, fields)
