"""Subsampling that balances topics across styles, so that topic does not predict style."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sst_jax.data.tokens import BoolArray, Ids, Ragged

_MAX_RARE_FREQUENCY = 3e-4
"""Tokens with a relative frequency below this are treated as topic indicators."""
_PHRASE_WINDOW = 2
"""Token pairs within this distance are collocations, and are not counted."""
_INTERPOLATION_WEIGHT = 0.3
"""The weight of a token's co-occurrence distribution, interpolated with the marginal."""
_MAX_GAIN = 2.0
"""Clips each pair's log-likelihood ratio, so that one fixed phrase cannot make a token topical."""
_MIN_TOPICALITY = 0.1
"""In nats. In Amazon reviews "kitchen" and "game" are above this, and "love" and "poor" below."""
_SAMPLE_SIZE = 300_000


def count_tokens(sentences: Ragged, vocab_size: int) -> sparse.csr_array:
    csr_components = (
        np.ones(len(sentences.values)),
        sentences.values.astype(np.int64),
        sentences.bounds,
    )
    return sparse.csr_array(csr_components, (len(sentences), vocab_size), copy=True)


def count_distant_pairs(sentences: Ragged, vocab_size: int) -> sparse.csr_array:
    """Count the token pairs in a sentence that are more than `_PHRASE_WINDOW` positions apart."""
    counts, tokens = count_tokens(sentences, vocab_size), sentences.values
    sentence_indices = np.repeat(np.arange(len(sentences)), sentences.lengths)
    pairs = (counts.T @ counts).tocsr()
    for distance in range(_PHRASE_WINDOW + 1):
        indices = np.flatnonzero(
            sentence_indices[distance:] == sentence_indices[: len(sentence_indices) - distance]
        )
        near_pairs = sparse.csr_array(
            (np.ones(len(indices)), (tokens[indices], tokens[indices + distance])), pairs.shape
        )
        pairs -= near_pairs + near_pairs.T if distance else near_pairs
    return pairs


def _compute_topicality(sentences: Ragged, styles: Ids, vocab_size: int) -> NDArray[np.float64]:
    """Return each token's gain, in nats, in predicting distant rare tokens given the style.

    "Oven" predicts "bread" in either style, whereas "terrible" occurs with any topic.
    """
    token_counts = np.bincount(sentences.values, minlength=vocab_size)
    is_rare = token_counts < _MAX_RARE_FREQUENCY * token_counts.sum()
    gains, totals = np.zeros(vocab_size), np.ones(vocab_size)
    for style in np.unique(styles):
        pairs = count_distant_pairs(sentences.take(np.flatnonzero(styles == style)), vocab_size)
        pairs = pairs[:, is_rare].tocoo()
        row_totals, marginal = pairs.sum(axis=1), (pairs.sum(axis=0) + 1) / max(1, pairs.sum())
        # Leave-one-out estimate; otherwise a rare token would overfit its own pairs.
        conditional = (pairs.data - 1).clip(0) / (row_totals[pairs.row] - 1).clip(1)
        gain = np.log(
            1 - _INTERPOLATION_WEIGHT + _INTERPOLATION_WEIGHT * conditional / marginal[pairs.col]
        ).clip(None, _MAX_GAIN)
        gains += np.bincount(pairs.row, pairs.data * gain, vocab_size)
        totals += row_totals
    return gains / totals


def find_topical_tokens(sentences: Ragged, styles: Ids, vocab_size: int) -> BoolArray:
    """Return a vocabulary mask. It includes style words that suit one topic, such as "tasty"."""
    rows = np.random.default_rng(0).permutation(len(styles))[:_SAMPLE_SIZE]
    return _compute_topicality(sentences.take(rows), styles[rows], vocab_size) > _MIN_TOPICALITY


class BalancedSubset(NamedTuple):
    keep_mask: BoolArray
    token_ids: Ids
    """The balanced tokens, the most discriminative first."""
    min_kept_fraction: float
    """The fraction that remains of the style that loses the most."""


def balance_topics(sentences: Ragged, styles: Ids, is_topic: BoolArray) -> BalancedSubset:
    """Subsample `sentences` until the tokens in `is_topic` are about as frequent in every style."""
    if not is_topic.any():
        return BalancedSubset(np.ones(len(styles), bool), np.flatnonzero(is_topic), 1.0)
    topic_counts = count_tokens(sentences.where(is_topic[sentences.values]), len(is_topic))
    model = LogisticRegression(class_weight="balanced", max_iter=500).fit(topic_counts, styles)
    probabilities = model.predict_proba(topic_counts)
    rng = np.random.default_rng(0)
    rng.permutation(len(styles))  # Continues the random stream of `find_topical_tokens`.
    keep_mask = rng.random(len(styles)) * probabilities[
        np.arange(len(styles)), styles
    ] <= probabilities.min(axis=1)
    importance = np.abs(model.coef_).max(axis=0) * np.sqrt(topic_counts.sum(axis=0))
    return BalancedSubset(
        keep_mask,
        np.argsort(-importance)[: is_topic.sum()],
        (np.bincount(styles, keep_mask) / np.bincount(styles)).min(),
    )
