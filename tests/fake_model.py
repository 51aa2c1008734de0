"""A model whose every rewrite is known: it swaps words by a table. Nothing is trained."""

import copy
import functools
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

import sst_jax
from sst_jax.config import Settings
from sst_jax.data.bpe import BpeTokenizer, train_bpe
from sst_jax.data.sources import load_corpus
from sst_jax.data.tokens import Ragged
from sst_jax.methods.rewriting import Candidates, TokenRewrites
from sst_jax.text.processor import TextProcessor
from sst_jax.text.surface import Conventions

# Positive against negative, in log-odds. "tuesday" only leans, and nothing replaces "stale".
POLARITY = {"cold": -6, "rude": -6, "stale": -6, "tuesday": -1, "fresh": 6, "great": 6, "good": 6}
SWAPS = {"cold": ["fresh", "great", "good"], "rude": ["great"], "tuesday": ["good"]}


class Options(Settings, frozen=True):
    strength: float = 0.5
    candidates: int = 1


class Lexicon(NamedTuple):
    weights: np.ndarray

    def compute_logits(self, tokens):
        return self.weights[tokens].sum(axis=1)


class Swapper:
    """`read` holds what it was given. `says`, if set, is its rewrite of every sentence."""

    def __init__(self, language, says=None):
        self.language, self.says, self.read = language, says, []
        weights = np.zeros((language.tokenizer.vocab_size, 2), np.float32)
        for (token,), odds in zip(
            language.tokenizer.encode(list(POLARITY)), POLARITY.values(), strict=True
        ):
            weights[token, 1] = odds
        self.scorer = Lexicon(weights)

    def __call__(self, sentences, source, target, options):
        tokenizer, count = self.language.tokenizer, options.candidates
        assert 0 < sentences.lengths.min() <= sentences.lengths.max() <= self.language.window
        assert not tokenizer.is_byte_fallback[sentences.values].any()
        self.read += (texts := tokenizer.decode(sentences.tolist()))
        if self.says is not None:
            return TokenRewrites(Ragged.from_rows(tokenizer.encode([self.says] * len(texts))))
        swaps = {
            old: [token for (token,) in tokenizer.encode(new)]
            for (old,), new in zip(tokenizer.encode(list(SWAPS)), SWAPS.values(), strict=True)
        }
        ranked = Ragged.from_rows(
            [
                [
                    swaps[token][rank % len(swaps[token])] if token in swaps else token
                    for token in ids
                ]
                for ids in sentences.tolist()
                for rank in range(count)
            ]
        )
        rows, ranks = np.divmod(np.arange(len(ranked)), count)
        swapped = [not swaps.keys().isdisjoint(ids) for ids in sentences.tolist()]
        return TokenRewrites(
            ranked.take(np.flatnonzero(ranks == 0)),
            np.where(swapped, options.strength, np.nan),
            Candidates(ranked, rows, -1 - ranks.astype(np.float32)),
        )


@functools.cache
def _parts():
    more = ["i ca n't wait _num_ minutes on tuesday , it 's $ _num_ .", "ask for marcy 1234567890"]
    texts = [*load_corpus("synthetic").train.texts, *more[:1] * 50, more[1]]
    run = sst_jax.load(Path(__file__).parent / "fixtures/format-1")
    return run, BpeTokenizer(train_bpe(texts, 4096, True)), Conventions.of(texts)


def fake_model(window=8, says=None):
    run, tokenizer, conventions = _parts()
    adapter = copy.copy(run.rewriter)
    adapter.processor = TextProcessor(tokenizer, conventions, window)
    adapter.token_rewriter = Swapper(adapter.processor, says)
    return sst_jax.Model(adapter, msgspec.structs.replace(run.config, transfer=Options()))


def check(result):
    """The edits give the output, and only sentences that the model was given have any."""
    text, done = "", 0
    tried = [s for s in result.sentences if s.status != "skipped"]
    for edit in result.edits:
        assert done <= edit.start and result.source[edit.start : edit.end] == edit.old != edit.new
        assert any(s.start <= edit.start <= edit.end <= s.end for s in tried)
        text, done = text + result.source[done : edit.start] + edit.new, edit.end
    assert text + result.source[done:] == result.output
