"""Topic balancing, on synthetic sentences whose topic is correlated with their style."""

import string
import sys

import numpy as np
import pytest
from small_runs import write_corpus

from sst_jax.configure import load_config, override
from sst_jax.data.tokens import Ragged
from sst_jax.data.topic_drift import measure_topic_drift
from sst_jax.data.topics import balance_topics, find_topical_tokens
from sst_jax.store.record import read_record
from sst_jax.trainer import tokenize_corpus
from sst_jax.training.prepare import load_examples

NEUTRAL, STYLE_WORD, SUBJECT, VERB, TOPICAL_STYLE_WORD, FILLER, DETAIL = 4, 5, 8, 14, 20, 38, 48
DETAILS_PER_SUBJECT = 200
VOCAB_SIZE = DETAIL + 6 * DETAILS_PER_SUBJECT


def make_corpus(style_count, correlation, sentence_count=6000, style_word_rate=0.5):
    """A sentence is a subject, an adjective, a verb and two rare tokens, with fillers between.

    The adjective is neutral, a general style word, or a style word for that subject alone.
    """
    rng = np.random.default_rng(1)
    style, other_topic, choice, parity = (
        rng.integers(high, size=sentence_count) for high in (style_count, style_count, 3, 2)
    )
    topic = np.where(rng.random(sentence_count) < correlation, style, other_topic)
    subject = 2 * topic + parity
    adjective = np.where(choice, STYLE_WORD + style, TOPICAL_STYLE_WORD + 3 * subject + style)
    tokens = FILLER + rng.integers(10, size=(sentence_count, 14))
    tokens[:, 0], tokens[:, 6] = SUBJECT + subject, VERB + subject
    tokens[:, 2:5] = FILLER
    tokens[:, 3] = np.where(rng.random(sentence_count) < style_word_rate, adjective, NEUTRAL)
    tokens[:, 1] = tokens[:, 7] = FILLER + 1
    tokens[:, -2:] = DETAIL + DETAILS_PER_SUBJECT * subject[:, None]
    tokens[:, -2:] += rng.integers(DETAILS_PER_SUBJECT, size=(sentence_count, 2))
    return Ragged.from_padded(tokens), style, topic


@pytest.mark.parametrize("style_count", [2, 3])
def test_balancing_decorrelates_topic_and_style(style_count):
    sentences, style, topic = make_corpus(style_count, correlation=0.5)
    drift = measure_topic_drift(sentences, style, VOCAB_SIZE)
    assert drift.is_likely and drift.is_topic[SUBJECT : SUBJECT + 2 * style_count].all()
    keep_mask = balance_topics(sentences, style, drift.is_topic).keep_mask
    assert np.mean(style == topic) > 1 / style_count + 0.2
    assert np.mean(style[keep_mask] == topic[keep_mask]) == pytest.approx(1 / style_count, abs=0.05)
    assert keep_mask.mean() > 0.4


def test_a_style_word_of_one_topic_is_topical_but_is_not_a_topic():
    sentences, style, _ = make_corpus(2, correlation=0.5)
    style_words = slice(TOPICAL_STYLE_WORD, TOPICAL_STYLE_WORD + 2)
    assert find_topical_tokens(sentences, style, VOCAB_SIZE)[style_words].any()
    assert not measure_topic_drift(sentences, style, VOCAB_SIZE).is_topic[style_words].any()


@pytest.mark.parametrize(("correlation", "style_word_rate"), [(0.0, 0.5), (0.5, 1.0)])
def test_topics_that_add_nothing_to_the_style_words_are_no_drift(correlation, style_word_rate):
    sentences, style, _ = make_corpus(2, correlation, style_word_rate=style_word_rate)
    assert not measure_topic_drift(sentences, style, VOCAB_SIZE).is_likely


def test_styles_that_choose_between_synonyms_are_no_drift():
    sentences, style, _ = make_corpus(2, correlation=0.0)
    rng, tokens = np.random.default_rng(2), sentences.values
    is_respelled = rng.random(len(tokens)) < np.repeat(0.2 + 0.6 * style, sentences.lengths)
    is_respelled &= (tokens >= SUBJECT) & (tokens < TOPICAL_STYLE_WORD)
    respelled = Ragged(tokens + VOCAB_SIZE * is_respelled, sentences.bounds)
    drift = measure_topic_drift(respelled, style, 2 * VOCAB_SIZE)
    assert drift.signal_share > 0.2 and not drift.is_likely


def test_a_corpus_too_small_to_estimate_topics_is_not_subsampled():
    sentences, style, _ = make_corpus(2, correlation=0.5, sentence_count=20)
    is_topical = find_topical_tokens(sentences, style, VOCAB_SIZE)
    assert balance_topics(sentences, style, is_topical).keep_mask.all()
    assert not measure_topic_drift(sentences, style, VOCAB_SIZE).is_likely


@pytest.fixture
def prepare_run(command, tmp_path, monkeypatch):
    """Run `train` up to the classifier. Returns the run directory and the messages."""
    monkeypatch.setattr("sst_jax.methods.sst.stages.train", lambda *_: sys.exit())
    monkeypatch.setattr("sst_jax.trainer.check_memory", lambda *_: None)
    letters = np.random.default_rng(0).choice(list(string.ascii_lowercase), (VOCAB_SIZE, 3))

    def run(name, correlation, *flags):
        if not (corpus := tmp_path / f"corpus-{correlation}").exists():
            sentences, style, _ = make_corpus(2, correlation)
            lines = np.array([" ".join(map("".join, letters[row])) for row in sentences.tolist()])
            write_corpus(corpus, negative=lines[style == 0], positive=lines[style == 1])
        messages = command("train", "sst", "--data", corpus, "--out", tmp_path / name, *flags)[2]
        return tmp_path / name, messages

    return run


def count_sentences(run, split):
    return len(load_examples(run / "stages/tokens", split).labels)


def test_the_default_subsamples_only_the_training_split(prepare_run):
    whole, _ = prepare_run("whole", 0.5, "--no-auto-balance-topics")
    for name, *flags in ["default"], ["forced", "--balance-topics"]:
        run, messages = prepare_run(name, 0.5, "--reuse", whole, *flags)
        assert 0.3 < count_sentences(run, "train") / count_sentences(whole, "train") < 0.6
        assert count_sentences(run, "dev") == count_sentences(whole, "dev")
        assert "sentences stay" in messages


def test_without_drift_the_default_changes_no_stage(prepare_run):
    whole, _ = prepare_run("whole", 0.0, "--no-auto-balance-topics")
    run, _ = prepare_run("default", 0.0)
    assert read_record(run).stages["tokens"] == read_record(whole).stages["tokens"]


def test_styles_that_share_no_topic_are_kept_whole_or_refused(prepare_run):
    run, messages = prepare_run("default", 1.0)
    assert "They are not balanced" in messages and count_sentences(run, "train") > 5600
    assert "too few topics in common" in prepare_run("forced", 1.0, "--balance-topics")[1]


@pytest.mark.real
@pytest.mark.parametrize(
    ("corpus", "kept_range"), [("amazon", range(100_000, 115_000)), ("yelp", range(265_000, 10**6))]
)
def test_the_default_balances_amazon_and_not_yelp(real, corpus, kept_range):
    with tokenize_corpus(override(load_config(corpus), {"data": real / "data" / corpus})) as data:
        assert len(data.train.labels) in kept_range
