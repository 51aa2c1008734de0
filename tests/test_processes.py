"""Several devices and several processes, for real."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from small_runs import (
    CONFIG,
    contents,
    list_saved_steps,
    records,
    start_training_pair,
    training,
    wait_for_exit,
    wait_until,
    weights,
)

import sst_jax
from sst_jax.data.tokens import Ragged
from sst_jax.training import parallel

pytestmark = pytest.mark.slow

ENDLESS = "--reconstruction.steps", 100_000, "--reconstruction.max-epochs", 100_000


def test_two_processes_of_two_devices_equal_one_of_four_and_one_of_one(unbroken, tmp_path):
    with training(tmp_path / "four", devices=4) as alone:
        assert wait_for_exit(alone)[0] == 0
    # The second process could not read the corpus if it tried.
    astray = "--data", tmp_path / "nowhere"
    with start_training_pair(tmp_path / "pair", devices=2, only_second=astray) as pair:
        first, second = map(wait_for_exit, pair)
    assert first[0] == second[0] == 0
    assert "generator 9/9" in first[1] and "generator" not in second[1]
    for key in "loss", "style", "gradient_norm":
        four = records(tmp_path / "four", key)
        assert records(tmp_path / "pair", key) == pytest.approx(four, rel=1e-4)
        assert four == pytest.approx(records(unbroken, key), rel=1e-4)
    assert (tmp_path / "pair/metrics.jsonl").read_text().count('"style"') == 3
    assert contents(tmp_path / "pair/stages/deletion") == contents(unbroken / "stages/deletion")


def test_a_signal_to_one_stops_all_and_the_run_goes_on_with_other_processes(unbroken, tmp_path):
    run, steps = tmp_path / "run", {"reconstruction.steps": 40}
    flags = "--reconstruction.steps", 40, "--reuse", unbroken
    with start_training_pair(run, *flags, devices=2) as pair:
        wait_until(lambda: list_saved_steps(run, "reconstruction"), pair[0])
        pair[1].terminate()
        assert [wait_for_exit(process)[0] for process in pair] == [128 + signal.SIGTERM] * 2
    stopped = list_saved_steps(run, "reconstruction")[-1]
    assert stopped == max(step for _, step in records(run, "loss")) < 40
    sst_jax.train(CONFIG, run, steps)
    sst_jax.train(CONFIG, tmp_path / "alone", steps, reuse=[unbroken])
    expected = weights(tmp_path / "alone", "reconstruction")["tokens"]
    np.testing.assert_allclose(weights(run, "reconstruction")["tokens"], expected, atol=1e-4)


def test_one_process_hands_on_to_two(copy, tmp_path):
    with start_training_pair(copy, "--generator.steps", 12, devices=2) as pair:
        assert (
            "resuming from step 9" in wait_for_exit(pair[0])[1] and wait_for_exit(pair[1])[0] == 0
        )
    together = records(copy, "loss")
    (copy / "stages/generator/weights.safetensors").unlink()
    (copy / "stages/generator/checkpoints/12").rename(tmp_path / "aside")
    sst_jax.train(CONFIG, copy, {"generator.steps": 12})
    assert records(copy, "loss") == pytest.approx(together, rel=1e-4)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_peer_ends_the_other_with_an_error(unbroken, tmp_path, victim):
    with start_training_pair(tmp_path, *ENDLESS, "--reuse", unbroken) as pair:
        wait_until(lambda: list_saved_steps(tmp_path, "reconstruction"), pair[0])
        pair[victim].kill()
        status, said = wait_for_exit(pair[1 - victim])
    assert status != 0
    assert "or another has failed" in said or "Terminating process" in said


@pytest.mark.parametrize(
    ("flags", "only_second", "named"),
    [(("--seed", 1), (), "holds a different run"), ((), ("--seed", 1), "different settings")],
)
def test_a_mistake_reaches_every_process(copy, flags, only_second, named):
    with start_training_pair(copy, *flags, only_second=only_second) as pair:
        for status, said in map(wait_for_exit, pair):
            assert status == 1 and named in said


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--processes", 2], "give the coordinator"),
        (["--coordinator", "127.0.0.1", "--processes", 2, "--process", 0], "HOST:PORT"),
    ],
)
def test_incomplete_directions_to_the_other_processes_are_refused(command, tmp_path, flags, named):
    status, _, said = command("train", "tiny", "--out", tmp_path, *flags)
    assert status == 1 and named in said


@pytest.mark.parametrize("size", [5, 8, 22])
def test_processes_read_each_row_once_between_them(monkeypatch, size):
    rows, read = np.arange(size), []
    sentences = Ragged.from_rows([[row + 1] for row in rows])
    monkeypatch.setattr(parallel.jax, "process_count", lambda: 3)
    for process in range(3):
        monkeypatch.setattr(parallel.jax, "process_index", lambda process=process: process)
        own = sentences.pad(parallel.make_batch_indices(rows, 0, range(6)).local, 1)
        assert parallel.shard_batch(own, range(6)).sum() == own.sum()
        read += own[own > 0].tolist()
    assert sorted(read) == (rows + 1).tolist()


def test_a_large_input_is_rewritten_alike_on_every_device(tiny_run, model):
    program = """if True:
        import sys, jax, sst_jax
        from sst_jax.methods.sst import rewriter
        from sst_jax import batching

        used = {}
        def watch(module, name):
            real = getattr(module, name)
            def watched(*arguments):
                result = real(*arguments)
                used.setdefault(name, set()).update(jax.tree.leaves(result)[0].devices())
                return result
            setattr(module, name, watched)
        watch(batching, "delete"), watch(rewriter, "generate")
        texts = sys.stdin.read().splitlines()
        model = sst_jax.load(sys.argv[1])
        print(*model.transfer(texts, "positive", "negative", beams=1), sep="\\n")
        assert [len(devices) for devices in used.values()] == [2, 2], used
    """
    texts = ["the soup was cold .", "our waiter was rude .", "the food was bland ."]
    found = subprocess.run(
        [sys.executable, "-c", program, tiny_run],
        input="\n".join(texts * 2800),
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    expected = model.transfer(texts, "positive", "negative", beams=1)
    assert found.stdout.splitlines() == expected * 2800
