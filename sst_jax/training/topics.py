"""The `topics` stage, which decides whether to balance a corpus's topics, and the balancing.

The modules in `sst_jax.data` are imported late, since scikit-learn takes a second to import.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sst_jax.config import Config
from sst_jax.data.corpus import Corpus, Split
from sst_jax.data.tokens import BoolArray, Ids, Ragged, Tokenizer
from sst_jax.errors import UserError
from sst_jax.store.arrays import load_array, load_ragged, save_array, save_ragged
from sst_jax.store.identity import StageSpec
from sst_jax.store.run import Run
from sst_jax.terminal import log_message

_MIN_SENTENCES = 5000
_MAX_SAMPLE_SENTENCES, _MAX_SAMPLE_TOKENS = 300_000, 3_000_000
_MIN_KEPT_FRACTION, _MIN_AUTO_KEPT_FRACTION = 0.1, 0.25
_REPORTED_WORD_COUNT = 15

type EncodeFn = Callable[[Sequence[str]], list[Ragged]]


def _encode_sample(split: Split, encode_fn: EncodeFn, max_tokens: int) -> tuple[Ragged, Ids]:
    """Sample the styles round-robin, so that a small style keeps all of its sentences."""
    labels = np.array(split.labels, np.int32)
    rng, ranks = np.random.default_rng(0), np.empty_like(labels)
    for style, size in enumerate(np.bincount(labels)):
        ranks[labels == style] = rng.permutation(size)
    rows = np.argsort(ranks, kind="stable")[:_MAX_SAMPLE_SENTENCES]
    tokens = Ragged.concatenate(encode_fn([split.texts[row] for row in rows]))
    kept = np.flatnonzero((tokens.lengths > 0) & (tokens.lengths <= max_tokens))
    kept = kept[tokens.lengths[kept].cumsum() <= _MAX_SAMPLE_TOKENS]
    return tokens.take(kept), labels[rows[kept]]


def _select_topic_tokens(sentences: Ragged, styles: Ids, vocab_size: int) -> BoolArray:
    """Return a vocabulary mask of the tokens to balance. It is empty for most corpora."""
    from sst_jax.data.topic_drift import measure_topic_drift
    from sst_jax.data.topics import balance_topics

    drift = measure_topic_drift(sentences, styles, vocab_size)
    if drift.is_likely:
        kept_fraction = balance_topics(sentences, styles, drift.is_topic).min_kept_fraction
        if kept_fraction >= _MIN_AUTO_KEPT_FRACTION:
            log_message(
                f"topics: topic words give {drift.signal_share:.0%} of the style signal, so they "
                "are balanced; --no-auto-balance-topics keeps every sentence"
            )
            return drift.is_topic
        log_message(
            "topics: the styles differ in topic, so a model may change the topic. They are not "
            f"balanced, since only {kept_fraction:.0%} of one style would remain"
        )
    return np.zeros(vocab_size, bool)


def run_topics_stage(
    run: Run,
    config: Config,
    corpus: Corpus,
    settings: Mapping[str, Any],
    encode_fn: EncodeFn,
    vocab_size: int,
) -> BoolArray | None:
    """Return a vocabulary mask of the tokens that `auto_balance_topics` balances, if any."""
    is_automatic = config.auto_balance_topics and not config.balance_topics
    # The styles of a paired corpus have the same topics.
    if not is_automatic or corpus.pairs or len(corpus.train) < _MIN_SENTENCES:
        return None

    def build_stage(directory: Path) -> None:
        sample = _encode_sample(corpus.train, encode_fn, config.tokenizer.max_tokens)
        save_array(directory, "is_topic", _select_topic_tokens(*sample, vocab_size))

    stage = run.run_stage("topics", StageSpec(settings, ["tokenizer"]), build_stage)
    is_topic = load_array(stage.directory, "is_topic")
    return is_topic if is_topic.any() else None


def balance_training_set(directory: Path, tokenizer: Tokenizer, is_topic: BoolArray | None) -> None:
    """Subsample the train split in `directory`. With no `is_topic`, balance every topical token."""
    from sst_jax.data.topics import balance_topics, find_topical_tokens

    tokens, labels = load_ragged(directory, "train"), load_array(directory, "train.labels")
    if is_topic is None:
        is_topic = find_topical_tokens(tokens, labels, tokenizer.vocab_size)
    subset = balance_topics(tokens, labels, is_topic)
    if subset.min_kept_fraction < _MIN_KEPT_FRACTION:
        raise UserError(
            f"balance_topics: the styles have too few topics in common, and only "
            f"{subset.min_kept_fraction:.0%} of one style would remain; train without it, in a "
            "new directory"
        )
    rows = np.flatnonzero(subset.keep_mask)
    words = ", ".join(
        tokenizer.decode_fragment([token]).strip()
        for token in subset.token_ids[:_REPORTED_WORD_COUNT].tolist()
    )
    log_message(f"balance_topics: {len(rows):,} of {len(labels):,} training sentences stay")
    log_message(f"  taken for topics, and not for style: {words or 'nothing'}")
    tokens, labels = tokens.take(rows), labels[rows]  # Unmaps the files before they are replaced.
    save_ragged(directory, "train", tokens)
    save_array(directory, "train.labels", labels)
