"""Scores, comparisons, reports and the command's output, on small runs with figures worked out by hand."""

import json
import subprocess
import sys

import pytest

import matheval_ray as me
from matheval_ray.grading import parsers
from matheval_ray.scoring import pipeline
from tests.support import command, write_jsonl

HOSTILE = "<script>alert(1)</script> \x1b[2J [bold]x[/nope]"


def make(name, answers, **more):
    """Each problem's samples as a string of one-character answers; the gold is 1, and `-` is cut off unboxed."""
    rows = [
        {"id": f"p{n}", "problem": f"Problem {n}", "answer": "1", "level": n % 2, "output_tokens": 10 * (at + 1)}
        | (
            {"response": "maybe 1", "finish_reason": "length"}
            if a == "-"
            else {"response": f"{HOSTILE} {at} \\boxed{{{a}}}", "finish_reason": "stop"}
        )
        | more
        for n, samples in enumerate(answers)
        for at, a in enumerate(samples)
    ]
    me.import_(write_jsonl(f"{name}/set.jsonl", rows), out=name)
    return name


def test_every_figure_of_a_score():
    found = me.score(make("a", ["1122", "23-1"]), by=["Level"])["datasets"]["set"]
    strict = found["strict"]
    assert [figure["value"] for figure in strict["pass_at_k"].values()] == pytest.approx(
        [3 / 8, (5 / 6 + 1 / 2) / 2, 1]
    )
    assert strict["avg_at_k"] == {"1": 0.5, "2": 0.5, "4": 3 / 8}
    assert strict["maj_at_k"]["4"]["value"] == pytest.approx((1 / 2 + 1 / 3) / 2)
    assert strict["g_pass_at_k"]["2"]["1.0"]["value"] == strict["mg_pass_at_k"]["2"]["value"] == pytest.approx(1 / 12)
    assert strict["if_truncated_were_correct"]["accuracy"] == found["soft"]["accuracy"] == 0.5
    assert (found["truncation_rate"], found["mean_output_tokens"], found["soft_recovery_count"]) == (1 / 8, 25, 1)
    assert {"strict_status": "no_candidate", "soft_status": "correct", "truncated": True, "count": 1} in found[
        "interaction_counts"
    ]
    assert [group["accuracy"]["value"] for group in found["by"]["Level"].values()] == [0.5, 0.25]


def test_nothing_is_graded_twice_until_the_parser_changes(monkeypatch):
    asked, ask = [], pipeline.ask
    monkeypatch.setattr(pipeline, "ask", lambda parser, questions: asked.extend(questions) or ask(parser, questions))
    make("a", ["1122--", "23-1-4"])
    assert me.score(limit=3, strict_only=True)["datasets"]["set"]["soft"] == {}
    assert sorted(question.candidate.text for question in asked) == ["1", "2", "3"]
    me.score()
    me.score(limit=5, k=[3])
    assert sorted(question.candidate.text for question in asked) == ["1", "2", "3", "4", "maybe 1"]
    monkeypatch.setattr(parsers, "library_versions", lambda: {"sympy": "newer"})
    me.score()
    assert len(asked) == 10


def test_compare_gives_the_paired_curve_its_crossing_and_the_sets():
    base, target = (
        make("base", ["1222", "2221", "2122", "2222"]),
        make("target", ["111111", "222222", "222222", "111111"]),
    )
    found = me.compare(base, target, teacher=make("teacher", ["2222"] * 3 + ["1111"]))
    data = found["datasets"]["set"]
    assert [f["difference"]["value"] for f in data["pass_at_k"].values()] == pytest.approx([5 / 16, 1 / 8, -1 / 4])
    assert data["crossings"] == [{"k": 3, "leader": "base"}]
    ids = {name: members["problem_ids"] for name, members in data["sets"]["2"].items() if isinstance(members, dict)}
    assert ids == {
        "overlap": ["p0"],
        "acquisition": ["p3"],
        "forgetting": ["p2"],
        "teacher_supported_acquisition": ["p3"],
        "undetermined": [],
    }
    assert data["sets"]["2"]["retention"] == 0.5
    assert found["settings_that_differ"]["decode.samples_per_problem"] == [4, 6]
    assert "The curves cross: base leads from k = 3" in command("compare", base, target).stdout
    with pytest.raises(me.InputError, match="only one has p3"):
        me.compare(base, make("fewer", ["1"] * 3))
    with pytest.raises(me.InputError, match="different gold"):
        me.compare(base, make("regraded", ["1"] * 4, answer="2"))


def test_the_report_keeps_text_as_text_and_saves_other_formats():
    runs = make("a", ["1222222+", "11111111"]), make("b", ["22222222", "1111111-"])
    files = me.report(*runs, out="out/r.html", formats=["pdf", "png", "svg", "csv", "md"])
    page = files[0].read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "Solved only once or twice: 1" in page
    assert "Grader errors: 1" in page
    assert (page.count("<img"), len(files)) == (5, 1 + 5 * 3 + 2 * 2)
    assert "a,set,1,0.5625," in (files[0].parent / "r-pass_at_k.csv").read_text()


def test_the_command_prints_results_to_stdout_and_mistakes_without_a_traceback():
    make("a", ["1122", "23-1"])
    scored = command("score", "--json", "--k", "1,2", "--k", "3")
    assert list(json.loads(scored.stdout)["datasets"]["set"]["strict"]["pass_at_k"]) == ["1", "2", "3"]
    assert "Using the latest run" in scored.stderr
    shown = command("show", "a", "--problem", "p0").stdout
    assert "\\x1b[2J [bold]x[/nope]" in shown
    assert "\x1b" not in shown
    for arguments in (
        ["score", "--limit", "9"],
        ["score", "b"],
        ["show", "--problem", "p9"],
        ["run", "none.yaml"],
        ["scale", "--replicas", "2"],
    ):
        refused = command(*arguments)
        assert (refused.returncode, refused.stdout, "Traceback" in refused.stderr) == (2, "", False)


def test_init_writes_a_config_once():
    assert "samples_per_problem" in me.init("new").read_text()
    with pytest.raises(me.InputError, match="exists"):
        me.init("new")


def test_verbs_import_only_what_they_need():
    make("a", ["12"])
    code = """
import sys, matheval_ray.cli, matheval_ray as me
me.status()
assert not {"pydantic", "scipy", "pandas"} & set(sys.modules)
me.score()
assert not {"ray", "torch", "sympy", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
