"""Reading config and suite files into one validated config per run."""

import copy
import json
import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from matheval_ray.config import Config, Judge, spell_out_dataset
from matheval_ray.errors import InputError
from matheval_ray.inputs.files import read_document
from matheval_ray.inputs.secrets import refuse_credentials

log = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[str, Any]
Schema = TypeVar("Schema", bound=BaseModel)

MAX_VALUES = 100_000
"""YAML aliases can make a tiny file stand for billions of values."""

UNUSED_MATH_EVAL_KEYS = (
    "decode.seed_strategy",
    "model.capabilities",
    "model.runtime.request_batch_size",
    "output.compression",
    "output.fsync_every",
    "output.shard_size",
)


class NamedConfig(NamedTuple):
    run_id: str
    config: Config
    command: str | None = None
    """The command that runs it again."""


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which YAML would silently keep the last, and keeps `007` and dates as typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag.endswith(":timestamp") or (node.tag.endswith(":int") and re.match(r"0\d|.*:", node.value)):
            return node.value
        return super().construct_object(node, deep)


def _parse_yaml(text: str, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a secret
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{place}{line}: {error.problem}. Fix the YAML there.") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{place} is not YAML.") from None


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping | list) and path.count(".") < 16:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def _read(source: Source) -> tuple[dict[str, Any], str]:
    place = "the config" if isinstance(source, Mapping) else str(source)
    data = dict(source) if isinstance(source, Mapping) else _parse_yaml(read_document(Path(source)), place)
    if not isinstance(data, dict):
        raise InputError(f"{place} must hold keys such as 'dataset' and 'model'. `matheval init` writes an example.")
    return copy.deepcopy(data), place


def describe_faults(error: ValidationError, place: str) -> str:
    """Unlike pydantic's own message, this never quotes a value, which may be a secret."""
    lines = []
    for fault in error.errors()[:10]:
        key = ".".join(map(str, fault["loc"]))
        message = "missing; add it" if fault["type"] == "missing" else fault["msg"].removeprefix("Value error, ")
        if fault["input"] is None:
            message = "empty; give it a value, or remove it"
        lines.append(f"{place}: {key}: {message}" if key else f"{place}: {message}")
    return "\n".join(lines)


def _validate(schema: type[Schema], data: dict[str, Any], place: str) -> Schema:
    for count, (key, value) in enumerate(_leaves(data)):
        if count > MAX_VALUES:
            raise InputError(f"{place} holds over {MAX_VALUES:,} values. Is it the right file?")
        refuse_credentials(value, f"{place}: {key}", key)
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        raise InputError(describe_faults(error, place)) from None


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    """`KEY=VALUE` words from the command line. Values are YAML."""
    parsed = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError("--set takes KEY=VALUE, such as --set decode.samples_per_problem=512.")
        parsed[key.strip()] = _parse_yaml(value, f"--set {key}")
    return parsed


def _assign(data: dict[str, Any], dotted: str, value: object) -> None:
    """Set a dotted key; null removes it. A key under `dataset` reaches each dataset of a list."""
    head, _, rest = dotted.partition(".")
    if not rest:
        data[head] = value
        if value is None:
            del data[head]
        return
    if data.get(head) is None:
        data[head] = {}
    if head == "dataset":
        specs = data[head] if isinstance(data[head], list) else [data[head]]
        data[head] = [spell_out_dataset(spec) for spec in specs]
    for child in data[head] if isinstance(data[head], list) else [data[head]]:
        if not isinstance(child, dict):
            raise InputError(f"--set {dotted}: '{head}' has no keys. Set '{head}' itself.")
        _assign(child, rest, value)


def _merged(base: object, over: object) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return copy.deepcopy(base) | {key: _merged(base.get(key), value) for key, value in over.items()}
    return copy.deepcopy(over)


def _config(data: dict[str, Any], place: str, overrides: Mapping[str, Any]) -> Config:
    for key, value in overrides.items():
        _assign(data, key, value)
    unused = []
    for key in UNUSED_MATH_EVAL_KEYS:
        *sections, name = key.split(".")
        section: Any = data
        for part in sections:
            section = section.get(part) if isinstance(section, dict) else None
        if isinstance(section, dict) and section.pop(name, None) is not None:
            unused.append(key)
    if unused:
        log.info("%s: these math-eval keys have no effect here: %s", place, ", ".join(unused))
    return _validate(Config, data, place)


def _suite(data: dict[str, Any], place: str, overrides: Mapping[str, Any]) -> list[NamedConfig]:
    cases = data["cases"]
    well_formed = isinstance(cases, list) and all(isinstance(c, dict) and set(c) == {"config", "run_id"} for c in cases)
    if not cases or not well_formed or set(data) - {"schema_version", "cases"}:
        raise InputError(f"{place}: a suite has 'schema_version' and 'cases', each with just 'config' and 'run_id'.")
    folder = Path(place).parent
    return [NamedConfig(str(c["run_id"]), _config(*_read(folder / str(c["config"])), overrides)) for c in cases]


def _runs(source: Source, overrides: Mapping[str, Any], run_id: str | None) -> list[NamedConfig]:
    data, place = _read(source)
    if "cases" in data:
        if run_id:
            raise InputError(f"{place} names its own runs. Leave out --run-id.")
        return _suite(data, place, overrides)
    if isinstance(source, Mapping) and not run_id:
        raise InputError("A config given as a mapping has no file name to call the run by. Pass run_id.")
    run_id = run_id or Path(place).stem
    if "models" not in data:
        return [NamedConfig(run_id, _config(data, place, overrides))]
    models = data.pop("models")
    if not isinstance(models, list) or not models:
        raise InputError(f"{place}: 'models' must be a list of model sections or paths.")
    runs = []
    for model in models:
        section = _merged(data.get("model", {}), {"path": model} if isinstance(model, str) else model)
        config = _config(copy.deepcopy(data) | {"model": section}, place, overrides)
        runs.append(NamedConfig(f"{run_id}-{re.sub(r'[^A-Za-z0-9_.-]+', '_', config.model.label)}", config))
    return runs


def load_configs(source: Source, overrides: Mapping[str, Any], run_id: str | None = None) -> list[NamedConfig]:
    """The runs that a config, a `models:` list or a math-eval suite stands for."""
    runs = _runs(source, overrides, run_id)
    if isinstance(source, Mapping):
        return runs
    words = ["matheval", "run", os.fspath(source), *(["--run-id", run_id] if run_id else [])]
    for key, value in overrides.items():
        words += ["--set", f"{key}={json.dumps(value, default=str)}"]
    return [run._replace(command=shlex.join(words)) for run in runs]


def load_judge(source: Source) -> Judge:
    return _validate(Judge, *_read(source))
