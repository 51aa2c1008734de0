"""Why a sentence was rewritten as it was: importance, deletions and the style walk."""

import dataclasses
import itertools

import jax
import numpy as np

from sst_jax.batching import classify
from sst_jax.data.tokens import Ragged
from sst_jax.methods.sst.config import TransferConfig
from sst_jax.methods.sst.rewriter import SstRewriter, get_deletion_units
from sst_jax.nn.deletion import compute_log_odds, compute_word_removal_odds, word_numbers

_WALK = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclasses.dataclass(frozen=True)
class Word:
    text: str
    """With the space before it."""
    importance: float
    """How far the source style's log-odds fall without this word."""
    probability_drop: float
    """How far its probability falls: the paper's importance score."""


@dataclasses.dataclass(frozen=True)
class Removal:
    word: str
    left: str
    probability: float
    """Of the source style, in what is left."""


@dataclasses.dataclass(frozen=True)
class Explanation:
    source: str
    target: str
    probability: float
    """Of the source style, in the complete sentence."""
    words: list[Word]
    removals: list[Removal]
    walk: list[tuple[float, str]]
    """The sentences written as the style embedding moves from the source (0) to the target (1)."""


def _to_probability(odds: float) -> float:
    return float(np.exp(-np.logaddexp(0, -odds)))


def explain(
    rewriter: SstRewriter,
    ids: list[int],
    styles: tuple[str, ...],
    source: int,
    target: int,
    options: TransferConfig,
) -> Explanation:
    tokenizer, scorer = rewriter.tokenizer, rewriter.scorer
    sentence, tokens, style = (
        Ragged.from_rows([ids]),
        np.array([ids], np.int32),
        np.array([source], np.int32),
    )
    sentence_odds = float(jax.jit(compute_log_odds)(classify(scorer, sentence), style)[0])

    numbers = word_numbers(tokens, get_deletion_units(rewriter.config, tokenizer))
    without = np.asarray(jax.jit(compute_word_removal_odds)(scorer, tokens, numbers, style)[0])[0]
    word_starts = np.flatnonzero(np.diff(numbers[0], prepend=0))
    (text,), offsets = tokenizer.decode([ids]), tokenizer.compute_offsets(ids)
    spans = itertools.pairwise([*(offsets[i] for i in word_starts), len(text)])
    words = [
        Word(
            text[start:end],
            sentence_odds - odds,
            _to_probability(sentence_odds) - _to_probability(odds),
        )
        for (start, end), odds in zip(spans, without[word_starts].tolist(), strict=True)
    ]

    rounds, after = (found.values for found in rewriter.delete(sentence, style, options))
    removals = []
    for n in range(1, rounds.max() + 1):
        word, remainder = tokenizer.decode(
            [tokens[0, rounds == n], tokens[0, (rounds == 0) | (rounds > n)]]
        )
        removals.append(Removal(word, remainder, _to_probability(after[n - 1])))

    one_hots, shares = np.eye(len(styles), dtype=np.float32), np.array(_WALK, np.float32)[:, None]
    style_weights = (1 - shares) * one_hots[source] + shares * one_hots[target]
    sentences, deletions = (Ragged.from_rows([x] * len(_WALK)) for x in (ids, rounds.tolist()))
    walk = tokenizer.decode(
        rewriter.generate(sentences, deletions, style_weights, options).tolist()
    )
    return Explanation(
        styles[source],
        styles[target],
        _to_probability(sentence_odds),
        words,
        removals,
        list(zip(_WALK, walk, strict=True)),
    )
