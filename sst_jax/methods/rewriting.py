"""Rewriters that work on token ids, and the adapter that makes one a text-to-text `Rewriter`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import numpy as np
from numpy.typing import NDArray

from sst_jax.batching import classify
from sst_jax.classifiers import build_classifier
from sst_jax.compilation import get_inference_dtype
from sst_jax.config import Config
from sst_jax.data.tokens import Ids, Ragged
from sst_jax.nn.scorers import Scorer, make_scorer
from sst_jax.rewriter import Rewriter, Rewrites
from sst_jax.store.loaded import LoadedRun


class Candidates(NamedTuple):
    """Any number of rewrites of each sentence, with their scores."""

    tokens: Ragged
    sentence: Ids
    """For each candidate, the index of the sentence that it rewrites."""
    scores: NDArray[np.float32]
    log_probs: NDArray[np.float32] | None = None
    """The model's, given the whole sentence, if the search computed them."""

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        tokens, owners, scores, log_probs = zip(*parts, strict=True)
        joined = Ragged.concatenate(tokens), np.concatenate(owners), np.concatenate(scores)
        return cls(*joined, None if log_probs[0] is None else np.concatenate(log_probs))

    def take(self, rows: Ids) -> Candidates:
        log_probs = None if self.log_probs is None else self.log_probs[rows]
        return Candidates(self.tokens.take(rows), self.sentence[rows], self.scores[rows], log_probs)

    def find_best_rows(self, count: int) -> Ids:
        """Return the rows of each sentence's `count` best, by sentence and then best first."""
        order = np.lexsort([-self.scores, self.sentence])
        owners = self.sentence[order]
        return order[np.arange(len(order)) - np.searchsorted(owners, owners) < count]


class TokenRewrites(NamedTuple):
    """`Rewrites`, as token ids."""

    tokens: Ragged
    strengths: NDArray[np.float64] | None = None
    candidates: Candidates | None = None
    """Sorted by sentence, and then best first."""
    log_probs: NDArray[np.float32] | None = None
    """The model's, of each row of `tokens`, if the search computed them."""


class TokenRewriter(Protocol):
    """Like `Rewriter`, on the token ids of a run's tokenizer. Training scores one on dev."""

    @property
    def scorer(self) -> Scorer:
        """The run's own style classifier."""

    def __call__(
        self, sentences: Ragged, source: Ids, target: Ids, options: Any
    ) -> TokenRewrites: ...


def bind_options(rewriter: TokenRewriter, options: Any) -> Callable[[Ragged, Ids, Ids], Ragged]:
    return lambda sentences, source, target: rewriter(sentences, source, target, options).tokens


def load_scorer(run: LoadedRun, config: Config) -> Scorer:
    module = build_classifier(config.classifier, *run.sizes, get_inference_dtype(config.precision))
    return make_scorer(module, run.load_params("classifier"))


class TokenAdapter(Rewriter):
    """Encodes the input of `token_rewriter`, and decodes its output."""

    def __init__(
        self, run: LoadedRun, config: Config, token_rewriter: TokenRewriter, generator: nn.Module
    ) -> None:
        self.styles, self.processor = run.record.styles, run.processor
        self.targets = config.target_styles
        self.token_rewriter, self.generator = token_rewriter, generator
        self.classifier = build_classifier(config.classifier, *run.sizes)

    def classify(self, sentences: Sequence[str]) -> NDArray[np.floating]:
        return classify(self.token_rewriter.scorer, self.processor.encode_lines(sentences))

    def _decode(self, tokens: Ragged) -> list[str]:
        return self.processor.tokenizer.decode(tokens.tolist())

    def _decode_candidates(self, candidates: Candidates, index: int) -> Iterable[tuple[str, float]]:
        owners = candidates.sentence
        start, end = np.searchsorted(owners, np.array([index, index + 1], owners.dtype)).tolist()
        texts = self._decode(candidates.tokens.slice_rows(start, end))
        return zip(texts, candidates.scores[start:end].tolist(), strict=True)

    def _build_rewrites(self, _sentences: Ragged, _target: Ids, result: TokenRewrites) -> Rewrites:
        candidates = result.candidates
        get_candidates = partial(self._decode_candidates, candidates) if candidates else None
        return Rewrites(self._decode(result.tokens), result.strengths, get_candidates)

    def __call__(
        self, sentences: Sequence[str], source: Ids, target: Ids, options: Any
    ) -> Rewrites:
        tokens = self.processor.encode_lines(sentences)
        return self._build_rewrites(
            tokens, target, self.token_rewriter(tokens, source, target, options)
        )
