"""Grading a run's samples, each distinct thing once.

Equal texts are found by their stored hashes and read once. A first pass over the partitions extracts answers; a second
grades the distinct (gold, answer) pairs that have no verdict yet. Text without an answer never leaves the worker that
read it, so memory doesn't grow with the text.
"""

import json
import logging
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matheval_ray.grading.grader import ask
from matheval_ray.grading.parsers import PARSERS, Candidate, Finding, Parser, Question
from matheval_ray.records import Status, digest
from matheval_ray.scoring.spread import spreading
from matheval_ray.scoring.verdicts import NONE, Cells, Verdicts
from matheval_ray.stats.evidence import Flags
from matheval_ray.store.folder import Folder
from matheval_ray.store.run import Block, Run
from matheval_ray.store.upkeep import Spread

log = logging.getLogger(__name__)

ROUND = 1_000_000
"""Texts graded between saves."""
TEXTS_PER_TASK = 2048
PAIRS_PER_TASK = 512
LONG_ANSWER = 2000
"""Longer answers are graded where they are read, and stored cut short."""


class _Slice(NamedTuple):
    """Rows of one block, with each row's gold and its place in the round."""

    block: Block
    rows: NDArray[Any]
    golds: list[Question]
    places: NDArray[Any]


class _Extract(NamedTuple):
    places: NDArray[Any]
    answers: list[str | None]
    findings: dict[int, Finding]
    """By position, for the rows that were graded on the spot."""


def _tool_output(steps: str | None) -> str:
    """The last call's output, as an answer."""
    calls = json.loads(steps or "[]")
    return f"\\boxed{{{calls[-1]['output']}}}" if calls and not calls[-1]["error"] else ""


def _extract(folder: Folder, parser_id: str, subject: str, soft: bool, task: list[_Slice]) -> list[_Extract]:
    parser, results = PARSERS[parser_id], []
    for piece in task:
        texts = piece.block.read(folder, [subject])[subject].take(piece.rows).to_pylist()
        answers: list[str | None] = []
        findings, questions = {}, {}
        for at, candidate in enumerate(map(parser.extract, map(_tool_output, texts) if subject == "steps" else texts)):
            text, long = candidate.text, len(candidate.text) > LONG_ANSWER
            answers.append(None if candidate.whole else text[:LONG_ANSWER] + digest(text) if long else text)
            if candidate.whole and not text and not parser.whole_is_strict:
                findings[at] = Finding(Status.no_candidate)
            elif (soft or parser.whole_is_strict) if candidate.whole else long:
                questions[at] = piece.golds[at]._replace(candidate=candidate)
        distinct = list(dict.fromkeys(questions.values()))
        found = dict(zip(distinct, ask(parser, distinct), strict=True))
        results.append(_Extract(piece.places, answers, findings | {at: found[q] for at, q in questions.items()}))
    return results


def _grade(parser_id: str, pairs: list[tuple[int, Question]]) -> list[tuple[int, Finding]]:
    findings = ask(PARSERS[parser_id], [question for _, question in pairs])
    return [(number, finding) for (number, _), finding in zip(pairs, findings, strict=True)]


class _Grading:
    def __init__(self, verdicts: Verdicts, subject: str, soft: bool, spread: Spread) -> None:
        self.verdicts, self.subject, self.soft, self.spread = verdicts, subject, soft, spread
        self.run, self.parser = verdicts.run, verdicts.parser
        numbers: dict[Question, int] = {}
        self.gold_of = np.array(
            [numbers.setdefault(Question(p.answer, p.tolerance, None), len(numbers)) for p in self.run.problems]
        )
        self.golds = list(numbers)

    def _tasks(self, cells: Cells) -> Iterator[list[_Slice]]:
        """`cells` are in the order of their blocks."""
        index, task = self.run.index, []
        blocks, size = index.block[cells], 0
        for places in np.split(np.arange(len(blocks)), np.flatnonzero(np.diff(blocks)) + 1):
            for part in np.array_split(places, 1 + len(places) // (2 * TEXTS_PER_TASK)):
                golds = [self.golds[number] for number in self.gold_of[cells[0][part]].tolist()]
                task.append(
                    _Slice(index.blocks[blocks[part[0]]], index.row[cells[0][part], cells[1][part]], golds, part)
                )
                if (size := size + len(part)) >= TEXTS_PER_TASK:
                    yield task
                    task, size = [], 0
        if task:
            yield task

    def read(self, cells: Cells) -> None:
        v = self.verdicts
        extract = partial(_extract, self.run.folder, self.parser.id, self.subject, self.soft)
        for results in self.spread(extract, list(self._tasks(cells))):
            for places, answers, findings in results:
                rows, columns = cells[0][places], cells[1][places]
                v.answer[rows, columns] = codes = np.array([v.code(answer) for answer in answers])
                v.strict[rows, columns] = np.where(codes == NONE, Status.no_candidate, NONE)
                for at, (status, vote) in findings.items():
                    cell = rows[at], columns[at]
                    v.soft[cell], v.vote[cell] = status, v.code(vote)
                    if codes[at] != NONE or self.parser.whole_is_strict:
                        v.strict[cell] = status

    def grade_pairs(self) -> None:
        v = self.verdicts
        cells = np.nonzero(v.answer != NONE)
        keys, pair_of = np.unique(self.gold_of[cells[0]] << 32 | v.answer[cells], return_inverse=True)
        statuses, votes = np.full(len(keys), NONE, np.int8), np.full(len(keys), NONE, np.int32)
        graded = v.strict[cells] != NONE
        statuses[pair_of[graded]], votes[pair_of[graded]] = v.strict[cells][graded], v.vote[cells][graded]
        pairs = [
            (number, self.golds[key >> 32]._replace(candidate=Candidate(v.texts[key & 0xFFFFFFFF])))
            for number, key in zip(
                np.flatnonzero(statuses == NONE).tolist(), keys[statuses == NONE].tolist(), strict=True
            )
        ]
        tasks = [pairs[start : start + PAIRS_PER_TASK] for start in range(0, len(pairs), PAIRS_PER_TASK)]
        for results in self.spread(partial(_grade, self.parser.id), tasks):
            for number, (status, vote) in results:
                statuses[number], votes[number] = status, v.code(vote)
        v.strict[cells] = v.soft[cells] = statuses[pair_of]
        v.vote[cells] = votes[pair_of]


def grade_run(
    run: Run, parser: Parser, wanted: Flags | None = None, soft: bool = True, subject: str = "final"
) -> Verdicts:
    """Verdicts for at least the `wanted` samples (by default all). `subject` is `final`, or `steps` for tool output."""
    v, index = Verdicts(run, parser, subject), run.index
    graded = v.statuses("soft" if soft else "strict") != NONE
    todo = np.flatnonzero((run.ledger.done if wanted is None else wanted) & ~graded)
    if not len(todo):
        return v
    # A sample's verdict is that of the first one, graded ones first, with the same problem and text.
    everything, shape = np.concatenate([np.flatnonzero(graded), todo]), graded.shape
    _, firsts, group = np.unique(
        index.text_hash.ravel()[everything] + everything // shape[1], return_index=True, return_inverse=True
    )
    sources = everything[firsts[group[-len(todo) :]]]
    fresh = todo[sources == todo]
    fresh = fresh[np.argsort(index.block.ravel()[fresh], kind="stable")]
    if len(todo) >= 100_000:
        log.info("%s: grading %s samples with %s", run.name, f"{len(todo):,}", parser.id)
    with spreading(len(fresh)) as spread:
        grading = _Grading(v, subject, soft, spread)
        for start in range(0, len(fresh), ROUND):
            cells: Any = np.unravel_index(fresh[start : start + ROUND], shape)
            grading.read(cells)
            grading.grade_pairs()
            v.save(cells)
    if (copies := sources != todo).any():
        for matrix in (v.strict, v.soft, v.answer, v.vote):
            matrix.flat[todo[copies]] = matrix.flat[sources[copies]]
        cells = np.unravel_index(todo[copies], shape)
        v.save(cells)
    return v
