"""`run.json` and `problems.parquet`, and finding a run from what a user calls it."""

import json
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matheval_ray.errors import DamagedError, InputError, nearest
from matheval_ray.records import MAX_SAMPLES, Problem
from matheval_ray.store.folder import Folder, in_threads

log = logging.getLogger(__name__)

FORMAT = 1

RunRef = str | os.PathLike[str] | None


class Manifest(NamedTuple):
    model: str
    experiment: dict[str, Any]
    """Everything that shapes a sample, by dotted name. It never changes."""
    config: dict[str, Any] | None
    """The config last run; None for an imported run."""
    command: str | None = None
    """The command that last ran it."""
    updated: float = 0.0
    format: int = FORMAT


def default_root() -> str:
    return os.environ.get("MATHEVAL_ROOT") or "outputs/runs"


def run_folder(root: str | None, run_id: str) -> Folder:
    if not run_id.strip(".") or not all(char.isalnum() or char in "._-+=@," for char in run_id):
        raise InputError(f"'{run_id}' cannot be a run id. Pass --run-id with letters, digits, '.', '_' and '-'.")
    return Folder(root or default_root()) / run_id


def check_size(problems: int, depth: int, place: str) -> None:
    if problems * depth > MAX_SAMPLES:
        raise InputError(f"{place}: {problems:,} problems at depth {depth:,} exceed {MAX_SAMPLES:,} samples. Split it.")


def read_manifest(folder: Folder) -> Manifest | None:
    try:
        fields = folder.read_json("run.json")
        if fields["format"] > FORMAT:
            raise InputError(f"{folder} has format {fields['format']}, from a newer matheval. Upgrade to open it.")
        return Manifest(**fields)
    except FileNotFoundError:
        return None
    except (KeyError, TypeError):
        raise DamagedError(f"{folder / 'run.json'} is not a matheval manifest. Restore it from a copy.") from None


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write("run.json", json.dumps(manifest._replace(updated=time.time())._asdict(), indent=1).encode())


def write_problems(folder: Folder, problems: Sequence[Problem]) -> None:
    import pyarrow as pa

    from matheval_ray.store.partitions import to_parquet

    rows = [(p.dataset, p.id, p.text, p.answer, p.tolerance, json.dumps(p.columns)) for p in problems]
    names = ["dataset", "problem_id", "problem", "answer", "tolerance", "columns"]
    folder.write("problems.parquet", to_parquet(pa.table([*map(list, zip(*rows, strict=True))], names=names)))


def read_problems(folder: Folder) -> list[Problem]:
    from matheval_ray.store.partitions import read_parquet

    columns = read_parquet(folder, "problems.parquet", lambda file: file.read().to_pydict())
    rows = zip(*columns.values(), strict=True)
    return [Problem(a, b, c, d, tolerance, json.loads(labels)) for a, b, c, d, tolerance, labels in rows]


def _latest(root: Folder) -> Folder:
    folders = [root / name for name in root.folders()]
    runs = [(m.updated, n) for n, m in enumerate(in_threads(read_manifest, folders)) if m]
    if not runs:
        raise InputError(f"There is no run under {root}. Name one by its path or config file, or set MATHEVAL_ROOT.")
    folder = folders[max(runs)[1]]
    log.info("Using the latest run, %s", folder)
    return folder


def place_for(name: str | os.PathLike[str]) -> Folder:
    """A bare word is an id under the root; anything else is a path or a URI."""
    return run_folder(None, name) if isinstance(name, str) and "/" not in name else Folder(name)


def locate(run: RunRef) -> list[Folder]:
    """The runs that a path, URI, id or config file stands for; the latest for None."""
    if run is None:
        return [_latest(Folder(default_root()))]
    name = os.fspath(run)
    if name.lower().endswith((".yaml", ".yml", ".json")) and Path(name).is_file():
        from matheval_ray.inputs.configs import load_configs

        folders = [run_folder(named.config.output.root, named.run_id) for named in load_configs(name, {})]
        if started := [folder for folder in folders if folder.exists("run.json")]:
            return started
        raise InputError(f"{name} has made no run at {folders[0]}. Run it first, or name the run by its id or path.")
    if not Path(name).is_file() and Folder(name).exists("run.json"):
        return [Folder(name)]
    root = Folder(default_root())
    if "://" not in name and not os.path.isabs(name) and (root / name).exists("run.json"):
        return [root / name]
    known = root.folders()
    hint = nearest(name, known) if known else "`matheval run` or `matheval import` makes one."
    raise InputError(f"There is no run at '{name}', nor under {root}. {hint}")


def locate_one(run: RunRef) -> Folder:
    folders = locate(run)
    if len(folders) > 1:
        raise InputError(f"{run} stands for several runs. Name one: {', '.join(folder.name for folder in folders)}.")
    return folders[0]
