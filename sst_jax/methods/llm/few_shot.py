"""The model `llm`: a language model with no adapter, prompted with example pairs."""

import collections
import re
import statistics
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sst_jax.data.tokens import Ids
from sst_jax.methods.llm.config import LlmConfig, TransferConfig
from sst_jax.methods.llm.examples import Examples, load_directions
from sst_jax.methods.llm.generation import set_inference_dtype
from sst_jax.methods.llm.prompts import Prompts
from sst_jax.methods.llm.retries import Failure, propose_until_accepted
from sst_jax.pretrained.llama import load_llama
from sst_jax.rewriter import UNKNOWN_STYLE, CheckFn, Rewriter, Rewrites
from sst_jax.text.processor import NUMBER, TextProcessor
from sst_jax.text.surface import Conventions

_WINDOW = 64
_STYLE_MARKS = ".!?"
_MAX_REMAINING_LOG_ODDS = 1 / 3
"""The share of its source's log-odds of the source style that a rewrite may keep."""
_MIN_CLEAR_LOG_ODDS = 1.0
"""Below this, a rewrite is often only half done, so one more is proposed."""
_MIN_SKIPPED_LOG_ODDS = 3.0
"""A sentence already has the target style from a probability of 0.95."""
_MIN_RELATIVE_RETENTION = 1 / 5
"""A rewrite has left the topic if it keeps less than this times what a typical example keeps."""
_STEM = re.compile(r"\b\w{4}")
_MIN_STEM_COUNT = 3


def compute_retention(source: str, rewrite: str) -> float:
    """Return the fraction of the source's words that remain, by their first four letters."""
    stems = set(_STEM.findall(source.casefold()))
    if len(stems) < _MIN_STEM_COUNT:  # All of a short sentence may be its style.
        return 1.0
    return len(stems.intersection(_STEM.findall(rewrite.casefold()))) / len(stems)


def _list_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


class _Checker:
    """Checks the proposals for one direction, and classifies each text at most once."""

    def __init__(self, prompts: Prompts, is_accepted: Callable[[str, str], bool]) -> None:
        self._prompts, self._is_accepted, pairs = prompts, is_accepted, prompts.direction.pairs
        self._log_odds: dict[str, float] = {}
        self.rewrites: dict[str, str] = {}
        """The best accepted rewrite of each source."""
        retentions = (compute_retention(*pair) for pair in pairs)
        self._min_retention = _MIN_RELATIVE_RETENTION * statistics.median(retentions)
        # A style may consist of case or punctuation alone.
        self._needs_new_words = all(_list_words(a) != _list_words(b) for a, b in pairs)

    def compute_log_odds(self, texts: Sequence[str]) -> list[float]:
        """Return the log-odds of the target style."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._log_odds]:
            self._log_odds.update(zip(new, self._prompts.compute_target_log_odds(new), strict=True))
        return [self._log_odds[text] for text in texts]

    def _check_words(self, source: str, rewrite: str) -> Failure | None:
        words = _list_words(rewrite)
        if rewrite == source or (self._needs_new_words and words == _list_words(source)):
            return "copy"
        keeps_topic = words and compute_retention(source, rewrite) >= self._min_retention
        return None if keeps_topic and self._is_accepted(source, rewrite) else "drift"

    def _find_rejected(self, rewrites: Mapping[str, str]) -> dict[str, Failure]:
        failures: dict[str, Failure] = {
            source: failure
            for source, rewrite in rewrites.items()
            if (failure := self._check_words(source, rewrite))
        }
        sources = [source for source in rewrites if source not in failures]
        log_odds = self.compute_log_odds([rewrites[source] for source in sources])
        unclear = {x: odds for x, odds in zip(sources, log_odds, strict=True) if odds <= 0}
        # The classifier is not calibrated, so a clear gain over the source also counts.
        for source, before in zip(unclear, self.compute_log_odds(list(unclear)), strict=True):
            if unclear[source] <= _MAX_REMAINING_LOG_ODDS * before:
                failures[source] = "style"
        return failures

    def find_failures(self, rewrites: Mapping[str, str]) -> dict[str, Failure]:
        """Update `rewrites`, and map each source that needs another proposal to the reason."""
        failures = self._find_rejected(rewrites)
        for source, rewrite in rewrites.items():
            is_clear = source not in failures and self._log_odds[rewrite] >= _MIN_CLEAR_LOG_ODDS
            if is_clear:
                self.rewrites[source] = rewrite
            elif source in self.rewrites:
                failures.pop(source, None)
            elif source not in failures:
                self.rewrites[source], failures[source] = rewrite, "style"
        return failures


class _LlmTextProcessor(TextProcessor):
    number_word = NUMBER
    number_placeholder = "_num_"  # Yelp's, which would be read as emphasis.


class LlmRewriter(Rewriter):
    """The target style selects the examples. A given source style only prevents skipping."""

    can_omit_spans = False

    def __init__(self, config: LlmConfig, examples: Examples | None) -> None:
        self._directions = load_directions(examples)
        self._model = set_inference_dtype(load_llama(config.pretrained), config.precision)
        self._prompts: dict[str, Prompts] = {}
        self.styles = tuple(self._directions)
        conventions = Conventions(lowercase=False, tokenised=False, contractions="whole")
        self.processor = _LlmTextProcessor(
            self._model.tokenizer, conventions, _WINDOW, _STYLE_MARKS, reads_literals=True
        )

    def _get_prompts(self, style: str) -> Prompts:
        if style not in self._prompts:  # Only one is kept, since each is up to 400 MB.
            self._prompts = {style: Prompts(self._model, self._directions[style])}
        return self._prompts[style]

    def __call__(
        self, sentences: Sequence[str], source: Ids, target: Ids, options: TransferConfig
    ) -> Rewrites:
        return self.rewrite_with_check(sentences, source, target, options, lambda *_: True)

    def rewrite_with_check(
        self,
        sentences: Sequence[str],
        source: Ids,
        target: Ids,
        options: TransferConfig,
        check_fn: CheckFn,
    ) -> Rewrites:
        texts, skipped = list(sentences), np.zeros(len(sentences), bool)
        indices = collections.defaultdict(list)  # Texts with different links can read the same.
        for index, text in enumerate(sentences):
            indices[text].append(index)

        def is_accepted(text: str, rewrite: str) -> bool:
            return any(check_fn(index, rewrite) for index in indices[text])

        for style in np.unique(target).tolist():
            prompts = self._get_prompts(self.styles[style])
            checker = _Checker(prompts, is_accepted)
            rows = np.flatnonzero((target == style) & (source == UNKNOWN_STYLE))
            log_odds = checker.compute_log_odds([texts[row] for row in rows])
            skipped[rows] = np.greater_equal(log_odds, _MIN_SKIPPED_LOG_ODDS)
            rows = np.flatnonzero((target == style) & ~skipped)
            propose_until_accepted(
                prompts.propose_rewrites,
                checker.find_failures,
                [texts[row] for row in rows],
                options.attempts,
            )
            for row in rows:
                texts[row] = checker.rewrites.get(texts[row], texts[row])
        return Rewrites(texts, skipped=skipped)
