"""The encoder-decoder that the generator, the editors and the autoencoders share."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, path_aware_map, unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import PAD
from sst_jax.nn.classifier import Tokens
from sst_jax.nn.decoding import DecoderState, Logits, StepFn
from sst_jax.nn.embeddings import PREFIX_LENGTH, Condition, Embeddings, Source
from sst_jax.nn.linear import make_taps
from sst_jax.nn.packing import PADDED, Layout, Packing, make_layout
from sst_jax.nn.rng import Rng
from sst_jax.nn.transformer import Hidden, Memory, Stack


class EncoderOutput(NamedTuple):
    states: Hidden
    """In `layout`."""
    segments: Tokens
    """1 at tokens and 0 at padding."""
    layout: Layout

    def compute_mean(self) -> Float[Array, "batch width"]:
        states = self.layout.unpack(self.states).astype(jnp.float32) * self.segments[..., None]
        return states.sum(axis=1) / self.segments.sum(axis=1, keepdims=True)


def run_encoder(
    embeddings: Embeddings, encoder: Stack, source: Source, rng: Rng | None, capacity: int | None
) -> EncoderOutput:
    """With a `capacity` of at least the number of tokens in `source`, the batch is packed."""
    source, marker_count = embeddings.mark_source(source)
    mask = (source.argmax(axis=-1) if source.ndim == 3 else source) != PAD
    layout = make_layout(mask, capacity and capacity + marker_count * len(source))
    x, segments = layout.pack(embeddings.embed_source(source)), mask.astype(jnp.int32)
    return EncoderOutput(encoder(x, segments, rng=rng, layout=layout), segments, layout)


class EncoderDecoder(nn.Module):
    """Embeddings, an encoder stack and a decoder stack. A subclass supplies the embeddings."""

    config: TransformerConfig
    vocab_size: int
    max_length: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    @nn.nowrap
    def make_embeddings(self) -> Embeddings:
        raise NotImplementedError

    def setup(self) -> None:
        self.embeddings = self.make_embeddings()
        nn.share_scope(self, self.embeddings)
        # Created now, since a parameter's initial value depends on the order of creation.
        self.token_table = self.embeddings.tokens
        stack = partial(Stack, self.config, dtype=self.dtype, remat=self.remat)
        self.encoder = stack(self.config.encoder_layers)
        self.decoder = stack(self.config.decoder_layers, causal=True)

    def run_encoder(self, source: Source, rng: Rng | None, capacity: int | None) -> EncoderOutput:
        return run_encoder(self.embeddings, self.encoder, source, rng, capacity)

    def encode(self, source: Source, rng: Rng | None = None, capacity: int | None = None) -> Memory:
        """Encode token ids (batch, length) or soft tokens (batch, length, vocab).

        Token 0 is padding, as is a soft token whose largest entry is at 0, or that is all zeros.
        `rng`, a JAX key, enables dropout.
        """
        return self.decoder.project_memory(*self.run_encoder(source, rng, capacity))

    def embed_target(self, tokens: Array, positions: Array, _memory: Memory) -> Hidden:
        """In beam search, each row of `_memory` serves several consecutive rows of `tokens`."""
        return self.embeddings.embed_target(tokens, positions)

    def compute_logits(self, hidden: Array, _memory: Memory, layout: Layout = PADDED) -> Array:
        """`hidden` is padded, and the result is in `layout`."""
        return self.embeddings.compute_logits(layout.pack(hidden))

    def decode_teacher_forced(
        self,
        memory: Memory,
        condition: Condition,
        target: Tokens,
        rng: Rng | None = None,
        output_layout: Layout = PADDED,
    ) -> Float[Array, "... vocab"]:
        """Return the logits for each token of `target`, given the tokens before it."""
        shifted = self.embed_target(target[:, :-1], jnp.arange(target.shape[1] - 1), memory)
        x = jnp.concatenate([self.embeddings.embed_prefix(condition), shifted], axis=1)
        capacity = None
        if isinstance(output_layout, Packing):
            capacity = len(output_layout.padded_indices) + len(target)
        mask = jnp.pad(target != PAD, ((0, 0), (1, 0)), constant_values=True)
        layout, segments = make_layout(mask, capacity), jnp.ones(x.shape[:2], jnp.int32)
        hidden = layout.unpack(self.decoder(layout.pack(x), segments, memory, rng, layout))
        return self.compute_logits(hidden[:, 1:], memory, output_layout)

    def prefill_cache(
        self, memory: Memory, condition: Condition, length: int
    ) -> tuple[Logits, DecoderState]:
        """Return the first token's logits, and a state for at most `length` tokens."""
        cache = self.decoder.init_cache(len(condition), length + PREFIX_LENGTH)
        hidden, cache = self.decoder.extend(self.embeddings.embed_prefix(condition), cache, memory)
        return self.compute_logits(hidden[:, -1], memory), DecoderState(cache, memory)

    def decode_step(self, state: DecoderState, token: Array) -> tuple[Logits, DecoderState]:
        """Read one token for each row: ids (batch,) or soft tokens (batch, vocab)."""
        cache, memory = state
        embedded = self.embed_target(token, cache.length - PREFIX_LENGTH, memory)
        hidden, cache = self.decoder.extend(embedded[:, None], cache, memory)
        return self.compute_logits(hidden[:, 0], memory), DecoderState(cache, memory)

    @nn.nowrap
    def make_step_fn(self) -> StepFn:
        """Return this bound module's `decode_step` as a pure function, for JAX's loops."""
        module, variables = self.unbind()
        # Converted once, since XLA would convert each matrix again at every position.
        params = path_aware_map(
            lambda path, x: x.astype(self.dtype) if path[-1] in ("kernel", "tokens") else x,
            variables["params"],
        )

        def step_fn(state: DecoderState, token: Array, taps: Any = None) -> Any:
            collections = {"params": params, "taps": taps or {}}
            return module.apply(collections, state, token, method="decode_step")

        return step_fn

    @nn.nowrap
    def make_gradient_taps(self, step_count: int, row_count: int) -> Any:
        """Return this bound module's taps for `step_count` decoding steps on soft tokens."""
        params = self.variables["params"]
        matrices = {
            path: matrix
            for path, matrix in flatten_dict(params).items()
            if path[0] == "decoder" and path[-1] == "kernel" and "cross_kv" not in path
        }
        matrices |= {("tokens",): params["tokens"], ("logits",): params["tokens"].T}
        return unflatten_dict(
            {
                path: make_taps(matrix.astype(self.dtype), step_count, row_count)
                for path, matrix in matrices.items()
            }
        )
