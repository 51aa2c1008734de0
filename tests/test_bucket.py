"""Run directories at gs://, through the real client libraries and a fake server."""

import json
import signal
import time
from pathlib import Path

import fake_bucket
import jax
import numpy as np
import pytest
from small_runs import CONFIG, contents, records, weights

import sst_jax
from sst_jax import UserError
from sst_jax.errors import TrainingInterrupted
from sst_jax.store import files, lock
from sst_jax.store.arrays import load_array, save_array
from sst_jax.store.files import locate
from sst_jax.training.log import StageLog

pytestmark = pytest.mark.slow

TEXT = "the soup was cold ."


@pytest.fixture(scope="module")
def server():
    with fake_bucket.serving() as storage:
        yield storage


@pytest.fixture(autouse=True)
def bucket(server, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.2)
    monkeypatch.chdir(here := tmp_path_factory.mktemp("here"))
    for kept in server.objects, server.refusals, server.unknown:
        kept.clear()
    yield server
    assert not server.unknown, "such as creating a bucket"
    assert not list(here.iterdir()), "such as a directory called gs:"


@pytest.fixture
def uploaded(bucket, unbroken):
    for path, content in contents(unbroken).items():
        bucket.put(f"a run/{path}", content)
    return "gs://bucket/a run"


def list_saved_steps(bucket):
    names = bucket.contents("run/stages/generator/checkpoints")
    return sorted({int(name.partition("/")[0]) for name in names})


def assert_same_weights(one, other):
    jax.tree.map(np.testing.assert_array_equal, weights(locate(one)), weights(locate(other)))


def test_a_run_stops_and_resumes_in_a_bucket(bucket, unbroken, monkeypatch, capfd):
    run, record = "gs://bucket/run", StageLog.log_training

    def record_then_stop(log, step, *figures):
        record(log, step, *figures)
        if (log._stage, step) == ("generator", 6):
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(TrainingInterrupted):
        patch.setattr(StageLog, "log_training", record_then_stop)
        sst_jax.train(CONFIG, run)
    assert list_saved_steps(bucket)[-2:] == [6, 8]
    # As if the process had been killed during its last save.
    del bucket.objects["run/stages/generator/checkpoints/8/commit_success.txt"]
    sst_jax.train(CONFIG, run)
    assert "generator: resuming from step 6" in capfd.readouterr().err
    assert_same_weights(run, unbroken)
    assert records(locate(run), "dev/score") == records(unbroken, "dev/score")

    def layout(names):
        return {name for name in map(str, names) if "/d/" not in name and "tfevents" not in name}

    stored = bucket.contents("run")
    assert layout(stored) == layout(contents(unbroken))
    assert stored["metrics.jsonl"].count(b'"style"') == 3
    events = bucket.contents("run/tensorboard/generator").values()
    assert len(events) == 2 and all(b"dev/score" in content for content in events)


def test_a_model_in_a_bucket_rewrites_and_is_scored(uploaded, unbroken, command):
    expected = sst_jax.load(unbroken).transfer(TEXT, "positive")
    assert sst_jax.load(f"{uploaded}/").transfer(TEXT, "positive") == expected
    assert command("transfer", "--model", uploaded, "--to", "positive", TEXT)[1] == f"{expected}\n"
    status, scores, said = command("evaluate", "--model", uploaded, "--json")
    assert status == 0, said
    assert "a run" in json.dumps(json.loads(scores))


def test_export_goes_both_ways(bucket, uploaded, unbroken, command, tmp_path):
    assert command("export", "--model", uploaded, "--out", tmp_path)[0] == 0
    assert command("export", "--model", unbroken, "--out", "gs://bucket/a")[0] == 0
    assert bucket.contents("a") == {str(path): data for path, data in contents(tmp_path).items()}
    assert_same_weights("gs://bucket/a", unbroken)
    assert "not empty" in command("export", "--model", unbroken, "--out", "gs://bucket/a")[2]


def test_stages_are_reused_both_ways_and_then_extended(bucket, unbroken, tmp_path, capfd):
    run = "gs://bucket/run"
    sst_jax.train(CONFIG, run, reuse=[unbroken])
    sst_jax.train(CONFIG, tmp_path, reuse=[run])
    assert contents(tmp_path / "stages") == contents(unbroken / "stages")
    for directory in run, tmp_path:
        sst_jax.train(CONFIG, directory, {"generator.steps": 15})
        assert "generator: resuming from step 9" in capfd.readouterr().err
    assert_same_weights(run, tmp_path)
    assert list_saved_steps(bucket)[-2:] == [12, 15]
    assert len(list_saved_steps(bucket)) <= 3, "of the older ones, only the best stays"


def test_a_run_starts_from_another_both_ways(uploaded, unbroken, tmp_path):
    no_steps = {"reconstruction.steps": 0, "generator.steps": 0}
    for child, parent in ("gs://bucket/child", unbroken), (tmp_path, uploaded):
        model = sst_jax.train(CONFIG, child, no_steps, init_from=parent)
        assert model.config.init_from == str(parent)
        assert_same_weights(child, unbroken)


def test_a_second_writer_is_refused(bucket, uploaded, command, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 1)  # A busy machine may delay some beats.
    before = bucket.contents("a run")
    with lock.lock_directory(locate(uploaded), wait=False):
        status, _, said = command("train", CONFIG, "--out", uploaded)
        assert status == 1 and f"another process is training in {uploaded}" in said
    assert bucket.contents("a run") == before


def test_a_dead_writers_lease_is_taken_over(bucket, uploaded, command):
    bucket.put("a run/.lock", b"dead")
    status, _, said = command("train", CONFIG, "--out", uploaded)
    assert status == 0 and "Watching" in said
    assert "a run/.lock" not in bucket.objects


def test_of_two_that_start_together_the_earlier_gives_way(bucket, monkeypatch):
    def write_before_a_rival(path, content):
        files.write_atomically(path, content)
        bucket.put("run/.lock", b"rival")

    monkeypatch.setattr(lock, "write_atomically", write_before_a_rival)
    with (
        pytest.raises(UserError, match="another"),
        lock.lock_directory(locate("gs://bucket/run"), False),
    ):
        pass
    assert bucket.contents("run") == {".lock": b"rival"}


def test_a_lease_outlasts_failed_beats(bucket):
    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with lock.lock_directory(locate("gs://bucket/run"), wait=False):
        bucket.refusals["POST"], refused = 401, bucket.refused
        wait_until(lambda: bucket.refused > refused)
        last = bucket.contents("run")
        bucket.refusals.clear()
        wait_until(lambda: bucket.contents("run") != last)


@pytest.mark.parametrize(
    ("run", "refusals", "expected"),
    [
        ("gs://missing/run", {}, "no such bucket"),
        ("gs://bucket/run", {"GET": 403, "POST": 403}, "does not have access"),
        ("gs://bucket/run", {"POST": 403}, "does not have access"),
        ("gs://bucket/run", {"GET": 401, "POST": 401}, "gcloud auth"),
        ("gs://bucket/run", {"POST": 401}, "gcloud auth"),
    ],
)
def test_a_bucket_out_of_reach_gives_one_line(
    bucket, unbroken, command, caplog, run, refusals, expected
):
    bucket.refusals.update(refusals)
    for arguments in ("train", CONFIG), ("export", "--model", unbroken):
        status, _, said = command(*arguments, "--out", run)
        assert status == 1 and said.count("\n") == 1 and run in said and expected in said, said
    status, _, said = command("transfer", "--model", run, "--to", "positive", TEXT)
    assert status == 1 and said.count("\n") == 1 and run in said, said
    assert not [record for record in caplog.records if record.exc_info]
    assert not bucket.objects


@pytest.mark.parametrize(
    "run",
    [
        *("s3://bucket/run", "gs://bucket", "gs://bucket/", "gs:///run", Path("gs://bucket/run")),
        *("gs://bucket/run[1]", "gs://bucket/run#1", "gs://bucket/../run"),
    ],
)
def test_other_addresses_are_refused(run):
    with pytest.raises(UserError, match="gs://"):
        sst_jax.train(CONFIG, run)


def test_what_others_write_is_seen_at_once(bucket):
    bucket.put("run/old", b"")
    run = locate("gs://bucket/run")
    assert files.list_children(run) == [run / "old"]
    bucket.put("run/new", b"")
    assert files.list_children(run) == [run / "new", run / "old"]


def test_directory_markers_are_not_files(bucket, tmp_path):
    for name in "run/", "run/a/", "run/a/a", "run/b/", "run 2/a":
        bucket.put(name, b"")
    files.copy(locate("gs://bucket/run"), tmp_path)
    assert list(contents(tmp_path)) == [Path("a/a")]


def test_a_large_file_arrives_whole_or_not_at_all(bucket):
    directory, array = (
        locate("gs://bucket/run"),
        np.arange(7_000_000),
    )  # more than one request holds
    save_array(directory, "a", array)
    with pytest.raises(KeyboardInterrupt), files.open_atomically(directory / "a.npy") as file:
        file.write(b"part")
        raise KeyboardInterrupt
    np.testing.assert_array_equal(load_array(directory, "a"), array)
