"""The two ends of judging: the distinct cases to put to a judge, and what its replies make of the verdicts.

The replies are the samples of ordinary runs under `judge/<the judge's fingerprint>/`, so they resume and are never
redone.
"""

import copy
import json
import os
from collections.abc import Mapping

import numpy as np

from matheval_ray.config import Judge
from matheval_ray.errors import InputError
from matheval_ray.grading.reasoning import split_reasoning
from matheval_ray.inputs.configs import Source, load_judge
from matheval_ray.records import Key, Problem, Status, digest
from matheval_ray.scoring.scored import Scored
from matheval_ray.scoring.verdicts import NONE
from matheval_ray.stats.evidence import Flags
from matheval_ray.store.folder import Folder
from matheval_ray.store.journal import read_ledger
from matheval_ray.store.run import Run, reading

TAIL_CHARS = 4000
"""How much of an unboxed response the judge sees, from its end."""
_REPLIES = {"correct": Status.correct, "incorrect": Status.incorrect}
_READ_AT_ONCE = 4096


def find_judge(run: Run, source: Source | None) -> Judge:
    """From `--judge`, else the run's config, else OpenCompass's environment variables."""
    if source is None:
        source = (run.manifest.config or {}).get("scoring", {}).get("judge")
    if source is None and "OC_JUDGE_MODEL" in os.environ:
        model = {"api_model": os.environ["OC_JUDGE_MODEL"], "api_key_env": "OC_JUDGE_API_KEY"}
        source = {"model": model | {"backend": "openai", "endpoint": os.environ.get("OC_JUDGE_API_BASE")}}
    if source is None:
        raise InputError(
            "No judge is named. Pass --judge FILE.yaml (see configs/judges/), or set scoring.judge in the config."
        )
    return load_judge(source)


def read_reply(final: str, finish_reason: str) -> Status:
    """The reply must be the one word, give or take case, emphasis and a full stop."""
    word = final.strip(" \n\t.*`").lower()
    return Status.verification_error if finish_reason == "length" else _REPLIES.get(word, Status.verification_error)


def stored_judgements(folder: Folder) -> dict[str, Status]:
    def replies(run: Run) -> dict[str, Status]:
        tables = (block.read(run.folder, ["problem_id", "final", "finish_reason"]) for block in run.index.blocks)
        rows = (row for table in tables for row in zip(*table.to_pydict().values(), strict=True))
        return {case: read_reply(final, finish) for case, final, finish in rows}

    batches = [folder / name for name in folder.folders() if read_ledger(folder / name)]
    return {case: status for batch in batches for case, status in reading([batch], replies).items()}


def _case(problem: Problem, answer: str) -> Problem:
    """The texts are quoted as JSON strings, in which nothing can pass for a chat template's markup."""
    fields = {"problem": problem.text, "reference_answer": problem.answer, "submitted_answer": answer}
    text = json.dumps(fields, indent=1, ensure_ascii=False)
    for markup in ("<|", "<｜", "</", "<start_of", "<end_of", "[INST", "[/INST"):
        text = text.replace(markup, f"\\u{ord(markup[0]):04x}{markup[1:]}")
    return Problem("cases", digest(text), text, "")


class Docket:
    """The distinct (problem, answer) cases among the samples that go to the judge."""

    def __init__(self, scored: Scored, wanted: Flags, everything: bool, soft: bool) -> None:
        self.scored, self.soft = scored, soft
        run, v = scored.run, scored.verdicts
        self.asked = wanted & (v.statuses("soft" if soft else "strict") != Status.no_candidate.value)
        if not everything:
            self.asked &= ~v.correct("soft" if soft else "strict")
        rows, columns = np.nonzero(self.asked)
        answers = v.answer[rows, columns]
        identity = np.where(answers == NONE, run.index.text_hash[rows, columns], answers)
        _, firsts, self._case_of = np.unique(np.stack([rows, identity]), axis=1, return_index=True, return_inverse=True)
        keys: list[Key] = list(zip(rows[firsts].tolist(), columns[firsts].tolist(), strict=True))
        texts = {key: v.text(v.answer[key]) for key in keys}
        unboxed = sorted((key for key, text in texts.items() if text is None), key=lambda key: run.index.block[key])
        for start in range(0, len(unboxed), _READ_AT_ONCE):
            for key, sample in run.samples(unboxed[start : start + _READ_AT_ONCE]).items():
                texts[key] = split_reasoning(sample.final)[1].strip()[-TAIL_CHARS:]
        self.cases = [_case(run.problems[key[0]], texts[key] or "") for key in keys]

    def undecided(self, judgements: Mapping[str, Status]) -> list[Problem]:
        return list({case.id: case for case in self.cases if case.id not in judgements}.values())

    def decide(self, judgements: Mapping[str, Status], parser: str, parallel: bool) -> Scored:
        """In a cascade, a sample passes if either the rules or the judge accept it."""
        rules = self.scored.verdicts
        said = np.full_like(rules.strict, NONE)
        said[self.asked] = np.array([judgements[case.id] for case in self.cases], np.int8)[self._case_of.ravel()]
        verdicts = copy.copy(rules)
        decided = self.asked & ~rules.correct("soft") if parser == "cascade" else self.asked
        verdicts.soft = np.where(decided, said, rules.soft)
        verdicts.strict = np.where(decided & (rules.strict != Status.no_candidate.value), said, rules.strict)
        facts = {"statuses": said, "parallel": parallel, "mode": "soft" if self.soft else "strict"}
        return Scored(self.scored.run, parser, verdicts, self.scored.evidence, rules, facts)
