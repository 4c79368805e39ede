import csv
import json
from pathlib import Path

import pytest

import matheval_ray as me
from tests.support import read_jsonl, write_jsonl


def row(id_, response, **more):
    return {"id": id_, "problem": f"Problem {id_}", "answer": "1", "response": response} | more


def test_ragged_problems_count_their_prefixes_and_gaps_are_reported():
    rows = [row("a", ["\\boxed{1}", "", "\\boxed{2}", "\\boxed{1}"])]
    rows += [row("b", "\\boxed{1}" if n != 1 else "no", sample_idx=n) for n in (5, 1, 0, 0)]
    me.import_(write_jsonl("mine.jsonl", rows), out="mine")
    mine = me.score()["datasets"]["mine"]
    assert (mine["samples"], mine["depth"], mine["gaps"], mine["truncation_rate"]) == (6, 2, ["b"], None)
    assert mine["strict"]["pass_at_k"]["2"]["value"] == pytest.approx((5 / 6 + 1) / 2)
    assert mine["no_candidate_counts"] == {"empty_final_text": 1, "no_complete_box": 1}
    assert sorted(r["weight"] for r in read_jsonl(me.export(out="out.jsonl"))) == [0, 0.25, 0.25, 0.25, 0.25, 0.5, 0.5]
    with pytest.raises(me.InputError, match="which is 2"):
        me.score(k=[4])
    with pytest.raises(me.InputError, match="already holds a run"):
        me.import_("mine.jsonl", out="mine")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (row("a", "other", sample_idx=0), "line 2: sample 0 of 'a' was already given"),
        (row("a", "x", answer="2"), "line 2: 'a' has another problem or answer"),
        (row("b", "x", ground_truth="2"), "could each be the gold"),
        (row("b", "x", answer="\frac12"), "control character"),
        (row("b", '["x", "y"]'), "a list written as text"),
        (row("b", None), "line 2: 'response' must be text"),
        (row("b", "x", sample_idx=-1), "whole number"),
        (row("b", "x", sample_idx=10**8), "beyond 65,536"),
    ],
)
def test_a_refused_import_leaves_no_run(tmp_path, second, message):
    with pytest.raises(me.InputError, match=message):
        me.import_(write_jsonl("bad.jsonl", [row("a", "x", sample_idx=0), second]), out="bad")
    assert not [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]


def test_csv_exports_hold_no_formulas_and_import_back_unchanged():
    responses = ["=HYPERLINK(1)", "'quoted", "-3", " @x\r\ny", "half a pair \ud83d"]
    me.import_(write_jsonl("a.jsonl", [row("a", responses)]), out="a")
    with me.export("a", out="a.csv").open(newline="") as file:
        assert [r["response"] for r in csv.DictReader(file)][:4] == ["'=HYPERLINK(1)", "''quoted", "-3", "' @x\r\ny"]
    me.import_("a.csv", out="b")
    assert [r["response"] for r in read_jsonl(me.export("b", out="b.jsonl"))] == [*responses[:4], "half a pair ?"]


def math_eval_part(index, count=2, **manifest):
    folder = Path(f"theirs/run.part-{index:05d}-of-{count:05d}")
    texts = [("<think>\\boxed{1}</think>\n\\boxed{1}", "\\boxed{1}", "stop"), ("<think>\\boxed{1}", "", "length")]
    rows = [
        {"dataset": "set", "model": "m", "problem_id": index, "problem": "p", "gold_answer": "1", "sample_idx": n}
        | {"raw_text": raw, "final_text": final, "finish_reason": finish, "output_tokens": 9, "decode": {"seed": 1}}
        for n, (raw, final, finish) in enumerate(texts)
    ]
    write_jsonl(folder / "raw/m/set/part-00000.jsonl", rows)
    facts = {
        "schema_version": 3,
        "status": "completed",
        "sample_count": 2,
        "partition": {"index": index, "count": count},
    }
    write_jsonl(folder / "manifests/run.json", [facts | manifest])
    return folder


def test_math_eval_parts_must_be_whole_and_agree():
    with pytest.raises(me.InputError, match="Part 1 of 2 is missing"):
        me.import_(math_eval_part(0), out="run")
    with pytest.raises(me.InputError, match="its prompt_sha256 differs"):
        me.import_(math_eval_part(0), math_eval_part(1, prompt_sha256="other"), out="run")
    with pytest.raises(me.InputError, match="its manifest says 3"):
        me.import_(math_eval_part(0), math_eval_part(1, sample_count=3), out="run")
    me.import_(math_eval_part(1).parent, out="run")
    found = me.score(parser="math-v5-dual")["datasets"]["set"]
    assert (found["samples"], found["strict"]["accuracy"], found["truncation_rate"]) == (4, 0.5, 0.5)


def test_opencompass_splits_and_repeats():
    folder = Path("predictions/model")
    folder.mkdir(parents=True)
    entries = [
        {
            "origin_prompt": [{"role": "HUMAN", "prompt": f"q{n % 3}"}],
            "gold": f"So \\boxed{{{n % 3}}}.",
            "prediction": f"\\boxed{{{n}}}",
        }
        for n in range(6)
    ]
    for name, part in {"math_0": entries[:4], "math_1": entries[4:], "math_prm_500": entries[:3]}.items():
        (folder / f"{name}.json").write_text(json.dumps(dict(enumerate(part)), indent=4))
    with pytest.raises(me.InputError, match=r"math_1\.json"):
        me.import_(folder / "math_0.json", out="run")
    me.import_("predictions", out="run")
    found = me.score(parser="opencompass-v2")["datasets"]
    assert {name: (d["problems"], d["depth"], d["strict"]["accuracy"]) for name, d in found.items()} == {
        "math": (3, 2, 0.5),
        "math_prm_500": (3, 1, 1),
    }
