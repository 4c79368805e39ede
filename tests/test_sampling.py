"""Whole runs through the real driver and real Ray actors, around the scripted engine."""

import json
import os
import signal
import threading

import duckdb
import pytest

import matheval_ray as me
from matheval_ray.scoring import spread
from matheval_ray.store.journal import read_ledger
from tests.scripted import expected_text, read_meters
from tests.support import Experiment, wait_for, write_config

pytestmark = pytest.mark.usefixtures("embedded_ray")


def generated(experiment):
    return [
        (words[3], int(words[4]), int(words[5])) for lines in read_meters(experiment.desk).values() for words in lines
    ]


def in_background(experiment, **settings):
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.extend(me.run(experiment.path, set=settings)))
    thread.start()
    return lambda: thread.join() or outcomes[0]


def test_a_run_samples_scores_and_extends_by_only_the_new_samples(tmp_path):
    experiment = Experiment(tmp_path, depth=16, decode={"max_output_tokens": 12})
    (outcome,) = me.run(experiment.path)
    experiment.assert_exact()
    texts = [expected_text(p, n, experiment.runtime, 12) for p in experiment.problems for n in range(16)]
    toy = outcome.score["datasets"]["toy"]
    assert toy["strict"]["status_counts"]["correct"] == sum("\\boxed{7}" in text for text in texts)
    assert toy["truncation_rate"] == pytest.approx(sum("boxed" not in text for text in texts) / 48)
    assert len({row["seed"] for row in experiment.rows()}) == 48

    me.run(experiment.path, set={"decode.samples_per_problem": 32})
    experiment.assert_exact(32)
    assert len(set(generated(experiment))) == len(generated(experiment))
    assert me.score(limit=16)["datasets"]["toy"]["strict"] == toy["strict"]
    assert me.status()["state"] == "complete"
    assert duckdb.sql(f"select count(*) from '{experiment.folder}/samples/*.parquet'").fetchall() == [(96,)]

    with pytest.raises(me.InputError, match="already has samples beyond 16"):
        me.run(experiment.path)
    with pytest.raises(me.InputError, match=r"decode.temperature: 1.0 -> 0.5"):
        me.run(experiment.path, set={"decode.temperature": 0.5})
    faster = {"decode.samples_per_problem": 32, "model.runtime.max_num_seqs": 3, "cluster.band_size": 2}
    assert me.run(experiment.path, set=faster)[0].state == "complete"


def test_stop_saves_unfinished_samples_and_a_second_driver_is_refused(tmp_path):
    experiment = Experiment(tmp_path, depth=2, length=400, sigma=0.1, token_seconds=0.05)
    result = in_background(experiment)
    wait_for(lambda: len(generated(experiment)) > 30)
    with pytest.raises(me.InputError, match="is being run by process"):
        me.run(experiment.path)
    assert me.status()["live"]
    me.stop()
    assert result().state == me.status()["state"] == "stopped"
    assert len(read_ledger(experiment.folder).checkpoints) == 6
    me.run(experiment.path, set={"model.runtime.token_seconds": 0})
    experiment.assert_exact()
    assert {row["resumes"] for row in experiment.rows()} == {1}
    assert len(set(generated(experiment))) == len(generated(experiment))


def test_penalties_restart_a_sample_from_its_first_token(tmp_path):
    experiment = Experiment(tmp_path, depth=1, length=400, token_seconds=0.05, decode={"presence_penalty": 1})
    result = in_background(experiment)
    wait_for(lambda: generated(experiment))
    me.stop()
    assert result().state == "stopped"
    me.run(experiment.path, set={"model.runtime.token_seconds": 0})
    assert {row["resumes"] for row in experiment.rows()} == {0}


@pytest.mark.parametrize("fault", ["kill", "dead", "hang", "freeze"])
def test_a_failed_replica_is_replaced_and_its_samples_continued(tmp_path, fault):
    cluster = {"commit_seconds": 0.3, "stall_seconds": 1.5}
    experiment = Experiment(tmp_path, depth=4, length=200, sigma=0.1, token_seconds=0.01, cluster=cluster)
    result = in_background(experiment)
    wait_for(lambda: (ledger := read_ledger(experiment.folder)) and ledger.checkpoints)
    pid = int(next(iter(read_meters(experiment.desk))).split("-")[1])
    if fault in ("kill", "freeze"):
        os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    else:
        (experiment.desk / f"{fault}-{pid}").touch()
    assert result().state == "complete"
    experiment.assert_exact()
    assert any(row["resumes"] for row in experiment.rows())


@pytest.mark.parametrize(("fault", "message"), [("raise", "poisoned"), ("dead", "poisoned"), ("exit", "process died")])
def test_a_sample_that_always_fails_is_reported_and_the_rest_finish(tmp_path, fault, message):
    experiment = Experiment(tmp_path, max_num_seqs=4, poison={"q1/3": fault}, cluster={"commit_seconds": 0.2})
    (outcome,) = me.run(experiment.path)
    assert outcome.state == "failed"
    assert "q1 sample 3" in outcome.error
    assert message in outcome.error
    assert experiment.committed() == 23
    assert (me.score()["complete"], me.score()["depth"]) == (False, 3)
    with pytest.raises(me.InputError, match="which is 3"):
        me.score(limit=4)
    assert me.run(experiment.path, set={"model.runtime.poison": None})[0].state == "complete"
    experiment.assert_exact()


def test_one_job_runs_many_models_and_survives_one_that_cannot_start(tmp_path):
    experiment = Experiment(tmp_path)
    models = [{"name": "a"}, {"name": "b", "runtime": {"broken": True}}, {"name": "c", "runtime": {"salt": "c"}}]
    sweep = write_config(tmp_path / "sweep.yaml", experiment.config | {"models": models})
    outcomes = me.run(sweep, experiment.path)
    assert [outcome.state for outcome in outcomes] == ["complete", "failed", "complete", "complete"]
    assert "CUDA out of memory" in outcomes[1].error
    assert len(read_meters(experiment.desk)) == 2  # the first and the last run share an engine
    assert me.compare("sweep-a", "sweep-c")["settings_that_differ"]["model.runtime.salt"] == [None, "c"]


def test_scale_changes_a_live_run(tmp_path):
    experiment = Experiment(tmp_path, depth=400, max_num_seqs=2, token_seconds=0.05)
    result = in_background(experiment)
    wait_for(lambda: generated(experiment))
    for replicas in (3, 0, 1):
        me.scale(replicas=replicas)
        wait_for(lambda: me.status()["replicas"] == replicas)  # noqa: B023
    me.stop()
    assert result().state == "stopped"
    assert len(set(generated(experiment))) == len(generated(experiment))


@pytest.mark.parametrize("damage", ["flip", "delete"])
def test_a_damaged_partition_is_named_set_aside_and_regenerated(tmp_path, damage, caplog):
    experiment = Experiment(tmp_path)
    me.run(experiment.path)
    (file,) = (tmp_path / "runs/run/samples").iterdir()
    if damage == "flip":
        data = bytearray(file.read_bytes())
        data[30:900] = bytes(870)
        file.write_bytes(data)
    else:
        file.unlink()
    with pytest.raises(me.MathevalError, match=f"{file.name} is (damaged|missing)"):
        me.score(parser="math-v5-dual")
    assert me.run(experiment.path)[0].state == "complete"
    assert file.name in caplog.text
    assert (tmp_path / "runs/run/damaged" / file.name).exists() == (damage == "flip")
    experiment.assert_exact()


def stops_by_hand(experiment, r, depth):
    hits = [
        [n + 1 for n in range(depth) if "{7}" in expected_text(p, n, experiment.runtime)] for p in experiment.problems
    ]
    return [positions[r - 1] if len(positions) >= r else 0 for positions in hits]


def test_stopping_early_survives_extension_a_new_rule_and_a_top_up(tmp_path):
    rates = (1, 0.9, 0.5, 0.05, 0)
    experiment = Experiment(tmp_path, rates, 64, decode={"stop_after_correct": 4}, max_num_seqs=4, token_seconds=0.001)
    (outcome,) = me.run(experiment.path)
    assert read_ledger(experiment.folder).stops().tolist() == stops_by_hand(experiment, 4, 64)
    toy = outcome.score["datasets"]["toy"]
    assert toy["stopping"]["samples_saved"] > 100
    assert toy["strict"]["maj_at_k"]["64"]["value"] is None
    assert outcome.score["top_up"].endswith("run.yaml --set decode.stop_after_correct=null")

    for out in ("samples.jsonl", "samples.csv", "samples.parquet"):
        me.import_(me.export("run", out=out), out=out[8:])
        assert me.score(out[8:])["datasets"] == outcome.score["datasets"]
    rows = [json.loads(line) for line in (tmp_path / "samples.jsonl").read_text().splitlines()]
    assert sum(r["weight"] * (r["strict"] == "correct") for r in rows) / 5 == pytest.approx(toy["strict"]["accuracy"])

    me.run(experiment.path, set={"decode.samples_per_problem": 96, "decode.stop_after_correct": 8})
    assert read_ledger(experiment.folder).stops().tolist() == stops_by_hand(experiment, 8, 96)
    (full,) = me.run(experiment.path, set={"decode.samples_per_problem": 96, "decode.stop_after_correct": None})
    experiment.assert_exact(96)
    assert full.score["datasets"]["toy"]["strict"]["maj_at_k"]["64"]["value"] is not None
    (again,) = me.run(experiment.path, set={"decode.samples_per_problem": 96})
    assert me.score("run", limit=64)["datasets"]["toy"]["strict"] == toy["strict"]
    assert again.state == "complete"


def test_ray_data_gives_the_same_verdicts_as_local_grading(tmp_path, monkeypatch):
    experiment = Experiment(tmp_path, depth=32, decode={"max_output_tokens": 10}, cluster={"commit_seconds": 0.05})
    (local,) = me.run(experiment.path)
    monkeypatch.setattr(spread, "RAY_FROM_SAMPLES", 0)
    monkeypatch.setattr(spread, "in_this_process", lambda _, items: pytest.fail("graded locally") if items else [])
    (spread_out,) = me.run(experiment.path, run_id="other")
    assert spread_out.score["datasets"] == local.score["datasets"]
