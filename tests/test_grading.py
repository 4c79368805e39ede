import gzip
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matheval_ray as me
from matheval_ray.boxes import last_box
from matheval_ray.grading import grader
from matheval_ray.grading.notation import RULES
from matheval_ray.grading.parsers import PARSERS, Candidate, Question
from matheval_ray.grading.reasoning import split_reasoning
from scripts.bench_grading import serial_verdict
from tests.support import CHECKOUT, read_jsonl, write_jsonl


def boxed(answer, gold, **options):
    return me.grade(f"So \\boxed{{{answer}}}.", gold, **options)


def documented(heading):
    """The rows of a table in the grading manual: a rule, a gold, an accepted answer and a rejected one."""
    section = (CHECKOUT / "docs/grading.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    rows = [
        [cell.strip().strip("`") for cell in line.split(" | ")]
        for line in section.splitlines()
        if line.startswith("| ")
    ]
    return [(row[0].removeprefix("| "), *row[-3:-1], row[-1].removesuffix("` |")) for row in rows[1:]]


@pytest.mark.parametrize(("rule", "gold", "right", "wrong"), documented("Notation") + documented("Meaning"))
def test_the_manuals_examples(rule, gold, right, wrong):
    assert boxed(right, gold)
    assert not boxed(wrong, gold)


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [
        ("[1,100]", "(1,100)", False),
        ("1234", "(1,234)", False),
        ("100,200", "200, 100", True),
        ("314", r"100\pi \approx 314", False),
        (r"100\pi", r"100\pi \approx 314", True),
        ("0.33", r"\frac13 \approx 0.33", True),
        ("(3,4)", "x=3, x=4", False),
        ("(3,4)", "y=4, x=3", True),
        (r"(2,\infty)", r"2,\infty", False),
        ("2,-1,5", "a=5,h=2,k=-1", False),
        ("2,5", "x_1=5, x_2=2", True),
        ("4", "2x = 4", False),
        ("7", "a + b = 7", True),
        ("2", r"2\text{ sevenths}", False),
        (r"12\text{ cm}^2", r"12\text{ cm}^3", False),
        (r"12\text{ cm}^2", r"12\text{ square centimeters}", True),
        (r"60\text{ km/h}", r"60\text{ m/s}", False),
        (r"30^\circ", r"30\text{ radians}", False),
        ("18", r"18\text{ more apples}", True),
        ("2", "10:05", False),
        ("-1+2e", "2e-1", True),
        (r"\text{(C)}", r"\text{(C) Plane}", True),
        (r"\text{(C)}", r"\text{(C) or (D)}", False),
        ("204", r"\textbf{(204)}", True),
        ("5", r"5^{\text{th}}", True),
        ("f(x)=2x", r"f(x)=2x \quad \forall x", True),
        ("Work.\n#### 18", "18", True),
        (["18"], "18", True),
    ],
)
def test_near_misses(gold, answer, right):
    assert bool(boxed(answer, gold)) == right


def test_equal_answers_vote_together_and_soft_keeps_a_whole_number():
    spellings = (r"\frac{\sqrt2}{2}", r"\frac{1}{\sqrt2}", r"x = \sqrt{2}/2 \text{ cm}")
    assert (
        len({f.vote for f in grader.ask(PARSERS["matheval"], [Question("7", 0, Candidate(s)) for s in spellings])}) == 1
    )
    assert {me.grade(f"The answer is {text}", 5).soft for text in ("5√2", "5 million", "−5")} == {"incorrect"}


def test_every_notation_rule_is_documented():
    assert [row[0] for row in documented("Notation")] == [rule.name for rule in RULES]


def test_strict_soft_and_reasoning():
    assert me.grade("The answer is 4.5e3 metres", "4500") == me.Verdict("no_candidate", "correct", None)
    assert me.grade("It is 4500", "4500", strict_only=True).soft == me.grade(" ", "1").soft == "no_candidate"
    assert me.grade("<think>\\boxed{1}", 1).strict == "no_candidate"
    assert me.grade("\\boxed{1}</think>I give up", 1).strict == "no_candidate"
    assert me.grade("<think>\\boxed{1}", 1, parser="math-v5-dual")
    assert (boxed("", "1").strict, boxed("1 +", "1").strict) == ("parse_error", "parse_error")
    assert (bool(boxed("9.9", "9.81")), bool(boxed("9.9", "9.81", tolerance=0.01))) == (False, True)
    with pytest.raises(me.InputError, match="cannot read the answer"):
        me.grade("1", "\\frac{1}{")


@given(st.text("ab <>/think"), st.booleans())
def test_reasoning_and_final_text_make_up_the_response(text, opened):
    assert "".join(split_reasoning(text, opened)) == text


@pytest.mark.parametrize(
    ("text", "box"),
    [
        (r"\boxed{1} \boxed {2} \boxed{3", "2"),
        (r"\boxed{\boxed{1}+2}", "1"),
        (r"\boxed{\{1}", r"\{1"),
        (r"\boxed{a\\}", r"a\\"),
        (r"\boxed{}", ""),
        (r"\boxed 3", None),
        ("\\boxed{" * 50_000, None),
    ],
    ids=range(7),
)
def test_last_box(text, box):
    assert last_box(text) == box


@given(st.fractions(max_denominator=10**9), st.integers(1, 99), st.integers(1, 40))
def test_exact_values_compare_exactly(value, factor, digits):
    def latex(number, factor=1):
        return f"\\frac{{{number.numerator * factor}}}{{{number.denominator * factor}}}"

    assert boxed(latex(value, factor), latex(value))
    assert not boxed(latex(value + Fraction(1, 10**digits)), latex(value))


PIECES = st.sampled_from(
    [
        r"1",
        r"20",
        r"0.5",
        r"x",
        r"y",
        r"+",
        r"-",
        r"/",
        r",",
        r"=",
        r"(",
        r")",
        r"^2",
        r"\pi",
        r"\frac{1}{2}",
        r"\sqrt{3}",
        r"\%",
        r"\text{m}",
        r"<",
    ]
)


@given(st.lists(PIECES, min_size=1, max_size=5).map("".join), st.lists(PIECES, max_size=5).map("".join), st.booleans())
def test_the_fast_reference_parser_agrees_with_plain_math_verify(gold, answer, box):
    response = f"\\boxed{{{answer}}}" if box else f"The final answer is ${answer}$, not 3"
    if (expected := serial_verdict(response, gold)) is not None:
        verdict = me.grade(response, gold, parser="math-v5-dual")
        assert (verdict.strict, verdict.soft) == expected


SHAPES = [
    r"y=#x+#",
    r"#x-#y=#",
    r"\{#,#\}",
    r"#\pm\sqrt{#}",
    r"(#,#)\cup(#,9)",
    r"#,#\%",
    r"-\dfrac{#}{#}",
    r"#+#i",
    r"(x+#)(x-#)",
    r"\sin(#x)",
    r"#.#",
    r"##.##",
    r"-#^\circ",
]


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=15)
@given(st.randoms())
def test_the_screens_change_no_verdict_between_answers_of_one_shape(shape, chance):
    gold, answer = (re.sub("#", lambda _: chance.choice("0124"), shape) for _ in range(2))
    assert boxed(answer, gold, parser="math-v5-dual").strict == serial_verdict(f"\\boxed{{{answer}}}", gold)[0]


@pytest.mark.parametrize(
    ("answer", "gold", "v1", "v2"),
    [
        ("0.5", r"\frac{1}{2}", True, False),
        ("1.0", "1", False, True),
        (r"2\cdot3", "23", False, True),
        ("1,2", "12", True, True),
        (r"x\le 3", "x<3", True, True),
        (r"\dfrac{1}{2}x/y", r"\frac{1}{2}x/y", False, False),
    ],
)
def test_opencompass_quirks(answer, gold, v1, v2):
    assert [bool(boxed(answer, gold, parser=f"opencompass-v{n}")) for n in (1, 2)] == [v1, v2]


def test_a_pathological_answer_costs_its_limit_and_spares_the_next():
    answers = ("4E888888888", "2", "9^{9^{9^{9}}}", "2")
    findings = grader.ask(PARSERS["math-v5-dual"], [Question("2", 0, Candidate(a)) for a in answers], seconds=1)
    assert [finding.status.name for finding in findings] == ["parse_error", "correct", "verification_error", "correct"]


def test_neither_a_paused_nor_a_killed_worker_changes_a_verdict():
    parser, question = PARSERS["matheval"], Question("2", 0, Candidate("\\sqrt{4}"))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        assert grader.ask(parser, [question])[0].status == me.Status.correct
        (child,) = psutil.Process(grader._pool.idle["default"][-1].process.pid).children()
        with ThreadPoolExecutor() as threads:
            many = [
                question._replace(candidate=Candidate(f"\\sqrt{{4}} + {n} - {n} + {number} - {number}"))
                for n in range(600)
            ]
            asking = threads.submit(grader.ask, parser, many, 0.5)
            time.sleep(0.05)
            os.kill(child.pid, number)
            if number == signal.SIGSTOP:
                time.sleep(0.8)
                child.resume()
            assert {finding.status for finding in asking.result()} == {me.Status.correct}


def test_grade_works_from_many_threads():
    with ThreadPoolExecutor(8) as threads:
        verdicts = threads.map(lambda n: bool(boxed(f"\\frac{{{n}}}{{3}}", "2")), range(64))
    assert list(verdicts) == [n == 6 for n in range(64)]


def test_hard_cases(shared):
    cases = read_jsonl(shared / "hard_cases.jsonl")
    assert [case for case in cases if bool(me.grade(case["response"], case["answer"])) != case["equivalent"]] == []


def test_the_reference_parsers_on_real_responses(shared):
    files = [file for file in sorted(shared.glob("responses/*.jsonl.gz")) if not file.name.startswith("slow")]
    me.import_(*files, out="real")
    expected = {}
    for file in files:
        for row in map(json.loads, gzip.decompress(file.read_bytes()).splitlines()):
            expected[file.name.split(".")[0], str(row["id"]), row["sample_idx"]] = row["expected"]
    for parser in ("math-v5-dual", "opencompass-v1", "opencompass-v2"):
        rows = read_jsonl(me.export("real", out="rows.jsonl", parser=parser))
        assert len(rows) == len(expected) > 12_000
        for row in rows:
            wanted = expected[row["dataset"], row["problem_id"], row["sample_idx"]]
            if parser == "math-v5-dual":
                assert (row["strict"], row["soft"]) == (wanted["strict"], wanted["soft"])
            else:
                assert (row["strict"] == "correct") == wanted[parser.replace("-", "_")]


@pytest.mark.parametrize(("parser", "accepted"), [("opencompass-math-verify", 492), ("matheval", 500)])
def test_boxing_math500s_own_answers(shared, parser, accepted):
    rows = [
        row | {"response": f"$\\boxed{{{row['answer']}}}$"} for row in read_jsonl(shared / "benchmarks/math500.jsonl")
    ]
    me.import_(write_jsonl("own.jsonl", rows), out="own")
    assert me.score(parser=parser)["datasets"]["own"]["strict"]["status_counts"]["correct"] == accepted
