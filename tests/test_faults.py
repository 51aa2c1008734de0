"""Whatever stops a run, the last good state survives. These use real processes."""

import json
import random
import resource
import shutil
import signal
import time
from functools import partial

import jax
import numpy as np
import pytest
from small_runs import (
    CONFIG,
    contents,
    list_saved_steps,
    records,
    training,
    wait_for_exit,
    wait_until,
    weights,
    write_corpus,
)

import sst_jax
from sst_jax.data.sources import load_corpus

pytestmark = pytest.mark.slow

LONGER = "--generator.steps", 12


def finished(run):
    return set(json.loads((run / "run.json").read_text())["stages"])


def saving(run, stage):
    return any((run / "stages" / stage / "checkpoints").glob("*tmp*"))


def test_twenty_kills_end_with_the_weights_of_an_unbroken_run(unbroken, tmp_path):
    """Each kill comes a random time after a landmark, so that none is spent on importing JAX."""
    run, rng = tmp_path / "run", random.Random(0)

    def begun(stage):
        return (run / "stages" / stage).exists()

    def saving_or_past(stage):
        return saving(run, stage) or stage in finished(run)

    def saved(stage, step):
        return max(list_saved_steps(run, stage), default=0) >= step

    landmarks = [(run.exists, 0.003), (partial(begun, "tokenizer"), 0.01)]
    landmarks += [(partial(begun, "tokens"), 0.01)]
    for stage, steps in [
        ("classifier", [200]),
        ("dev-classifier", [200]),
        ("deletion", None),
        ("reconstruction", [4, 8]),
        ("generator", [3, 6, 9]),
    ]:
        landmarks += [(partial(begun, stage), 0.2 if steps else 0.02)]  # Deletion is brief.
        for step in steps or []:
            landmarks += [(partial(saving_or_past, stage), 0.01)] * (step in (4, 6, 9, 200))
            landmarks += [(partial(saved, stage, step), 0.01)]
    assert len(landmarks) == 20

    unfinished, half_saved = set(), 0
    for reached, most_seconds in landmarks:
        with training(run) as process:
            # What the last kill left is no landmark: wait until this process is past the summary.
            if (run / "run.json").exists() and "tokens" in finished(run):
                assert process.stderr.readline().startswith("corpus:")
            wait_until(reached, process)
            time.sleep(rng.uniform(0, most_seconds))
            process.kill()
            assert wait_for_exit(process)[0] == -signal.SIGKILL
        stages = {path.name for path in run.glob("stages/*")}
        unfinished |= stages and stages - finished(run)
        half_saved += any(saving(run, stage) for stage in stages)
    assert half_saved and unfinished >= {"classifier", "deletion", "reconstruction", "generator"}

    with training(run) as process:
        assert wait_for_exit(process)[0] == 0
    for stage in "classifier", "dev-classifier", "reconstruction", "generator":
        jax.tree.map(np.testing.assert_array_equal, weights(run, stage), weights(unbroken, stage))
    assert records(run, "dev/score") == records(unbroken, "dev/score")
    assert not list(run.rglob("*.draft"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_first_and_a_second_run_is_kept_out(unbroken, tmp_path, command, number):
    flags = ["--reuse", unbroken, "--reconstruction.steps", 10**6]
    flags += ["--reconstruction.checkpoint-every", 10**6, "--reconstruction.max-epochs", 10**6]
    log = tmp_path / "metrics.jsonl"
    with training(tmp_path, *flags) as process:
        wait_until(lambda: log.exists() and log.stat().st_size, process)
        status, _, said = command("train", CONFIG, "--out", tmp_path, *flags)
        assert status == 1 and "another process is training" in said
        process.send_signal(number)
        if number == signal.SIGTERM:  # Slurm sends it twice.
            time.sleep(0.01)
            process.send_signal(number)
        status, said = wait_for_exit(process)
    assert status == 128 + number and "saved and stopped" in said
    assert list_saved_steps(tmp_path, "reconstruction") == [max(records(tmp_path, "loss"))[1]]


@pytest.mark.parametrize(("most_bytes", "named"), [(100, "run.json"), (20_000, "cannot save")])
def test_a_full_disk_is_named_and_loses_nothing(unbroken, copy, most_bytes, named):
    """A limit on the size of files fails writes part-way, as a full disk does."""
    with training(copy, *LONGER) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        status, said = wait_for_exit(process)
    assert status == 1 and named in said and "too large" in said
    assert list_saved_steps(copy, "generator")[-1] == 9
    jax.tree.map(
        np.testing.assert_array_equal,
        sst_jax.load(copy).rewriter.token_rewriter.params,
        weights(unbroken),
    )
    sst_jax.train(CONFIG, copy, {"generator.steps": 12})
    assert list_saved_steps(copy, "generator")[-1] == 12


def junk(path):
    path.write_bytes(b"junk")


def flip_bits(path):
    content = np.fromfile(path, np.uint8)
    content[len(content) // 3] ^= 1
    content.tofile(path)


@pytest.mark.parametrize(("pattern", "damage"), [("d/*", junk), ("d/*", flip_bits), ("*", junk)])
def test_a_damaged_checkpoint_is_named_and_the_one_before_serves(copy, tmp_path, pattern, damage):
    latest = copy / "stages/generator/checkpoints/9"
    for path in latest.rglob(pattern):
        if path.is_file():
            damage(path)
    with training(copy, *LONGER) as process:
        status, said = wait_for_exit(process)
    assert status == 1 and str(latest) in said
    latest.rename(tmp_path / "aside")
    sst_jax.train(CONFIG, copy, {"generator.steps": 12})
    assert list_saved_steps(copy, "generator")[-1] == 12


@pytest.fixture
def other_corpus(tmp_path):
    texts = load_corpus("synthetic").train.texts
    return write_corpus(tmp_path / "data", negative=texts[:99], positive=texts[-99:])


def refusal(run, *flags):
    before = contents(run)
    with training(run, *flags) as process:
        status, said = wait_for_exit(process)
    assert status == 1 and contents(run) == before
    return said


def test_another_corpus_config_or_format_is_refused(copy, other_corpus):
    assert "another corpus" in refusal(copy, "--data", other_corpus)
    assert "seed is 0 there, not 1" in refusal(copy, "--seed", 1)
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {"format": record["format"] + 1}))
    assert "upgrade sst-jax" in refusal(copy)


def test_another_runs_tokenizer_is_refused_and_the_own_one_is_made_again(
    unbroken, copy, other_corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("sst_jax.methods.sst.stages.train", lambda *_: None)
    with pytest.raises(sst_jax.UserError, match="has not finished"):
        sst_jax.train(CONFIG, tmp_path / "other", data=other_corpus)
    monkeypatch.undo()
    tokenizer = copy / "stages/tokenizer"
    shutil.copytree(tmp_path / "other/stages/tokenizer", tokenizer, dirs_exist_ok=True)
    assert "bpe.model is damaged, or is another run's" in refusal(copy)
    with pytest.raises(sst_jax.UserError, match="another run's"):
        sst_jax.load(copy)
    shutil.rmtree(tokenizer)
    sst_jax.train(CONFIG, copy)
    assert contents(copy) == contents(unbroken)
