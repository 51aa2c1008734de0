"""The editor: a generator that reads a sentence, with or without gaps, and writes edits."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int
from numpy.typing import NDArray

from sst_jax.batching import concatenate_in_order, map_batches
from sst_jax.compilation import get_inference_dtype, jit_inference
from sst_jax.data.tokens import END, GAP, PAD, Ids, Ragged
from sst_jax.methods.fill.config import FillConfig
from sst_jax.methods.fill.fluency import get_max_length
from sst_jax.methods.fill.scripts import MAX_SCRIPT_LENGTH
from sst_jax.methods.fill.target_encoding import TargetEncoding
from sst_jax.methods.rewriting import Candidates
from sst_jax.nn.attention import KeyValues
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.decoding import DecoderState, beam_search
from sst_jax.nn.embeddings import Embeddings, Source, append_end_token, insert_end_token
from sst_jax.nn.generator import Generator
from sst_jax.nn.linear import Dense, batched_matmul
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.packing import PADDED, Layout
from sst_jax.nn.rng import Rng
from sst_jax.nn.transformer import Hidden, Memory


class PointerEmbeddings(Embeddings):
    """The last `max_length` ids of the vocabulary are pointers to source positions."""

    def mark_source(self, source: Tokens) -> tuple[Tokens, int]:
        """An end token gives the position after the last word a token to point at."""
        return append_end_token(source[:, : self.max_length - 1]), 1

    def embed_source(self, source: Tokens) -> Hidden:
        # Adding its pointer's embedding makes attention to a token yield that pointer.
        positions = jnp.arange(source.shape[1])
        embedded = self.tokens[source] + self.tokens[positions - self.max_length]
        return self.add_positions(embedded, positions)


class Editor(Generator):
    @nn.nowrap
    def make_embeddings(self) -> PointerEmbeddings:
        sizes = self.config.width, self.vocab_size, self.style_count, self.max_length
        return PointerEmbeddings(*sizes, self.dtype)


class PointerEditor(Editor):
    """Scores and embeds a pointer by the encoder's states on both sides of its position.

    `Editor` has to learn to find them by attention, which takes more steps.
    The last entry of its memory has one head, with a key and a value for each pointer.
    """

    def setup(self) -> None:
        super().setup()
        self.pointers = Dense(2 * self.config.width, self.dtype)

    def encode(self, source: Source, rng: Rng | None = None, capacity: int | None = None) -> Memory:
        states, segments, layout = self.run_encoder(source, rng, capacity)
        layers = self.decoder.project_memory(states, segments, layout).layers
        previous = layout.pack(jnp.pad(layout.unpack(states), ((0, 0), (1, 0), (0, 0)))[:, :-1])
        projected = layout.unpack(self.pointers(jnp.concatenate([previous, states], axis=-1)))
        return Memory((*layers, KeyValues(*jnp.split(projected[:, None], 2, axis=-1))), segments)

    def embed_target(self, tokens: Array, positions: Array, memory: Memory) -> Hidden:
        values = memory.layers[-1].values[:, 0]
        indices = tokens.reshape(len(values), -1) - (self.vocab_size - self.max_length)
        pointed = jax.nn.one_hot(indices, values.shape[1], dtype=values.dtype) @ values
        embedded = super().embed_target(tokens, positions, memory)
        return embedded + pointed.reshape(embedded.shape)

    def compute_logits(self, hidden: Array, memory: Memory, layout: Layout = PADDED) -> Array:
        keys, width = memory.layers[-1].keys[:, 0], self.config.width
        scores = batched_matmul(hidden.reshape(len(keys), -1, width), keys.mT) * width**-0.5
        scores *= memory.segments[:, None]  # As for the pointers beyond the padding.
        scores = layout.pack(scores.reshape(*hidden.shape[:-1], -1)).astype(jnp.float32)
        logits = super().compute_logits(hidden, memory, layout)
        padding = self.vocab_size - self.max_length, self.max_length - keys.shape[1]
        return logits + jax.lax.pad(scores, 0.0, [(0, 0, 0)] * (scores.ndim - 1) + [(*padding, 0)])


def build_editor(config: FillConfig, vocab_size: int, styles: int) -> Editor:
    pointers = max(MAX_SCRIPT_LENGTH, get_max_length(config))
    blocks = config.paired.model if config.is_paired else config.model
    dtype = get_inference_dtype(config.precision)
    editor_class = PointerEditor if config.is_paired and config.paired.reads_pointers else Editor
    return editor_class(blocks, vocab_size + pointers, pointers, dtype, style_count=styles)


class LogitBias(NamedTuple):
    """A vector for each input and each token. A positive dot product adds to the logit."""

    sources: NDArray[np.float32]
    tokens: NDArray[np.float32]
    penalties: NDArray[np.float32]
    """For each style, the amount subtracted from the logit of each token."""

    def compute_bias(self, style: Array) -> Array:
        return (self.sources @ self.tokens.T).clip(0) - self.penalties[style]


class MaskedInputs(NamedTuple):
    """The inputs of an editor: sentences in which gap tokens may replace some words."""

    tokens: Ragged
    sentence: Ids
    masked_counts: Ids
    """For each input, the number of tokens that its gaps replace."""
    logit_bias: LogitBias | None


@jit_inference("module", "beams", "max_length")
def search_edits(
    module: Generator,
    params: Params,
    source: Tokens,
    style: Int[Array, " batch"],
    limits: Int[Array, " batch"],
    allowed: Bool[Array, " vocab"],
    end_penalty: ArrayLike,
    logit_bias: LogitBias | None,
    beams: int,
    max_length: int,
    lexicon: Int[Array, " words"] | None = None,
) -> tuple[Array, Array]:
    """Return outputs and their log-probabilities, with `end_penalty` off the end token's logit.

    A `lexicon`, which starts with the special tokens, restricts the decoder's vocabulary.
    """
    editor, pointers = module.bind({"params": params}), (0, module.vocab_size - len(allowed))
    memory, token_ids = editor.encode(source), jnp.arange(module.vocab_size)
    if lexicon is not None:
        token_ids, allowed = jnp.concatenate([lexicon, token_ids[len(allowed) :]]), allowed[lexicon]
        lexicon_params = params | {"tokens": params["tokens"][token_ids]}
        editor = module.clone(vocab_size=len(token_ids)).bind({"params": lexicon_params})
    decode_step = editor.make_step_fn()
    logits, state = editor.prefill_cache(
        memory, jax.nn.one_hot(style, module.style_count), max_length
    )
    bias = logit_bias and jnp.pad(logit_bias.compute_bias(style), ((0, 0), pointers))

    def step_with_bias(state: DecoderState, token: Array) -> tuple[Array, DecoderState]:
        memory, bias = state.context
        logits, (cache, _) = decode_step(DecoderState(state.cache, memory), token)
        logits = logits if bias is None else logits + bias.repeat(beams, 0)
        return logits, state._replace(cache=cache)

    def penalize_end(logits: Array, position: Array) -> Array:
        logits -= end_penalty * (position > 0) * (token_ids == END)
        # Beam search does not normalise a single beam, whose score may be ranked.
        return jax.nn.log_softmax(logits) if beams == 1 else logits

    result = beam_search(
        step_with_bias,
        logits if bias is None else logits + bias,
        state._replace(context=(memory, bias)),
        max_length,
        beams,
        max_lengths=limits,
        allowed=jnp.pad(allowed, pointers, constant_values=True),
        logits_processors=[penalize_end],
    )
    # An output that reached its limit has no end token.
    has_ended = (result.tokens != PAD).sum(axis=-1) < limits[:, None]
    return token_ids[result.tokens] * has_ended[..., None], result.log_prob


@jit_inference("module")
def _compute_log_probs(
    module: Generator, params: Params, source: Tokens, style: Int[Array, " batch"], output: Tokens
) -> Array:
    target = insert_end_token(output[:, : module.max_length])
    styles = jax.nn.one_hot(style, module.style_count)
    logits = module.bind({"params": params})(source, styles, target)
    return -(cross_entropy(logits, target) * (target != PAD)).sum(axis=1)


@dataclasses.dataclass(frozen=True)
class TrainedEditor:
    module: Generator
    params: Params
    encoding: TargetEncoding
    lexicon: Ids | None = None
    """The only tokens that it outputs in a search without maskings."""

    def compute_log_probs(
        self, sources: Ragged, outputs: Ragged, styles: Ids
    ) -> NDArray[np.float32]:
        """Return the log-probability of each of `outputs`, which are in `encoding`."""

        def run(params: Params, rows: Ids, width: int) -> Array:
            batch = sources.pad(rows, width), styles[rows], outputs.pad(rows, width)
            return _compute_log_probs(self.module, params, *batch)

        lengths = np.maximum(sources.lengths, outputs.lengths + 1)
        return concatenate_in_order(map_batches(run, self.params, lengths, 64))

    def propose_rewrites(
        self, inputs: MaskedInputs, target: Ids, beams: int, strength: float
    ) -> Candidates:
        """Return the `beams` likeliest rewrites of each input. An invalid one is empty."""
        (sources, owners, masked_counts, logit_bias), encoding = inputs, self.encoding
        gap_counts = sources.where(sources.values == GAP).lengths
        lengths = sources.lengths - gap_counts + masked_counts
        end_penalty = encoding.get_end_penalty(strength)
        limits = encoding.get_length_limits(lengths, gap_counts, masked_counts)

        def run(weights: tuple[Params, Any], rows: Ids, width: int) -> tuple[Array, Array]:
            batch = sources.pad(rows, width), target[owners[rows]], limits[rows] * (rows >= 0)
            batch_bias = logit_bias and LogitBias(logit_bias.sources[rows], *weights[1])
            settings = end_penalty, batch_bias, beams, encoding.get_max_length(width)
            lexicon = None if batch_bias else self.lexicon
            return search_edits(
                self.module, weights[0], *batch, encoding.allowed, *settings, lexicon
            )

        # Coarse lengths, so that the outputs of a batch end at about the same step.
        weights, max_rows = (self.params, logit_bias and logit_bias[1:]), max(16, 256 // beams)
        outputs = np.zeros((len(sources), beams, limits.max()), np.int32)
        log_probs = np.zeros((len(sources), beams), np.float32)
        for rows, result in map_batches(run, weights, lengths + -lengths % 4, max_rows, limits):
            is_real, width = rows >= 0, min(outputs.shape[2], result[0].shape[2])
            outputs[rows[is_real], :, :width] = result[0][is_real, :, :width]
            log_probs[rows[is_real]] = result[1][is_real]
        repeated_sources = sources.to_padded().repeat(beams, axis=0)
        tokens = encoding.decode_outputs(
            outputs.reshape(len(repeated_sources), -1), repeated_sources
        )
        return Candidates(tokens, owners.repeat(beams), log_probs.ravel())
