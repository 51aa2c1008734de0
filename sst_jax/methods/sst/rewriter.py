"""Rewriting with a trained Stable Style Transformer: delete, then generate."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import NDArray

from sst_jax.backend import get_backend
from sst_jax.batching import map_batches, run_deletion
from sst_jax.compilation import get_inference_dtype, jit_inference
from sst_jax.data.batches import LARGE_SENTENCE_COUNT
from sst_jax.data.tokens import PAD, BoolArray, Ids, Ragged, Tokenizer, get_output_token_mask
from sst_jax.methods.rewriting import Candidates, TokenAdapter, TokenRewrites, load_scorer
from sst_jax.methods.sst.config import SstConfig, TransferConfig
from sst_jax.methods.sst.ranking import FluencyScorer, Ranker
from sst_jax.nn.classifier import Params, Tokens
from sst_jax.nn.decoding import beam_search
from sst_jax.nn.generator import EXTRA_TOKENS, Generator, StyleWeights
from sst_jax.nn.language_model import LanguageModel
from sst_jax.nn.scorers import Scorer
from sst_jax.nn.transformer import Memory
from sst_jax.store.loaded import LoadedRun
from sst_jax.store.weights import RATES, load_weights


def list_stages(_run: Path, config: SstConfig) -> tuple[str, ...]:
    return "classifier", "generator", *["language-model"] * bool(config.transfer.fluency_weight)


def build_generator(config: SstConfig, vocab_size: int, styles: int) -> Generator:
    length = config.tokenizer.max_tokens + EXTRA_TOKENS
    dtype = get_inference_dtype(config.precision)
    return Generator(config.model, vocab_size, length, dtype, style_count=styles)


def make_fluency_scorer(
    config: SstConfig, generator: Generator, params: Params, rates: NDArray[np.float32]
) -> FluencyScorer:
    """`rates` are the token rates of each style."""
    module = LanguageModel.for_generator(config.language_model.model, generator)
    return FluencyScorer(module, params, rates.mean(axis=0))


def get_deletion_units(config: SstConfig, tokenizer: Tokenizer) -> BoolArray:
    return tokenizer.starts_word if config.deletion.unit == "word" else tokenizer.starts_character


@jit_inference("module", "width")
def encode(module: Generator, params: Params, content: Tokens, width: int) -> Memory:
    """Compiled separately, so that it can run on fewer columns than `generate`."""
    return module.bind({"params": params}).encode(content[:, : module.max_length]).pad_to(width)


@jit_inference("module", "length", "beams")
def generate(
    module: Generator,
    params: Params,
    ranker: Ranker,
    memory: Memory,
    sources: Tokens,
    style: StyleWeights,
    allowed: Bool[Array, " vocab"],
    limits: Int[Array, " batch"],
    length: int,
    beams: int,
) -> tuple[Tokens, Float[Array, " batch"]]:
    """Return the hypothesis with the best log p(tokens) + `ranker.score`, and that sum."""
    generator = module.bind({"params": params})
    start = generator.prefill_cache(memory, style, length)
    tokens, scores, *_ = beam_search(
        generator.make_step_fn(), *start, length, beams, max_lengths=limits, allowed=allowed
    )
    if beams > 1:
        repeated = (x.repeat(beams, axis=0) for x in (sources, style))
        scores += ranker.score(tokens.reshape(-1, length), *repeated).reshape(-1, beams)
    return tokens[jnp.arange(len(style)), scores.argmax(axis=1)], scores.max(axis=1)


def list_encoder_inputs(
    sentences: Ragged, rounds: Ragged, partial_count: int
) -> tuple[Ragged, Ids]:
    """Return what deletion kept, and its first `partial_count` states before that.

    `rounds` is `Deletion.rounds`. The second result is the index of each input's sentence.
    """
    inputs, owners = [sentences.where(rounds.values == 0)], [np.arange(len(sentences))]
    for removed_count in range(partial_count):
        state = sentences.where((rounds.values == 0) | (rounds.values > removed_count))
        owners.append(np.flatnonzero(state.lengths > inputs[0].lengths))
        inputs.append(state.take(owners[-1]))
    return Ragged.concatenate(inputs), np.concatenate(owners).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class SstRewriter:
    config: SstConfig
    tokenizer: Tokenizer
    scorer: Scorer
    module: Generator
    params: Params
    fluency: FluencyScorer | None = None

    def delete(
        self, sentences: Ragged, source: Ids, options: TransferConfig
    ) -> tuple[Ragged, Ragged]:
        units = get_deletion_units(self.config, self.tokenizer)
        return run_deletion(self.scorer, sentences, source, units, options.alpha, options.beta)

    def _make_ranker(self, options: TransferConfig) -> Ranker:
        self.config.check_transfer(options)
        return Ranker(
            self.scorer,
            options.style_weight,
            options.margin_weight,
            options.content_weight or None,
            options.fluency_weight or None,
            self.fluency,
        )

    def generate(
        self,
        sentences: Ragged,
        rounds: Ragged,
        style_weights: NDArray[np.float32],
        options: TransferConfig,
    ) -> Ragged:
        """Rewrite each sentence in its mixture of styles, given the `rounds` of its deletion."""
        allowed = get_output_token_mask(self.tokenizer)
        partial_count = options.partial_deletions if options.beams > 1 else 0
        content, owners = list_encoder_inputs(sentences, rounds, partial_count)
        sizes, limits = content.lengths, sentences.lengths[owners] + EXTRA_TOKENS
        # On an accelerator, padding costs less than compiling the encoder for more widths.
        can_trim = len(content) > LARGE_SENTENCE_COUNT and get_backend() == "cpu"

        def run(weights: tuple[Params, Ranker], rows: Ids, width: int) -> tuple[Array, Array]:
            longest = int(sizes[rows[rows >= 0]].max())
            tokens = content.pad(rows, min(width, longest + longest % 2) if can_trim else width)
            return generate(
                self.module,
                *weights,
                encode(self.module, weights[0], tokens, width),
                sentences.pad(np.where(rows >= 0, owners[rows], -1), width),
                style_weights[owners[rows]],
                allowed,
                limits[rows] * (rows >= 0),
                width + EXTRA_TOKENS,
                options.beams,
            )

        weights, max_rows = (self.params, self._make_ranker(options)), max(16, 128 // options.beams)
        outputs = Ragged.from_lengths(np.zeros(limits.sum(), np.int32), limits)
        scores = np.zeros(len(owners), np.float32)
        for rows, results in map_batches(run, weights, limits - EXTRA_TOKENS, max_rows, sizes):
            outputs.write(rows, results[0])
            scores[rows[rows >= 0]] = results[1][rows >= 0]
        candidates = Candidates(outputs.where(outputs.values != PAD), owners, scores)
        return candidates.tokens.take(candidates.find_best_rows(1))

    def __call__(
        self, sentences: Ragged, source: Ids, target: Ids, options: TransferConfig
    ) -> TokenRewrites:
        rounds, _ = self.delete(sentences, source, options)
        style_weights = np.eye(self.module.style_count, dtype=np.float32)[target]
        return TokenRewrites(self.generate(sentences, rounds, style_weights, options))


def load_rewriter(run: LoadedRun, config: SstConfig) -> TokenAdapter:
    scorer, module = load_scorer(run, config), build_generator(config, *run.sizes)
    params, fluency = run.load_params("generator"), None
    if config.transfer.fluency_weight:
        rates = load_weights(run.get_stage_directory("generator"), RATES)["rates"]
        fluency = make_fluency_scorer(config, module, run.load_params("language-model"), rates)
    rewriter = SstRewriter(config, run.processor.tokenizer, scorer, module, params, fluency)
    return TokenAdapter(run, config, rewriter, module)
