"""The adapted language model behind the interface of a `Generator`, for the style loss."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from sst_jax.data.tokens import SPECIALS
from sst_jax.methods.llm.template import Template
from sst_jax.nn.classifier import Tokens
from sst_jax.nn.decoding import DecoderState, Logits, StepFn
from sst_jax.nn.embeddings import Source
from sst_jax.nn.generator import StyleWeights
from sst_jax.nn.llama import Llama
from sst_jax.nn.relaxations import embed_soft_tokens
from sst_jax.nn.rng import Rng
from sst_jax.nn.transformer import Hidden

_EXCLUDED_LOGIT = -100.0


@dataclasses.dataclass(frozen=True)
class PromptedGenerator:
    """Reads and writes the run's vocabulary, so its softmax is over that part of the model's.

    It has no encoder: its memory is the source itself, which goes into the prompt. It has no
    dropout either, so it ignores an `rng`.
    """

    llama: Llama
    """Bound to its weights and the adapter."""
    template: Template
    token_ids: Int[Array, " vocab"]
    """The result of `map_token_ids`."""

    @property
    def vocab_size(self) -> int:
        return len(self.token_ids)

    @property
    def style_count(self) -> int:
        return len(self.template.suffixes)

    @property
    def dtype(self) -> DTypeLike:
        return self.llama.dtype

    @property
    def token_table(self) -> Float[Array, "vocab width"]:
        return self.llama.tokens[jnp.maximum(self.token_ids, 0)].astype(jnp.float32)

    def _embed(self, tokens: Array) -> Array:
        table = self.token_table.astype(self.dtype)
        is_soft = jnp.issubdtype(tokens.dtype, jnp.floating)
        return embed_soft_tokens(tokens, table) if is_soft else table[tokens]

    def _compute_logits(self, llama: Llama, hidden: Array) -> Array:
        logits = llama.compute_logits(hidden, jnp.maximum(self.token_ids, 0))
        return jnp.where(self.token_ids < 0, _EXCLUDED_LOGIT, logits)

    def _embed_sequence(
        self, source: Source, style_weights: StyleWeights, target: Tokens
    ) -> tuple[Hidden, Int[Array, " batch"]]:
        """Return each prompt and `target` with the padding at the end, and the prompt's length."""
        prefix, suffixes, _ = self.template
        width = max(map(len, suffixes))
        padded = jnp.array([[*ids, *[-1] * (width - len(ids))] for ids in suffixes])
        before, after = np.tile(prefix, (len(source), 1)), padded[style_weights.argmax(axis=1)]
        parts = self.llama.embed_tokens(before), self._embed(source), self.llama.embed_tokens(after)  # type: ignore[arg-type]
        is_word = (source.argmax(axis=-1) if source.ndim == 3 else source) >= SPECIALS
        in_prompt = jnp.hstack([before >= 0, is_word, after >= 0])
        order = jnp.argsort(jnp.pad(~in_prompt, ((0, 0), (0, target.shape[1]))), axis=1)
        sequence = jnp.concatenate([*parts, self._embed(target)], axis=1)
        return jnp.take_along_axis(sequence, order[..., None], axis=1), in_prompt.sum(axis=1)

    def encode(self, source: Source, rng: Rng | None = None, capacity: int | None = None) -> Source:
        return source

    def decode_teacher_forced(
        self, memory: Source, style_weights: StyleWeights, target: Tokens, rng: Rng | None = None
    ) -> Float[Array, "batch length vocab"]:
        """Return the logits for each token of `target`, given the tokens before it."""
        sequence, lengths = self._embed_sequence(memory, style_weights, target[:, :-1])
        hidden = self.llama.stack(sequence, jnp.ones(sequence.shape[:2], int))
        positions = lengths[:, None] - 1 + jnp.arange(target.shape[1])
        return self._compute_logits(
            self.llama, jnp.take_along_axis(hidden, positions[..., None], 1)
        )

    __call__ = decode_teacher_forced

    def prefill_cache(
        self, memory: Source, style_weights: StyleWeights, length: int
    ) -> tuple[Logits, DecoderState]:
        """Return the first token's logits, and a state for at most `length` tokens."""
        no_target = jnp.zeros((len(memory), 0), int)
        prompts, lengths = self._embed_sequence(memory, style_weights, no_target)
        cache = self.llama.stack.init_cache(len(prompts), prompts.shape[1] + length)
        hidden, cache = self.llama.stack.extend(prompts, cache)
        logits = self._compute_logits(self.llama, hidden[jnp.arange(len(hidden)), lengths - 1])
        return logits, DecoderState(cache._replace(length=lengths))

    def make_step_fn(self) -> StepFn:
        module, variables = self.llama.unbind()

        def step_fn(state: DecoderState, token: Array) -> tuple[Logits, DecoderState]:
            llama = module.bind(variables)  # Flax refuses a module that was bound outside the loop.
            hidden, cache = llama.stack.extend(self._embed(token)[:, None], state.cache)
            return self._compute_logits(llama, hidden[:, 0]), DecoderState(cache)

        return step_fn

    def make_gradient_taps(self, step_count: int, row_count: int) -> None:
        """Taps defer the gradients of large matrices, and those are frozen here."""
