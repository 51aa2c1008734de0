"""The metrics that need no pretrained model, each on a scale of 0 to 100."""

import collections
import math
from collections.abc import Hashable, Sequence

import numpy as np
import sacrebleu

from sst_jax.data.bleu import BLEU, join_tokens
from sst_jax.data.words import get_word_set, tokenize
from sst_jax.errors import UserError
from sst_jax.evaluation.measure import Measure, Totals, make_percentage

NO_WORD = "-"
_TOKENIZATION_SIGNATURE = "case:lc|tok:words"


def compute_accuracy(
    texts: Sequence[str], predictions: Sequence[str], styles: Sequence[str | None], signature: str
) -> Measure:
    """Return the percentage of `predictions` equal to a known style. Empty texts count as wrong."""
    _check_pairs(texts, styles, "styles")
    hits = [
        bool(text.strip()) and predicted == expected
        for text, predicted, expected in zip(texts, predictions, styles, strict=True)
    ]
    return make_percentage(hits, signature, [style is not None for style in styles])


def _compute_bleu_from_totals(totals: Totals) -> float:
    referenced_count, length, reference_length, *ngrams = map(int, totals)
    if not referenced_count:
        return math.nan
    return BLEU.compute_bleu(
        ngrams[:4], ngrams[4:], length, reference_length, "exp", None, True
    ).score


def compute_bleu(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Measure:
    """Return corpus BLEU. `outputs[i]` is excluded if its list `references[i]` is empty."""
    _check_pairs(
        outputs, references, "lists of references (one list per sentence, not per annotator)"
    )
    counts = np.zeros((len(outputs), 11))
    for i, (output, row) in enumerate(zip(outputs, references, strict=True)):
        if isinstance(row, str):
            raise UserError(f"output {i + 1} needs a list of references, not {row!r}")
        if row:
            score = BLEU.sentence_score(join_tokens(output), [join_tokens(text) for text in row])
            counts[i] = 1, score.sys_len, score.ref_len, *score.counts, *score.totals
    settings = f"{_TOKENIZATION_SIGNATURE}|eff:yes|smooth:exp|sacrebleu:{sacrebleu.__version__}"
    return Measure(
        counts, _compute_bleu_from_totals, f"{format_reference_count(references)}|{settings}"
    )


def format_reference_count(references: Sequence[Sequence[str]]) -> str:
    """Return sacrebleu's `nrefs` field, plus the coverage if some sentences have no reference."""
    sizes = [len(row) for row in references if row]
    count = sizes[0] if len(set(sizes)) == 1 else "var"
    coverage = f"|sentences:{len(sizes)}/{len(references)}" * (len(sizes) < len(references))
    return f"nrefs:{count}{coverage}"


def compute_copy_rate(outputs: Sequence[str], sources: Sequence[str]) -> Measure:
    """Return the percentage of outputs that equal their source, ignoring case and spacing."""
    _check_pairs(outputs, sources, "sources")
    return make_percentage(
        [tokenize(a) == tokenize(b) for a, b in zip(outputs, sources, strict=True)],
        _TOKENIZATION_SIGNATURE,
    )


def compute_stock_rate(
    outputs: Sequence[str], sources: Sequence[str], directions: Sequence[Hashable]
) -> tuple[Measure, str]:
    """Return the maximum percentage of a direction's outputs that add one word, and that word.

    A stock word is specific to one direction, so pooling the directions would lower the rate.
    """
    _check_pairs(outputs, sources, "sources")
    added_words = [
        get_word_set(new) - get_word_set(old) for new, old in zip(outputs, sources, strict=True)
    ]
    word_counters: dict[Hashable, collections.Counter[str]] = collections.defaultdict(
        collections.Counter
    )
    for direction, words in zip(directions, added_words, strict=True):
        word_counters[direction].update(words)
    most_common = {
        direction: max(((count, word) for word, count in counter.items()), default=(0, NO_WORD))
        for direction, counter in word_counters.items()
    }
    sizes = collections.Counter(directions)
    column = {direction: i for i, direction in enumerate(sorted(sizes, key=repr))}
    counts = np.zeros((len(outputs), len(sizes), 2))
    for i, (direction, words) in enumerate(zip(directions, added_words, strict=True)):
        counts[i, column[direction]] = 100 * (most_common[direction][1] in words), 1
    max_direction = max(sizes, key=lambda direction: most_common[direction][0] / sizes[direction])
    measure = Measure(counts.reshape(len(outputs), -1), _compute_max_rate, _TOKENIZATION_SIGNATURE)
    return measure, most_common[max_direction][1]


def _compute_max_rate(totals: Totals) -> float:
    return float(max(hits / size for hits, size in totals.reshape(-1, 2) if size))


def _check_pairs(outputs: Sequence[str], others: Sequence[object], description: str) -> None:
    if isinstance(outputs, str) or isinstance(others, str):
        raise UserError("expected a list with one item per sentence, not a bare string")
    if len(outputs) != len(others):
        raise UserError(f"{len(outputs)} outputs against {len(others)} {description}")
    if not outputs:
        raise UserError("there are no outputs to score")
