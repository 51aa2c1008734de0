"""Detects a corpus whose styles differ so much in topic that a model would change the topic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sst_jax.data.tokens import PAD, BoolArray, Ids, Ragged
from sst_jax.data.topics import count_distant_pairs, count_tokens, find_topical_tokens

_MIN_SIGNAL_SHARE = 0.1
_MIN_Z_SCORE = 4.0
_MIN_CORRELATION = 0.09
"""Depending on the tokenizer, Yelp has 0.02 to 0.06, and Amazon 0.13 to 0.15."""
_MIN_STYLE_SENTENCES = 200
_PRIOR_COUNT = 3
_HELD_OUT_FRACTION = 0.25

type Floats = NDArray[np.float64]


class TopicDrift(NamedTuple):
    is_topic: BoolArray
    """By token id: topical, and not a style word."""
    signal_share: float = 0.0
    """The fraction of a bag-of-tokens classifier's information that only these tokens give."""
    z_score: float = 0.0
    """That information, in standard errors."""
    correlation: float = 0.0
    """Of the style evidence of two such tokens in one sentence."""

    @property
    def is_likely(self) -> bool:
        return (
            self.signal_share >= _MIN_SIGNAL_SHARE
            and self.z_score >= _MIN_Z_SCORE
            and self.correlation >= _MIN_CORRELATION
        )


def _compute_token_rates(counts: sparse.csr_array, styles: Ids) -> Floats:
    """Return each token's smoothed relative frequency, with shape (styles, vocabulary)."""
    totals = np.stack([counts[styles == style].sum(axis=0) for style in np.unique(styles)])
    sizes = totals.sum(axis=1, keepdims=True)
    return totals / sizes + _PRIOR_COUNT / sizes.mean()


def _find_style_words(sentences: Ragged, rates: Floats, is_topical: BoolArray) -> BoolArray:
    """Return a vocabulary mask of the tokens whose non-topical substitutes carry the style.

    A substitute occurs between the same two neighbors. Those of "delicious" are "great" and
    "terrible", whereas those of "game" are "product" and "one".
    """
    tokens, vocab_size = sentences.values.astype(np.int64), len(is_topical)
    posterior = rates / rates.sum(axis=0)
    information = (posterior * np.log(posterior * len(rates))).sum(axis=0)
    left, right = np.roll(tokens, 1), np.roll(tokens, -1)
    left[sentences.bounds[:-1]] = right[sentences.bounds[1:] - 1] = PAD
    contexts = np.unique(left * vocab_size + right, return_inverse=True)[1]
    is_substitute = ~is_topical[tokens]
    substitute_counts = np.bincount(contexts, is_substitute)
    context_means = np.bincount(contexts, information[tokens] * is_substitute)
    context_means /= substitute_counts.clip(1)
    scores = np.bincount(tokens, context_means[contexts], vocab_size)
    scores /= np.bincount(tokens, substitute_counts[contexts] > 0, vocab_size).clip(1)
    # The threshold is the score of a typical non-topical style word.
    weights = rates.mean(axis=0) * information * ~is_topical
    return scores * weights.sum() >= scores @ weights


def _predict_log_probs(counts: sparse.csr_array, styles: Ids, is_train: BoolArray) -> Floats:
    model = LogisticRegression(alpha=10.0, class_weight="balanced", max_iter=1000)
    return model.fit(counts[is_train], styles[is_train]).predict_log_proba(counts)


def _compute_correlation(
    sentences: Ragged, styles: Ids, rates: Floats, is_topic: BoolArray
) -> float:
    """Return the within-style correlation of the log-odds of distinct, distant topic tokens.

    A topic shifts all of its words the same way, as with "game" and "graphics". Synonyms that
    the styles choose between, such as "colour" and "color", give 0.
    """
    log_odds = np.log(rates[:, is_topic].T)
    log_odds -= log_odds.mean(axis=1, keepdims=True)
    covariance = variance = 0.0
    for style in np.unique(styles):
        pairs = count_distant_pairs(sentences.take(np.flatnonzero(styles == style)), len(is_topic))
        pairs = sparse.triu(pairs[is_topic][:, is_topic], k=1)
        pairs += pairs.T
        totals = pairs.sum(axis=1)
        centered = log_odds - totals @ log_odds / max(1, totals.sum())
        covariance += (centered * (pairs @ centered)).sum()
        variance += (totals @ centered**2).sum()
    return float(covariance / variance) if variance else 0.0


def measure_topic_drift(sentences: Ragged, styles: Ids, vocab_size: int) -> TopicDrift:
    """Find the topic tokens of the non-empty `sentences`, and measure how they predict `styles`."""
    style_sizes = np.bincount(styles, minlength=2)
    if style_sizes.min() < _MIN_STYLE_SENTENCES:
        return TopicDrift(np.zeros(vocab_size, bool))
    counts = count_tokens(sentences, vocab_size)
    rates = _compute_token_rates(counts, styles)
    is_topical = find_topical_tokens(sentences, styles, vocab_size)
    is_topic = is_topical & ~_find_style_words(sentences, rates, is_topical)
    if not is_topic.any():
        return TopicDrift(is_topic)

    is_train = np.random.default_rng(0).random(len(styles)) >= _HELD_OUT_FRACTION
    rows = np.flatnonzero(~is_train)
    weights = 1 / (np.bincount(styles[rows])[styles[rows]] * len(style_sizes))
    with_topics = _predict_log_probs(counts, styles, is_train)[rows, styles[rows]]
    without_topics = _predict_log_probs(counts[:, ~is_topic], styles, is_train)
    gains = with_topics - without_topics[rows, styles[rows]]
    gain, information = weights @ gains, weights @ with_topics + np.log(len(style_sizes))
    if min(gain, information) <= 0:
        return TopicDrift(is_topic)
    # In a mislabelled sentence, all words agree with each other whatever its topic.
    rows = np.flatnonzero(without_topics.argmax(axis=1) == styles)
    return TopicDrift(
        is_topic,
        signal_share=float(gain / information),
        z_score=float(gain / np.linalg.norm(weights * (gains - gain))),
        correlation=_compute_correlation(sentences.take(rows), styles[rows], rates, is_topic),
    )
