"""The tagger: an encoder that edits a sentence in one pass, with no decoder.

It predicts a tag for each word and for the end of the sentence. A tag is a row of a table: whether
to delete the word, and then the tokens to insert before it. Tag 0 changes nothing.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sst_jax.batching import collect_rows, concatenate_in_order, map_batches
from sst_jax.compilation import get_inference_dtype
from sst_jax.data.tokens import PAD, BoolArray, Ids, Ragged
from sst_jax.methods.fill.config import FillConfig
from sst_jax.methods.fill.fluency import get_max_length
from sst_jax.methods.fill.scripts import align, find_changed_spans
from sst_jax.methods.rewriting import TokenRewrites
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.embeddings import insert_end_token
from sst_jax.nn.language_model import SingleStackModel
from sst_jax.nn.linear import Dense
from sst_jax.nn.rng import PerExampleRng
from sst_jax.nn.transformer import Stack
from sst_jax.store.loaded import LoadedRun
from sst_jax.store.weights import load_weights

TAGS = "tags.safetensors"
_MAX_PHRASE_LENGTH = 3
"""The maximum number of tokens that a tag inserts."""
_KEEP_THRESHOLD = 0.6
"""At strength 1, a word is edited if the probability of keeping it is below this."""


class Tagger(SingleStackModel):
    tags: int = dataclasses.field(kw_only=True)

    @nn.compact
    def __call__(
        self, sentence: Tokens, style: Int[Array, " batch"], rng: PerExampleRng | None = None
    ) -> Float[Array, "batch length tags"]:
        """`sentence` includes its end token, and `style` is the target style."""
        config, small = self.config, nn.initializers.normal(self.config.width**-0.5)
        styles = self.param("style", small, (self.style_count, config.width))
        x = self.add_positions(self.tokens[sentence] + styles[style, None])
        stack = Stack(config, config.encoder_layers, dtype=self.dtype, remat=self.remat)
        hidden = stack(x, (sentence != PAD).astype(jnp.int32), None, rng)
        return Dense(self.tags, self.dtype)(hidden).astype(jnp.float32)


def build_tagger(config: FillConfig, vocab_size: int, styles: int, tags: int) -> Tagger:
    max_length, dtype = get_max_length(config), get_inference_dtype(config.precision)
    return Tagger(config.tagger.model, vocab_size, max_length, dtype, style_count=styles, tags=tags)


def compute_tags(source: Ids, target: Ids, starts_word: BoolArray) -> tuple[Ids, BoolArray]:
    """Return a tag for each source position, and a mask of the pairs that tags can express."""
    removed, added = align(source, target, starts_word)
    count, row_indices = source.shape[1] + 1, np.arange(len(source))[:, None]
    begins, _ = find_changed_spans(source, removed, count)
    starts, stops = find_changed_spans(target, added, count)
    tags = np.zeros((len(source), count, 1 + _MAX_PHRASE_LENGTH), np.int32)
    tags[:, :-1, 0] = removed
    rows, span = np.nonzero(stops > starts)
    padded = np.pad(target, ((0, 0), (0, _MAX_PHRASE_LENGTH)))
    columns = starts[rows, span, None] + np.arange(_MAX_PHRASE_LENGTH)
    phrases = padded[row_indices[rows], columns] * (columns < stops[rows, span, None])
    tags[rows, begins[rows, span], 1:] = phrases
    return tags, (stops - starts).max(axis=1) <= _MAX_PHRASE_LENGTH


def apply_tags(source: Ids, tags: Ids, starts_word: BoolArray) -> Ragged:
    """Invert `compute_tags`. All tokens of a word are deleted or kept with its first."""
    source = np.pad(source, ((0, 0), (0, 1)))
    first = starts_word[source] | (source == PAD)
    first[:, 0] = True
    heads = np.maximum.accumulate(np.arange(source.shape[1]) * first, axis=1)
    kept = source * (np.take_along_axis(tags[..., 0], heads, axis=1) == 0)
    cells = np.concatenate([tags[..., 1:] * first[..., None], kept[..., None]], axis=-1)
    return Ragged.from_padded(cells.reshape(len(source), -1))


@jax.jit(static_argnums=0)
def predict_tags(
    module: Tagger,
    params: Params,
    source: Tokens,
    style: Int[Array, " batch"],
    kinds: Int[Array, " tags"],
    starts_word: Bool[Array, " vocab"],
    keep_threshold: ArrayLike,
) -> tuple[Tokens, Float[Array, " batch"]]:
    """Return each sentence's tags, and their log-probability.

    It edits where the probability of keeping is below `keep_threshold`, and at least once.
    The kind of edit is chosen first, or a deletion would outscore any one of many replacements.
    """
    source = source[:, : module.max_length]
    sentence = insert_end_token(source)
    tag_probs = nn.softmax(module.bind({"params": params})(sentence, style))
    kind_probs = tag_probs @ nn.one_hot(kinds, 4)
    is_editable = (sentence != PAD) & (starts_word[sentence] | (source == PAD))
    keep_probs = jnp.where(is_editable, kind_probs[..., 0], jnp.inf)
    edited = (keep_probs < keep_threshold) | (keep_probs == keep_probs.min(axis=1, keepdims=True))
    kind = 1 + kind_probs[..., 1:].argmax(axis=-1, keepdims=True)
    tag_probs *= kinds == kind
    best_probs = tag_probs.max(-1)
    # Not argmax, which is slow on a CPU.
    likeliest = jnp.where(tag_probs == best_probs[..., None], jnp.arange(len(kinds)), 0).max(-1)
    log_probs = jnp.log(jnp.where(edited, best_probs, keep_probs))
    return edited * likeliest, log_probs.sum(axis=1, where=is_editable)


@dataclasses.dataclass(frozen=True)
class TrainedTagger:
    module: Tagger
    params: Params
    table: Ids
    starts_word: BoolArray

    def __call__(self, sentences: Ragged, target: Ids, strength: float) -> TokenRewrites:
        keep_threshold = (
            strength * _KEEP_THRESHOLD / (strength * _KEEP_THRESHOLD + 1 - _KEEP_THRESHOLD)
        )
        # Keeping, deleting, inserting and replacing.
        kinds = self.table[:, 0] + 2 * (self.table[:, 1] != PAD)

        def run(params: Params, rows: Ids, width: int) -> tuple[Tokens, Array]:
            batch = sentences.pad(rows, width), target[rows], kinds, self.starts_word
            return predict_tags(self.module, params, *batch, keep_threshold)

        lengths = sentences.lengths + 1
        batches = list(map_batches(run, self.params, lengths, 64))
        tags = collect_rows(((rows, result[0]) for rows, result in batches), lengths, np.int32)
        log_probs = concatenate_in_order((rows, result[1]) for rows, result in batches)
        rewrites = apply_tags(sentences.to_padded(), self.table[tags.to_padded()], self.starts_word)
        emptied = np.flatnonzero(rewrites.lengths == 0)
        rewrites = rewrites.replace_rows(emptied, sentences.take(emptied))
        return TokenRewrites(rewrites, log_probs=log_probs)


def load_tagger(run: LoadedRun, config: FillConfig) -> TrainedTagger:
    table = load_weights(run.get_stage_directory("tagger"), TAGS)["tags"]
    module = build_tagger(config, *run.sizes, len(table))
    starts_word = run.processor.tokenizer.starts_word
    return TrainedTagger(module, run.load_params("tagger"), table, starts_word)
