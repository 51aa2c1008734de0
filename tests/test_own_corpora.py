"""Training on user-supplied corpora: small, imbalanced, unspaced and tabular."""

import csv
import json
import re
import sys
import weakref

import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import sst_jax
from sst_jax import trainer
from sst_jax.data.bpe import BpeTokenizer, train_bpe
from sst_jax.data.sources import load_configured_corpus, load_corpus
from sst_jax.evaluation.judges import train_tfidf_judge
from sst_jax.methods.sst import stages

pytestmark = pytest.mark.slow

TOY = load_corpus("synthetic")
NEGATIVE, POSITIVE = TOY.train.texts[:2000], TOY.train.texts[2000:]
# The style loss and the beam search take longer to compile than the rest takes to train.
FAST_FLAGS = ["--generator.steps", "0", "--style-loss.weight", "0", "--transfer.beams", "1"]


@pytest.fixture
def train(command, tmp_path):
    """Return a function that trains `tiny` on one file per style and returns (model, stderr)."""

    def run(styles, *flags):
        (data := tmp_path / "data").mkdir()
        for name, lines in styles.items():
            (data / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
        status, _, err = command("train", "tiny", "--data", data, "--out", tmp_path / "run", *flags)
        assert status == 0, err
        return sst_jax.load(tmp_path / "run"), err

    return run


def test_a_small_corpus_scales_down_vocabulary_batch_size_and_steps(train):
    bodies = [text.removesuffix(" .") for text in NEGATIVE[:400]]
    styles = {
        "formal": [f"Regrettably, {body}." for body in bodies[:200]],
        "casual": [f"ugh {body} lol" for body in bodies[200:]],
    }
    default_flags = "--reconstruction.steps", "7000", "--reconstruction.batch-size", "128"
    model, progress = train(styles, *FAST_FLAGS, *default_flags)
    steps, size = map(int, re.search(r"reconstruction: (\d+) steps of (\d+)", progress).groups())
    assert steps < 600 and size < 32 and model.tokenizer.vocab_size < 1500
    assert re.search(rf"reconstruction 50/{steps}  \d:\d\d:\d\d left", progress)
    rewrites = model.transfer(styles["casual"][:20], "formal")
    assert sum(text.startswith("Regrettably") for text in rewrites) >= 15


def test_unspaced_text_with_more_characters_than_the_default_vocabulary(train):
    names = [
        "".join(map(chr, range(start, start + 3))) for start in range(0x7000, 0x7000 + 4500, 3)
    ]
    subjects = [*names, *["这家店", "那碗汤", "这杯茶"] * 300]
    styles = {
        name: [f"{subject}，很{end}。" for subject in subjects[i::2]]
        for i, (name, end) in enumerate({"bad": "差", "good": "好"}.items())
    }
    model, _ = train(styles, *FAST_FLAGS, "--reconstruction.steps", "200", "--dev-sentences", "16")
    assert model.tokenizer.vocab_size > model.config.tokenizer.vocab_size == 4096
    assert model.transfer("那碗汤，很差。", "good") == "那碗汤，很好。"


def test_a_nine_to_one_class_imbalance_transfers_in_both_directions(train):
    model, _ = train({"negative": NEGATIVE[:222], "positive": POSITIVE})
    judge = train_tfidf_judge(TOY).classify
    for texts, to in (TOY.test.texts[:100], "positive"), (TOY.test.texts[100:], "negative"):
        rewrites = model.transfer(texts, to)
        pairs = zip(map(str.split, texts), map(str.split, rewrites), strict=True)
        kept = np.mean([np.isin(old, new).mean() for old, new in pairs])
        assert judge(rewrites).count(to) >= 88 and kept > 0.7


@pytest.mark.filterwarnings("ignore:Sharding info")
def test_divergence_exits_with_an_error_and_keeps_the_last_good_checkpoint(
    command, tiny_run, tmp_path
):
    # The learning rate warms up to 1,000 times the default, so early checkpoints are finite.
    schedule = "learning-rate 5", "warmup-steps 400", "checkpoint-every 10"
    flags = [part for flag in schedule for part in f"--reconstruction.{flag}".split()]
    status, _, err = command("train", "tiny", "--out", tmp_path, "--reuse", tiny_run, *flags)
    assert status == 1 and "Traceback" not in err
    failed = int(re.search(r"diverged by step (\d+)", err)[1])
    checkpoint_directory = tmp_path / "stages/reconstruction/checkpoints"
    assert max(int(path.name) for path in checkpoint_directory.glob("[0-9]*")) == failed - 10
    state = ocp.training.Checkpointer(checkpoint_directory).load(failed - 10)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


def test_the_summary_accounts_for_every_row_and_the_text_is_then_freed(
    command, tmp_path, monkeypatch
):
    rows = [[text, 1] for text in NEGATIVE[:100]] + [[text, 5] for text in POSITIVE[:60]]
    rows += [["so-so", 3], ["so-so", "\x1b[2J"], ["", 1], ["far " * 60, 5]]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Reviews"], ["review", "stars"], *rows])
    corpora = weakref.WeakValueDictionary()
    monkeypatch.setattr(
        trainer,
        "load_configured_corpus",
        lambda config: corpora.setdefault(0, load_configured_corpus(config)),
    )
    monkeypatch.setattr(stages, "train", lambda *_: sys.exit(3 if corpora else 0))
    flags = "--data", tmp_path / "a.csv", "--table.styles", "bad=1", "good=5"
    for _ in range(2):  # the second time, from the stored arrays
        status, _, err = command("train", "tiny", "--out", tmp_path / "run", *flags)
        assert status == 0 and "\x1b" not in err
        assert re.search(r"bad: 95 train, 5 dev and 0 test sentences; \d+ to \d+ tokens", err)
        assert "good: 57 train, 3 dev" in err and "1 sentence: more than 48 tokens" in err
        assert f"1 row: the label '3' is not in table.styles ({tmp_path}/a.csv, line 163)" in err
    dropped = map(json.loads, (tmp_path / "run/dropped.jsonl").read_text().splitlines())
    assert [record["line"] for record in dropped] == [1, 163, 164, 165]
    assert (
        "far far" in json.loads((tmp_path / "run/stages/tokens/too-long.jsonl").read_text())["text"]
    )


def test_the_summary_names_an_accidental_cue(command, tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    styles = {
        "a": [text.capitalize() if i % 25 < 14 else text for i, text in enumerate(NEGATIVE[:500])],
        "b": [f"[web] {text}" for text in NEGATIVE[500:1000]],
        "c": [f"\u2585 {text}" for text in NEGATIVE[1000:1500]],
    }
    for name, lines in styles.items():
        (data / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.setattr(stages, "train", lambda *_: sys.exit(0))
    *_, err = command("train", "tiny", "--data", data, "--out", tmp_path / "run")
    assert re.search(r"a: starts with a capital \(5\d% against 0%\)", err)
    assert "b: starts with '[web]' (100% against 0%)" in err


def test_a_run_with_the_legacy_sentence_boundaries_resumes(command, tmp_path, monkeypatch):
    rows = [[f'It was {i}" wide. It broke. The 6" one is good.', i % 2] for i in range(40)]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["review", "label"], *rows])
    monkeypatch.setattr(stages, "train", lambda *_: sys.exit(0))
    arguments = "train", "tiny", "--data", tmp_path / "a.csv", "--out", tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(
            trainer,
            "load_configured_corpus",
            lambda config: load_configured_corpus(config, legacy=True),
        )
        assert command(*arguments)[0] == 0
    assert "another corpus" in command(*arguments)[2]  # A new run is read by the current rules.
    record = json.loads((tmp_path / "run/run.json").read_text())
    del record["may_have_legacy_corpus"]
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    for _ in range(2):
        status, _, err = command(*arguments)
        assert status == 0 and "negative: 19 train" in err


def test_no_run_or_export_is_written_into_another_runs_stages(command, tiny_run):
    for arguments in ["train", "tiny"], ["export", "--model", tiny_run]:
        status, _, err = command(*arguments, "--out", tiny_run / "stages" / "new")
        assert status == 1 and "belongs to the run" in err


def test_a_tokenizer_trains_on_lines_that_all_have_its_reserved_characters():
    texts = [f"{text} \u2585\u2581" for text in NEGATIVE[:50]]
    tokenizer = BpeTokenizer(train_bpe(texts, 400, tokenised=True))
    assert tokenizer.decode(tokenizer.encode(texts)) == texts
