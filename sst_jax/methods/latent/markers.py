"""A corruption that inserts the words of another style, which the decoder learns to undo."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sst_jax.data.tokens import SPECIALS, START
from sst_jax.nn.classifier import Tokens
from sst_jax.nn.rng import PerExampleRng
from sst_jax.training.prepare import TrainingSet

_SAMPLE_SIZE = 300_000
_CHOICE_COUNT = 32
_DROP_RATE, _PREFIX_RATE = 0.2, 0.15
_MARKER_STREAM, _ACTION_STREAM = range(2)


class Markers(NamedTuple):
    """The field names are paths in format-1 checkpoints, so they cannot change."""

    salience: Float[Array, "styles vocab"]
    """How typical each token is of each style, from 0 to 1."""
    following: Int[Array, "styles vocab choices"]
    """Salient tokens that follow each token in each style."""

    @classmethod
    def from_corpus(cls, data: TrainingSet) -> Markers:
        rng, rates = np.random.default_rng(0), data.compute_token_rates()
        sample, labels = data.train.take(rng.permutation(len(data.train.labels))[:_SAMPLE_SIZE])
        tokens, style = sample.values.astype(np.int32), np.repeat(labels, sample.lengths)
        styles, vocab_size = rates.shape
        lift = np.log(rates * (styles - 1) / (rates.sum(axis=0) - rates))
        # Relative to the corpus's own scale: Amazon's styles differ far less than Yelp's.
        low, high = np.quantile(lift[style, tokens], [0.7, 0.93])
        salience = np.clip((lift - low) / (high - low + 1e-6), 0, 1).astype(np.float32)

        previous = np.roll(tokens, 1)
        previous[sample.bounds[:-1]] = START
        salient = rng.random(len(tokens)) < salience[style, tokens] ** 2
        successors = np.empty((styles, vocab_size, _CHOICE_COUNT), np.int32)
        for k in range(styles):
            indices = np.flatnonzero(salient & (style == k))
            successors[k] = rng.choice(
                tokens[indices] if len(indices) else tokens, successors[k].shape
            )
            # Repeated, so that a few occurrences fill most of a token's choices.
            indices = rng.permutation(np.repeat(indices, 4))
            successors[k, previous[indices], rng.integers(_CHOICE_COUNT, size=len(indices))] = (
                tokens[indices]
            )
        return cls(salience, successors)  # type: ignore[arg-type]

    def _sample_markers(
        self, sentence: Tokens, style: Int[Array, " batch"], rng: PerExampleRng
    ) -> Tokens:
        """Sample, for each position, a token of `style` that can follow the previous token."""
        previous = jnp.pad(sentence[:, :-1], ((0, 0), (1, 0)), constant_values=START)
        choice = (rng.uniform(sentence.shape[1]) * _CHOICE_COUNT).astype(jnp.int32) % _CHOICE_COUNT
        return self.following[style[:, None], previous, choice]

    def swap_markers(
        self, sentence: Tokens, style: Array, other: Array, rng: PerExampleRng
    ) -> Tokens:
        """Return `sentence`, without its end token, with some tokens salient in `style` changed.

        Each is dropped, replaced by a token of `other`, or prefixed with one, as in "not good".
        """
        length, is_word = sentence.shape[1], sentence >= SPECIALS
        sampled = self._sample_markers(sentence, other, rng.fold_in(_MARKER_STREAM))
        draw, action = jnp.moveaxis(rng.fold_in(_ACTION_STREAM).uniform(2, length), 1, 0)
        salience = self.salience[style[:, None], sentence] * is_word
        # Relative to the maximum, so that a sentence with any salient token changes.
        is_changed = draw * salience.max(axis=1, keepdims=True) < salience
        prefixed = is_changed & (action > 1 - _PREFIX_RATE)
        tokens = jnp.stack([sampled, jnp.where(is_changed & ~prefixed, sampled, sentence)], axis=-1)
        first = prefixed & (prefixed.cumsum(axis=1) == 1)
        is_kept = jnp.stack(
            [first, is_word & ~(is_changed & (action < _DROP_RATE))], axis=-1
        ).reshape(-1, 2 * length)
        order = jnp.argsort(~is_kept, axis=1)[:, :length]
        return jnp.take_along_axis(tokens.reshape(is_kept.shape) * is_kept, order, axis=1)
