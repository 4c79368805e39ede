"""Everything that is checked and worked out before a GPU is taken."""

import asyncio
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from matheval_ray.config import Config, Model
from matheval_ray.engines import weights
from matheval_ray.engines.backends import build_engine, choose_backend
from matheval_ray.engines.checkpoint import CheckpointEngine
from matheval_ray.engines.protocol import Engine, TokenEngine
from matheval_ray.engines.sandbox import check_sandbox
from matheval_ray.errors import InputError, listed
from matheval_ray.grading.grader import check_golds
from matheval_ray.grading.parsers import JUDGED, Parser, get_parser
from matheval_ray.inputs.configs import NamedConfig
from matheval_ray.inputs.datasets import load_datasets
from matheval_ray.inputs.prompts import Template, load_template
from matheval_ray.records import Problem, Prompt, StopRule, digest
from matheval_ray.scoring.comparison import differences
from matheval_ray.scoring.ray_session import on_cluster
from matheval_ray.scoring.summary import check_columns
from matheval_ray.store.folder import Folder
from matheval_ray.store.manifest import Manifest, check_size, read_manifest, run_folder

SPEED_SETTINGS = frozenset({"tensor_parallel_size", "max_context_tokens", "max_num_seqs", "trust_remote_code"})
"""Under `model.runtime`, with the engine's own `speed_options`: these may change within a run."""


@dataclass(frozen=True)
class Plan:
    """All that a replica needs to sample a run, so that it needs none of the user's files."""

    folder: Folder
    config: Config
    """With its backend chosen and its model pinned."""
    problems: list[Problem]
    prompts: list[Prompt]
    experiment: dict[str, Any]
    rule: StopRule | None
    resumable: bool
    """Whether a sample continued from its checkpoint has the distribution of an uninterrupted one."""
    command: str | None = None

    @property
    def manifest(self) -> Manifest:
        return Manifest(self.config.model.label, self.experiment, self.config.model_dump(mode="json"), self.command)

    def describe(self) -> dict[str, Any]:
        decode, prompt = self.config.decode, self.prompts[0]
        samples = len(self.problems) * decode.samples_per_problem
        return {
            "config": self.config.model_dump(mode="json", exclude_none=True),
            "prompt": prompt.text or "\n".join(f"[{role}]\n{content}" for role, content in prompt.messages),
            "problems": len(self.problems),
            "samples": samples,
            "max_output_tokens": samples * decode.max_output_tokens,
        }


def _settings(config: Config, engine: Engine, template: Template) -> dict[str, Any]:
    """What shapes a sample, besides its problem. Settings left at their defaults are left out."""
    model = config.model
    shaping = {"backend", "input_mode", "thinking", "endpoint", "api_model", "reasoning_parameter"}
    sections = {
        "model": model.model_dump(
            include=shaping if engine.local_weights else shaping | {"path", "revision"}, exclude_defaults=True
        ),
        "model.runtime": model.runtime.model_dump(
            exclude={*SPEED_SETTINGS, *engine.speed_options}, exclude_defaults=True
        ),
        "decode": config.decode.model_dump(
            exclude={"samples_per_problem", "stop_after_correct"}, exclude_defaults=True
        ),
        "tools": config.tools.model_dump() if config.tools else {},
    }
    settings = {f"{section}.{name}": value for section, values in sections.items() for name, value in values.items()}
    prompt = template.render("{{problem}}")
    settings |= {"prompt": prompt.text or prompt.messages} | ({"tools": True} if config.tools else {})
    return dict(json.loads(json.dumps(settings | (weights.identity(model) if engine.local_weights else {}))))


def _problem_settings(problems: Sequence[Problem]) -> dict[str, Any]:
    names = list(dict.fromkeys(problem.dataset for problem in problems))
    settings: dict[str, Any] = {"datasets": names}
    for name in names:
        rows = [(p.id, p.text, p.answer) for p in problems if p.dataset == name]
        settings[f"dataset.{name}"] = f"{len(rows)} problems, fingerprint {digest(rows)}"
    return settings


def check_same_experiment(plan: Plan) -> None:
    if not (stored := read_manifest(plan.folder)):
        return
    if stored.config is None:
        raise InputError(f"{plan.folder} holds an imported run. Choose another --run-id.")
    if changed := differences(stored.experiment, plan.experiment):
        shown = {
            name: ["default" if v is None else json.dumps(v)[:300] for v in pair] for name, pair in changed.items()
        }
        lines = "".join(f"\n  {name}: {before} -> {after}" for name, (before, after) in shown.items())
        raise InputError(
            f"{plan.folder} holds a different experiment:{lines}\nUndo the change, or start a new run with --run-id."
        )


class Sampler:
    """A config with its model pinned and its prompt loaded, ready to be given problems."""

    def __init__(self, config: Config, earlier: Manifest | None = None) -> None:
        model: Model = choose_backend(config.model, remote=bool(config.cluster.address) or on_cluster())
        self.engine = build_engine(model)
        self.engine.check()
        self.template = load_template(config)
        if config.tools:
            with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                thread.submit(asyncio.run, check_sandbox(config.tools)).result()
        if self.engine.local_weights:
            model = weights.pin(model, (earlier.config or {}).get("model", {}) if earlier else {})
            self.engine = build_engine(model)
        self.config = config.model_copy(update={"model": model})
        self.settings = _settings(self.config, self.engine, self.template)

    def _prompts(self, problems: Sequence[Problem]) -> list[Prompt]:
        prompts = [self.template.render(problem.text) for problem in problems]
        if not isinstance(self.engine, CheckpointEngine):
            return prompts
        prompts = [self.engine.tokenize(prompt) for prompt in prompts]
        budget, context = self.config.decode.max_output_tokens, self.engine.context
        lengths = [len(prompt.token_ids) for prompt in prompts]
        if context and (
            long := [f"{p.dataset}:{p.id}" for p, n in zip(problems, lengths, strict=True) if n + budget > context]
        ):
            raise InputError(
                f"The prompt plus decode.max_output_tokens ({budget}) exceeds the context of {context} tokens "
                f"for {listed(long)}. "
                f"The longest prompt has {max(lengths)} tokens: lower the budget to {max(0, context - max(lengths))}, "
                "or raise model.runtime.max_context_tokens."
            )
        return prompts

    def plan(
        self, folder: Folder, problems: list[Problem], rule: StopRule | None = None, command: str | None = None
    ) -> Plan:
        config, decode = self.config, self.config.decode
        check_size(len(problems), decode.samples_per_problem, folder.name)
        # Those two penalties count output tokens, which a continuation would present as part of the prompt.
        resumable = isinstance(self.engine, TokenEngine) and not (
            config.tools or decode.presence_penalty or decode.frequency_penalty
        )
        experiment = self.settings | _problem_settings(problems)
        plan = Plan(folder, config, problems, self._prompts(problems), experiment, rule, resumable, command)
        check_same_experiment(plan)
        return plan


def rule_parser(config: Config) -> Parser:
    """The parser that checks golds and stops problems. A judge can do neither, so its rules stand in."""
    scoring = config.scoring
    if scoring.parser not in JUDGED:
        return get_parser(scoring.parser)
    if not scoring.judge:
        raise InputError(f"scoring.parser: {scoring.parser} needs scoring.judge, with the judge's model section.")
    build_engine(choose_backend(scoring.judge.model, on_cluster())).check()
    return get_parser(scoring.judge.rules)


def make_plan(named: NamedConfig) -> Plan:
    config = named.config
    folder = run_folder(config.output.root, named.run_id)
    if folder.is_local and "/runtime_resources/working_dir_files/" in folder.uri:
        raise InputError(
            f"{folder} is inside the job's temporary working directory, which Ray deletes. "
            "Set output.root (or MATHEVAL_ROOT) to an absolute path on shared storage, or to a URI such as s3://bucket/runs."
        )
    parser, entries = rule_parser(config), load_datasets(config.dataset)
    problems = [entry.problem for entry in entries]
    check_columns(config.scoring.by, {name for problem in problems for name in problem.columns})
    check_golds(parser, problems, [entry.place for entry in entries])
    r = config.decode.stop_after_correct
    rule = (
        StopRule(r, parser.id, digest([parser.revision, sorted({(p.dataset, p.tolerance) for p in problems})]))
        if r
        else None
    )
    return Sampler(config, read_manifest(folder)).plan(folder, problems, rule, named.command)
