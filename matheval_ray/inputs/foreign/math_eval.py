"""math-eval's run folders, and the part folders of a partitioned run."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from matheval_ray.errors import InputError, listed
from matheval_ray.inputs.files import read_document
from matheval_ray.inputs.foreign.found import Facts, Found, whole_number
from matheval_ray.inputs.tables import Row, read_rows
from matheval_ray.records import Problem

log = logging.getLogger(__name__)

MANIFEST = "manifests/run.json"
_MUST_AGREE = ("schema_version", "model", "dataset", "prompt_sha256", "dataset_sha256", "generation_spec_hash")


def run_folders(path: Path) -> list[Path]:
    """The folder itself if it is a run, or else the runs directly inside it."""
    return [path] if (path / MANIFEST).is_file() else sorted(file.parents[1] for file in path.glob(f"*/{MANIFEST}"))


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_document(folder / MANIFEST)))
    except (ValueError, TypeError):
        raise InputError(f"{folder / MANIFEST} is not a JSON object. Restore it.") from None


def _check_parts(manifests: dict[Path, dict[str, Any]]) -> None:
    parts = {folder: manifest.get("partition") or {"index": 0, "count": 1} for folder, manifest in manifests.items()}
    agreed = Facts()
    for folder, manifest in manifests.items():
        for name in _MUST_AGREE:
            agreed.note(name, manifest.get(name), folder)
        agreed.note("partition count", parts[folder]["count"], folder)
    seen = Counter(part["index"] for part in parts.values())
    if repeated := [str(folder) for folder, part in parts.items() if seen[part["index"]] > 1]:
        raise InputError(f"{listed(repeated)} cover the same problems. Import one run, with each of its parts once.")
    if missing := [index for index in range(agreed["partition count"]) if index not in seen]:
        raise InputError(
            f"Part {listed(missing)} of {agreed['partition count']} is missing. Give every part folder of the run."
        )


def _found(row: Row) -> Found:
    if absent := {"dataset", "problem_id", "gold_answer", "sample_idx", "final_text"} - row.cells.keys():
        raise InputError(f"{row.place} lacks '{min(absent)}', which math-eval's schema 3 has.")
    raw, final = row.text("raw_text"), row.text("final_text")
    seed = ((row.cells.get("resolved_request") or {}).get("sampling") or {}).get("seed")
    fields = {
        "reasoning": raw[: max(0, raw.rfind(final))],
        "final": final,
        "finish_reason": row.text("finish_reason") or "unknown",
        "seed": whole_number(Row(row.place, {"seed": seed}), "seed"),
        "prompt_tokens": whole_number(row, "prompt_tokens"),
        "output_tokens": whole_number(row, "output_tokens"),
    }
    problem = Problem(row.text("dataset"), row.text("problem_id"), row.text("problem"), row.text("gold_answer"))
    return Found(row.place, problem, whole_number(row, "sample_idx"), fields)


def read_runs(folders: Sequence[Path], facts: Facts) -> Iterator[Found]:
    manifests = {folder: _manifest(folder) for folder in folders}
    _check_parts(manifests)
    facts["imported_from"] = "math-eval"
    for folder, manifest in manifests.items():
        if unsealed := list(folder.glob("raw/**/*.inprogress")):
            raise InputError(f"{unsealed[0]} is unfinished. Resume the run in math-eval, or delete that file.")
        keys: set[tuple[str, int | None]] = set()
        for file in sorted(folder.glob("raw/**/part-*.jsonl*")):
            for row in read_rows(file, ()):
                found = _found(row)
                if not keys:
                    decode = {
                        f"decode.{k}": v
                        for k, v in (row.cells.get("decode") or {}).items()
                        if k != "samples_per_problem"
                    }
                    facts |= decode | {"model.name": row.text("model"), "prompt": manifest.get("prompt_sha256")}
                keys.add((found.problem.id, found.sample_idx))
                yield found
        expected, depth = manifest.get("expected_sample_count"), manifest.get("target_samples_per_problem")
        completed = manifest.get("status") == "completed"
        if completed and len(keys) < (manifest.get("sample_count") or 0):
            raise InputError(
                f"{folder} has {len(keys)} samples, and its manifest says {manifest['sample_count']}. "
                "Restore its raw files."
            )
        if expected and depth and len({problem for problem, _ in keys}) < expected // depth:
            raise InputError(f"{folder} has no sample at all for some of its problems. Resume it in math-eval first.")
        if not completed:
            log.warning("%s is not completed. Each problem counts its complete prefix of samples.", folder)
