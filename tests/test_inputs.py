import gzip
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import matheval_ray as me
from matheval_ray.config import Dataset
from matheval_ray.inputs.benchmarks import BENCHMARKS
from matheval_ray.inputs.configs import load_configs, load_judge
from matheval_ray.inputs.datasets import load_dataset
from matheval_ray.inputs.prompts import load_template
from tests.support import CHECKOUT, Experiment, command, read_jsonl, write_config, write_jsonl

ROWS = [("a", "Pad 25", "025"), ("b", "Half, of one", "1/2"), ("c", "Ten cubed", "1,000")]
CLEAN = 'id,problem,answer\na,Pad 25,025\nb,"Half, of one",1/2\nc,Ten cubed,"1,000"\n'
RECORDS = [dict(zip(("Unique_ID", "Question", "ANSWER"), row, strict=True)) for row in ROWS]


def load(name, content, **spec):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [(e.problem.id, e.problem.text, e.problem.answer) for e in load_dataset(Dataset(path=name, **spec))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeffMy problems, 2nd try\r\n\r\n" + CLEAN.replace("\n", "\r\n") + ",,\r\n"),
        ("a.csv", "ID;Problem;Answer;\n" + "".join(";".join(row) + ";\n" for row in ROWS)),
        ("a.tsv", "id\tquestion\tfinal answer\n" + "".join("\t".join(row) + "\n" for row in ROWS)),
        ("a.json", json.dumps(RECORDS)),
        ("a.jsonl", json.dumps(RECORDS, indent=1)),
        ("a.json", "\n".join(map(json.dumps, RECORDS))),
        ("a.jsonl.gz", gzip.compress("\n\n".join(map(json.dumps, RECORDS)).encode())),
    ],
    ids=range(8),
)
def test_files_as_people_save_them(name, content):
    assert load(name, content) == ROWS


def test_numbers_solutions_and_mappings():
    assert load("a.jsonl", '{"problem": "p", "answer": 1.50}\n{"problem": "q", "answer": 1e-5}') == [
        ("0", "p", "1.50"),
        ("1", "q", "1e-5"),
    ]
    assert load("math.json", json.dumps({"x": {"problem": "p", "solution": "so \\boxed{\\frac12}."}})) == [
        ("0", "p", "\\frac12")
    ]
    assert load("a.csv", 'task,work\np,"2+2\n#### 4"', columns={"problem": "Task", "answer": "work"}) == [
        ("0", "p", "4")
    ]
    pq.write_table(pa.table({"problem": ["p"], "answer": [27.0]}), "b.parquet")
    assert load("a.parquet", Path("b.parquet").read_bytes()) == [("0", "p", "27")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "a,Again,1\n", r"line 5: the id 'a' is also at a.csv, line 2"),
        ("a.csv", CLEAN + "d,Blank, \n", "line 5: 'answer' is blank"),
        ("a.csv", CLEAN + "d,Unquoted,1,000\n", "line 5 has more cells than the header"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '\n{"problem": "p", "answer": }', "line 2, column 28: not valid JSON"),
        ("a.jsonl", '{"problem": "p", "solution": "It is clearly four."}', "marks no answer"),
        ("a.jsonl", '{"problem": "p", "result": 1}', "no 'answer' column; it has problem, result"),
        ("a.csv", CLEAN + "d,Half,2-Jan\n", "line 5: the answer '2-Jan' looks like a date"),
        ("a.csv", "problem;answer\nHalf;0,5", "line 2: '0,5' could be a decimal or a list"),
        ("a.xlsx", "", "must end in"),
        ("a.jsonl", "", "holds no problems"),
    ],
    ids=range(11),
)
def test_bad_datasets_name_the_place(name, content, message):
    with pytest.raises(me.InputError, match=message):
        load(name, content)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decode.temprature": 1}, "decode: unknown key 'temprature'. Did you mean 'temperature'"),
        ({"decode.top_p": 2}, "decode.top_p: Input should be less than or equal to 1"),
        ({"decode.max_output_tokens": None}, "decode.max_output_tokens: missing"),
        ({"decode.samples_per_problem": 10**6}, "less than or equal to 65536"),
        ({"scoring.k": [9]}, "goes beyond"),
        ({"scoring.parser": "math-v6-dual"}, "Did you mean 'math-v5-dual'"),
        ({"dataset": "aime2024"}, "Did you mean 'aime24'"),
        ({"model.backend": "vlm"}, "Did you mean 'vllm'"),
        ({"prompt": "four-shot"}, "Set model.input_mode: completion"),
        ({"model.api_key": "hunter2"}, "holds a credential"),
        ({"model.api_key_env": "sk-hunter2"}, "not the key itself"),
        ({"output.root": "s3://me:hunter2/x@bucket/runs"}, "holds a credential"),
        ({"model.endpoint": "https://host/v1?api-key=hunter2"}, "holds a credential"),
    ],
)
def test_bad_configs_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(me.InputError, match=message) as refusal:
        me.run(Experiment(tmp_path).path, set=settings)
    assert "hunter2" not in str(refusal.value)
    assert not (tmp_path / "runs").exists()


def test_a_broken_gold_and_a_repeated_key_are_refused(tmp_path):
    path = Experiment(tmp_path).path
    write_jsonl("bad.jsonl", [{"problem": "p", "answer": "1"}, {"problem": "q", "answer": "\\frac{1}{2"}])
    with pytest.raises(me.InputError, match=r"bad\.jsonl, line 2"):
        me.run(path, set={"dataset": "bad.jsonl"})
    Path(path).write_text("decode: {seed: 1}\ndecode: {seed: 2}\n")
    with pytest.raises(me.InputError, match="line 2: 'decode' is given twice"):
        me.run(path)


def test_a_math_eval_config_and_suite_load_unchanged(tmp_path, caplog):
    runtime = {"tensor_parallel_size": 1, "dtype": "auto", "gpu_memory_utilization": 0.9, "request_batch_size": 64}
    config = {
        "dataset": {"name": "mine", "path": "data/mine.jsonl", "limit": 3},
        "prompt": "prompts/mine",
        "model": {
            "name": "m",
            "backend": "vllm",
            "path": "org/m",
            "input_mode": "chat",
            "thinking": True,
            "runtime": runtime,
        },
        "decode": {
            "temperature": 0.6,
            "top_p": 0.95,
            "seed": 0,
            "seed_strategy": "disjoint_blocks",
            "max_output_tokens": 9,
            "samples_per_problem": 2,
            "stop": "x",
        },
        "output": {"root": "out", "shard_size": 100, "compression": "gzip", "fsync_every": 1},
    }
    (tmp_path / "configs").mkdir()
    write_config("configs/one.yaml", config)
    suite = write_config(
        "configs/suite.yaml", {"schema_version": 1, "cases": [{"config": "one.yaml", "run_id": "first"}]}
    )
    with caplog.at_level("INFO"):
        (named,) = load_configs(suite, {})
    assert (named.run_id, named.config.decode.stop, named.config.dataset[0].limit) == ("first", ["x"], 3)
    assert "decode.seed_strategy, model.runtime.request_batch_size, output.compression" in caplog.text


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("configs/**/*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_loads(path):
    if path.parent.name == "judges":
        assert load_judge(path).model.label
        return
    for named in load_configs(path, {"examples": None}):
        assert "THE PROBLEM" in str(load_template(named.config).render("THE PROBLEM"))
        assert all(spec.name in BENCHMARKS for spec in named.config.dataset if not spec.path and not spec.hub)
        assert named.config.decode.samples_per_problem < 256 or named.config.decode.stop_after_correct


def test_examples_come_before_the_problem_in_the_prompts_own_form(tmp_path):
    path = Experiment(tmp_path).path
    write_jsonl("train.jsonl", [{"id": n, "problem": f"Q{n}", "solution": f"A{n}"} for n in range(3)])
    settings = {"examples": {"dataset": "train.jsonl", "ids": [2], "containing": ["Q0"]}}
    chat = me.run(path, set=settings | {"prompt": "no-cot"}, dry_run=True)[0].plan["prompt"]
    assert [line for line in chat.splitlines() if line[0] in "QAN"] == [
        "Q2",
        "A2",
        "Q0",
        "A0",
        "Number 0, p=0.900000000",
    ]
    base = me.run(path, set=settings | {"prompt": "completion", "model.input_mode": "completion"}, dry_run=True)[0]
    assert base.plan["prompt"].startswith(
        "Problem:\nQ2\nSolution:\nA2\n\nProblem:\nQ0\nSolution:\nA0\n\nProblem:\nNumber 0"
    )


def stand_in_hub(repositories):
    """Serves {(repository, commit): {file: bytes}} through the Hub's routes for dataset info, trees and files."""

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = unquote(urlsplit(self.path).path).removeprefix("/api").split("/", 6)
            files = repositories.get(("/".join(parts[2:4]), parts[5])) if len(parts) > 5 else None
            if files is None:
                return self.send_error(404)
            entries = [
                {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for n, d in files.items()
            ]
            info = {"id": "/".join(parts[2:4]), "sha": parts[5], "siblings": [{"rfilename": name} for name in files]}
            body = (
                files[parts[6]]
                if parts[4] == "resolve"
                else json.dumps(entries if parts[4] == "tree" else info).encode()
            )
            self.send_response(200)
            for header in {
                "Content-Length": len(body),
                "ETag": hashlib.sha1(body).hexdigest(),
                "X-Repo-Commit": parts[5],
            }.items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def test_benchmarks_load_from_a_stand_in_hub_with_the_upstream_rows(shared, tmp_path):
    upstream = {file.name.split(".")[0]: read_jsonl(file) for file in shared.glob("benchmarks/*.upstream.jsonl")}
    arena = [{"problem_idx": n, "problem": f"p{n}", "answer": 70 + n} for n in (1, 2, 3)]
    upstream |= dict.fromkeys(("aime25", "aime26", "hmmt-feb25"), arena)
    upstream["math"] = [{name: row[name] for name in ("problem", "solution")} for row in upstream["math500"]]
    repositories = {}
    for name, rows in upstream.items():
        spec, sink = BENCHMARKS[name], pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows), sink)
        folders = {subset: subset for subset in spec.subset} or {"default": "data"}
        files = {f"{folder}/{spec.split}-00000.parquet": sink.getvalue().to_pybytes() for folder in folders.values()}
        card = [
            {"config_name": s, "data_files": [{"split": spec.split, "path": f"{f}/{spec.split}-*"}]}
            for s, f in folders.items()
        ]
        files |= {
            "README.md": f"---\n{yaml.safe_dump({'configs': card})}---\n".encode(),
            "other/extra-00000.parquet": b"junk",
        }
        if name in ("math500", "minerva"):  # a card that lists no files
            files = {
                "README.md": b"About",
                "test.jsonl" if name == "math500" else "rows.jsonl": "\n".join(map(json.dumps, rows)).encode(),
            }
        repositories[spec.hub, spec.revision] = files
    server = stand_in_hub(repositories)
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "0",
    }
    model = {"backend": "tests.scripted:Replies", "runtime": {"replies": [["", "\\boxed{204}"]]}}
    path = write_config(
        "all.yaml", {"dataset": list(upstream), "model": model, "decode": {"temperature": 0, "max_output_tokens": 9}}
    )
    result = command("run", path, env=environment)
    server.shutdown()
    server.server_close()
    assert result.returncode == 0, result.stderr
    golds = {
        (row["dataset"], row["problem_id"]): row["answer"] for row in read_jsonl(me.export("all", out="rows.jsonl"))
    }
    assert len(golds) == 9 * 3 + 7 * 3
    assert (golds["gsm8k", "0"], golds["aime24", "60"], golds["amc23", "0"], golds["aime25", "1"]) == (
        "18",
        "204",
        "27",
        "71",
    )
    assert (golds["minerva", "0"], golds["olympiadbench", "1606"]) == ("1.6", "2")
    assert golds["math", "0"] == golds["math500", "test/precalculus/807.json"]
    assert command("run", path, "--dry-run", env=environment | {"HF_HUB_OFFLINE": "1"}).returncode == 0
