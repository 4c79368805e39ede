"""Fetching from the Hugging Face Hub. Everything goes through its cache, so what was fetched once works offline."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load, snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import disable_progress_bars, filter_repo_objects

from matheval_ray.config import Dataset
from matheval_ray.errors import InputError, nearest
from matheval_ray.inputs.tables import FORMATS


@contextmanager
def hub_errors(repository: str) -> Iterator[None]:
    try:
        with disable_progress_bars():
            yield
    except (OSError, ValueError, HfHubHTTPError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot fetch '{repository}' from the Hugging Face Hub: {reason}\n"
            "If you meant a local path, it doesn't exist. Otherwise check the name and the network, "
            "and set HF_TOKEN if it is private or gated."
        ) from None


def _declared_files(configs: list[dict[str, Any]], subset: str | None, spec: Dataset) -> list[str]:
    """The patterns that the dataset's card gives for one subset and split."""
    by_name = {config.get("config_name", "default"): config for config in configs}
    name = subset or (next(iter(by_name)) if len(by_name) == 1 else "default")
    if name not in by_name:
        raise InputError(f"dataset.subset: {spec.hub} has no subset '{name}'. {nearest(name, by_name)}")
    files = by_name[name].get("data_files") or []
    splits: dict[str, list[str]] = {}
    for item in files if isinstance(files, list) else [files]:
        split, paths = (item["split"], item["path"]) if isinstance(item, dict) else ("train", item)
        splits.setdefault(split, []).extend([paths] if isinstance(paths, str) else paths)
    if splits and spec.split not in splits:
        raise InputError(f"dataset.split: {spec.hub} has no split '{spec.split}'. {nearest(spec.split, splits)}")
    return splits.get(spec.split, [])


def download_split(spec: Dataset) -> list[Path]:
    """The split's files, found by the card or else by the Hub's rule that a file's path names its split."""
    repository = str(spec.hub)

    def fetch(patterns: list[str]) -> list[Path]:
        with hub_errors(repository):
            root = Path(
                snapshot_download(repository, repo_type="dataset", revision=spec.revision, allow_patterns=patterns)
            )
        names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
        return [root / name for name in filter_repo_objects(names, allow_patterns=patterns)]

    cards = fetch(["README.md"])
    configs = ((metadata_load(cards[0]) if cards else None) or {}).get("configs")
    found = []
    for subset in spec.subset or [""]:
        if patterns := _declared_files(configs, subset, spec) if configs else []:
            found += fetch(patterns)
            continue
        prefix = f"{subset}/" if subset else ""
        named = fetch([f"{prefix}*{spec.split}*{suffix}" for suffix in FORMATS])
        named = [path for path in named if re.search(rf"(?<![a-z]){spec.split}(?![a-z])", "/".join(path.parts[-2:]))]
        if not named and spec.split == "train":
            named = [p for p in fetch([f"{prefix}*{suffix}" for suffix in FORMATS]) if "dataset_info" not in p.name]
        # A repository may hold the same rows in two formats.
        found += [path for path in named if path.suffix == named[0].suffix]
    if not found:
        raise InputError(f"{repository} has no files for the split '{spec.split}'. Set dataset.split.")
    return found
